"""The journal, its fold and the context view, whatever is done to the file."""

import itertools
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.server import Server, cell

from hames.config import Redactor
from hames.journal import Journal, JournalError, load, read, read_back, reading
from hames.journal import events as e
from hames.models import Assistant, Call, ToolResult, Usage, User

texts = st.text(max_size=20)
moves = st.lists(
    st.tuples(
        st.sampled_from(["user", "reply", "calls", "result", "compact", "end", "branch", "side"]),
        texts,
        st.integers(0, 1000),
    ),
    max_size=40,
)


def play(folder, moves):
    """Any order of events, even those that the loop never writes."""
    journal = Journal.create(Path(folder, "s.jsonl"), Redactor(), e.Started(1, "s", "/"))
    ids = map(str, itertools.count())
    for move, text, number in moves:
        if move == "user":
            journal.append(e.Received(id := next(ids), "user", text, wakes_stopped=True))
            journal.append(e.Delivered((id,), 100))
        elif move in ("reply", "calls"):
            calls = [
                Call(next(ids), "ipython", "{}") for _ in range(number % 3 * (move == "calls"))
            ]
            journal.append(e.Replied(Assistant(text, calls=tuple(calls)), Usage(number, 1)))
        elif move == "result":
            open_calls = journal.view.open
            journal.append(e.CellEnded(open_calls[0].id if open_calls else "stray", "ok", text))
        elif move == "compact":
            journal.append(e.Compacted(text, text, "preface"))
        elif move == "end":
            journal.append(e.Ended("done", text))
        elif move == "side":
            journal.append(e.Charged("llm", "m", Usage(number, 1)))
        else:
            journal.append(e.Branched(number % journal.state.lines))
    return journal


def assert_acceptable(view):
    waiting, previous = [], None
    for message in view.messages:
        if isinstance(message, ToolResult):
            waiting.remove(message.call_id)
        else:
            assert not waiting
        if isinstance(message, Assistant):
            assert isinstance(previous, User | ToolResult)
            waiting = [call.id for call in message.calls]
        previous = message
    assert waiting == [call.id for call in view.open]


@settings(max_examples=60)
@given(moves)
def test_reading_gives_the_state_that_writing_had(moves):
    with tempfile.TemporaryDirectory() as folder:
        journal = play(folder, moves)
        folded = load(journal.path)
        assert (folded.state, folded.view, folded.damaged) == (journal.state, journal.view, [])
        assert_acceptable(folded.view)
        events = list(read(journal.path))
        assert list(read_back(journal.path, journal.size, journal.state.lines)) == events[::-1]
        spent = [each.usage for each in events if isinstance(each, e.Replied | e.Charged)]
        assert folded.state.usage == sum(spent, Usage())
        reading.save_cache(journal.path, folded)
        journal.append(e.Renamed("later"))
        assert load(journal.path).state == journal.state


@settings(max_examples=40)
@given(moves, st.integers(0, 1000))
def test_a_branch_has_the_view_that_its_leaf_had(moves, pick):
    with tempfile.TemporaryDirectory() as folder:
        journal = play(folder, moves)
        leaf = pick % journal.state.lines
        prefix = Path(folder, "prefix.jsonl")
        prefix.write_bytes(b"\n".join(journal.path.read_bytes().split(b"\n")[: leaf + 1]) + b"\n")
        journal.append(e.Branched(leaf))
        assert journal.view == load(prefix).view


def test_a_branch_at_an_answer_has_the_outcome_of_its_run(tmp_path):
    journal = play(tmp_path, [])
    leaves = {}
    for text in ("first", "second"):
        journal.append(e.Received(text, "user", text, wakes_stopped=True))
        journal.append(e.Delivered((text,), 1000))
        leaves[text] = journal.append(e.Replied(Assistant(text), Usage(), "m", "end")).seq
        journal.append(e.Ended("done", text))
    for text in ("first", "second", "first"):
        journal.append(e.Branched(leaves[text]))
        assert (journal.state.outcome.status, journal.state.outcome.text) == ("done", text)
    journal.append(e.Branched(0))
    assert journal.state.outcome is None


@settings(max_examples=80)
@given(
    moves,
    st.lists(st.tuples(st.integers(0, 10**6), st.binary(max_size=4)), max_size=4),
    st.integers(0, 60),
)
def test_any_damage_leaves_a_journal_that_opens_and_a_history_that_providers_take(moves, hits, cut):
    with tempfile.TemporaryDirectory() as folder:
        path = play(folder, moves).path
        data = bytearray(path.read_bytes())
        for at, junk in hits:
            data[at % len(data) : at % len(data) + 3] = junk
        path.write_bytes(data[: len(data) - cut])
        try:
            journal = Journal(path, Redactor())
        except JournalError as error:
            assert "format version" in str(error)
            return
        assert_acceptable(journal.view)
        journal.append(e.Renamed("after"))
        assert load(path).state.name == "after"


def test_a_torn_line_is_repaired_and_damage_elsewhere_is_reported(world):
    with Server([cell("x = 1"), "first", "second"]) as server:
        world.run(server)
        (path,) = world.journals()
        lines = path.read_bytes().splitlines(keepends=True)
        damaged = next(n for n, line in enumerate(lines) if b'"type":"output"' in line)
        lines[damaged] = b"{oops\n"
        path.write_bytes(b"".join(lines) + b'{"type":"rep')
        ran = world.run(server, "-c")
    assert ran.code == 0
    assert "was torn" in ran.err
    assert f"damaged at line {damaged + 1}" in ran.err
    assert "first" in server.requests[-1].text
    assert path.with_suffix(".torn").read_bytes() == b'{"type":"rep'


def test_a_newer_format_is_refused_by_name_and_left_alone(world):
    with Server(["done"]) as server:
        session = world.run(server).result["session"]
        (path,) = world.journals()
        newer = path.read_bytes().replace(b'"version":2,', b'"version":99,', 1) + b"half a line"
        path.write_bytes(newer)
        ran = world.run(server, "-r", session)
    assert ran.code == 1
    assert "format version 99" in ran.err
    assert path.read_bytes() == newer


def test_a_secret_never_reaches_the_file(tmp_path):
    redactor = Redactor(['sk-"quoted"-secret'])
    journal = Journal.create(tmp_path / "s.jsonl", redactor, e.Started(1, "s", "/"))
    stored = journal.append(e.Notice('a sk-"quoted"-secret b'))
    assert stored.text == "a [redacted] b"
    assert b"quoted" not in journal.path.read_bytes()


def test_a_failed_write_changes_nothing(tmp_path):
    journal = Journal.create(tmp_path / "s.jsonl", Redactor(), e.Started(1, "s", "/"))
    journal.path.unlink()
    with pytest.raises(JournalError, match="Cannot write the journal"):
        journal.append(e.Renamed("x"))
    assert (journal.state.name, journal.state.lines) == ("", 1)
