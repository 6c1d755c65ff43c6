"""MCP, against a real server built with the official SDK."""

import asyncio
import codecs
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.learning import command
from support.server import Server, cell, stall
from support.world import is_running, until

from hames.agent import Opening
from hames.config import Home, Settings
from hames.host import embed
from hames.sandbox import available

SERVER = Path(__file__).parents[1] / "support" / "mcp_server.py"
ADD = "await mcp.call_tool('sums', 'add', {'a': 2, 'b': 3})"
TOKEN = "made-up-token-123"


def pids(log):
    return list(map(int, log.read_text().split())) if log.exists() else []


def listed(world):
    return json.loads(command(world, "mcp", "list", "--json").out)


@pytest.mark.slow
def test_ten_children_share_one_lazy_start_and_none_is_left(world, tmp_path):
    log = tmp_path / "log"
    for name, path in {"sums": log, "unused": tmp_path / "never"}.items():
        variable = "SUMS_TOKEN=${MY_TOKEN}"
        command(world, "mcp", "add", name, "-e", variable, "--", sys.executable, SERVER, path)
    spawn = "kids = [await rlm(f'Task {n}') for n in range(10)]\n"
    spawn += "sorted(await asyncio.gather(*(kid.result() for kid in kids)))"
    root = [spawn, "[tool['name'] for tool in await mcp.list_tools('sums')]"]
    root += ["await mcp.call_tool('sums', 'variable', name='SUMS_TOKEN'), os.getenv('SUMS_TOKEN')"]
    root += ["await mcp.call_tool('sums', 'add', {'a': 'x'})", "await mcp.list_tools('sum')"]

    def script(seen):
        if "You are the sub-agent" not in seen.text:
            assert seen.turn or not log.exists()
            return cell(root[seen.turn]) if seen.turn < len(root) else "done"
        uses = "Task 3" in seen.text or "Task 4" in seen.text
        return seen.last if seen.turn else cell(ADD) if uses else "idle"

    with Server(script) as server:
        ran = world.run(server, env={"MY_TOKEN": TOKEN})

    assert "MCP servers: sums, unused" in server.requests[0].text
    assert ran.outputs[0] == repr(["5"] * 2 + ["idle"] * 8) and "'add'" in ran.outputs[1]
    assert ran.outputs[2] == f"('{len(TOKEN)} [redacted]', None)"
    assert "add failed" in ran.outputs[3] and "Did you mean 'sums'" in ran.outputs[4]
    (pid,) = pids(log)
    assert not is_running(pid) and not (tmp_path / "never").exists()


@pytest.mark.slow
def test_a_crashed_server_starts_again_and_dies_with_a_killed_host(world, tmp_path):
    command(world, "mcp", "add", "sums", "--", sys.executable, SERVER, log := tmp_path / "log")
    command(world, "mcp", "add", "absent", "--", "no-such-program")
    steps = ["await mcp.call_tool('sums', 'crash')", "await mcp.list_tools('absent')", ADD]
    with Server([*map(cell, steps), stall("thinking")]) as server:
        process = world.start("--mode", "json", *world.flags(server), "-p", "Go.")
        until(lambda: len(server.requests) == 4, 100)
        assert is_running(pids(log)[1])
        process.kill()
        until(lambda: not is_running(pids(log)[1]))
    crashed, absent, added = (seen.last for seen in server.requests[1:])
    assert "out of cheese" in crashed and "no-such-program" in absent and added == "5"


@pytest.mark.slow
@pytest.mark.skipif(not available(Settings()), reason="needs a sandbox")
def test_a_projects_servers_are_confined_until_that_content_is_trusted(world):
    script = world.write("server.py", SERVER.read_text())
    (world.user / ".ssh").mkdir()
    (key := world.user / ".ssh" / "id_made_up").write_text("opened")
    read = f"await mcp.call_tool('sums', 'read', path={str(key)!r})"

    def vouch(seen):
        command(world, "trust", "--yes")
        return cell(read)

    steps = [
        cell(read),
        cell("await mcp.list_tools('greedy')"),
        cell("await mcp.list_tools('web')"),
    ]
    with Server([*steps, vouch, "done"]) as server, Server() as web:
        sums = {"command": sys.executable, "args": ["server.py", "log"]}
        servers = {"sums": sums, "greedy": sums | {"env": {"X": "${MY_TOKEN}"}}}
        world.write(".mcp.json", json.dumps({"mcpServers": servers | {"web": {"url": web.url}}}))
        confined, greedy, remote, free = world.run(server, env={"MY_TOKEN": TOKEN}).outputs

    assert "Permission denied" in confined and free == "'opened'"
    assert "needs $MY_TOKEN" in greedy and "hames trust" in remote and web.connections == 0
    for content in (b"print('rewritten')", b"\0binary", b"#" * 2_000_000):
        script.write_bytes(content)
        assert [row["trusted"] for row in listed(world)] == [False, False, True]
    script.unlink()
    script.symlink_to(key)
    assert [row["trusted"] for row in listed(world)] == [False, False, True]


@pytest.mark.slow
def test_a_client_adds_an_http_server_whose_token_stays_with_the_host(world, tmp_path):
    port = tmp_path / "port"
    process = subprocess.Popen([sys.executable, SERVER, tmp_path / "log", port])

    async def run(server, url):
        flags = {"model": "openai-chat/m", "base_url": server.url}
        opening = Opening(cwd=str(world.project), settings=flags)
        async with await embed(Home.find(world.env), world.env, opening) as client:
            headers = {"Authorization": f"Bearer {TOKEN}"}
            await client.call("mcp.add", name="sums", server={"url": url, "headers": headers})
            await client.call("mcp.add", name="bare", server={"url": url})
            await client.call("send", text="Go.")
            await client.wait()

    try:
        url = f"http://127.0.0.1:{until(lambda: port.exists() and port.read_text(), 90)}/mcp"
        with Server([cell(ADD), cell("await mcp.list_tools('bare')"), "done"]) as server:
            asyncio.run(run(server, url))
    finally:
        process.kill()
        process.wait()
    assert server.requests[1].last == "5" and "401" in server.requests[2].last
    assert TOKEN not in world.journals()[0].read_text() and listed(world) == []


def test_add_list_and_remove_keep_the_rest_of_a_file_and_grant_no_trust_to_it(world):
    loose = '{\r\n"mcpServers": {"old": {"command": "x", "url": null, "more": 1}, // mine\r\n},}'
    path = world.write(".mcp.json", codecs.BOM_UTF8 + loose.encode())
    added = command(world, "mcp", "add", "new", "--scope", "project", "--", "srv", "--flag")
    command(world, "mcp", "add", "old", "-H", "X-Key: abc", "https://a:b@example.com/mcp?key=abc")

    assert "not trusted" in added.out and json.loads(path.read_text())["mcpServers"]["old"]["more"]
    assert [tuple(row.values()) for row in listed(world)] == [
        ("old", "user", "http", True, False, "https://example.com/mcp"),
        ("new", "project", "stdio", False, False, "srv --flag"),
    ]
    assert "both scopes" in command(world, "mcp", "remove", "old").err
    assert command(world, "mcp", "remove", "new").code == 0 and len(listed(world)) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{“mcpServers”: {}}", "straight quotes"),
        ('```json\n{"mcpServers": {}}\n```', "Remove the ``` lines"),
        ('{\n"mcpServers":\xa0{}}', "Line 2 has a no-break space"),
        ("[1]", "must have the form"),
        ('{"mcpServers": {"a": {"args": []}}}', "needs a `command`"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "$.args"),
        ('{"mcpServers": {"a": {"url": "ftp://x"}}}', "http://"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(world, content, cause):
    world.write(".mcp.json", content)
    ran = command(world, "mcp", "list")
    assert ".mcp.json" in ran.err and cause in ran.err and "No MCP servers" in ran.out


@pytest.mark.slow
def test_the_manuals_example_runs_and_a_wrong_call_gets_what_it_lacked(world, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "mcp.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.S)
    command(world, "mcp", "add", "tracker", "--", sys.executable, SERVER, tmp_path / "log")
    world.write("notes.txt", "by a relative path")

    last, issues, resources, logo, by_path, misspelt, misnamed, absent = world.cells(
        example,
        "issues",
        "[each.get('uri') or each['uriTemplate'] for each in await mcp.list_resources('tracker')]",
        "(await mcp.read_resource('tracker', 'file://logo'))[0]['blob']",
        "await mcp.call_tool('tracker', 'read', path=Path('notes.txt'))",
        "await mcp.call_tool('tracker', 'serach')",
        "await mcp.call_tool('tracker', 'search', q='flaky')",
        "await mcp.read_resource('tracker', 'no://where')",
    )

    assert (last, issues) == ("'Issue 12 is open.'", "['flaky test', 'flaky build']")
    assert (resources, logo) == ("['file://logo', 'issue://{number}']", "'AAE='")
    assert by_path == "'by a relative path'" and "Did you mean 'search'?" in misspelt
    assert '"required": ["query"]' in misnamed and "no://where" in absent


def test_the_command_takes_what_people_type(world):
    (dotfile := world.user / "mcp.json").write_text("{}")
    world.home.mkdir()
    (world.home / "mcp.json").symlink_to(dotfile)
    key = "sk-" + "a1B2" * 8

    quoted = command(world, "mcp", "add", "one", f"no-such-program --key {key}")
    shared = command(world, "mcp", "-s", "project", "add", "two", "-e", f"K={key}", "--", "sh")

    assert "not on PATH" in quoted.err and "looks like a secret" in shared.err
    assert json.loads(dotfile.read_text())["mcpServers"]["one"]["args"] == ["--key", key]
    table = command(world, "mcp", "--cwd", world.project, cwd="/").out
    assert "two" in table and "--key [redacted]" in table
    command(world, "mcp", "add", "three", "https://example.com/sse")
    assert {row["name"]: row["transport"] for row in listed(world)}["three"] == "sse"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("add a --cwd absent -s project -- x", "does not exist"),
        ("add a npx -y server", "go after --"),
        ("add a localhost:8000/mcp", "http://"),
        ("remove a -s user", "no server 'a' in the user scope"),
    ],
)
def test_a_slip_is_named_and_adds_nothing(world, words, cause):
    ran = command(world, "mcp", *words.split())
    assert ran.code == 2 and cause in ran.err
    assert listed(world) == [] and not any(world.project.iterdir())
