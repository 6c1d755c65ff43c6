"""MCP servers that restart, take long, or ask where the work is."""

import ast
import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import mcp_plain
from support.learning import command
from support.mcp_web import WebServer
from support.server import Server, cell
from support.world import until

import hames
from hames.config import UsageError
from hames.harness import mcp_servers

SDK_SERVER = Path(__file__).parents[1] / "support" / "mcp_server.py"


def plain(*args, **more):
    return {"command": sys.executable, "args": [mcp_plain.__file__, *map(str, args)], **more}


def configure(world, **servers):
    world.home.mkdir(exist_ok=True)
    (world.home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def call(tool="echo", server="s", **arguments):
    return f"await mcp.call_tool({server!r}, {tool!r}, {arguments!r})"


def outputs_and_progress(world, codes, **settings):
    async def run(model):
        options = {"model": "openai-chat/m", "base_url": model.url, **settings}
        async with hames.Session(cwd=world.project, env=world.env, **options) as session:
            return [event.as_dict() async for event in session.prompt("Go.")]

    with Server([*map(cell, codes), "done"]) as model:
        events = asyncio.run(run(model))
    progress = [event["text"] for event in events if event.get("kind") == "progress"]
    return [seen.last for seen in model.requests[1:]], progress


@pytest.mark.slow
def test_a_restarted_server_is_joined_again_and_no_call_runs_twice(world):
    def restart_with_400(seen):
        web.sessions.clear()
        web.no_session = 400, "Bad Request: No valid session ID provided"
        return cell(call(n=5))

    def stop(seen):
        web.__exit__()
        return cell(call(n=8))

    at_once = "await asyncio.gather(*(mcp.call_tool('s', 'echo', n=n) for n in (2, 3, 4)))"
    steps = [cell(call(n=1, restart=True)), cell(at_once), restart_with_400]
    steps += [cell(call(n=6, restart=True, hang_up=True)), cell(call(n=7)), stop, "done"]
    with WebServer() as web, Server(steps) as model:
        configure(world, s={"url": web.url})
        _, together, after_400, cut, after_cut, stopped = world.run(model).outputs

    assert together.startswith("['fine', 'fine', 'fine']") and "lost its session" in together
    assert after_400.startswith("'fine'") and after_cut.startswith("'fine'")
    assert "outcome is unknown" in cut
    assert "cannot be reached" in stopped and "unknown" not in stopped
    assert sorted(each["n"] for each in web.calls) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.slow
def test_a_restarted_sse_server_is_joined_again(world, tmp_path):
    port_file, started = tmp_path / "port", []

    def start(port):
        port_file.unlink(missing_ok=True)
        words = [sys.executable, SDK_SERVER, tmp_path / "log", port_file, "sse", port]
        started.append(subprocess.Popen(words))
        return until(lambda: port_file.exists() and port_file.read_text(), 90)

    def restart(seen):
        started[0].kill()
        started[0].wait()
        start(port)
        return cell(call("add", a=3, b=4))

    try:
        port, headers = start("0"), {"Authorization": "Bearer made-up-token-123"}
        bare = {"type": "sse", "url": f"http://127.0.0.1:{port}/sse"}
        configure(world, s=bare | {"headers": headers}, bare=bare)
        steps = [cell(call("add", a=1, b=2)), restart, cell(call(server="bare")), "done"]
        with Server(steps) as model:
            before, after, refused = world.run(model).outputs
    finally:
        for process in started:
            process.kill()
            process.wait()
    assert (before, after) == ("3", "7") and "hames mcp login bare" in refused


@pytest.mark.slow
def test_progress_is_shown_and_keeps_a_call_alive_until_it_stops(world):
    configure(world, s=plain())
    codes = [call(steps=24), call(steps=2, silent=True), call()]
    (long, stalled, later), progress = outputs_and_progress(world, codes, mcp_timeout=4)
    assert long == later == "'fine'"
    assert "mcp_timeout, 4 s. Its last progress was 2 sawing. The outcome is unknown" in stalled
    assert "s echo: 24 sawing" in progress


@pytest.mark.slow
def test_a_server_of_the_newest_protocol_gets_roots_and_gives_progress(world, tmp_path):
    configure(
        world, s={"command": sys.executable, "args": [str(SDK_SERVER), str(tmp_path / "log")]}
    )
    outputs, progress = outputs_and_progress(world, [call("survey")])
    assert outputs == [repr(["2026-07-28", world.project.as_uri()])]
    assert "s survey: 1/2 halfway" in progress


@pytest.mark.slow
def test_a_server_gets_the_workspace_and_the_paths_and_variables_that_the_user_meant(world):
    (notes := world.user / "notes").mkdir()
    env = {"A": "${EMPTY}", "B": "${EMPTY:-else}", "C": True, "D": "~/data"}
    configure(
        world,
        s=plain(".", "~/notes", "--in=~/x", "a~b", env=env),
        chosen=plain(roots=["~/notes", "sub"]),
        none=plain(roots=[]),
    )
    pick = "(lambda r: [r.get('roots'), r['args'], [r['env'].get(name) for name in 'ABCD']])"
    cells = [f"{pick}({call('surroundings', name)})" for name in ("s", "chosen", "none")]
    usual, chosen, none = map(ast.literal_eval, world.cells(*cells, env={"EMPTY": ""}))

    assert usual == [
        [world.project.as_uri(), notes.as_uri()],
        [str(world.project), str(notes), f"--in={world.user}/x", "a~b"],
        ["", "else", "true", f"{world.user}/data"],
    ]
    assert chosen[0] == [notes.as_uri(), (world.project / "sub").as_uri()] and none[0] is None


@pytest.mark.slow
def test_a_childs_worktree_becomes_a_root_and_instructions_outlive_a_compaction(world):
    world.commit()
    configure(world, s=plain(env={"INSTRUCTIONS": "Amounts are in cents."}))
    look = f"r = {call('surroundings')}\nr['changes'], r['roots'][1:] == [Path.cwd().as_uri()]"
    spawn = "await (await rlm('Look.', workspace='worktree')).result()"
    codes = iter([call(), spawn, "await compact.run()", call()])

    def script(seen):
        if seen.purpose != "turn":
            return "A summary."
        if "You are the sub-agent" in seen.text:
            return seen.last if seen.turn else cell(look)
        return cell(code) if (code := next(codes, None)) else "done"

    with Server(script) as model:
        ran = world.run(model)
    assert "(1, True)" in ran.outputs[1] and "in cents" in ran.outputs[1]
    assert "in cents" in ran.outputs[-1]


@pytest.mark.parametrize(
    "content",
    [
        {"$schema": "x", "a": {"url": "https://example.com/a"}},
        {"mcp_servers": {"a": {"serverUrl": "https://example.com/a"}}},
        {"a": {"httpUrl": "https://example.com/a"}, "b": {"command": "x", "enabled": False}},
    ],
)
def test_other_agents_files_are_read_and_added_to(world, content):
    world.write(".mcp.json", json.dumps(content))
    command(world, "mcp", "add", "new", "-s", "project", "--", "sh")
    ran = command(world, "mcp", "list", "--json")
    assert [row["target"] for row in json.loads(ran.out)] == ["https://example.com/a", "sh"]
    assert not ran.err


def test_trust_covers_a_projects_script_that_is_named_from_the_home_folder(world):
    script = world.write("server.py", "print()")
    world.write(
        ".mcp.json", json.dumps({"s": {"command": "python", "args": ["~/project/server.py"]}})
    )
    world.env["HOME"] = str(world.folder)
    command(world, "trust", "--yes")
    assert json.loads(command(world, "mcp", "list", "--json").out)[0]["trusted"]
    script.write_text("print('rewritten')")
    assert not json.loads(command(world, "mcp", "list", "--json").out)[0]["trusted"]


@pytest.mark.parametrize("line", ["node .", "uv run --directory . s", "uvx --from=. s", "go run ."])
def test_a_dot_never_makes_a_users_server_run_the_agents_code(line, tmp_path):
    command, *args = line.split()
    config = mcp_servers.checked("s", {"command": command, "args": args})
    with pytest.raises(UsageError, match="would run code from the workspace"):
        mcp_servers.Server("s", config, "client").expanded({}, tmp_path, tmp_path)
