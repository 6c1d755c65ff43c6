"""A reply that lost its call is no answer, and a side call that is not whole is not used."""

import json

import pytest
from support.server import CHAT, MESSAGES, RESPONSES, Server, cell, raw, say

INTENT = "I'll read the file first."


def responses_with_a_lost_call():
    message = {"type": "message", "content": [{"type": "output_text", "text": INTENT}]}
    events = [
        {
            "type": "response.output_item.added",
            "item": {"type": "function_call", "name": "ipython"},
        },
        {"type": "response.completed", "response": {"output": [message]}},
    ]
    return raw("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())


LOST = {
    CHAT: say(INTENT, stop="tool_calls"),
    MESSAGES: say(INTENT, stop="tool_use"),
    RESPONSES: responses_with_a_lost_call(),
}


@pytest.mark.parametrize("protocol", LOST)
def test_a_lost_call_is_asked_for_again(world, protocol):
    with Server([LOST[protocol], "whole"]) as server:
        ran = world.run(server, protocol=protocol)
    assert ran.result["text"] == "whole" and "none arrived" in server.requests[1].last


@pytest.mark.slow
def test_a_server_that_keeps_losing_calls_ends_the_run(world):
    with Server(lambda _: LOST[CHAT]) as server:
        ran = world.run(server, "--autonomous")
    assert ran.code == 1 and "announcing tool calls" in ran.result["text"]


@pytest.mark.slow
def test_in_text_mode_the_block_is_the_call_that_was_announced(world):
    with Server([say("```python\nprint(6 * 7)\n```", stop="tool_calls"), "done"]) as server:
        assert world.run(server, "--tool-mode", "text").outputs == ["42"]


def compacted(world, *summaries):
    replies = iter(summaries)
    steps = [cell("print('found it in a.py')"), cell("await compact.run()"), "done"]
    with Server(steps, side=lambda _: next(replies, summaries[-1])) as server:
        ran = world.run(server)
    return ran, ran.of("compaction")[0]["summary"]


def test_a_cut_summary_is_asked_for_again(world):
    assert compacted(world, say("Never delete the", stop="length"), "Whole.")[1] == "Whole."


@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_without_a_whole_summary_excerpts_stand_in(world, stop):
    ran, summary = compacted(world, say("Never delete the", stop=stop))
    assert "Never delete" not in summary and "found it in a.py" in summary
    assert "without a new summary" in ran.of("notice")[0]["text"]


@pytest.mark.slow
def test_a_cut_refinement_changes_nothing(world):
    edit = {"evidence": [2], "kind": "memory", "title": "Ports", "content": "The port is 80."}
    steps = [cell("await refine.run('Keep the port')"), "done"]
    with Server(steps, side=lambda _: say(json.dumps([edit]), stop="length")) as server:
        ran = world.run(server)
    assert "changed nothing: The reply was cut off" in ran.of("notice")[0]["text"]
