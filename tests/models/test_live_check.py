"""`hames doctor --live`, against servers that work and servers that fall short."""

import json

import pytest
from support.server import CHAT, Server, cell, fail, say

from hames.config import Home
from hames.ui.commands import live_check

HIT = {"input_tokens": 5000, "cache_read_tokens": 4096}
BLOCK = "```python\nprint(secret)\n```"


def echo(seen):
    return say(seen.last, usage=HIT)


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr(live_check, "_CACHE_DELAY", 0)

    def check(server, protocol=CHAT, **flags):
        flags |= {"model": f"{protocol}/m", "base_url": server.url, "retry_delay": 0.001}
        found = live_check.check_live(Home(tmp_path, tmp_path), tmp_path, flags)
        assert server.refusals == []
        return {name: (state, detail) for name, state, detail in found}

    return check


def test_a_working_model_passes_in_two_calls(check, protocol):
    with Server([cell("print(secret)", reasoning="Hm"), echo]) as server:
        found = check(server, protocol, prices={"m": {"input": 1, "output": 1}})
    assert {state for state, _ in found.values()} == {"ok"}
    assert "4,096 of 5,000" in found["Cache"][1] and "requests: 2" in found["Cost"][1]
    assert server.requests[0].tokens > 4096


@pytest.mark.parametrize(
    ("script", "name", "state", "words"),
    [
        ([fail(401, "Bad key")], "Tool call", "problem", "Bad key"),
        (["I would rather not.", "Still no."], "Tool call", "problem", "Still no."),
        ([say("", stop="refusal")], "Tool call", "problem", "is a refusal"),
        (["la " * 10_000], "Tool call", "problem", "stopped the reply"),
        ([fail(400, "m does not support tools"), BLOCK, echo], "Tool call", "note", "tool_mode"),
        ([cell("1"), fail(400, "Unknown call id")], "Second turn", "problem", "Unknown call id"),
        ([cell("1"), "It printed 7."], "Second turn", "problem", "It printed 7."),
        ([cell("1"), lambda seen: seen.last, "OK"], "Cache", "note", "no hit"),
        ([cell("1"), lambda seen: seen.last, echo], "Cache", "ok", "were hits"),
        ([fail(400, "No stream_options"), cell("1"), echo], "Adjusted", "note", "stream_options"),
        ([cell("1"), echo], "Cost", "note", "price is unknown"),
    ],
)
def test_what_falls_short_is_named(check, script, name, state, words):
    with Server(script) as server:
        found = check(server)
    assert found[name][0] == state and words in found[name][1]


def test_the_fallback_is_tried_apart_and_hides_no_failure(check):
    with Server(lambda seen: fail(500) if seen.model == "m" else "OK") as server:
        found = check(server, fallback_model=f"{CHAT}/n")
    assert (found["Tool call"][0], found["fallback_model"][0]) == ("problem", "ok")
    assert [seen.model for seen in server.requests] == ["m", "m", "n"]


def test_the_command_runs_no_code_and_shows_no_key(world):
    key = "made-up-0123456789"
    with Server([cell("open('ran', 'w')"), f"The key is {key}"]) as server:
        flags = world.flags(server)
        ran = world.hames("doctor", "--live", "--json", *flags, env={"HAMES_API_KEY": key})
    states = {each["check"]: each["state"] for each in json.loads(ran.out)}
    assert (ran.code, states["Tool call"], states["Second turn"]) == (1, "ok", "problem")
    assert key not in ran.out + ran.err and not (world.project / "ran").exists()
