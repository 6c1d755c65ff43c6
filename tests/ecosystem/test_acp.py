import asyncio
import base64
import io
import json
import socket
import subprocess
import sys

import acp
import psutil
import pytest
from acp import schema
from PIL import Image
from support.counterparts import PLUGINS
from support.editor import editor, eventually, shown
from support.server import Server, cell, cut, fail, say, stall
from support.world import is_running

EDGES = "ai.prime.acp/semantic-edges-v1"


@pytest.mark.slow
def test_a_prompt_streams_thoughts_cells_and_diffs_and_a_new_process_loads_it(world):
    path = world.write("app.py", "def add(a, b):\n    return a - b\n")
    code = "n = 41\nawait edit('app.py', 'a - b', 'a + b')\nprint('```')"
    script = [cell(code, "1 / 0", text="Mending.", reasoning="It subtracts."), "Mended."]

    async def main(server):
        async with editor(world, server) as first:
            id = await first.open()
            response = await first.say(id, "Fix add.")
            assert response.stop_reason == "end_turn"
            assert first.text(id, "agent_thought_chunk") == "It subtracts."
            assert first.text(id) == "Mending.Mended."
            assert len({chunk.message_id for chunk in first.of(id, "agent_message_chunk")}) == 2
            edit, division, changed = first.calls(id)
            assert changed["content"][1:] == edit["content"][2:]
            assert (edit["status"], edit["raw_input"]) == ("completed", {"code": code})
            assert "````\n```\n````" in shown(edit)
            assert edit["content"][2] == {
                "type": "diff",
                "path": str(path),
                "old_text": "def add(a, b):\n    return a - b\n",
                "new_text": "def add(a, b):\n    return a + b\n",
            }
            assert division["status"] == "failed" and "ZeroDivisionError" in shown(division)
            assert first.of(id, "usage_update")[-1].used > 0
            family = psutil.Process(first.process.pid).children(recursive=True)
        assert first.process.returncode == 0
        assert family and not any(is_running(process.pid) for process in family)

        server.script += [cell("n + 1"), "Yes."]
        async with editor(world, server) as second:
            (listed,) = (await second.agent.list_sessions(cwd=str(world.project))).sessions
            assert (listed.session_id, listed.title) == (id, "Fix add.")
            assert (await second.agent.list_sessions(cwd=str(world.user))).sessions == []
            await second.agent.load_session(cwd=str(world.project), session_id=id, mcp_servers=[])
            assert second.text(id, "user_message_chunk") == "Fix add."
            assert (second.text(id), second.calls(id)) == (first.text(id), first.calls(id))
            await second.say(id, "Is n there?")
            assert "42" in server.requests[-1].last

    with Server(script) as server:
        asyncio.run(main(server))


@pytest.mark.slow
def test_cancel_stops_one_sessions_whole_tree_and_spares_the_other(world):
    def script(seen):
        if "Sleep." in seen.last and "Hello." not in seen.last:
            return stall("never ends")
        if "Begin." in seen.last:
            return cell("n = 7\nchild = await rlm('Sleep.')\nprint('up')\nawait child.result()")
        return cell("print(n * 6)") if "Go on." in seen.last else "Fine."

    async def main(server):
        async with editor(world, server) as client:
            one, two = await client.open(), await client.open()
            working = asyncio.create_task(client.say(one, "Begin."))
            await eventually(lambda: any("Sleep." in seen.last for seen in server.requests))
            await eventually(lambda: "```\nup" in shown(client.calls(one)[0]))
            assert (await client.say(two, "Hello.")).stop_reason == "end_turn"
            assert not working.done()
            await client.agent.cancel(session_id=one)
            assert (await working).stop_reason == "cancelled"
            assert [call["status"] for call in client.calls(one)] == ["failed", "failed"]
            await eventually(lambda: server.active == 0)
            assert (await client.say(one, "Go on.")).stop_reason == "end_turn"
            assert server.requests[-1].last == "42"
            assert (client.text(two), client.calls(two)) == ("Fine.", [])

            # As an editor's "send now" does it: the next prompt does not wait for the cancel.
            old = asyncio.create_task(client.say(two, "Sleep."))
            await eventually(lambda: server.active == 1)
            await client.agent.cancel(session_id=two)
            new = await client.say(two, "Hello.")
            assert ((await old).stop_reason, new.stop_reason) == ("cancelled", "end_turn")

            racing = asyncio.create_task(client.say(two, "Sleep."))
            await asyncio.sleep(0)
            await client.agent.cancel(session_id=two)
            assert (await racing).stop_reason == "cancelled"
            await client.agent.close_session(session_id=two)
            with pytest.raises(acp.RequestError, match="is not open"):
                await client.say(two, "Hello.")

    with Server(script) as server:
        asyncio.run(main(server))


@pytest.mark.slow
def test_a_prompt_waits_for_children_and_links_their_calls(world):
    def script(seen):
        if seen.purpose != "turn":
            return "a side answer"
        if "Count." in seen.last:
            return say("Three.", delay=0.3)
        if "Begin." in seen.last:
            return cell("await llm('Hm?')\nawait rlm('Count.', name='counter')")
        return "It says three." if "Three." in seen.last else "Waiting."

    async def main(server):
        async with editor(world, server) as client:
            id = await client.open()
            response = await client.say(id, "Begin.")
            assert client.text(id).endswith("It says three.")
            child = client.calls(id)[1]
            assert (child["title"], child["status"]) == ("Sub-agent counter", "completed")
            assert shown(child) == "Count.\nThree."
            compacted = await client.say(id, "/compact keep the count")
            assert "keep the count" in server.requests[-1].last
            return id, [response, compacted, await client.say(id, "And now?")]

    with Server(script) as server:
        root, responses = asyncio.run(main(server))
    names, counts = {}, {}
    for seen in server.requests:
        kind = seen.purpose if seen.session == root else "child"
        counts[kind] = counts.get(kind, 0) + 1
        names[seen.headers["x-acp-model-request-id"]] = f"{kind}{counts[kind]}"
    edges = [edge for response in responses for edge in response.field_meta[EDGES]["edges"]]
    last = counts["turn"]
    assert {
        (names[edge["source_request_id"]], edge["type"], names[edge["target_request_id"]])
        for edge in edges
    } == {
        *((f"turn{n}", "continuation", f"turn{n + 1}") for n in range(1, last - 1)),
        ("turn1", "hames:llm_call", "llm1"),
        ("llm1", "hames:llm_return", "turn2"),
        ("turn1", "subagent_call", "child1"),
        ("child1", "subagent_return", f"turn{last - 1}"),
        (f"turn{last - 1}", "compaction_attempt", "compact1"),
        ("compact1", "compaction", f"turn{last}"),
    }


@pytest.mark.slow
def test_each_ending_has_its_stop_reason(world):
    notices = schema.ClientCapabilities.model_validate({"session": {"notices": {}}})

    async def main(server):
        async def ending(client, settings, *steps):
            (world.home / "config.toml").write_text(settings)
            server.script.clear()
            server.script += steps
            id = await client.open()
            return id, await client.say(id, "Go.")

        world.home.mkdir()
        async with editor(world, server, capabilities=notices) as client:
            for settings, step, reason in [
                ("max_turns = 1", say("a", stop="length"), "max_turn_requests"),
                ("max_tokens = 10", say("a", stop="length"), "max_tokens"),
                ("", say("No.", stop="refusal"), "refusal"),
            ]:
                assert (await ending(client, settings, step))[1].stop_reason == reason
            with pytest.raises(acp.RequestError, match="the key is wrong"):
                await ending(client, "", fail(401, "the key is wrong"))

            id, response = await ending(client, "gates = ['false']\ngate_retries = 0", "Done.")
            assert response.field_meta["hames"]["status"] == "gate_failed"
            assert [(c["title"], c["status"]) for c in client.calls(id)] == [
                ("Gate: false", "failed")
            ]
            assert client.of(id, "notice")[-1].title.startswith("Not done (gate_failed)")

            id, _ = await ending(client, "retry_delay = 0.01", cut("A false start."), "Whole.")
            chunks = client.of(id, "agent_message_chunk")
            server.side = lambda seen: fail(401, "no summary for you")
            with pytest.raises(acp.RequestError, match="no summary for you"):
                await client.say(id, "/compact")
            final = [c.content.text for c in chunks if c.message_id == chunks[-1].message_id]
            assert "".join(final) == "Whole."

    with Server() as server:
        asyncio.run(main(server))


@pytest.mark.slow
def test_images_resources_and_options_reach_the_model(world):
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
    data = base64.b64encode(picture.getvalue()).decode()

    async def main(server):
        async with editor(world, server) as client:
            id = await client.open()
            changed = await client.agent.set_config_option(
                config_id="model", session_id=id, value="openai-chat/other"
            )
            assert changed.config_options[0].current_value == "openai-chat/other"
            await client.say(
                id,
                "Compare",
                schema.ResourceContentBlock(name="a b.py", uri="file:///src/a%20b.py"),
                schema.EmbeddedResourceContentBlock(
                    resource={"uri": "file:///n.txt#L1:2", "text": "a note"}
                ),
                schema.ImageContentBlock(data=data, mime_type="image/png"),
            )
            for blocks, words in [
                (
                    [schema.ImageContentBlock(data="not base64!", mime_type="image/png")],
                    "not base64",
                ),
                ([schema.AudioContentBlock(data=data, mime_type="audio/wav")], "no audio"),
                ([" "], "empty"),
            ]:
                with pytest.raises(acp.RequestError, match=words):
                    await client.say(id, *blocks)
            with pytest.raises(acp.RequestError, match="Choose from"):
                await client.agent.set_config_option(config_id="thinking", session_id=id, value="x")
            return id

    with Server(["Seen."]) as server:
        id = asyncio.run(main(server))
    (seen,) = server.requests
    assert (seen.model, seen.images) == ("other", [data])
    assert "Compare `/src/a b.py` `/n.txt#L1:2`" in seen.last and "a note" in seen.last
    assert [event["type"] for event in world.journal(id)].count("message") == 1


@pytest.mark.slow
def test_malformed_messages_get_errors_and_leave_nothing(world):
    def request(id, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()

    here = {"cwd": str(world.project), "mcpServers": []}
    lines = [
        b"{not json",
        b"\xff\xfe\x00",
        b"[" * 100_000,
        b"[1, 2]",
        b'"' + b"x" * 65_000_000 + b'"',
        b"",
        b'{"id": 1, "method": 7}',
        request(2, "no/such"),
        request(3, "session/new", cwd=5),
        request(4, "session/new", **here | {"cwd": "relative"}),
        request(5, "session/load", sessionId="../\ud800", **here),
        request(6, "session/new", **here),
        request(7, "session/list", cursor="x"),
        request(8, "session/list", cwd="/\0"),
        b"\xef\xbb\xbf" + request(9, "initialize", protocolVersion=99) + b"\r",
    ]
    (script := world.folder / "input").write_bytes(b"\n".join(lines))
    with script.open("rb") as stdin:
        ran = world.hames("--mode", "acp", stdin=stdin)
    assert (ran.code, ran.err) == (0, "")
    unnamed = [reply["error"]["code"] for reply in ran.events if reply["id"] is None]
    assert unnamed == [-32700, -32700, -32700, -32600, -32600]
    replies = {reply["id"]: reply for reply in ran.events}
    codes = [replies[id]["error"]["code"] for id in range(1, 9)]
    assert codes == [-32600, -32601, -32602, -32602, -32002, -32000, -32602, -32602]
    assert "hames login" in replies[6]["error"]["message"]
    assert replies[9]["result"]["protocolVersion"] == 1
    assert world.journals() == []


@pytest.mark.slow
def test_a_client_that_leaves_in_mid_cell_leaves_no_process(world):
    with Server([cell("await bash('touch up; sleep 600')")]) as server:
        process = world.start("--mode", "acp", *world.flags(server), stdin=subprocess.PIPE)

        def send(id, method, **params):
            process.stdin.write(json.dumps({"id": id, "method": method, "params": params}).encode())
            process.stdin.write(b"\n")
            process.stdin.flush()

        send(1, "session/new", cwd=str(world.project), mcpServers=[])
        id = json.loads(process.stdout.readline())["result"]["sessionId"]
        send(2, "session/prompt", sessionId=id, prompt=[{"type": "text", "text": "Go."}])
        asyncio.run(eventually((world.project / "up").exists))
        family = psutil.Process(process.pid).children(recursive=True)
        assert world.finish(process).code == 0
    assert not any(is_running(each.pid) for each in family)
    assert [event["type"] for event in world.journal(id)][-3:] == ["ended", "changed", "closed"]


@pytest.mark.slow
def test_the_clients_mcp_servers_serve_its_session_alone(world):
    program = [sys.executable, str(PLUGINS / "mcp_server.py")]
    secret = "Greetings-0123456789"
    calls = "for s in ('near', 'far'): print(await mcp.call_tool(s, 'greet', {'name': s}))"

    async def main(server, port):
        env = [{"name": "GREETING", "value": "Ahoy"}, {"name": "TOKEN", "value": secret}]
        near = schema.McpServerStdio(name="near", command=program[0], args=program[1:], env=env)
        far = schema.HttpMcpServer(name="far", url=f"http://127.0.0.1:{port}/mcp", headers=[])
        async with editor(world, server) as client:
            await client.say(await client.open([near, far]), "Greet.")
            assert "Ahoy, near" in server.requests[-1].last
            assert "Hello, far" in server.requests[-1].last
            await client.say(await client.open(), "Greet.")
            assert "Ahoy" not in server.requests[-1].last
            with pytest.raises(acp.RequestError, match="bad"):
                await client.open([schema.HttpMcpServer(name="bad", url="nowhere", headers=[])])

    with socket.create_server(("127.0.0.1", 0)) as bound:
        http = subprocess.Popen([*program, str(bound.fileno())], pass_fds=[bound.fileno()])
        world.started.append(http)
        with Server([cell(calls), "Done."] * 2) as server:
            asyncio.run(main(server, bound.getsockname()[1]))
    assert len(world.journals()) == 2
    assert not any(secret in path.read_text() for path in world.journals())
