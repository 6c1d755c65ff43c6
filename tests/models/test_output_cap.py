"""The output cap that hames sends when the user sets none."""

import pytest
from support.server import CHAT, RESPONSES, Server, fail

from hames.models import ModelError


def use(client, name, server, **settings):
    return client.use(name, server.url, prices={name: {"input": 1, "output": 1}}, **settings)


def caps(server):
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    return [next(filter(None, map(seen.body.get, names)), None) for seen in server.requests]


@pytest.mark.parametrize(
    ("name", "room", "cap"),
    [
        ("groq/openai/gpt-oss-120b", None, 32_000),
        ("zai/glm-5.4", 900_000, 64_000),
        (f"{CHAT}/claude-3-5-haiku", None, 8192),
        (f"{RESPONSES}/m", None, 32_000),
        (f"{CHAT}/m", 33_000, 16_000),
        (f"{CHAT}/m", 4000, None),
        ("openai/gpt-6.2-sol", None, None),
        ("ollama/m", None, None),
    ],
)
def test_the_cap_suits_the_model_and_the_room(client, name, room, cap):
    with Server(["ok"]) as server:
        use(client, name, server).call(room=room)
    assert caps(server) == [cap]


@pytest.mark.parametrize(
    ("status", "said", "later"),
    [
        (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        (400, "32000 is above the limit of 4096 for this field", 4096),
        (422, "Unknown field: maxTokens", None),
        (400, "The maximum context length is 8192. You asked for 32,000 output tokens.", None),
        (413, "Request too large on tokens per minute (TPM): Limit 8000, Requested 32950", None),
    ],
)
def test_our_own_cap_never_fails_a_request_that_would_pass(client, status, said, later):
    with Server([fail(status, said), "ok", "ok"]) as server:
        use(client, f"{CHAT}/m", server, retries=0).call(room=100_000)
        client.call(room=99_000)
    assert caps(server) == [32_000, later, later]


def test_the_cap_comes_back_when_there_is_room_again(client):
    said = "This model's maximum context length is 131072, and 32000 are in the completion"
    with Server([fail(400, said), "ok", "ok"]) as server:
        use(client, f"{CHAT}/m", server).call(room=40_000)
        client.call(room=100_000)
    assert caps(server) == [32_000, None, 32_000]


def test_the_users_cap_is_never_left_out(client):
    with Server([fail(422, "Unknown field: maxTokens"), "ok"]) as server, pytest.raises(ModelError):
        use(client, f"{CHAT}/m", server, max_output_tokens=500).call()
