"""What a call costs, and the window that prices imply."""

import asyncio
import json

import pytest
from support.server import CHAT, MESSAGES, Server, cut, raw, say, stall

from hames.models import Usage, known_models
from hames.models.presets import PRESETS

CLAUDE = f"{MESSAGES}/claude-sonnet-4-5"  # $3 a million input tokens
WRITES = {"cache_creation_input_tokens": 30_000}
HOUR = {"ephemeral_1h_input_tokens": 10_000, "ephemeral_5m_input_tokens": 20_000}
BODIES = {
    MESSAGES: {
        "type": "message",
        "content": [],
        "stop_reason": "end_turn",
        "usage": WRITES | {"cache_creation": HOUR, "output_tokens": 1},
    },
    CHAT: {
        "choices": [{"message": {"content": ""}}],
        "usage": WRITES
        | {"prompt_tokens": 30_000, "completion_tokens": 1}
        | {"prompt_tokens_details": {"cache_creation_token_details": HOUR}},
    },
}


@pytest.mark.parametrize("protocol", BODIES)
def test_cache_writes_are_priced_by_how_long_they_last(client, protocol):
    price = {"input": 3, "output": 0, "cache_write": 3.75}
    with Server([raw(json.dumps(BODIES[protocol]).encode())]) as server:
        usage = client.use(f"{protocol}/m", server.url, prices={"m": price}).call().usage
    assert usage == Usage(30_000, 1, 0, 30_000, pytest.approx(0.06 + 0.075))


def test_a_first_attempt_that_fails_has_its_price(client):
    with Server([cut(say("Half", usage={"input_tokens": 1000})), "ok"]) as server:
        client.use(CLAUDE, server.url).call()
    assert [usage.cost for usage in client.watcher.waste] == [pytest.approx(0.003, abs=1e-4)]


@pytest.mark.slow
def test_a_first_attempt_that_is_cancelled_has_its_price(client, monkeypatch):
    monkeypatch.setattr("hames.models.calls._PRICE_WAIT", 60)  # the machine may be busy

    async def cancel():
        call = asyncio.create_task(client.acall())
        while not client.watcher.deltas:
            await asyncio.sleep(0.005)
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled()

    with Server([stall(say("Half", usage={"input_tokens": 1000}))]) as server:
        assert client.use(CLAUDE, server.url).run(cancel())
    assert [usage.cost for usage in client.watcher.waste] == [pytest.approx(0.003, abs=1e-4)]


@pytest.mark.parametrize(
    ("provider", "model", "whole", "used"),
    [
        ("openai", "gpt-6.2-sol", 1_050_000, 272_000),
        ("gemini", "gemini-3.1-pro-preview", 1_048_576, 200_000),
        ("anthropic", "claude-opus-5-5", 1_000_000, 1_000_000),
        ("anthropic", "claude-haiku-5-5", 1_000_000, 1_000_000),  # dearer from 100,000 on
    ],
)
def test_the_window_ends_where_input_gets_dearer(provider, model, whole, used):
    entry = known_models(provider, PRESETS[provider])[model]
    assert (entry.window, entry.cheap_window) == (whole, used)
