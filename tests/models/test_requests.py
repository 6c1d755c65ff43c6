"""What is sent: valid for the official SDKs, accepted by strict servers, and stable for caches."""

import base64
import io
import itertools
import json
import random

import PIL.Image
import pytest
from support.server import CHAT, MESSAGES, RESPONSES, Server, call, cell, fail, raw, say
from support.server_seen import walk

from hames.config import UsageError
from hames.models import Assistant, Call, Image, ModelError, ToolResult, User, prepare_image


def picture(size=(8, 8), kind="PNG", mode="RGB", noise=False):
    image = PIL.Image.new(mode, size)
    if noise:
        image.frombytes(random.Random(0).randbytes(len(image.tobytes())))
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def unchecked(data):
    return Image("image/png", base64.b64encode(data).decode())


def awkward_history():
    image, odd = unchecked(picture()), "functions.ipython:0 " * 5
    return [
        User(""),
        User("Look \udcff", (image,)),
        Assistant(" \n", calls=(Call(odd, "ipython", "{broken"), Call("a", "no such", "[]"))),
        ToolResult(odd, "", is_error=True),
        ToolResult("a", "Drawn", (image,)),
        User("One"),
        User("Two"),
        Assistant(),
        Assistant(calls=(Call("a", "ipython", ""),), origin="other", replay=({"type": "x"},)),
        ToolResult("a", " "),
    ]


def test_an_awkward_history_is_accepted(client, protocol):
    with Server(["ok"]) as server:
        client.use(f"{protocol}/m", server.url).call(awkward_history(), session="é\r\n")
    (seen,) = server.requests
    assert (server.refusals, len(seen.images), seen.system) == ([], 2, "Be brief.")
    assert "One\n\nTwo" in seen.text and "{broken" in seen.text
    assert (seen.session, seen.purpose) == ("%C3%A9%0D%0A", "turn")


@pytest.mark.slow  # importing the two SDKs takes many seconds
@pytest.mark.parametrize("official", [False, True])
def test_bodies_are_valid_for_the_official_sdks(client, protocol, official):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming
    from msgspec.structs import replace
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
    from support.server_types import mismatch

    schema, names = {
        CHAT: (CompletionCreateParamsStreaming, ["gpt-5.5", "gpt-4.1", "m"]),
        RESPONSES: (ResponseCreateParamsStreaming, ["gpt-6.2-sol", "gpt-4.1", "m"]),
        MESSAGES: (MessageCreateParamsStreaming, ["claude-sonnet-5-6", "claude-opus-4-5", "m"]),
    }[protocol]
    reasoning = "" if protocol == CHAT else "Hm"  # over chat it is not OpenAI's own
    with Server(lambda seen: cell("1", text="So", reasoning=reasoning)) as server:
        for name in names:
            client.use(
                f"{protocol}/{name}",
                server.url,
                max_output_tokens=9000,
                prices={name: {"input": 1, "output": 1}},
            )
            client.endpoint = replace(client.endpoint, official=official)
            client.messages = awkward_history()
            for level in (None, "off", "minimal", "high", "xhigh", "max"):
                client.turn(thinking=level)
    assert server.refusals == []
    for seen in server.requests:
        assert mismatch(seen.body, schema) is None
    body = server.requests[-1].body
    server.requests[-1].items[-1]["surplus"] = 1
    assert "surplus" in mismatch(body, schema)


def test_each_body_extends_the_last(client, protocol):
    with Server(lambda seen: cell("1", "2", text="So", reasoning="Hm"), bind=True) as server:
        client.use(f"{protocol}/m", server.url).turn("Go")
        for turn in range(4):
            client.turn("More" if turn % 2 else None)
            if turn == 1:
                client.models.forget("s")  # as after a resume
    bodies = [seen.raw for seen in server.requests]
    assert all(later.startswith(body[:-2]) for body, later in itertools.pairwise(bodies))
    assert (server.refusals, server.connections, server.requests[-1].turn) == ([], 1, 4)


def test_a_rewritten_history_is_not_served_from_the_cache(client, protocol):
    with Server(["a", "b"]) as server:
        client.use(f"{protocol}/m", server.url)
        for first in ("old", "new"):
            client.call([User(first), Assistant("x"), User("y")])
    assert server.requests[1].messages == [("user", "new"), ("assistant", "x"), ("user", "y")]


def test_repeated_call_ids_become_unique(client, protocol):
    with Server(lambda seen: call("ipython", "{}", id="call_0")) as server:
        client.use(f"{protocol}/m", server.url)
        ids = {client.turn("Go").message.calls[0].id for _ in range(3)}
    assert (len(ids), server.refusals) == (3, [])


def signatures(seen):
    found = (part.get("signature") or part.get("encrypted_content") for part in walk(seen.items))
    return [signature[0] for signature in found if signature]


@pytest.mark.parametrize("other", [CHAT, RESPONSES, MESSAGES])
def test_each_server_gets_back_only_its_own_reasoning(client, protocol, other):
    def script(seen):
        return cell("1", reasoning=f"Thought {seen.turn}")

    with Server(script, signature="a") as a, Server(script, signature="b") as b:
        for name, server in [(protocol, a), (other, b)] * 2 + [(protocol, a)]:
            client.use(f"{name}/m", server.url).turn("Go")
    assert a.refusals == b.refusals == []
    assert [signatures(seen) for seen in a.requests] == [[], ["a"], ["a", "a"]]
    assert [signatures(seen) for seen in b.requests] == [[], ["b"]]


def test_thinking_bound_to_a_changed_prefix_is_dropped_once(client):
    with Server(lambda seen: cell("1", reasoning=f"Hm {seen.turn}"), bind=True) as server:
        client.use(f"{MESSAGES}/m", server.url).turn("Go")
        client.messages[0] = User("A summary")
        for _ in range(3):
            client.turn()
    assert len(server.refusals) == len(client.watcher.notices) == 1
    assert signatures(server.requests[-1]) == ["a", "a"]


def test_redacted_and_interleaved_thinking_go_back_in_order(client):
    blocks = [
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "First."},
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "text", "text": "Second."},
        {"type": "tool_use", "id": "t", "name": "ipython", "input": {"code": "1"}},
    ]
    body = {"type": "message", "content": blocks, "stop_reason": "tool_use"}
    with Server([raw(json.dumps(body).encode()), "ok"], strict=False) as server:
        client.use(f"{MESSAGES}/m", server.url).turn("Go")
        client.turn()
    assert server.requests[1].items[1]["content"] == blocks


def test_the_phase_of_a_message_goes_back(client):
    with Server([cell("1", text="Looking."), "ok"]) as server:
        client.use(f"{RESPONSES}/m", server.url).turn("Go")
        client.turn()
    assert server.requests[1].items[2]["phase"] == "commentary"
    assert server.requests[1].body["store"] is False


def test_signatures_and_reasoning_on_chat_calls_go_back(client):
    extra = {"google": {"thought_signature": "sig"}}
    piece = {"id": "c", "function": {"name": "ipython", "arguments": "{}"}, "extra_content": extra}
    body = {"choices": [{"message": {"reasoning_content": "Hm", "tool_calls": [piece]}}]}
    with Server([raw(json.dumps(body).encode()), "ok", "ok"]) as server:
        client.use(f"{CHAT}/m", server.url).turn("Go")
        client.turn()
        client.use("deepseek/m", server.url, prices={"m": {"input": 1, "output": 1}}).turn("On")
    own, foreign = (seen.items[2] for seen in server.requests[1:])
    assert (own["reasoning_content"], own["tool_calls"][0]["extra_content"]) == ("Hm", extra)
    assert foreign["reasoning_content"] == "" and "extra_content" not in foreign["tool_calls"][0]


def sent(client, name, **fields):
    with Server(["ok"]) as server:
        client.use(name, server.url, prices={name: {"input": 1, "output": 1}}).call(**fields)
    return server.requests[0]


@pytest.mark.parametrize(
    ("model", "level", "kind", "effort", "cap"),
    [
        ("claude-sonnet-4-20250514", "low", "enabled", None, 20_000),
        ("claude-haiku-4-5-20251001", None, None, None, 64_000),
        ("claude-opus-4-5", "max", "enabled", "high", 64_000),
        ("claude-sonnet-4-6", "xhigh", "adaptive", "max", 128_000),
        ("claude-opus-4-7", "minimal", "adaptive", "low", 128_000),
        ("claude-opus-5", "off", "disabled", None, 128_000),
        ("claude-opus-5-5", "off", "adaptive", "low", 128_000),
        ("claude-fable-5", "off", "adaptive", "low", 128_000),
        ("claude-sonnet-5-5", "off", "between_tools", None, 128_000),
        ("claude-haiku-5-5", "off", "disabled", None, 128_000),
        ("claude-saga-7", "xhigh", "adaptive", "xhigh", 128_000),
    ],
)
def test_claude_is_told_to_think_in_its_own_way(client, model, level, kind, effort, cap):
    body = sent(client, f"anthropic/{model}", thinking=level, room=20_000).body
    assert body.get("thinking", {}).get("type") == kind
    assert (body.get("output_config", {}).get("effort"), body["max_tokens"]) == (effort, cap)


@pytest.mark.parametrize(
    ("model", "level", "effort"),
    [
        ("gpt-4.1", "high", None),
        ("o3", "max", "high"),
        ("gpt-5", "off", "minimal"),
        ("gpt-5.5", "max", "xhigh"),
        ("gpt-6-sol", "off", "none"),
        ("gpt-6.1-terra", "minimal", "low"),
        ("gpt-6.2-sol", "off", "low"),
        ("gpt-9", "max", "max"),
    ],
)
def test_gpt_gets_the_nearest_effort_that_it_takes(client, model, level, effort):
    body = sent(client, f"openai/{model}", thinking=level).body
    assert body.get("reasoning", {}).get("effort") == effort


def test_claude_gets_cache_markers_over_either_protocol(client):
    direct = sent(client, "anthropic/claude-opus-5").body
    assert "cache_control" in direct and "cache_control" in direct["system"][0]
    assert "cache_control" not in sent(client, "anthropic/claude-opus-5", purpose="llm").body
    gateway = sent(client, f"{CHAT}/anthropic/claude-opus-5").items
    assert ["cache_control" in item["content"][-1] for item in gateway] == [True, True]
    assert b"cache_control" not in sent(client, f"{CHAT}/m").raw


@pytest.mark.parametrize(("hits", "warnings"), [(0, 1), (9000, 0)])
def test_a_long_run_without_cache_hits_warns_once(client, hits, warnings):
    usage = {"input_tokens": 10_000, "cache_read_tokens": hits}
    with Server(lambda seen: say("ok", usage=usage)) as server:
        client.use(f"{CHAT}/claude-x", server.url, prices={"claude-x": {"input": 1, "output": 1}})
        for _ in range(12):
            client.turn("Go")
    assert sum("cache" in notice for notice in client.watcher.notices) == warnings


def test_a_picky_server_needs_only_its_address(client, protocol):
    def script(seen):
        for word in ("developer", "store", "strict", "include", "stream_options", "cache_control"):
            if f'"{word}"'.encode() in seen.raw:
                return fail(400, f"Unsupported parameter: '{word}'")
        return "ok"

    with Server(script) as server:
        assert client.use(f"{protocol}/m", server.url, retries=0).turn("Go").message.text == "ok"
        lessons = len(server.requests) - 1
        client.turn("Again")
    assert len(server.requests) == lessons + 2 and len(client.watcher.notices) == lessons
    assert not {"authorization", "x-api-key"} & set(server.requests[0].headers)


@pytest.mark.setting("max_output_tokens")
@pytest.mark.parametrize(
    ("protocol", "error", "expected"),
    [
        (
            MESSAGES,
            "This model does not support effort level 'xhigh'. "
            "Supported levels: high, low, max, medium.",
            b'"effort":"max"',
        ),
        (
            RESPONSES,
            "'reasoning.effort' does not support 'xhigh'. Supported values are: 'low' and 'high'.",
            b'"effort":"high"',
        ),
        (MESSAGES, "max_tokens: 9000 > 8192, which is the maximum allowed", b'"max_tokens":8192'),
        (MESSAGES, "cache_control: Extra inputs are not permitted", b'"text":"Go","cache_control"'),
        (
            CHAT,
            "'max_tokens' is not supported. Use 'max_completion_tokens'.",
            b'"max_completion_tokens":9000',
        ),
        (
            CHAT,
            "System role not supported",
            b'"role":"user","content":[{"type":"text","text":"Be brief."',
        ),
    ],
)
def test_a_refusal_is_learned_from(client, protocol, error, expected):
    prices = {"claude-opus-5": {"input": 1, "output": 1}}
    with Server([fail(400, error), "ok"]) as server:
        client.use(f"{protocol}/claude-opus-5", server.url, max_output_tokens=9000, prices=prices)
        client.turn("Go", thinking="xhigh")
    assert [expected in seen.raw for seen in server.requests] == [False, True]


def test_a_part_that_was_wrongly_blamed_comes_back(client):
    with Server([fail(400, "Our store is closed.")] * 2 + ["ok"]) as server:
        with pytest.raises(ModelError, match="closed"):
            client.use(f"{RESPONSES}/m", server.url).call()
        client.call()
    assert ["store" in seen.body for seen in server.requests] == [True, False, True]


@pytest.mark.parametrize("limit", [{"max_image": 20_000}, {"max_bytes": 20_000}])
def test_a_refused_image_is_left_out_and_later_turns_work(client, protocol, limit):
    small, large = unchecked(picture()), unchecked(picture((100, 100), noise=True))
    with Server(["a", "b"], **limit) as server:
        client.use(f"{protocol}/m", server.url).messages.append(User("See", (large, small)))
        client.turn()
        client.turn("More")
    assert [len(seen.images) for seen in server.requests] == [2, 1, 1]
    assert server.requests[-1].images == [small.data] and "left out" in server.requests[-1].text
    assert len(client.watcher.notices) == 1


def test_a_model_without_vision_gets_no_images(client, protocol):
    with Server(
        lambda seen: fail(400, "Image input is not supported") if seen.images else "ok"
    ) as server:
        client.use(f"{protocol}/m", server.url)
        for side in (4, 5):
            client.call([User("See", (unchecked(picture((side, side))),))])
    assert [len(seen.images) for seen in server.requests] == [1, 0, 0]


@pytest.mark.parametrize(
    ("options", "media_type", "changed"),
    [
        ({}, "image/png", False),
        ({"kind": "JPEG"}, "image/jpeg", False),
        ({"kind": "JPEG", "mode": "CMYK"}, "image/jpeg", True),
        ({"kind": "BMP"}, "image/png", True),
        ({"kind": "TIFF", "mode": "I;16", "noise": True}, "image/png", True),
        ({"size": (9000, 2)}, "image/png", True),
        ({"size": (1000, 1000), "mode": "RGBA", "noise": True}, "image/jpeg", True),
    ],
)
def test_images_are_made_to_fit(options, media_type, changed):
    image, notice = prepare_image(picture(**options))
    result = PIL.Image.open(io.BytesIO(base64.b64decode(image.data)))
    assert (image.media_type, result.get_format_mimetype(), bool(notice)) == (
        media_type,
        media_type,
        changed,
    )
    assert max(result.size) <= 2000 and len(image.data) <= 5_000_000


@pytest.mark.parametrize("data", [b"", b"<svg/>", picture((50, 50), noise=True)[:900]], ids=len)
def test_what_is_no_image_is_refused(data):
    with pytest.raises(UsageError, match="image"):
        prepare_image(data)
