"""Requests and replies over a whole run."""

import json

import pytest
from support.server import PROTOCOLS, Server, cell, cut, fail, say
from support.world import until

from hames.agent.prompt import system_prompt
from hames.agent.tools import tools_for
from hames.config import Settings

KEY = "sk-test-0123456789abcdefghij"


def test_the_base_prompt_and_tool_schema_are_short():
    (tool,) = tools_for(Settings())
    schema = json.dumps([tool.name, tool.description, tool.parameters])
    assert len(system_prompt(Settings())) + len(schema) < 4800


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_task_end_to_end(world, protocol):
    script = [cell("a = 6", "a * 7", text="Let me see.", reasoning="hm"), say("42", reasoning="so")]
    with Server(script, bind=True) as server:
        ran = world.run(server, protocol=protocol)
    assert ran.outputs == ["(no output)", "42"]
    assert all({"type", "session"} <= set(event) for event in ran.events)
    result = ran.result
    assert (ran.code, result["type"], result["status"], result["text"]) == (
        0,
        "result",
        "done",
        "42",
    )
    assert result["usage"]["input_tokens"] == server.usage.input_tokens
    assert result["usage"]["output_tokens"] == server.usage.output_tokens
    assert result["usage"]["cost"] is None
    assert {(seen.session, seen.purpose) for seen in server.requests} == {
        (result["session"], "turn")
    }


def test_stdout_holds_the_answer_alone(world):
    with Server(
        [cell("print('\\x1b]0;title\\x07', '\\x9b2J')", text="\x1b[2J"), "The answer."]
    ) as s:
        ran = world.hames(*world.flags(s), "-p", "go")
    assert ran.out == "The answer.\n"
    assert "print(" in ran.err
    assert "\x1b" not in ran.err
    assert "\x9b" not in ran.err


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_killed_during_the_first_of_two_calls(world, protocol):
    first = "open('log', 'a').write('x'); await asyncio.sleep(500)"
    script = [cell(first, "open('second', 'w')"), cell("await compact.run()"), "done"]
    with Server(script, bind=True) as server:
        host = world.start(*world.flags(server, protocol), "-p", "go")
        until(lambda: (world.project / "log").exists() and (world.project / "log").read_text())
        host.kill()
        host.wait()
        ran = world.run(server, "-c", protocol=protocol)
    assert ran.code == 0
    assert "outcome is unknown" in ran.outputs[0]
    assert "was not run" in ran.outputs[1]
    assert ran.of("compaction")
    assert (world.project / "log").read_text() == "x"
    assert not (world.project / "second").exists()


def test_each_server_gets_only_its_own_thinking_back(world):
    def script(seen):
        return say("ok", reasoning="so") if seen.turn % 2 else cell("1", reasoning="hm")

    with Server(script, signature="a") as a, Server(script, signature="b") as b:
        for server, flags in ((a, []), (b, ["-c"]), (a, ["-c"])):
            assert world.run(server, *flags, protocol="anthropic-messages").code == 0
    assert a.requests[-1].raw.count(b'"signature"') == 3
    assert b.requests[-1].raw.count(b'"signature"') == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_request_extends_the_last(world, protocol):
    spawn = "await asyncio.gather(*[(await rlm(f'part {i}')).result() for i in range(5)])"

    def script(seen):
        if seen.turn % 2:
            return say("ok", reasoning="so")
        return cell("1" if "sub-agent '" in seen.text or seen.turn else spawn, reasoning="hm")

    with Server(script, bind=True) as server:
        world.run(server, protocol=protocol)
        world.run(server, "-c", protocol=protocol)
    assert len({json.dumps([seen.system, seen.tools]) for seen in server.requests}) == 1
    last = {}
    for seen in server.requests:
        items = seen.body.get("messages") or seen.body["input"]
        before = last.get(seen.session, [])
        assert json.dumps(items[: len(before)]) == json.dumps(before)
        last[seen.session] = items
    assert len(last) == 6


def test_a_cut_reply_is_never_acted_on(world):
    with Server([cut(cell("open('ran', 'a').write('x')")), fail(503), "done"]) as server:
        ran = world.run(server, "--set", "retry_delay=0.01")
    assert ran.code == 0
    assert not (world.project / "ran").exists()
    assert [notice["kind"] for notice in ran.of("notice")] == ["retry", "retry"]


def test_a_bad_key_is_an_error_and_the_session_goes_on_later(world):
    with Server([fail(401, "bad key"), "done"]) as server:
        ran = world.run(server)
        assert (ran.code, ran.result["status"]) == (1, "error")
        assert world.hames("-c", "-p").out == "done\n"


TAGGED = '<tool_call>{"name": "ipython", "arguments": {"code": "1"}}</tool_call>'


@pytest.mark.parametrize("step", [say(TAGGED[:-20]), say("", reasoning=TAGGED), say("")])
def test_a_call_that_cannot_run_is_corrected_a_bounded_number_of_times(world, step):
    with Server([step, cell("1"), "done"]) as server:
        assert world.run(server).outputs == ["1"]
    with Server(lambda seen: step) as server:
        ran = world.run(server)
    assert (ran.code, len(server.requests)) == (1, 4)
    assert "corrections=3" in ran.result["text"]


@pytest.mark.setting("tool_mode")
def test_text_mode_runs_fenced_blocks(world):
    with Server(["First:\n```python\nprint(6 * 7)\n```", "It is 42."]) as server:
        ran = world.run(server, "--tool-mode", "text")
    assert ran.outputs == ["42"]
    assert "tools" not in server.requests[0].body


def test_a_server_that_silently_caps_its_input_is_named(world):
    def script(seen):
        usage = {"input_tokens": min(len(seen.raw) // 4, 4096), "output_tokens": 9}
        return (
            cell("print('word ' * 1500)", usage=usage) if seen.turn < 4 else say("x", usage=usage)
        )

    with Server(script) as server:
        (notice,) = world.run(server).of("notice")
    assert "4096" in notice["text"]
    assert "small context window" in notice["text"]


@pytest.mark.unforked
def test_no_key_reaches_a_cell_a_journal_or_a_request(world):
    world.write(".env", f"KEY={KEY}")
    world.hames("login", "groq", input="gsk-saved-0123456789")
    world.write("old", "gsk-saved-0123456789")
    codes = [
        "print(dict(os.environ), open('/proc/self/environ').read(), await bash('env'))",
        "print(open('.env').read(), open('old').read()); await llm(open('.env').read())",
        "print('x' * 7990 + open('.env').read() * 2000)",
    ]
    env = {"OPENAI_API_KEY": KEY, "HAMES_API_KEY": KEY + "2", "INNOCENT": f"https://u:{KEY}@h"}
    with Server([*map(cell, codes), "done"]) as server:
        ran = world.run(server, env=env)
    assert "API_KEY" not in ran.outputs[0]
    assert "KEY=[redacted] [redacted]" in ran.outputs[1]
    written = [path.read_bytes() for path in world.journals()] + [ran.out.encode()]
    for data in written + [seen.raw for seen in server.requests]:
        assert KEY[:12].encode() not in data
        assert b"gsk-saved" not in data


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "requests"),
    [
        (["--max-turns", "3"], 3),
        (["--max-tokens", "2500"], 3),
        (["--max-cost", "0.0025", "--set", 'prices."openai-chat/m"={input=1, output=1}'], 3),
    ],
)
def test_limits_stop_a_run_and_hold_across_resumes(world, flags, requests):
    usage = {"input_tokens": 990, "output_tokens": 10}
    with Server(lambda seen: cell("1", usage=usage)) as server:
        ran = world.run(server, *flags)
        assert (ran.code, ran.result["status"], len(server.requests)) == (3, "limit", requests)
        assert flags[0] in ran.result["text"]
        assert (world.run(server, "-c").code, len(server.requests)) == (3, requests)
        world.run(server, "-c", flags[0], str(type(json.loads(flags[1]))(float(flags[1]) * 2)))
        assert len(server.requests) > requests


def test_a_cost_limit_without_a_price_is_refused(world):
    with Server([]) as server:
        ran = world.run(server, "--max-cost", "1")
    assert (ran.code, server.requests, world.journals()) == (2, [], [])
    assert "price of openai-chat/m is unknown" in ran.err
    assert ran.result["status"] == "error"


@pytest.mark.parametrize(
    "answer", ["It handles <tool_call> tags; see the code.", f"It now reads `{TAGGED}` too."]
)
def test_an_answer_may_talk_about_tool_calls(world, answer):
    with Server([answer]) as server:
        assert world.run(server).result["text"] == answer
