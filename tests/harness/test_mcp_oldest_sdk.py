"""hames with the oldest SDK that pyproject.toml allows, which is the one that verifiers needs."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import mcp_plain
from support.mcp_web import WebServer
from support.server import Server, cell

pytestmark = pytest.mark.slow

SDK_SERVER = Path(__file__).parents[1] / "support" / "mcp_server.py"


@pytest.fixture(autouse=True)
def oldest_sdk(world):
    if not (folder := os.environ.get("HAMES_TEST_OLDEST_MCP")):
        pytest.skip("HAMES_TEST_OLDEST_MCP names no folder with mcp 2.0.0")
    world.env["PYTHONPATH"] = folder


def configure(world, **servers):
    world.home.mkdir()
    (world.home / "mcp.json").write_text(json.dumps(servers))


def call(server, tool="echo", **arguments):
    return f"await mcp.call_tool({server!r}, {tool!r}, {arguments!r})"


def test_servers_of_both_protocols_answer_and_odd_answers_arrive(world, tmp_path):
    configure(
        world,
        plain={"command": sys.executable, "args": [mcp_plain.__file__]},
        new={"command": sys.executable, "args": [str(SDK_SERVER), str(tmp_path / "log")]},
    )
    names, odd, refused, survey = world.cells(
        "[tool['name'] for tool in await mcp.list_tools('plain')]",
        call("plain", result={"content": [{"type": "video"}]}),
        call(
            "plain",
            "raw",
            line='{"jsonrpc":"2.0","id":ID,"error":{"code":-32000,"message":"Nope"}}',
        ),
        call("new", "survey"),
    )
    assert names == "['echo', 'union', 'bare', 'draft3']"
    assert odd == "[{'type': 'video'}]"
    assert "raw failed: Nope" in refused
    assert survey == repr(["2026-07-28", world.project.as_uri()])


def test_a_restarted_server_is_joined_again_and_no_call_runs_twice(world):
    def stop(seen):
        web.__exit__()
        return cell(call("web", n=5))

    codes = [call("web", n=1, restart=True), call("web", n=2)]
    codes += [call("web", n=3, hang_up=True), call("web", n=4)]
    with WebServer() as web, Server([*map(cell, codes), stop, "done"]) as model:
        configure(world, web={"url": web.url})
        _, rejoined, cut, after_cut, stopped = world.run(model).outputs
    assert rejoined.startswith("'fine'") and "lost its session" in rejoined
    assert "outcome is unknown" in cut and after_cut == "'fine'"
    assert "MCP server 'web'" in stopped
    assert [each["n"] for each in web.calls] == [1, 2, 3, 4]


def test_a_login_names_the_version_that_it_needs(world):
    with WebServer(oauth=True) as web:
        configure(world, web={"url": web.url})
        ran = world.hames("mcp", "login", "web", "--no-browser")
    assert ran.code == 2
    assert "2.4 or later of the mcp package, and 2.0.0 is installed" in ran.err
