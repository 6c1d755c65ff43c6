"""Settings that decide which model is asked, with what, and how often."""

import asyncio

import pytest
from support.server import CHAT, Server, cell, fail, say
from support.server_client import Client

from hames.models import ModelError

ASK = [cell("await llm('A side ' + 'question.')"), "done"]


@pytest.mark.setting("side_model")
def test_side_calls_go_to_the_side_model(world):
    with Server(ASK) as server:
        world.run(server, "--set", f"side_model={CHAT}/cheap")
    asked = [(seen.purpose, seen.model) for seen in server.requests]
    assert asked == [("turn", "m"), ("llm", "cheap"), ("turn", "m")]


@pytest.mark.setting("keep_side_calls")
def test_the_text_of_side_calls_can_stay_out_of_the_journal(world):
    with Server(ASK) as server:
        world.run(server, "--set", "keep_side_calls=false")
    assert server.requests[1].last == "A side question."
    assert "A side question." not in world.journals()[0].read_text()


@pytest.mark.setting("llm_concurrency")
def test_llm_calls_beyond_the_limit_wait(world):
    steps = [cell("await llm.map(list('abcd'))"), "done"]
    with Server(steps, side=lambda seen: say("ok", delay=0.05)) as server:
        world.run(server, "--set", "llm_concurrency=1")
    assert (server.count, server.peak) == (6, 1)


@pytest.mark.setting("max_requests")
def test_requests_beyond_the_limit_wait(tmp_path):
    async def four_at_once():
        await asyncio.gather(*(client.acall() for _ in range(4)))

    with Server(lambda seen: say("ok", delay=0.05)) as server, Client(tmp_path) as client:
        client.use(f"{CHAT}/m", server.url, max_requests=1).run(four_at_once())
    assert (server.count, server.peak) == (4, 1)


@pytest.mark.setting("retry_delay")
def test_the_first_retry_waits_for_about_retry_delay(tmp_path):
    with Server([fail(503), "ok"]) as server, Client(tmp_path) as client:
        client.use(f"{CHAT}/m", server.url, retry_delay=0.01).call()
    ((_, wait),) = client.watcher.retries
    assert wait == pytest.approx(0.01, rel=0.25)


@pytest.mark.setting("max_retry_wait")
def test_a_retry_after_beyond_max_retry_wait_ends_the_call(tmp_path):
    steps = [fail(429, headers={"Retry-After": "1"}), "ok"]
    with Server(steps) as server, Client(tmp_path) as client:
        client.use(f"{CHAT}/m", server.url, max_retry_wait=0.5)
        with pytest.raises(ModelError, match="max_retry_wait"):
            client.call()


@pytest.mark.setting("wait_for_provider")
def test_a_plain_run_can_be_told_to_outlast_an_outage(world):
    with Server([fail(503)] * 8 + ["back"]) as server:
        ran = world.run(server, "--set", "retry_delay=0.001", "--set", "wait_for_provider=true")
    assert ran.result["text"] == "back"


@pytest.mark.setting("autonomous")
def test_an_autonomous_run_outlasts_an_outage(world):
    with Server([fail(503)] * 8 + ["back"]) as server:
        ran = world.run(server, "--set", "retry_delay=0.001", "--autonomous")
    assert ran.result["text"] == "back"


@pytest.mark.setting("corrections")
def test_an_empty_reply_gets_only_so_many_chances(world):
    with Server(lambda seen: "") as server:
        ran = world.run(server, "--set", "corrections=1")
    assert (ran.code, server.count) == (1, 2)
