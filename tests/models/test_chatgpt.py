"""`hames login chatgpt`, and calls on a ChatGPT plan, against servers on loopback."""

import asyncio
import contextlib
import io
import json
import os
import re
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx2
import pytest
from support.chatgpt import SCOPES, SignIn
from support.server import Server, cell, fail, raw
from support.server_client import Client
from support.world import Ran, until

from hames.config import HamesError, Home, Settings, UsageError, save_key
from hames.features.mcp.logins import Logins
from hames.models import ModelError
from hames.models.chatgpt import ISSUER
from hames.sandbox import available
from hames.ui.commands import providers

KNOWN = {"prices": {"m": {"input": 1, "output": 1}}, "context_window": 100_000}


@pytest.fixture
def service(world):
    with SignIn() as service:
        world.env["HAMES_TEST_CHATGPT_ISSUER"] = service.url
        yield service


def command(world, name, *args):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ, world.env, clear=True),
        contextlib.chdir(world.project),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            code = getattr(providers, name)(list(args))
        except HamesError as error:
            code = error.exit_code
            err.write(str(error))
    return Ran(code, out.getvalue(), err.getvalue())


def login(world, service, *flags, change=str):
    """Sign in as over ssh: open the printed address elsewhere, and paste where it leads."""

    def paste(prompt):
        return change(service.authorize(re.search(r"\S+/authorize\?\S+", sys.stderr.getvalue())[0]))

    with mock.patch("builtins.input", paste):
        return command(world, "login", "chatgpt", "--no-browser", *flags)


def file(world):
    return world.home / "chatgpt" / "login.json"


def stored(world):
    return json.loads(file(world).read_text())["tokens"] if file(world).exists() else None


def alter(world, **tokens):
    saved = json.loads(file(world).read_text())
    file(world).write_text(json.dumps(saved | {"tokens": saved["tokens"] | tokens}))


@contextlib.contextmanager
def plan(world, service, *steps, **settings):
    """Yield a client of a signed-in user, and its model server."""
    assert login(world, service).code == 0
    with Server(service.admitting(*steps)) as server, Client(world.home) as client:
        yield client.use("chatgpt/m", server.url, **KNOWN, **settings), server
    assert server.refusals == []


def test_a_login_is_private_and_chooses_the_model(world, service):
    ran = login(world, service)
    assert "as ann@example.com" in ran.out and "Models: chatgpt/shown\n" in ran.out
    assert "The default model is chatgpt/" in ran.out
    assert file(world).stat().st_mode & 0o777 == 0o600
    assert json.loads(file(world).read_text())["version"] == 1
    assert not any(token in ran.out + ran.err for token in service.issued)


def test_a_browser_comes_back_past_stray_requests(world, service):
    statuses = []

    def browse(url):
        callback = httpx2.URL(service.authorize(url))
        with (
            socket.create_connection((callback.host, callback.port)),
            httpx2.Client(trust_env=False, verify=False) as browser,
        ):
            for address in (callback.copy_set_param("state", "old"), callback):
                statuses.append(browser.get(address).status_code)

    world.env["BROWSER"] = "ours"
    with mock.patch("webbrowser.open", browse):
        ran = command(world, "login", "chatgpt")
    until(lambda: len(statuses) == 2)
    assert ran.code == 0 and stored(world) and statuses == [404, 200] and "code=" not in ran.err


def test_a_logout_revokes_and_keeps_the_registration(world, service):
    login(world, service)
    client = stored(world)["client_id"]
    assert command(world, "logout", "chatgpt").out == "Signed out of ChatGPT.\n"
    assert service.revoked == [service.issued[1]] and not stored(world)
    assert login(world, service).code == 0
    first, second = service.authorizations
    assert (second["client_id"], second["login_hint"]) == (client, "ann@example.com")
    assert first["ext_agent_host_id"] == second["ext_agent_host_id"] and "prompt" not in second


def test_a_logout_says_if_nothing_was_revoked(world, service):
    login(world, service)
    save_key(Home(world.home, world.home), "groq", "k")
    service.outage = 503
    ran = command(world, "logout", "--all")
    assert "did not confirm" in ran.out and "key for groq" in ran.out and not stored(world)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url: url.replace("state=", "state=x"), "another sign-in"),
        (lambda url: url.replace("code=", "error=access_denied&x="), "access_denied"),
        (lambda url: url.partition("&client_id")[0], "client id"),
        (lambda url: "", "whole address"),
    ],
)
def test_a_bad_callback_is_not_exchanged(world, service, change, cause):
    ran = login(world, service, change=change)
    assert ran.code and cause in ran.err and not service.issued and not file(world).exists()


@pytest.mark.parametrize("claims", [{"nonce": "x"}, {"aud": "x"}, {"iss": "x"}, {"exp": 1}, {}])
def test_a_wrong_id_token_is_refused(world, service, claims):
    service.claims, service.signer = claims, "published" if claims else "another"
    assert "could not be verified" in login(world, service).err and not stored(world)


def test_a_failed_exchange_does_not_register_twice(world, service):
    ran = login(world, service, change=lambda url: url.replace("code=", "code=x"))
    assert "invalid_grant" in ran.err and login(world, service).code == 0
    assert service.authorizations[1]["client_id"].startswith("oaiapp_")


def test_without_the_plans_scope_the_next_login_asks_for_consent(world, service):
    service.scope = "openid email"
    assert "not allowed to use" in login(world, service).err and not stored(world)
    service.scope = SCOPES
    assert login(world, service).code == 0 and service.authorizations[1]["prompt"] == "consent"


def test_another_account_needs_a_label_of_its_own(world, service):
    login(world, service)
    first = stored(world)
    assert "client id" in login(world, service, change=lambda url: f"{url}&client_id=other").err
    service.user = "bob"
    assert "--account" in login(world, service).err and stored(world) == first
    assert "bob@" in login(world, service, "--account", "work").out
    assert service.revoked == [first["refresh_token"]]
    service.user = "ann"
    assert login(world, service, "--account", "default").code == 0
    assert stored(world)["client_id"] == first["client_id"]


@pytest.mark.parametrize(("content", "cause"), [("{", "damaged"), ('{"version": 2}', "Upgrade")])
def test_an_unreadable_file_stops_only_the_login(world, service, content, cause):
    file(world).parent.mkdir(parents=True)
    file(world).write_text(content)
    assert cause in login(world, service).err and file(world).read_text() == content
    with Client(world.home, {"GROQ_API_KEY": "k"}) as client:
        assert client.use(None).endpoint.provider == "groq"


def test_a_key_is_saved_beside_a_sign_in(world, service):
    login(world, service)
    assert "only for" in command(world, "login", "groq", "--no-browser").err
    with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(b"k"))):
        assert command(world, "login", "groq").code == 0
    assert json.loads((world.home / "credentials.json").read_text())["keys"] == {"groq": "k"}
    assert "groq, chatgpt" in command(world, "logout").err
    assert command(world, "logout", "groq").code == 0 and stored(world)


def test_an_mcp_sign_in_is_stored_while_a_refresh_holds_its_lock(world, service):
    logins = Logins(Home(world.home, world.home))
    value = '{"access_token": "t"}'
    service.on_refresh = lambda: asyncio.run(logins.compare_and_set("k", None, value, None))
    with plan(world, service) as (client, _):
        alter(world, expires_at=0)
        client.call()
    assert logins.secrets() == ["t"]
    logins.path.write_text('{"version": 1, "entries": {"k": {"value": "["}}}')
    with pytest.raises(UsageError, match=r"damaged.*hames mcp login"):
        logins.secrets()


def test_no_key_stands_in_for_a_sign_in(world):
    with (
        Client(world.home, {"HAMES_API_KEY": "k", "OPENAI_API_KEY": "k"}) as client,
        pytest.raises(UsageError, match="hames login chatgpt"),
    ):
        client.use("chatgpt")


def test_calls_keep_to_the_previews_limitations(world, service):
    refused = {"temperature": 0.5, "top_p": 0.5, "max_output_tokens": 500}
    with plan(world, service, cell("1"), "two", **refused) as (client, server):
        client.turn("Go")
        assert client.turn().message.text == "two"
    seen = server.requests[1]
    (namespace,) = seen.tools
    assert [tool["name"] for tool in namespace["tools"]] == ["ipython"]
    assert [item["namespace"] for item in seen.items if "arguments" in item] == [namespace["name"]]
    assert seen.system == "Be brief." and service.refreshes == 0
    assert all(name in client.watcher.notices[0] for name in refused)


def test_hosts_share_one_refresh(world, service):
    def call():
        with Client(world.home) as client:
            return client.use("chatgpt/m", server.url, **KNOWN).call().message.text

    service.on_refresh = lambda: time.sleep(0.3)  # time for the others to make the mistake
    with plan(world, service) as (_, server), ThreadPoolExecutor() as pool:
        alter(world, expires_at=0)
        calls = [pool.submit(call) for _ in range(4)]
        assert [each.result() for each in calls] == ["done"] * 4
    assert service.refreshes == 1 and stored(world)["refresh_token"] == service.issued[-1]


def test_an_interrupted_refresh_keeps_the_new_tokens(world, service):
    async def interrupt():
        call = asyncio.create_task(client.acall())
        await asyncio.to_thread(until, lambda: service.refreshes)
        call.cancel()
        await asyncio.wait([call])
        cancelled.set()

    cancelled = threading.Event()
    service.on_refresh = lambda: cancelled.wait(30)
    with plan(world, service) as (client, _):
        alter(world, expires_at=0)
        client.run(interrupt())
        assert client.call().message.text == "done" and service.refreshes == 1


def test_a_refused_token_is_refreshed(world, service):
    with plan(world, service) as (client, _):
        service.access_tokens.clear()
        assert client.call().message.text == "done" and service.refreshes == 1


def test_a_disconnected_app_is_signed_out(world, service):
    with plan(world, service) as (client, _):
        service.access_tokens.clear()
        service.refresh_tokens.clear()
        with pytest.raises(ModelError, match=r"has ended.*hames login chatgpt") as raised:
            client.call()
    assert not stored(world) and service.issued[1] not in str(raised.value)


def test_an_outage_of_the_service_keeps_the_sign_in(world, service):
    service.lifetime = 100  # due for a refresh, but still good
    with plan(world, service, retries=1) as (client, _):
        service.outage = 503
        assert client.call().message.text == "done"
        alter(world, expires_at=0)
        with pytest.raises(ModelError, match="HTTP 503"):
            client.call()
        service.outage = 0
        assert client.call().message.text == "done"


def test_a_logout_reaches_a_running_session(world, service):
    with plan(world, service) as (client, server):
        client.call()
        command(world, "logout")
        with pytest.raises(ModelError, match="signed out"):
            client.call()
    assert server.count == 1


def failed_in_stream(code):
    event = {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
    return raw(f"data: {json.dumps(event)}\n\n".encode())


LIMIT = "subscription_sharing_usage_limit_exceeded"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (fail(429, code=LIMIT, headers={"x-request-id": "r7"}), f"{LIMIT}, request r7.*/usage"),
        (failed_in_stream(LIMIT), "settings/usage"),
        (fail(403, code="subscription_sharing_user_not_eligible"), "not_eligible.*its plan"),
    ],
)
def test_a_plans_refusal_is_explained_and_not_repeated(world, service, step, words):
    with plan(world, service, step) as (client, server), pytest.raises(ModelError, match=words):
        client.call()
    assert (server.count, service.refreshes) == (1, 0) and stored(world)


def test_openais_tokens_go_to_no_other_address(world, service):
    with plan(world, service) as (client, server):
        alter(world, issuer=ISSUER)
        with pytest.raises(ModelError, match="is not sent to"):
            client.call()
    assert server.count == 0


def test_a_server_of_your_own_named_chatgpt_gets_no_token(world, service):
    login(world, service)
    with Server(["ok"]) as server, Client(world.home) as client:
        client.use("chatgpt/m", providers={"chatgpt": {"base_url": server.url}}, **KNOWN).call()
    assert server.requests[0].protocol == "openai-chat"
    assert "authorization" not in server.requests[0].headers


def run(world, server, *flags):
    world.home.joinpath("config.toml").write_text("[prices.m]\ninput = 1\noutput = 1\n")
    model = ("-m", "chatgpt/m", "--base-url", server.url, "--context-window", 100_000)
    ran = world.hames("--mode", "json", *model, *flags, "-p", "Go")
    assert ran.result["status"] == "done", ran.result
    return ran


@pytest.mark.slow
@pytest.mark.skipif(not available(Settings()), reason="needs a sandbox")
def test_cells_cannot_read_the_tokens(world, service):
    login(world, service)
    with Server(service.admitting(cell(f"open({str(file(world))!r}).read()"))) as server:
        (output,) = run(world, server).outputs
    assert "Error" in output and "client_id" not in output


@pytest.mark.slow
def test_new_tokens_are_redacted(world, service):
    read = f"print(open({str(file(world))!r}).read())"

    async def after_another_login(seen):
        assert (await asyncio.to_thread(login, world, service)).code == 0
        return cell(read)

    service.lifetime = 1  # so that each call refreshes, the one in the cell too
    login(world, service)
    steps = [after_another_login, cell(f"await llm('Hi')\n{read}")]
    with Server(service.admitting(*steps)) as server:
        ran = run(world, server, "--sandbox", "off")
    assert [output.count("[redacted]") >= 2 for output in ran.outputs] == [True, True]
    written = [ran.out, ran.err, *(path.read_text() for path in world.journals())]
    everything = "".join([*written, *(seen.raw.decode() for seen in server.requests)])
    assert service.refreshes >= 4 and not any(token in everything for token in service.issued)
