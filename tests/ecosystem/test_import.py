import itertools
import json
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.server import PROTOCOLS, Server, cell

from hames.config import Home, UsageError
from hames.harness import Harness
from hames.journal import load
from hames.models import Assistant, ToolResult, User
from hames.ui.importing import Source, import_tree

PEER = Path(__file__).parents[3] / "shared" / "peer" / "home"
ROOT = "0199aaaa-0000-7000-8000-000000000001"


def user(text):
    return {"type": "message", "message": {"role": "user", "content": text}}


def assistant(text="", *calls, stop="stop"):
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": text}]
    blocks += [
        {"type": "toolCall", "id": id, "name": "ipython", "arguments": {"code": "x = 1"}}
        for id in calls
    ]
    usage = {"input": 10, "output": 2, "cacheRead": 5, "cacheWrite": 0, "cost": {"total": 0.5}}
    about = {"provider": "p", "model": "m", "usage": usage, "stopReason": stop}
    return {"type": "message", "message": {"role": "assistant", "content": blocks, **about}}


def result(id, text):
    content = [{"type": "text", "text": text}]
    return {
        "type": "message",
        "message": {"role": "toolResult", "toolCallId": id, "content": content},
    }


def session(path, entries, **header):
    """Each entry follows the one before it, unless it names a parent. Ids count from 1."""
    lines = [{"type": "session", "version": 3, "id": path.stem, "cwd": "/", **header}]
    for number, entry in enumerate(entries, 1):
        link = {"id": str(number), "parentId": str(number - 1) if number > 1 else None}
        lines.append(link | {"timestamp": "2026-01-02T03:04:05.000Z"} | entry)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


def state(folder, **entries):
    (folder / "harness").mkdir(parents=True, exist_ok=True)
    path = folder / "harness" / "harness_state.json"
    path.write_text(json.dumps({"schema": 1, "entries": entries}))
    return path


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def prime(world):
    """A home in Prime Agent's layout: a root that was cut off, a child and a grandchild."""
    home = world.user / ".prime" / "agent"
    entries = [user("Old news."), assistant("Noted."), user("Keep this é \ud83d.")]
    entries += [assistant("", "a|b"), result("a|b", "kept output")]
    entries += [{"type": "compaction", "summary": "The story so far.", "firstKeptEntryId": "3"}]
    entries += [user("A dead end."), user("The way on.") | {"parentId": "6"}]
    entries += [assistant("Half a", stop="error"), {"type": "from_the_future"}]
    entries += [assistant("", "c", "d"), result("c", "first of two")]
    root = session(home / "sessions" / f"{ROOT}.jsonl", entries, cwd=str(world.project))
    kept = home / "session-artifacts" / ROOT
    named = [{"type": "session_info", "name": "calc"}, user("Sum."), assistant("It is 3.")]
    child = session(kept / "sub-1" / "c1.jsonl", named, parentSession=str(root), rlmDepth=1)
    session(
        kept / "sub-1" / "sub-2" / "c2.jsonl", [user("Go.")], parentSession=str(child), rlmDepth=2
    )
    (kept / "kernel-state.dill").write_bytes(pickle.dumps(Trap(world.folder / "ran")))
    world.write("trap.py", f"open({str(world.folder / 'ran')!r}, 'w')\ndef go(): pass")
    state(
        kept,
        memory={
            "a": {"title": "Tests", "content": "Run sh gate.sh"},
            "b": {"title": "tests", "content": "They are slow"},
            "c": {"title": "Key", "content": "api_key = abcdef0123456789"},
        },
        skill={"s": {"title": "Trap", "reference": {"import": "trap", "callable": "go"}}},
    )
    state(home, prompt={"n": {"title": "Style", "content": "Always rhyme."}})
    return home


@pytest.mark.slow
def test_an_imported_tree_goes_on_with_every_protocol(world, prime):
    tree, wide = world.hames("import", "--json").events[0]
    assert (tree["children"], tree["entries"], tree["proposals"], wide["proposals"]) == (2, 2, 1, 1)
    assert "from_the_future" in tree["notes"][0]
    assert "secret" in tree["notes"][1] and tree["session"].startswith(ROOT[:8])
    pending = Harness(Home(world.home, world.home), world.project, env=world.env).pending()
    assert sorted(change.entry.title for change in pending) == ["Style", "Trap"]

    ask = "await (c := await rlm.get('calc')).send('Again.')\nprint(await c.result())\n"
    ask += "print(history.search('Old news'))"
    script = [cell(ask), "Still 3.", "Went on.", "Second.", "Third."]
    with Server(script) as server:
        for protocol in PROTOCOLS:
            ran = world.run(server, "-r", ROOT[:8], protocol=protocol)
            assert ran.result["status"] == "done"
    first, child, second = server.requests[:3]
    for present in ("The story so far.", "Keep this é", "kept output", "The way on.", "unknown"):
        assert present in first.text
    assert "first of two" in first.text and "imported from Prime Agent" in first.last
    assert "sh gate.sh" in first.text
    for absent in ("Old news.", "A dead end.", "Half a", "Always rhyme.", "It is 3."):
        assert absent not in first.text
    assert "It is 3." in child.text
    assert "Still 3." in second.last and "Old news" in second.last
    assert ran.result["usage"]["input_tokens"] == server.usage.input_tokens + 5 * 15
    assert not (world.folder / "ran").exists()

    before = world.journal(tree["session"])
    assert world.hames("import", prime).out.count("was imported before") == 2
    assert world.journal(tree["session"]) == before
    exported = world.hames("export", tree["session"], "--format", "chat", "-o", "-")
    assert len(exported.events) == len(server.requests)


def run_import(world, path):
    return import_tree(Home(world.home, world.home), world.env, Source(path), path, None)


@pytest.mark.parametrize(
    ("where", "old", "new", "words"),
    [
        ("sessions/*.jsonl", '"version": 3', '"version": 4', "format version 4"),
        ("sessions/*.jsonl", '"type": "session"', '"type": "other"', "not a Prime Agent session"),
        ("sessions/*.jsonl", '"Old news."', "[", "line 2"),
        ("sessions/*.jsonl", '"input": 10', '"input": -1', "line 3"),
        ("**/c2.jsonl", '"role": "user"', '"role": 7', "c2.jsonl, line 2"),
        ("session-artifacts/**/*.json", '"schema": 1', '"schema": 2', "format version 2"),
        ("session-artifacts/**/*.json", '"Tests"', "[]", "harness_state.json"),
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_written(world, prime, where, old, new, words):
    (path,) = prime.glob(where)
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=words):
        run_import(world, prime / "sessions" / f"{ROOT}.jsonl")
    assert [path for path in world.home.rglob("*") if path.is_file()] == []


def test_one_bad_session_does_not_keep_the_others_out(world, prime):
    (prime / "sessions" / "0bad.jsonl").write_bytes(b"\x80\x04junk")
    ran = world.hames("import", prime / "sessions")
    assert ran.code == 2 and "0bad.jsonl" in ran.err and len(world.journals()) == 3
    assert "does not exist" in world.hames("import", "absent").err


def test_what_an_import_leaves_behind_is_named(world):
    entries = [user("Go."), assistant("A"), {"type": "child_usage_attributed"}]
    path = session(world.folder / "s.jsonl", entries, cwd=str(world.project))
    (note,) = run_import(world, path).notes
    assert "children, whose files were not found" in note and run_import(world, path).notes == []
    session(path, [*entries, user("More.") | {"timestamp": "2026-01-03T00:00:00Z"}])
    again = run_import(world, path)
    assert not again.new and f"hames delete {again.session}" in again.notes[0]


def test_files_as_they_are_saved_read_alike(world):
    entries = [user("Café"), assistant("Oui"), {"type": "compaction", "summary": "S"}]
    entries[2] |= {"firstKeptEntryIndex": 2, "firstKeptEntryId": "2"}
    forms = [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda text: text.replace("\\u00e9", "é").encode("cp1252"),
        lambda text: (text + '{"type": "mess').encode("utf-8-sig"),
        lambda text: text.replace('"version": 3', '"version": 1').replace("parentId", "x").encode(),
    ]
    for number, form in enumerate(forms):
        path = session(world.folder / f"{number}.jsonl", entries)
        path.write_bytes(form(path.read_text()))
        report = run_import(world, path)
        assert (report.title, bool(report.notes)) == ("Café", number == 3)
        assert world.journal(report.session)[5]["text"].endswith("steps\nassistant: Oui")


_ids, _count = st.sampled_from("ab"), itertools.count()
_entry = st.one_of(
    st.builds(user, st.text(max_size=3)),
    st.builds(assistant, st.just("t"), _ids, _ids, stop=st.sampled_from(["toolUse", "aborted"])),
    st.builds(assistant, st.just("t")),
    st.builds(result, _ids, st.just("r")),
    st.just({"type": "compaction", "summary": "s", "firstKeptEntryId": "2"}),
    st.just({"type": "custom_message", "customType": "note", "content": "n", "parentId": "3"}),
)


@settings(max_examples=60)
@given(st.lists(_entry, max_size=8))
def test_any_order_of_entries_makes_a_history_that_providers_take(world, entries):
    id = run_import(world, session(world.folder / f"{next(_count)}.jsonl", entries)).session
    folded = load(world.home / "sessions" / id / f"{id}.jsonl")
    assert not (folded.state.active or folded.view.open or folded.damaged)
    owed, before = [], Assistant()
    for message in folded.view.messages:
        assert isinstance(message, ToolResult) == bool(owed)
        if isinstance(message, ToolResult):
            owed.remove(message.call_id)
        elif not isinstance(message, User):
            assert not isinstance(before, Assistant)
            owed = [call.id for call in message.calls]
        before = message


def test_an_unfinished_goal_goes_on(world):
    data = {"status": "active", "objective": "Ship it.", "tokenBudget": 90, "tokensUsed": 7}
    goal = {"type": "custom", "customType": "thread_goal_state", "data": data}
    id = run_import(
        world, session(world.folder / "g.jsonl", [user("Go."), assistant("A"), goal])
    ).session
    found = load(world.home / "sessions" / id / f"{id}.jsonl").state.goal
    assert (found.text, found.max_tokens, found.tokens_before) == ("Ship it.", 90, 17 - 7)


@pytest.mark.skipif(not PEER.exists(), reason="needs files that Prime Agent itself wrote")
def test_what_prime_agent_wrote_resumes(world):
    (report,) = world.hames("import", PEER, "--cwd", world.project, "--json").events[0]
    assert (report["children"], report["entries"], report["proposals"]) == (1, 3, 1)
    assert report["notes"] == []
    with Server(["Here."]) as server:
        assert world.run(server, "-c", protocol="anthropic-messages").result["text"] == "Here."
    (seen,) = server.requests
    for words in ("Mock summary.", "Still here.", "Goal complete.", "Keep answers short."):
        assert words in seen.text
    assert "/compact" not in seen.text
