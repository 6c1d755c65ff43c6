"""Whatever an MCP server sends reaches the model. One run makes all the calls."""

import base64
import io
import json
import sys

import pytest
from PIL import Image
from support import mcp_plain
from support.mcp_plain import says
from support.mcp_web import WebServer
from support.server import Server
from support.world import World, cells_then_done


def echo(result, server="plain"):
    return f"await mcp.call_tool({server!r}, 'echo', result={result!r})"


def raw(rest, server="plain"):
    line = '{"jsonrpc": "2.0", "id": ID, ' + rest + "}"
    return f"await mcp.call_tool({server!r}, 'raw', line={line!r})"


def png():
    Image.new("RGB", (8, 8), "red").save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


PAGE = says("It is about almonds.") | {"structuredContent": {"pages": 1}}
LINK = {"type": "resource_link", "uri": "report://7"}
FILE = {"type": "resource", "resource": {"uri": "log://1", "text": "disk full"}}
IMAGE = {"type": "image", "mimeType": "image/png", "data": png()}
BROKEN_TEXT = r'"result": {"content": [{"type": "text", "text": "a\ud83d \ud83d\ude00 caf' + 'é"}]}'

# A cell, and all that the model is told.
EXACT = {
    "instructions come with the first answer": (
        echo(says("5")),
        "'5'\n[MCP server 'plain' says this about its use: Amounts are in cents.]",
    ),
    "instructions come once": (echo(says("5")), "'5'"),
    "instructions on request": ("await mcp.instructions('plain')", "'Amounts are in cents.'"),
    "odd tools spare the others": (
        "[(tool['name'], *tool['inputSchema']) for tool in await mcp.list_tools('plain')]",
        "[('echo', 'type', 'properties'), ('union', 'anyOf'), ('bare', 'type'), "
        "('draft3', 'type', 'required')]",
    ),
    "an odd resource spares the others": (
        "[each['uri'] for each in await mcp.list_resources('plain')]",
        "['a://1', 'a://2']",
    ),
    "a result need not fit its schema": ("await mcp.call_tool('plain', 'bare')", "'fine'"),
    "a copy of the data is left out": (
        echo(says('{"a": [1, "b"]}') | {"structuredContent": {"a": [1, "b"]}}),
        "{'a': [1, 'b']}",
    ),
    "data without content": (echo({"structuredContent": [1, 2]}), "[1, 2]"),
    "content that is a string": (echo({"content": "done"}), "'done'"),
    "content of an unknown type": (echo({"content": [{"type": "video"}]}), "[{'type': 'video'}]"),
    "a result with keys of its own": (echo({"toolResult": 7}), "{'toolResult': 7}"),
    "a large number": (raw(f'"result": {{"structuredContent": {10**30}}}'), str(10**30)),
    "broken text": (raw(BROKEN_TEXT), "'a\ufffd 😀 caf\ufffd'"),
    "broken text over HTTP": (raw(BROKEN_TEXT, "web"), "'a\ufffd 😀 caf\ufffd'"),
    "a large event": ("len(await mcp.call_tool('web', 'echo', size=1_500_000))", "1500000"),
}
# A cell, and parts of what the model is told.
PARTS = {
    "text beside data": (echo(PAGE), ["{'pages': 1}\n[", "almonds", "mcp.results[1]"]),
    "the whole result is kept": ("mcp.results[1]", ["almonds", "'pages': 1"]),
    "a link beside data": (echo({"content": [LINK], "structuredContent": {}}), ["report://7"]),
    "an image": (f"len({echo({'content': [IMAGE]})})", ["1\n[", "attached"]),
    "an error with data and a file": (
        echo({"isError": True, "content": [FILE], "structuredContent": {"written": 41}}),
        ["echo failed", "disk full", '"written": 41'],
    ),
    "the end of a long error": (
        echo(says("x" * 9000 + "the cause") | {"isError": True}),
        ["the cause", "The whole result is mcp.results["],
    ),
    "a protocol error with data": (
        raw('"error": {"code": -32042, "message": "Approve it", "data": {"url": "ok://9"}}'),
        ["Approve it", "ok://9"],
    ),
    "an answer that is not JSON-RPC": (raw('"result": "sent 3 mails"'), ["sent 3 mails"]),
    "an error of a tool with an odd schema": (
        "await mcp.call_tool('plain', 'draft3', result={'isError': True, 'content': 'no'})",
        ["draft3 failed: no", '"required": true'],
    ),
    "an HTTP error": (
        "await mcp.call_tool('web', 'echo', status=502)",
        ["502 Bad Gateway: upstream fell over", "outcome is unknown"],
    ),
    "a loop gives few notes": (f"for _ in range(9):\n    {echo(PAGE)}", ["More calls gave"]),
    "an answer just before an exit": (
        "len(await mcp.call_tool('plain', 'echo', size=2_000_000, exit=True))",
        ["2000000"],
    ),
}


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    world, cases = World(tmp_path_factory.mktemp("mcp")), EXACT | PARTS
    with WebServer() as web, Server(cells_then_done(c for c, _ in cases.values())) as model:
        plain = {"command": sys.executable, "args": [mcp_plain.__file__]}
        plain["env"] = {"INSTRUCTIONS": "Amounts are in cents."}
        world.home.mkdir()
        (world.home / "mcp.json").write_text(json.dumps({"plain": plain, "web": {"url": web.url}}))
        try:
            ran = world.run(model)
        finally:
            world.close()
    return dict(zip(cases, ran.outputs, strict=True)) | {"images": model.requests[-1].images}


@pytest.mark.parametrize("case", EXACT)
def test_the_cell_gets_the_value(told, case):
    assert told[case] == EXACT[case][1]


@pytest.mark.parametrize("case", PARTS)
def test_the_model_is_told_the_rest(told, case):
    assert [part for part in PARTS[case][1] if part not in told[case]] == [], told[case]


def test_the_model_sees_an_image(told):
    (data,) = told["images"]
    assert Image.open(io.BytesIO(base64.b64decode(data))).size == (8, 8)
