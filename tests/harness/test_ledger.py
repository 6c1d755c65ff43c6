"""The store and `hames harness`, with no session running."""

import contextlib
import itertools
import json
import os
import pty
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.learning import command, harness, store

from hames.config import Home, UsageError
from hames.harness import Conflict, Entry, Harness, files, install, version_of

SCOPES = st.sampled_from(["project", "user"])
STEPS = st.one_of(
    st.tuples(
        st.sampled_from(["put", "approve"]),
        st.sampled_from("abc"),
        st.text("xy", min_size=1, max_size=2),
        SCOPES,
    ),
    st.tuples(st.sampled_from(["delete", "promote", "rollback"]), st.integers(0, 50)),
)
_numbers = itertools.count()


def note(title, content, scope="project"):
    return Entry("memory", title, content, scope=scope)


def take(kept, step):
    """The change that the step made, if it made one."""
    before, entries = {change.id for change in kept.log()}, kept.list()
    applied = [change for change in kept.log() if change.status == "applied"]
    with contextlib.suppress(Conflict, UsageError):
        match step:
            case ("put", *fields):
                kept.put(note(*fields), "ann")
            case ("approve", *fields):
                for change in kept.propose([note(*fields)], "ann"):
                    kept.approve(change.id, "bo")
            case ("delete", pick) if entries:
                kept.delete(entries[pick % len(entries)].id, "ann")
            case ("promote", pick) if entries:
                kept.promote(entries[pick % len(entries)].id, "ann", "user")
            case ("rollback", pick) if applied:
                kept.rollback(applied[pick % len(applied)].id, "ann", force=pick % 2)
    return next((c for c in kept.log() if c.id not in before), None)


@settings(max_examples=60)
@given(st.lists(STEPS, max_size=12))
def test_any_edits_and_rollbacks_are_undone_to_the_exact_versions(tmp_path, steps):
    home = Home.find({"HAMES_HOME": str(tmp_path / str(next(_numbers)))})
    kept, trail = Harness(home, tmp_path, env={}), []
    for step in steps:
        state = kept.version(), set(kept.list())
        if change := take(kept, step):
            trail.append((change.id, state))
    assert Harness(home, tmp_path, env={}).list() == kept.list()
    for id, state in reversed(trail):
        kept.rollback(id, "ann")
        assert (kept.version(), set(kept.list())) == state
    assert kept.version() == version_of([])


def test_an_older_change_rolls_back_unless_a_later_one_conflicts(world):
    first = harness(world, "create", "memory", "Port", "8001")["id"]
    second = harness(world, "create", "note", "Tone", "Be brief.")["id"]
    harness(world, "update", second, "--content", "Be very brief.")
    update, creation, oldest = (change["id"] for change in harness(world, "log"))

    harness(world, "rollback", oldest)
    refused = command(world, "harness", "rollback", creation)

    assert refused.code == 1 and update in refused.err and "--force" in refused.err
    assert [entry["content"] for entry in harness(world, "list")] == ["Be very brief."]
    assert "-Be brief.\n+Be very brief." in command(world, "harness", "diff", update).out
    assert [c["status"] for c in harness(world, "log", first)] == ["applied", "rolled_back"]
    harness(world, "rollback", creation, "--force")
    assert harness(world, "list") == []


def test_a_proposal_waits_for_someone_else_and_records_the_decision(world):
    kept = store(world)
    one, two = kept.propose([note("A", "first"), note("B", "second")], "ann")
    assert kept.propose([note("A", "first")], "ann") == [one] and kept.state() == []

    assert command(world, "harness", "approve", one.id, "--by", "Ann", "--independent").code == 2
    kept.approve(one.id, "bo", experiment="x1", independent=True)
    harness(world, "reject", two.id, "--reason", "wrong")

    rejected, approved = harness(world, "log")
    assert (approved["approver"], approved["experiment"]) == ("bo", "x1")
    assert (rejected["status"], rejected["reason"]) == ("rejected", "wrong")
    assert [entry.title for entry in kept.state()] == ["A"] and harness(world, "review") == []


def test_a_stale_proposal_overwrites_only_by_force_and_that_is_undone_exactly(world):
    kept = store(world)
    (stale,) = kept.propose([note("Port", "8001")], "ann")
    mine = kept.put(note("Port", "9000"), "bo")
    with pytest.raises(Conflict):
        kept.approve(stale.id, "bo")
    kept.approve(stale.id, "bo", force=True)
    assert [entry.content for entry in kept.list()] == ["8001"]
    kept.rollback(stale.id, "bo")
    assert kept.list() == [mine]


def test_writers_at_once_lose_nothing(world):
    def write(writer):
        kept = store(world)
        for number in range(15):
            kept.put(note(f"{writer} {number}", "text"), "ann")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(store(world).list()) == 60 and store(world).problems() == []


def test_a_torn_line_costs_only_itself_and_a_newer_format_is_refused(world):
    kept = store(world)
    kept.put(note("A", "first"), "ann")
    with kept.project.path.open("ab") as file:
        file.write(b'{"type":"change","aft')
    kept.put(note("B", "second"), "ann")
    listed = command(world, "harness", "list", "--json")
    assert [row["title"] for row in json.loads(listed.out)] == ["A", "B"] and "Line 3" in listed.err

    path = kept.project.path
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":2'))
    newer = command(world, "harness", "list")
    assert newer.code == 1 and "version 2" in newer.err


@pytest.mark.parametrize(
    "text",
    [
        "Use sk-" + "a1B2" * 8,
        "password = hunter2hunter2",
        "postgres://app:s3cr3tpw@db/app",
        "-----BEGIN RSA PRIVATE KEY-----",
        "it is plain-looking-value",
    ],
)
def test_secrets_are_refused(world, text):
    world.env["DEPLOY_TOKEN"] = "plain-looking-value"
    ran = command(world, "harness", "create", "memory", "Access", "--", text)
    assert ran.code == 2 and "secret" in ran.err and store(world).log() == []


@pytest.mark.parametrize(
    "text",
    [
        "The token is in $DEPLOY_TOKEN",
        "token = tokenizer_v2.encode(text)",
        "postgres://app:${PASSWORD}@db/app",
        "Use scikit-learn; task-runner-for-python3-projects is gone",
        "secret: /run/secrets/db_password_2",
    ],
)
def test_talk_of_secrets_is_not(world, text):
    assert harness(world, "create", "memory", "Access", text)["content"] == text


def test_a_frozen_harness_refuses_every_change(world):
    id = harness(world, "create", "memory", "A", "first")["id"]
    world.home.joinpath("config.toml").write_text("frozen = true")
    for args in (["create", "memory", "B", "x"], ["delete", id], ["rollback", id], ["promote", id]):
        ran = command(world, "harness", *args)
        assert ran.code == 2 and "frozen" in ran.err
    assert len(harness(world, "log")) == 1


def test_an_export_comes_back_as_proposals_with_the_same_version(world, tmp_path):
    kept = store(world)
    kept.put(note('A "quoted": title # 1', "line\n---\n한글"), "ann")
    kept.put(Entry("skill", "Release steps", "Tag, then push.", scope="project"), "ann")
    spec = Entry("subagent", "Reviewer", "Find bugs.", scope="project", workspace="read-only")
    gone = kept.put(note("Gone", "soon"), "ann")
    kept.put(spec, "ann")
    harness(world, "export")
    kept.delete(gone.id, "ann")
    folder = harness(world, "export")["folder"]
    (clone := tmp_path / "clone").mkdir()

    proposed = harness(world, "import", folder, cwd=clone)

    assert len(proposed) == 3 and store(world, clone).state() == []
    harness(world, "approve", proposed[0]["batch"], cwd=clone)
    assert store(world, clone).version() == kept.version()
    assert harness(world, "import") == []


def test_an_export_follows_no_link(world, tmp_path):
    harness(world, "create", "memory", "A", "first")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (world.project / ".hames").symlink_to(elsewhere)
    assert command(world, "harness", "export").code == 2 and not any(elsewhere.iterdir())


def test_an_installed_state_has_the_same_version_in_any_folder(world, tmp_path):
    kept = store(world)
    kept.put(note("A", "first"), "ann")
    kept.put(note("B", "second", "user"), "ann")
    install(trial := Home.find({"HAMES_HOME": str(tmp_path / "trial")}), kept.state())
    assert Harness(trial, tmp_path).version() == kept.version() != version_of([])


def test_search_finds_stems_and_unspaced_scripts(world):
    for title, text in {
        "Deploys": "Deploying needs VPN.",
        "배포": "서버는 금요일에 닫힌다",
    }.items():
        harness(world, "create", "memory", title, text)
    assert [e["title"] for e in harness(world, "search", "how do I deploy?")] == ["Deploys"]
    assert [e["title"] for e in harness(world, "search", "금요일은")] == ["배포"]
    assert harness(world, "search", "nothing alike") == []


def test_what_a_model_wrote_cannot_command_the_terminal(world):
    store(world).propose([note("A\x1b[2J", "x\x1b]0;title\x07")], "agent")
    ran = world.hames("harness", "review", input="")
    assert ran.code == 0 and "\x1b" not in ran.out and "+x\\x1b]0" in ran.out


def test_review_on_a_terminal_asks_about_each_and_twice_about_a_quarantine(world):
    kept = store(world)
    edits = [kept.edit_for(note(title, "text")) for title in "ABCD"]
    edits[2].quarantine = edits[3].quarantine = "It was learned while cheating."
    kept.propose(edits, "agent")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"a\nr\na\nyes\na\nclear\n")
    process = world.start("harness", "review", stdin=terminal, stdout=terminal)
    os.close(terminal)
    with contextlib.suppress(OSError):
        while os.read(keyboard, 4096):
            pass
    os.close(keyboard)
    assert process.wait() == 0
    assert [c.status for c in kept.log()] == ["applied", "rejected", "quarantined", "applied"]


def test_options_may_come_first_and_any_spelling_of_a_title_names_its_entry(world):
    words = "--cwd", world.project, "create", "memory", "CI", "a"
    first = command(world, "harness", *words, cwd=world.user)
    harness(world, "create", "memory", "Test command", "b")
    assert harness(world, "log", "ci")[0]["entry"] == first.out.strip()
    (made,) = harness(world, "log", "test COMMAND")
    assert f"Rolled back {made['id']}" in command(world, "harness", "rollback", "test-command").out
    assert "CI" in command(world, "harness", "--kind", "memories").out


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["create", "memory", "caf\udce9", "x"], "not UTF-8"),
        (["create", "spec", "A", "x", "--thinking", "lots"], "Choose from"),
        (["update", "B", "--title", "a"], "has that title"),
        (["delete", "deploy"], "SKILL.md"),
        (["import", ".claude/skills"], "holds no entries"),
        (["export", ".claude"], "No export wrote"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(world, args, cause):
    mine = world.write(".claude/skills/deploy/SKILL.md", "Ship it.")
    world.write(".claude/memories/a.md", "Mine.")
    kept = store(world)
    entries = [kept.put(note(title, "text"), "ann") for title in "AB"]
    ran = command(world, "harness", *args)
    assert ran.code == 2 and cause in ran.err and kept.list() == entries
    assert [row["file"] for row in harness(world, "search", "ship")] == [str(mine)]


def test_a_skill_named_check_keeps_its_code_in_an_export(world, tmp_path):
    skill = Entry("skill", "check", "x", "s1", "project", code="a = 1", check="assert a")
    files.export([skill], tmp_path / "out")
    (back,) = files.read_export(tmp_path / "out", "project")
    assert (back.code, back.check) == ("a = 1\n", "assert a\n")
