"""Reading replies: recorded ones, odd ones and damaged ones."""

import itertools
import json
import random
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.server import CHAT, MESSAGES, PROTOCOLS, RESPONSES, Server, cell, drip, raw, say
from support.server_steps import COUNTS, events

from hames.models import Assistant, ModelError, Request, User
from hames.models.backends import adapter_for
from hames.models.endpoint import Endpoint
from hames.models.failures import ServerError, explain

RECORDED = Path(__file__).parents[3] / "shared" / "provider-streams"
EXPECTED = json.loads((RECORDED / "expected.json").read_text()) if RECORDED.is_dir() else {}
KINDS = {
    "unknown-model": "unknown_model",
    "rate-limit": "rate_limit",
    "mid-stream": "transient",
    "": "bad_request",
}


def sse(*events):
    lines = (event if event == "[DONE]" else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def answer(client, protocol, data):
    with Server([raw(data)]) as server:
        return client.use(f"{protocol}/m", server.url, retries=0).call()


@pytest.mark.skipif(
    not EXPECTED, reason="the recorded provider streams are not beside the checkout"
)
@pytest.mark.parametrize("name", EXPECTED or ["absent"])
def test_recorded_replies_read_right_however_they_are_split(client, name):
    expected, data = EXPECTED[name], (RECORDED / name).read_bytes()
    splits = [(), random.Random(name).sample(range(len(data)), 20)]
    with Server([raw(data, expected["status"], split) for split in splits]) as server:
        client.use(f"{expected['protocol']}/m", server.url, retries=0)
        for _ in splits:
            if expected.get("error"):
                with pytest.raises(ModelError) as caught:
                    client.call()
                assert caught.value.kind == next(k for word, k in KINDS.items() if word in name)
                continue
            client.watcher.deltas.clear()
            reply = client.call()
            calls = [
                {"name": c.name, "arguments": json.loads(c.arguments)} for c in reply.message.calls
            ]
            assert (reply.message.text, calls) == (expected["text"], expected["tool_calls"])
            assert client.watcher.shown("text") == expected["text"]
            for count in ("input_tokens", "output_tokens", "cache_read_tokens"):
                assert getattr(reply.usage, count) == expected[count]
    if not expected.get("error"):
        bytewise = read(expected["protocol"], [data[i : i + 1] for i in range(len(data))])
        assert (bytewise.message.text, bytewise.message.calls) == (
            reply.message.text,
            reply.message.calls,
        )


def test_text_reasoning_and_code_stream_as_they_come(client, protocol):
    code = 'print("é\\n😀")\n\tx = {"code": 1}'
    with Server([drip(cell(code, text="Let me see.", reasoning="Hmm, so."), 0.0001)]) as server:
        reply = client.use(f"{protocol}/m", server.url).call()
    assert json.loads(reply.message.calls[0].arguments) == {"code": code}
    assert (reply.message.text, reply.message.reasoning) == ("Let me see.", "Hmm, so.")
    shown = [client.watcher.shown(kind) for kind in ("reasoning", "text", "code")]
    assert shown == ["Hmm, so.", "Let me see.", code]
    assert (reply.model, reply.usage.tokens) == (f"{protocol}/m", server.usage.tokens)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(), st.integers(1, 7))
def test_escaped_code_is_shown_decoded(code, width):
    arguments, reader = json.dumps({"code": code}), adapter(CHAT).reader()
    pieces = [arguments[i : i + width] for i in range(0, len(arguments), width)]
    chunks = [sse(chunk(tool_calls=[{"index": 0, "function": {"arguments": p}}])) for p in pieces]
    assert "".join(text for data in chunks for _, text in reader.feed(data)) == code


@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_an_unfinished_reply_has_no_calls_and_replays(client, protocol, stop):
    with Server([cell("rm()", reasoning="So", stop=stop), "ok"]) as server:
        reply = client.use(f"{protocol}/m", server.url).turn("Go")
        assert (reply.stop, reply.message.calls) == (stop, ())
        client.turn("Go on")
    assert server.refusals == []


def test_a_reply_that_used_the_whole_cap_was_cut_whatever_the_server_says(client):
    with Server([cell("rm()", usage={"output_tokens": 50})]) as server:
        reply = client.use(f"{RESPONSES}/m", server.url, max_output_tokens=50).call()
    assert (reply.stop, reply.message.calls) == ("length", ())


def test_usage_is_read_or_else_estimated(client, protocol):
    usage = dict(zip(COUNTS, (1000, 7, 600, 300), strict=True))
    with Server([say("a", usage=usage), say("b" * 400, usage=False)]) as server:
        client.use(f"{protocol}/m", server.url)
        assert msgspec.structs.astuple(client.call().usage) == (1000, 7, 600, 300, None)
        guess = client.call([User("x" * 4000)]).usage
    assert 1000 < guess.input_tokens < 1200 and 90 < guess.output_tokens < 110


def test_calls_that_share_an_index_or_lack_an_id_stay_apart(client):
    def piece(code, **fields):
        return chunk(
            tool_calls=[{"function": {"name": "ipython", "arguments": {"code": code}}, **fields}]
        )

    data = sse(
        piece("1", index=0, id="a"), piece("2", index=0, id="b"), piece("3"), piece("4"), "[DONE]"
    )
    calls = answer(client, CHAT, data).message.calls
    assert [json.loads(call.arguments)["code"] for call in calls] == list("1234")
    assert len({call.id for call in calls if call.id}) == 4


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (sse(chunk(content="\ud83d"), chunk("stop", content="\ude00")), "😀"),
        (b"\xef\xbb\xbf" + sse(chunk("stop", content="a")).replace(b"\n", b"\r\n"), "a"),
        (sse(chunk(content="a"), chunk("stop", content="b")).replace(b"\n\n", b"\n").strip(), "ab"),
        (b'data: {"choices":\ndata: [{"delta":{"content":"a"}}]}\n\ndata: [DONE]\n\n', "a"),
        (sse(chunk("stop", content="<think>hm</think>\n\na")), "a"),
        (json.dumps({"choices": [{"message": {"content": "a"}}]}, indent=1).encode(), "a"),
    ],
)
def test_odd_but_complete_chat_replies(client, data, text):
    assert answer(client, CHAT, data).message.text == text


@pytest.mark.parametrize(
    ("protocol", "data", "kind"),
    [
        (CHAT, b"", "transient"),
        (CHAT, sse(chunk(content="half")), "transient"),
        (CHAT, sse(chunk("error", content="half"), "[DONE]"), "transient"),
        (CHAT, b"<html>Sign in</html>", "bad_request"),
        (CHAT, b'{"error": {"message": "No", "code": 402}}', "quota"),
        (MESSAGES, sse({"type": "error", "error": {"type": "overloaded_error"}}), "transient"),
        (RESPONSES, sse({"type": "error", "code": "rate_limit_exceeded"}), "rate_limit"),
        (
            RESPONSES,
            sse(
                {
                    "type": "response.failed",
                    "response": {"error": {"code": "context_length_exceeded"}},
                }
            ),
            "overflow",
        ),
    ],
)
def test_a_failure_under_status_200_is_a_failure(client, protocol, data, kind):
    with pytest.raises(ModelError) as caught:
        answer(client, protocol, data)
    assert caught.value.kind == kind


def adapter(protocol):
    return adapter_for(Endpoint(protocol, "m", protocol, "http://127.0.0.1/v1"))


def read(protocol, chunks):
    reader = adapter(protocol).reader()
    try:
        for data in chunks:
            for _, text in reader.feed(data):
                text.encode()
        return reader.reply()
    except ServerError as error:
        raise explain(error, adapter(protocol).endpoint) from None


JUNK = [None, True, -1, 1e308, 10**30, "", "x", "\ud800", [], [1], [{}], {}, {"type": []}, {"a": 1}]


def damage(value, rng):
    """Replace or remove one thing somewhere inside `value`."""
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and rng.random() < 0.8:
        damage(value[key], rng)
    elif rng.random() < 0.2:
        del value[key]
    else:
        value[key] = json.loads(json.dumps(rng.choice(JUNK)))


@pytest.mark.parametrize("rounds", [300, pytest.param(1500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_damaged_stream_gives_a_sound_reply_or_a_model_error(protocol, rounds):
    step, ids = cell("1", "2", text="Text", reasoning="Why"), map(str, itertools.count())
    lines, _ = events(protocol, step, ids, "sig", dict.fromkeys(COUNTS, 5))
    payloads = b",".join(line.partition(b"data: ")[2] for line in lines if b"[DONE]" not in line)
    rng, outcomes, replayer = random.Random(1), set(), adapter(protocol)
    for round in range(rounds):
        stream = json.loads(b"[%b]" % payloads)
        damage(stream, rng)
        data = bytearray(sse(*stream))
        if round % 5 == 0:
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            reply = read(protocol, [bytes(data)])
        except ModelError:
            outcomes.add("error")
            continue
        outcomes.add("reply")
        stored = msgspec.json.decode(msgspec.json.encode(reply.message), type=Assistant)
        stored = msgspec.structs.replace(stored, origin=replayer.origin)
        request = Request(session="s", purpose="llm", messages=[User("a"), stored, User("b")])
        assert json.loads(replayer.body(request, None).data)
    assert outcomes == {"error", "reply"}
