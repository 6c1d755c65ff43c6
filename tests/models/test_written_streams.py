"""The readers, on streams of our own that need nothing beside the checkout."""

import json
import random

import msgspec
import pytest
from support.server import CHAT, MESSAGES, RESPONSES, Server, drip, raw, say
from support.written_streams import ARGUMENTS, CALLING, STREAMS, Stream, piece

from hames.models import ModelError
from hames.models.backends import adapter_for
from hames.models.endpoint import Endpoint

each_stream = pytest.mark.parametrize("stream", STREAMS.values(), ids=list(STREAMS))


def read(protocol, chunks):
    reader = adapter_for(Endpoint(protocol, "m", protocol, "http://127.0.0.1/v1")).reader()
    for data in chunks:
        reader.feed(data)
    return reader.reply()


@each_stream
def test_a_stream_reads_right_and_its_reply_can_be_sent_back(client, stream):
    data = stream.encode()
    with Server([raw(data, split=random.Random(1).sample(range(len(data)), 5)), "ok"]) as server:
        reply = client.use(f"{stream.protocol}/m", server.url, retries=0).turn("Go")
        assert client.watcher.shown("text") == stream.text
        server.strict = not stream.reasoning  # it takes back only what it signed itself
        client.turn("Go on")
    message = reply.message
    assert (message.text, message.reasoning) == (stream.text, stream.reasoning)
    assert tuple(json.loads(call.arguments)["code"] for call in message.calls) == stream.codes
    assert (reply.stop, server.refusals) == (stream.stop, [])
    if stream.usage:
        assert msgspec.structs.astuple(reply.usage)[:4] == stream.usage


@each_stream
def test_a_stream_reads_the_same_byte_by_byte(stream):
    data = stream.encode()
    single = [data[at : at + 1] for at in range(len(data))]
    assert read(stream.protocol, single) == read(stream.protocol, [data])


@each_stream
def test_a_stream_that_is_cut_never_gives_a_part_for_the_whole(stream):
    data = stream.encode()
    whole = read(stream.protocol, [data]).message
    for end in range(0, len(data), 29):
        try:
            assert read(stream.protocol, [data[:end]]).message == whole, end
        except ModelError as error:
            assert error.kind in ("transient", "bad_request")


def test_two_different_sets_of_arguments_are_not_guessed_between():
    other = '{"code": "2"}'
    stream = Stream(CHAT, [piece(ARGUMENTS, id="a"), piece(other), CALLING])
    assert read(CHAT, [stream.encode()]).message.calls[0].arguments == ARGUMENTS + other


@pytest.mark.slow  # importing the two SDKs takes many seconds
def test_the_official_sdks_accept_these_streams():
    from anthropic.types import RawMessageStreamEvent
    from openai.types.chat import ChatCompletionChunk
    from openai.types.responses import ResponseStreamEvent
    from pydantic import TypeAdapter

    kinds = {
        CHAT: TypeAdapter(ChatCompletionChunk),
        RESPONSES: TypeAdapter(ResponseStreamEvent),
        MESSAGES: TypeAdapter(RawMessageStreamEvent),
    }
    for stream in STREAMS.values():
        for number in range(len(stream.events)):
            kinds[stream.protocol].validate_python(stream.numbered(number))


def answer(client, name, step):
    with Server([step]) as server:
        prices = {name: {"input": 1, "output": 1}}
        return client.use(name, server.url, prices=prices).call().message


@pytest.mark.parametrize(
    "text",
    ["<think>\nHm.\n</think>\n\n4", "Hm.\n</think>\n\n4", "Hm.</think>4", "[THINK]Hm.[/THINK]4"],
)
def test_reasoning_in_the_text_is_not_the_answer(client, protocol, text):
    message = answer(client, f"{protocol}/m", say(text))
    assert (message.reasoning, message.text) == ("Hm.", "4")


def test_reasoning_that_the_cap_cut_off_is_not_an_answer(client):
    message = answer(client, f"{CHAT}/m", say("<think>Perhaps 3", stop="length"))
    assert (message.reasoning, message.text) == ("Perhaps 3", "")


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("m", "Split the reply at `</think>`."),
        ("m", "It ends at the </think> tag."),
        ("m", "The template:\n```\n{{ reasoning }}\n</think>\n```"),
        ("m", "It writes\n<think>\nHm.\n</think>\nfirst."),
        ("claude-x", "Hm.\n</think>\n\n4"),
    ],
)
def test_an_answer_about_such_tags_stays_whole(client, model, text):
    assert answer(client, f"{CHAT}/{model}", say(text)).text == text


def test_a_block_inside_reasoning_is_not_run(client):
    text = "<think>\n```python\nrisky()\n```\n" + "No, that would lose the data. " * 20
    step = drip(say(text + "</think>\n```python\nsafe()\n```"), 0.001)
    with Server([step]) as server:
        reply = client.use(f"{CHAT}/m", server.url, tool_mode="text").call()
    assert [json.loads(call.arguments)["code"].strip() for call in reply.message.calls] == [
        "safe()"
    ]
