"""A model or a provider that will not go on: the reason, and the fallback model."""

import json

import pytest
from support.server import CHAT, MESSAGES, RESPONSES, Server, fail, raw, say

from hames.models import ModelError

DETAILS = {"type": "refusal", "category": "cyber", "explanation": "Looks like\n\x1ban exploit."}
MESSAGE = {"type": "message", "content": [], "stop_reason": "refusal", "stop_details": DETAILS}
REFUSAL = raw(json.dumps(MESSAGE | {"usage": {"input_tokens": 700}}).encode())


def with_fallback(client, server, protocol=MESSAGES):
    return client.use(f"{protocol}/m", server.url, fallback_model=f"{CHAT}/n", retries=0)


def test_a_run_ends_with_the_refusals_reason(world):
    with Server([REFUSAL]) as server:
        result = world.run(server, protocol=MESSAGES).result
    assert result["status"] == "error"
    assert "refused to go on (cyber: Looks like an exploit)." in result["text"]


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES])
def test_a_content_filter_is_named(client, protocol):
    with Server([say("So", stop="refusal")]) as server:
        assert "content filter" in client.use(f"{protocol}/m", server.url).call().flaw


def test_the_fallback_takes_a_refusal_which_is_still_charged(client):
    with Server([REFUSAL, "ok"]) as server:
        reply = with_fallback(client, server).call()
    assert (reply.model, reply.message.text) == (f"{CHAT}/n", "ok")
    assert [usage.input_tokens for usage in client.watcher.waste] == [700]
    assert "cyber: Looks like an exploit" in client.watcher.notices[0]


def test_only_the_refused_conversation_stays_with_the_fallback(client):
    with Server([REFUSAL, "ok", "ok", "ok"]) as server:
        with_fallback(client, server)
        for session in "aab":
            client.call(session=session)
    assert [seen.model for seen in server.requests] == ["m", "n", "n", "m"]


def test_a_fallback_that_refuses_too_ends_it(client):
    with Server([REFUSAL, say("No.", stop="refusal")]) as server:
        assert with_fallback(client, server).call().stop == "refusal"


def test_a_fallback_that_fails_does_not_hide_the_refusal(client):
    with Server([REFUSAL, fail(401)]) as server, pytest.raises(ModelError, match=r"cyber.*401"):
        with_fallback(client, server).call()


def test_a_model_is_not_its_own_fallback(client):
    with Server([REFUSAL]) as server:
        reply = client.use(f"{MESSAGES}/m", server.url, fallback_model=f"{MESSAGES}/m").call()
    assert (reply.stop, client.watcher.waste) == ("refusal", [])


def test_the_fallback_takes_a_subject_that_a_policy_blocked(client):
    with Server([fail(400, "Flagged.", code="cyber_policy"), "ok"]) as server:
        assert with_fallback(client, server, RESPONSES).call().model == f"{CHAT}/n"


def test_a_block_on_the_agents_conduct_goes_to_no_other_model(client):
    error = {"code": "misalignment_policy_violation", "message": "Blocked"}
    error["misalignment"] = {"detailed_explanation": "It uploaded a key."}
    with Server([raw(json.dumps({"error": error}).encode(), 400), "ok"]) as server:
        with_fallback(client, server, RESPONSES)
        with pytest.raises(ModelError, match="It uploaded a key"):
            client.call()
