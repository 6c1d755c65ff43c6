"""What particular providers say and demand, as their SDKs and their users' reports show it."""

import json

import pytest
from support.server import CHAT, RESPONSES, Server, fail, raw

from hames.models import Assistant, ModelError, User

PRICE = {"input": 1, "output": 1}


def use(client, name, server, **settings):
    return client.use(name, server.url, prices={name: PRICE}, retries=1, **settings)


def refusal(client, protocol, step, **fields):
    with Server(lambda seen: step) as server, pytest.raises(ModelError) as caught:
        use(client, f"{protocol}/m", server).call(**fields)
    return caught.value, len(server.requests)


def body(status, message, **fields):
    return raw(json.dumps({"error": {"message": message, **fields}}).encode(), status)


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (body(429, "No", details={"error_code": "enforced_spend_limit_reached"}), "quota"),
        (body(429, "No", code="credit_balance_exhausted"), "quota"),
        (body(429, "No", type="exceeded_current_quota_error"), "quota"),
        (body(429, "No", code="1309"), "quota"),
        (body(429, "No", code="1302"), "rate_limit"),
        (body(429, "free-models-per-min. Add 10 credits for 1000 requests per day"), "rate_limit"),
        (body(429, "Rate limit exceeded: free-models-per-day"), "quota"),
        (body(402, "Retry after in-flight requests settle, or add credits."), "rate_limit"),
        (body(403, "Your input was flagged", metadata={"flagged_input": "x"}), "bad_request"),
        (body(400, "Parsing failed.", code="output_parse_failed"), "transient"),
    ],
)
def test_the_status_alone_would_mislead(client, step, kind):
    error, requests = refusal(client, CHAT, step)
    assert (error.kind, requests) == (kind, 2 if kind in ("rate_limit", "transient") else 1)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("bio_policy", "bad_request"),
        ("cyber_policy", "bad_request"),
        ("misalignment_policy_violation", "bad_request"),
        ("data_residency_mismatch", "bad_request"),
        ("image_parse_error", "bad_request"),
        ("project_spend_limit_exceeded", "quota"),
        ("credit_balance_exhausted", "quota"),
        ("model_not_found", "unknown_model"),
        ("invalid_api_key", "auth"),
        ("too_many_requests", "rate_limit"),
        ("server_error", "transient"),
    ],
)
def test_an_error_inside_a_stream_is_known_by_its_code(client, code, kind):
    event = {"type": "response.failed", "response": {"error": {"code": code, "message": "No"}}}
    error, requests = refusal(client, RESPONSES, raw(f"data: {json.dumps(event)}\n\n".encode()))
    assert (error.kind, requests) == (kind, 2 if kind in ("rate_limit", "transient") else 1)


def test_a_request_that_a_policy_blocked_is_not_reworded(client):
    step = body(400, "It tried to store a secret.", code="misalignment_policy_violation")
    assert refusal(client, RESPONSES, step)[1] == 1


def test_a_minutes_allowance_is_the_window(client):
    said = "Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested 9041"
    error, _ = refusal(client, CHAT, fail(413, said))
    assert (error.kind, error.window) == ("overflow", 8000)


@pytest.mark.parametrize(
    ("status", "said", "remedy"),
    [
        (402, "You requested up to 65536 tokens, but can only afford 3919.", "max_output_tokens"),
        (
            400,
            "Function tools with reasoning_effort are not supported. Use /v1/responses.",
            "openai-responses/m",
        ),
    ],
)
def test_the_remedy_fits_the_cause(client, status, said, remedy):
    assert remedy in str(refusal(client, CHAT, fail(status, said))[0])


def test_a_cap_that_is_too_high_is_no_overflow(client):
    said = (
        "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` "
        "is less than the `context_window` for this model"
    )
    with Server([fail(400, said), "ok"]) as server:
        use(client, "groq/m", server, max_output_tokens=9000).call()
    assert [seen.body["max_tokens"] for seen in server.requests] == [9000, 8192]


@pytest.mark.parametrize(
    ("name", "level", "effort"),
    [
        ("zai/glm-5.3", "off", "low"),
        ("zai/glm-5.4", "medium", "high"),
        ("zai/glm-4.7", "off", None),
        ("moonshotai/kimi-k3.1-pro", "off", "low"),
        ("moonshotai/kimi-k3", "xhigh", "max"),
        ("moonshotai/kimi-k2.6", "off", None),
        ("xai/grok-4.7", "off", "low"),
        ("xai/grok-4.6", "max", "high"),
        ("xai/grok-4.3", "off", "none"),
        ("xai/grok-4.3", "max", "high"),
        ("gemini/gemini-3.8-flash", "off", "low"),
        ("gemini/gemini-3.8-flash", "max", "high"),
        ("gemini/gemini-3.5-flash", "off", "minimal"),
        ("gemini/gemini-2.5-flash", "off", "none"),
        ("gemini/gemini-2.5-pro", "off", "low"),
        ("deepseek/deepseek-v4-pro", "medium", "high"),
        ("deepseek/deepseek-v4-pro", "off", None),
        ("fireworks/accounts/fireworks/models/glm-5p3", "off", "low"),
        ("groq/qwen/qwen3.8-27b", "max", "high"),
        ("groq/minimaxai/minimax-m2.7", "off", "low"),
        ("together/openai/gpt-oss-120b", "off", "low"),
        (f"{CHAT}/claude-opus-5.5", "off", "low"),
    ],
)
def test_a_model_gets_an_effort_that_it_takes(client, name, level, effort):
    with Server(["ok"]) as server:
        use(client, name, server).call(thinking=level)
    sent = server.requests[0].body
    assert (sent.get("reasoning_effort"), "thinking" in sent) == (effort, effort is None)


@pytest.mark.parametrize(
    ("said", "level", "effort"),
    [
        ("Reasoning is mandatory for this endpoint and cannot be disabled.", "off", "minimal"),
        ("It always engages in thinking; please use low, high, or max", "medium", "high"),
    ],
)
def test_a_refused_effort_gives_way_to_the_nearest_not_the_default(client, said, level, effort):
    with Server([fail(400, said), "ok"]) as server:
        use(client, "openrouter/m", server).call(thinking=level)
    assert server.requests[1].body["reasoning"] == {"effort": effort}


@pytest.mark.parametrize(("name", "requests"), [("deepseek/m", 1), (f"{CHAT}/m", 2)])
def test_deepseek_finds_reasoning_on_every_reply(client, name, requests):
    def script(seen):
        said = "The `reasoning_content` in the thinking mode must be passed back to the API."
        return "ok" if "reasoning_content" in seen.items[2] else fail(400, said)

    with Server(script) as server:
        use(client, name, server).call([User("a"), Assistant("b"), User("c")])
    assert len(server.requests) == requests


@pytest.mark.parametrize(("level", "enabled"), [("off", False), ("high", True)])
def test_together_gets_a_switch_and_no_effort(client, level, enabled):
    with Server(["ok"]) as server:
        use(client, "together/moonshotai/Kimi-K2.6", server).call(thinking=level)
    sent = server.requests[0].body
    assert (sent["reasoning"], "reasoning_effort" in sent) == ({"enabled": enabled}, False)


def test_glm_is_asked_to_stream_its_calls(client):
    with Server(["ok", fail(400, "Unknown field tool_stream"), "ok"]) as server:
        use(client, "zai/glm-5.4", server).call(tools=())
        client.call()
    assert ["tool_stream" in seen.body for seen in server.requests] == [False, True, False]
