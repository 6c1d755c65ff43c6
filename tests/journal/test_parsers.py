"""Frames, answers, text and settings: any input gives a value or the parser's own error."""

import contextlib
import json

import msgspec
import pydantic
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hames.agent.transcript import transcript
from hames.config import Settings, UsageError, assignment, byte_size, check, duration
from hames.models import User
from hames.wire.encodings import decode
from hames.wire.frames import Call, FrameError, Return, Unpacker, pack
from hames.wire.schema import parse_answer, to_schema, to_type
from hames.wire.text import clip, code_in

values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text(max_size=10),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(st.lists(values, max_size=4), st.integers(1, 40))
def test_frames_survive_any_split(payloads, step):
    frames = [Return(n, value) for n, value in enumerate(payloads)] + [Call(0, "op", {"a": 1})]
    data, unpacker = b"".join(map(pack, frames)), Unpacker()
    assert [
        f for at in range(0, len(data), step) for f in unpacker.feed(data[at : at + step])
    ] == frames


@given(st.binary(max_size=60))
@example(b"\x94\x01\x01\xa1x\x81\xa1a" + b"\x91" * 100_000)
def test_junk_in_a_frame_is_a_frame_error(body):
    with contextlib.suppress(FrameError):
        assert len(Unpacker().feed(len(body).to_bytes(4, "big") + body)) == 1


def test_an_oversized_frame_is_refused_from_its_header():
    with pytest.raises(FrameError):
        Unpacker().feed(b"\xff\xff\xff\xff")


@given(
    st.lists(values, max_size=3), st.sampled_from(["{}", "Sure:\n```json\n{}\n```", "It is {}."])
)
def test_an_answer_is_found_however_it_is_wrapped(value, wrapping):
    assert parse_answer(wrapping.format(json.dumps(value)), {"type": "array"}) == value


@given(st.text(max_size=40))
@example("[" * 100_000)
@example('["\\ud800", NaN]')
@example("[1e999]")
@example("[" + "9" * 400 + "]")
def test_an_answer_that_is_accepted_can_be_stored(text):
    with contextlib.suppress(ValueError):
        value = parse_answer(text, {"type": "array"})
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(value)) == value


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff"), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_text_reads_alike_in_any_encoding(text, encoding, newline):
    assert decode(text.replace("\n", newline).encode(encoding)) == text


@given(st.lists(st.text(max_size=3000), max_size=30), st.integers(300, 5000))
def test_a_transcript_keeps_to_its_limit(texts, limit):
    assert len(transcript([User(text) for text in texts], limit).encode()) <= limit * 1.5
    assert all(len(clip(text, limit)) <= limit + 40 for text in texts)


@given(st.sampled_from(Settings.__struct_fields__), st.text(max_size=12) | values)
def test_any_setting_is_taken_or_refused_in_words(key, value):
    with contextlib.suppress(UsageError):
        assert isinstance(msgspec.convert(check({key: value}, "test"), Settings), Settings)


def test_durations_sizes_and_assignments():
    assert [duration(text) for text in ("90", "1h30m", "2 Days", "250ms")] == [
        90,
        5400,
        172800,
        0.25,
    ]
    assert [byte_size(text) for text in ("5", "2GB", "1 KiB")] == [5, 2 * 10**9, 1024]
    assert assignment('prices."a/b.1".input=3') == {"prices": {"a/b.1": {"input": "3"}}}
    for text in ("", "soon", "5 parsecs", "1h30", "-3s"):
        with pytest.raises(UsageError, match="not a duration"):
            duration(text)


def test_a_sketch_of_an_answer_is_its_schema():
    schema = to_schema({"bugs": [{"line": int, "kind": ["minor", "major"]}], "notes": str | None})
    good = {"bugs": [{"line": 1, "kind": "major"}], "notes": None}
    assert parse_answer(json.dumps(good), schema) == good
    with pytest.raises(ValueError, match=r"bugs\[0\].kind"):
        parse_answer(json.dumps(good).replace("major", "other"), schema)
    with pytest.raises(ValueError, match="one shape"):
        to_schema([int, str])


def test_a_pydantic_model_may_stand_inside_another_type():
    row = pydantic.create_model("Row", line=(int, ...))
    value = parse_answer('[{"line": 3}]', to_schema(list[row]))
    assert to_type(value, list[row]) == [row(line=3)]


def test_a_call_is_shown_as_the_cell_that_ran():
    assert code_in('{"code": "a = 1\nb = 2"}') == "a = 1\nb = 2"  # a raw line break in the JSON
    for other in ('{"command": "ls"}', "[1]", '{"code": "cut'):
        assert code_in(other) == other
