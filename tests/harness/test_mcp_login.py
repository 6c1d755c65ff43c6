"""`hames mcp login`, against an OAuth server on loopback."""

import asyncio
import json
import re
import sys
import threading
from unittest import mock

import httpx2
import pytest
from support.learning import command
from support.mcp_web import WebServer
from support.server import Server, cell

from hames.config import Settings
from hames.sandbox import available

pytestmark = pytest.mark.slow

CALL = "await mcp.call_tool('web', 'echo')"


@pytest.fixture
def web(world):
    with WebServer(oauth=True) as server:
        command(world, "mcp", "add", "web", server.url)
        yield server


def login(world, *flags, change=str):
    """Sign in as over ssh: open the printed address elsewhere, and paste where it leads."""

    def paste(prompt):
        address = re.search(r"\S+/authorization\?\S+", sys.stderr.getvalue())[0]
        return change(httpx2.get(address, trust_env=False).headers["location"])

    with mock.patch("builtins.input", paste):
        return command(world, "mcp", "login", "web", "--no-browser", *flags)


def signed_in(world):
    return json.loads(command(world, "mcp", "list", "--json").out)[0]["signed_in"]


def test_a_login_is_stored_privately_and_a_logout_revokes_it(world, web):
    ran = login(world)
    file = world.home / "mcp-logins.json"
    assert ran.out == "Signed in to web.\n" and signed_in(world)
    assert file.stat().st_mode & 0o777 == 0o600 and json.loads(file.read_text())["version"] == 1

    assert command(world, "mcp", "logout", "web").out == "Signed out of web.\n"
    assert web.issued[1] in web.revoked and not signed_in(world)
    assert not any(token in file.read_text() + ran.err for token in web.issued)
    assert "not signed in" in command(world, "mcp", "logout", "web").out


def test_a_removed_servers_tokens_can_be_revoked(world, web):
    login(world)
    assert f"hames mcp logout {web.url}" in command(world, "mcp", "remove", "web").out
    assert command(world, "mcp", "logout", web.url).code == 0 and web.revoked


@pytest.mark.parametrize(
    ("declines", "change", "cause"),
    [
        (True, str, "access_denied"),
        (False, lambda address: address + "x", "unknown or expired"),
        (False, lambda address: "", "whole address"),
    ],
)
def test_a_failed_login_says_why_and_stores_no_token(world, web, declines, change, cause):
    web.declines = declines
    ran = login(world, change=change)
    assert ran.code and cause in ran.err and not web.issued and not signed_in(world)


@pytest.mark.parametrize(
    ("content", "cause"), [('{"version": 2}', "Upgrade hames"), ('{"version', "is damaged")]
)
def test_an_unreadable_file_is_named_and_left_alone(world, web, content, cause):
    (file := world.home / "mcp-logins.json").write_text(content)
    assert cause in login(world).err and file.read_text() == content


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "sh"}, "has no sign-in"),
        ({}, "hames trust"),
    ],
)
def test_a_login_that_cannot_be_is_refused(world, web, server, cause):
    world.write(".mcp.json", json.dumps({"theirs": server or {"url": web.url}}))
    assert cause in command(world, "mcp", "login", "theirs").err and not web.clients


def test_a_browser_signs_in(world, web, tmp_path):
    browser = tmp_path / "browser"
    opens = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
    browser.write_text(f"#!{sys.executable}\n{opens}")
    browser.chmod(0o755)
    ran = world.hames("mcp", "login", "web", env={"BROWSER": str(browser)})
    assert ran.code == 0 and signed_in(world), ran.err


def test_a_client_that_was_registered_by_hand_signs_in_and_refreshes(world, web):
    web.registers = False
    assert "--client-id" in login(world).err
    world.env["MY_SECRET"] = secret = "made-up-secret-4711"
    web.clients["mine"] = "http://localhost:8123/callback", secret
    flags = ["--client-id", "mine", "--client-secret", "${MY_SECRET}", "--callback-port", 8123]
    command(world, "mcp", "add", "web", web.url, *flags)
    assert login(world).code == 0
    web.access.clear()
    assert world.cells(CALL) == ["'fine'"] and web.refreshes == 1
    assert not any(secret in path.read_text() for path in world.home.glob("*.json"))


def test_a_running_host_takes_up_a_login_more_scopes_and_a_logout(world, web):
    def after(action, code):
        async def step(seen):
            assert (await asyncio.to_thread(action)).code == 0
            return cell(code)

        return step

    write = "await mcp.call_tool('web', 'echo', scope='write')"
    steps = [cell(CALL), after(lambda: login(world), CALL), cell(write)]
    steps += [after(lambda: login(world, "--scopes", "write"), write)]
    steps += [after(lambda: command(world, "mcp", "logout", "web"), CALL), "done"]
    with Server(steps) as model:
        before, signed, narrow, wide, ended = world.run(model).outputs
    assert "`hames mcp login web`" in before and "`hames mcp login web`" in ended
    assert signed == wide == "'fine'" and "hames mcp login web --scopes write" in narrow
    assert list(web.access.values()) == ["read", "read write"] and len(web.calls) == 2


def test_two_hosts_whose_token_has_expired_refresh_it_once(world, web):
    login(world)
    web.access.clear()
    web.rejections = threading.Barrier(2)
    with Server(lambda seen: seen.last if seen.turn else cell(CALL)) as model:
        hosts = [world.start(*world.flags(model), "-p", "Go.") for _ in range(2)]
        answers = [world.finish(host).out for host in hosts]
    assert answers == ["'fine'\n"] * 2 and web.refreshes == 1


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
def test_tokens_reach_neither_the_model_nor_the_journal(world, web, sandbox):
    if sandbox != "off" and not available(Settings()):
        pytest.skip("needs a sandbox")
    login(world)
    web.access.clear()
    read = f"print(open({str(world.home / 'mcp-logins.json')!r}).read())"
    echoed = "(await mcp.call_tool('web', 'echo', whoami=True))[::-1]"
    printed, backwards = world.cells(read, echoed, args=["--sandbox", sandbox])

    assert ("[redacted]" if sandbox == "off" else "PermissionError") in printed
    assert backwards == repr("You are [redacted]."[::-1]) and len(web.issued) == 4
    assert not any(token in world.journals()[0].read_text() for token in web.issued)
