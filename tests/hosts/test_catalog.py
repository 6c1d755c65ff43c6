"""Listing, finding, searching and deleting sessions."""

import contextlib
import json
import os
import shutil
import signal
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.hosts import by_turn
from support.journals import write_journal
from support.server import Server, cell, stall
from support.world import until

from hames.config import HamesError, Home, Redactor, Settings, UsageError
from hames.journal import Folder, Journal, catalog
from hames.journal import events as e
from hames.journal.reading import offset_of
from hames.models import Usage
from hames.workspace import Checkpoints


@pytest.fixture
def home(world):
    return Home.find(world.env)


def write(home, id, *events, root=None, parent=None, name="", time=1000.0):
    start = e.Started(e.VERSION, id, "/project", name=name, parent=parent or root, time=time)
    return Journal.create(Folder.of(home, root or id).journal(id), Redactor(), start, *events)


def said(text, time=0.0):
    return e.Received(text[:9], "user", text, wakes_stopped=True, time=time)


def test_rows_follow_the_journals_whatever_happens_to_the_index(home):
    spent = e.Charged("llm", "m", Usage(10, 1))
    root = write(home, "aaa1", said("Task"), e.Delivered(("Task",), 99), spent)
    write(home, "bbb1", spent, root="aaa1", name="kid")
    write(home, "bbb2", spent, e.Removed(), root="aaa1", time=1001)
    write(home, "ccc1", spent, root="aaa1", parent="bbb1", time=1002)
    write(home, "aaa2")
    rows = catalog.sessions(home)
    assert [(row.id, row.status, row.total.tokens) for row in rows] == [
        ("aaa1", "unfinished", 44),
        ("bbb1", "new", 22),
        ("ccc1", "new", 11),
        ("aaa2", "new", 0),
    ]
    catalog.catalog_path(home).write_bytes(b"not a database" * 999)
    assert catalog.sessions(home) == rows
    shutil.rmtree(home.cache)
    home.cache.write_text("no folder can be made here")
    assert catalog.sessions(home) == rows
    home.cache.unlink()
    assert catalog.sessions(home) == rows

    root.append(e.Ended("blocked", "I need a password"))
    shutil.rmtree(home.sessions / "aaa2")
    (row,) = catalog.sessions(home, children=False)
    assert (row.status, row.needs_person, row.detail) == ("blocked", True, "I need a password")


def test_a_session_is_found_by_id_name_or_unique_prefix(home):
    write(home, "abc1", said("Old", 1), name="build")
    write(home, "abc2", said("New", 2), name="100%")
    write(home, "abd3", root="abc2", name="build")
    write(home, "fff4", time=9)
    names = ("abc1", "build", "100%", "ABD")
    assert [catalog.find(home, name).id for name in names] == ["abc1", "abc1", "abc2", "abd3"]
    for name, why in [("abc", "2 sessions match"), ("", "No"), ("%", "No"), ("../abc1", "No")]:
        with pytest.raises(UsageError, match=why):
            catalog.find(home, name)
    assert catalog.latest(home, Path("/project")).id == "abc2"


TEXTS = {
    "ko": "데이터베이스에서 오류가 발생했습니다",
    "zh": "请修复数据库连接的问题",
    "ja": "データベースの接続エラーを直してください",
    "th": "ช่วยแก้ไขฐานข้อมูลด้วย",
    "fr": unicodedata.normalize("NFD", "Le café de Besançon est fermé"),
    "de": "Die Straße nach ŁÓDŹ",
    "vi": "Kiểm tra đường dẫn",
    "hi": "डेटाबेस में त्रुटि",
    "py": "x " * 500 + 'fix parse_config() in "C++" mode 🚀',
}


@pytest.mark.parametrize(
    ("words", "id"),
    [
        *[
            (words, "ko")
            for words in ("오류", "베이스", "발생 오류", unicodedata.normalize("NFD", "오류"))
        ],
        *[("数据库", "zh"), ("修复", "zh"), ("接続", "ja"), ("ｴﾗｰ", "ja"), ("ข้อมูล", "th")],
        *[("CAFE besancon", "fr"), ("fermé", "fr"), ("strasse lodz", "de"), ("duong", "vi")],
        *[("त्रुटि", "hi"), ("parse_conf", "py"), ("config()", "py"), ('"fix parse"', "py")],
        *[
            ("🚀", "py"),
            ("库数", None),
            ("café 오류", None),
            ('"parse fix"', None),
            ("fix OR x", None),
        ],
    ],
)
def test_search_finds_words_in_any_script(home, words, id):
    for each, text in TEXTS.items():
        write(home, each, said(text))
    hits = catalog.search(home, words)
    assert [hit.session for hit in hits] == ([id] if id else [])
    assert all(TEXTS[hit.session][-15:] in hit.snippet for hit in hits)


def test_search_follows_a_journal_that_grows_or_is_replaced(world, home):
    journal = write(home, "aaa1", said("alpha one"))
    assert [hit.matches for hit in catalog.search(home, "alpha")] == [1]
    journal.append(e.CellEnded("c", "ok", "alpha \x1b[2J two"))
    assert [hit.seq for hit in catalog.search(home, "alpha", session="aaa1")] == [2, 1]
    assert "alpha \\x1b[2J two" in world.hames("search", "two alpha").out
    write(home, "aaa1", said("beta " * 200))
    assert catalog.search(home, "alpha") == [] and catalog.search(home, "beta")


def test_no_query_is_taken_for_syntax(home):
    write(home, "aaa1", said("alpha"))

    @given(st.text('a"*^:(){}-+ NEAR\0한＂', max_size=12))
    def check(words):
        with contextlib.suppress(UsageError):
            assert {hit.session for hit in catalog.search(home, words)} <= {"aaa1"}

    check()


@given(st.lists(st.sampled_from([0, 1, 16_383, 16_384, 70_000]), max_size=6), st.integers(0, 6))
def test_the_offset_of_the_last_lines(tmp_path, lengths, back):
    (path := tmp_path / "lines").write_bytes(b"".join(b"x" * n + b"\n" for n in lengths))
    before = lengths[: max(len(lengths) - back, 0)]
    assert offset_of(path, path.stat().st_size, back) == sum(before) + len(before)


@pytest.mark.slow
def test_delete_previews_then_takes_worktrees_and_only_unused_checkpoints(world, hosts):
    def script(seen):
        spawn = cell("x = 1; await (await rlm('Idle', workspace='worktree')).result()")
        return by_turn(spawn)(seen) if seen.session == server.requests[0].session else "done"

    world.write("data.txt", "precious")
    world.commit()
    with Server(script) as server:
        root = world.run(server, prompt="Zanzibar").result["session"]
        fork = world.run(server, "--fork", root).result["session"]
    assert len(world.git("worktree", "list").splitlines()) == 2
    assert len(catalog.search(hosts.home, "zanzibar")) == 2
    preview = hosts.json("delete", root)
    assert not preview["deleted"] and preview["sessions"][0]["worktrees"] == 1
    assert hosts.json("delete", "--older-than", "1d", "--yes")["sessions"] == []

    snapshot = world.home / "sessions" / root / "scratch" / root / "snapshot"
    assert snapshot.exists() and hosts.json("delete", root, "--snapshots", "--yes")["deleted"]
    assert not snapshot.exists() and len(world.journals()) == 3

    assert world.hames("delete", root, "--yes").code == 0
    assert [path.stem for path in world.journals()] == [fork]
    assert len(world.git("worktree", "list").splitlines()) == 1
    world.write("data.txt", "spoiled")
    first = hosts.events(fork, "checkpoint")[0]["id"]
    store = Checkpoints(hosts.home, world.project, Settings())
    assert "-precious" in store.diff(first)

    assert hosts.json("delete", "--older-than", "0s", "--yes")["deleted"]
    with pytest.raises(HamesError, match="no checkpoint"):
        store.diff(first)
    files = [path for path in world.home.rglob("*") if path.is_file()]
    assert [path for path in files if b"anzibar" in path.read_bytes()] == []


@pytest.mark.slow
def test_delete_refuses_a_session_at_work(world, hosts):
    with Server([stall("hm")]) as server:
        root = hosts.detach(server, "--set", "host_linger=60")
        refused = world.hames("delete", root, "--yes")
        assert refused.code == 1 and f"hames stop {root}" in refused.err
        world.hames("stop", root)
        assert world.hames("delete", root, "--yes").code == 0
    assert world.journals() == []


@pytest.mark.slow
def test_delete_leaves_the_schedules_and_jobs_of_what_it_does_not_delete(world, hosts):
    def script(seen):
        job = cell("job = bash('sleep 300', background=True, wake=False)")
        return by_turn(job)(seen) if b"Start a job" in seen.raw else "done"

    with Server(script) as server:
        resting = hosts.detach(server, "--set", "host_linger=60")
        hosts.json("schedule", "add", resting, "@yearly", "Report")
        busy = hosts.detach(server, prompt="Start a job.")
        until(lambda: hosts.events(resting, "ended") and hosts.events(busy, "ended"))
        pid = hosts.pid(resting)
        assert f"hames stop {busy}" in world.hames("delete", resting, busy, "--yes").err
        assert hosts.pid(resting) == pid

        assert hosts.json("delete", resting, "--snapshots", "--yes")["deleted"]
        until(lambda: not hosts.pid(resting))
        (waiting,) = hosts.json("status")["waiting"]
        assert (waiting["root"], waiting["state"], waiting["kept"]) == (resting, "asleep", True)


def test_an_age_needs_its_unit_and_spares_a_schedule_that_waits_for_revive(world, home, hosts):
    for id in ("aaa1", "aaa2"):
        write(home, id)
    catalog.set_wake_record(home, "aaa2", catalog.WakeRecord("halted", wake=2000))
    refused = world.hames("delete", "--older-than", "30", "--yes")
    assert refused.code == 2 and "30d" in refused.err
    hosts.json("delete", "--older-than", "30d", "--yes")
    assert [path.stem for path in world.journals()] == ["aaa2"]


def test_search_says_when_it_shows_less_or_other_than_was_asked(world, home):
    write(home, "aaa1", said("alpha beta", 1))
    write(home, "aaa2", said("alpha beta", 2))
    ran = world.hames("search", "beta alpha", "--limit", "1")
    assert "aaa2" in ran.out and "aaa1" not in ran.out
    assert "Nothing has that phrase" in ran.err and "higher --limit" in ran.err


@pytest.mark.slow
def test_delete_names_a_host_that_does_not_answer(world, hosts):
    with Server([stall("hm")]) as server:
        pid = hosts.pid(root := hosts.detach(server))
        os.kill(pid, signal.SIGSTOP)
        try:
            assert "does not answer" in world.hames("delete", root, "--yes").err
        finally:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("content", [b"", b"\xff\x00 noise\n" * 3])
def test_a_session_that_has_lost_its_folder_is_given_no_other(world, content):
    path = world.home / "sessions/abc123/abc123.jsonl"
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    (row,) = json.loads(world.hames("list", "--json").out)
    assert (row["status"], row["updated"]) == ("unreadable", path.stat().st_mtime)
    with Server(["Done."]) as server:
        flags = world.flags(server)
        for args in (
            ("-r", "abc123", *flags, "--detach", "Go."),
            ("-r", "abc123", *flags, "-p", "Go."),
            ("--fork", "abc123", *flags, "--detach", "Go."),
            ("rename", "abc123", "found"),
        ):
            ran = world.hames(*args)
            assert ran.code == 2 and "abc123 --cwd DIR" in ran.err
        assert path.read_bytes() == content
        assert world.run(server, "-r", "abc123", "--cwd", ".").result["text"] == "Done."


@pytest.mark.parametrize(
    "event",
    [
        e.Opened(time=3000),
        e.Closed(time=3000),
        e.Configured({"model": "other"}, time=3000),
        e.Notice("A warning at the start.", "warning", time=3000),
        e.Worktree("removed", "/elsewhere", time=3000),
        e.Received("note", "host", "Your folder is new.", "passive", time=3000),
    ],
    ids=lambda event: event.type,
)
def test_opening_and_closing_a_session_are_not_work(world, home, event):
    write_journal(world, "left", [said("First", 1000), event])
    write_journal(world, "later", [said("Second", 2000)])
    rows = catalog.sessions(home)
    assert [(row.id, row.updated) for row in rows] == [("later", 2000), ("left", 1000)]
    assert catalog.latest(home, world.project).id == "later"


@pytest.mark.slow
def test_a_look_at_an_old_session_does_not_make_it_the_last(world, hosts):
    with Server(lambda seen: "done") as server:
        old, new = (world.run(server).result["session"] for _ in range(2))
        assert world.hames("command", old, "jobs").code == 0
        world.hames("shutdown")
        assert world.run(server, "-c").result["session"] == new
