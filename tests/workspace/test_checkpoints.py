import os
import shutil
import sqlite3
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from hames.config import HamesError, Home, Settings
from hames.workspace import Checkpoints, Past, Skipped
from hames.workspace.tracking import Tracker


@pytest.fixture
def checkpoints(home, project):
    return Checkpoints(home, project.root, Settings())


def take(checkpoints):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Tracker("session", Path(folder, "marker"))) as tracker,
    ):
        return tracker.take(checkpoints, None, "")


def restore(checkpoints, id):
    return checkpoints.rewind(id, Past("unnamed"), "all")[0].files


def saved(checkpoints, project):
    """The files that a checkpoint holds: those that come back after all are deleted."""
    id = take(checkpoints)
    project.sh("find . -name .git -prune -o ! -type d -exec rm {} +")
    return restore(checkpoints, id)


def test_uncommitted_work_comes_back_after_checkout_and_clean(project, checkpoints):
    project.commit({"a.py": "1\n", "b.py": "1\n", "c.py": "1\n"})
    project.sh("echo s > c.py; git stash -q; echo 2 > a.py; echo 3 > b.py; git add b.py")
    project.write({"notes/new.md": "draft"})
    before, git_state = project.state(), project.at(project / ".git").state()
    id = take(checkpoints)
    assert project.at(project / ".git").state() == git_state

    project.sh("git checkout -q .; git clean -qfd")
    git_state = project.at(project / ".git").state()
    assert restore(checkpoints, id) == ["a.py", "notes/new.md"]
    assert project.state() == before
    assert project.at(project / ".git").state() == git_state


def test_bytes_modes_links_and_odd_names_are_exact_and_a_restore_can_be_undone(
    project, checkpoints
):
    odd = os.fsdecode(b"caf\xe9 \n-x")
    project.write({"crlf": "a\r\nb", odd: b"\0\xff", "big": os.urandom(5_000_000), "d/f": ""})
    project.write({".gitattributes": "* text=auto eol=lf\n", "secret": "x", "file": "x"})
    project.sh("chmod 600 secret; chmod 751 crlf; ln -s nowhere link; mkdir -m 700 empty")
    first, before = take(checkpoints), project.state()
    project.sh("rm -r caf* big d link file empty; chmod 644 secret crlf; mkdir file link")
    project.write({"d": "now a file", "file/inner": "x", "new/deep/file": "x"})
    second, after = take(checkpoints), project.state()

    restore(checkpoints, first)
    assert project.state() == before
    assert restore(checkpoints, first) == []
    restore(checkpoints, second)
    assert project.state() == after


def test_an_edit_that_keeps_size_and_mtime_is_seen(project, checkpoints):
    project.write({"a": "one\n"})
    time.sleep(0.05)  # old enough for its stamp to be remembered
    id, status = take(checkpoints), (project / "a").stat()
    project.write({"a": "two\n"})
    os.utime(project / "a", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "-one\n+two\n" in checkpoints.diff(id)


def test_the_diff_is_a_patch_that_git_applies(project, checkpoints):
    project.commit({"a": "1\n2\n3\n", "gone": "x\n", "no end": "x", "run": "x\n", 'q"\t': "1\n"})
    first = take(checkpoints)
    project.sh("rm gone; chmod +x run; ln -s a link; touch empty")
    project.write({"a": "1\ntwo\f\n3\n", "no end": "y", "sub/new": "é\r\n", 'q"\t': "2\n"})
    second, after = take(checkpoints), project.state()
    patch = checkpoints.diff(first)
    assert checkpoints.diff(second) == ""
    assert checkpoints.diff(first, stat=True).endswith(" 8 files changed, +5 -4\n")

    restore(checkpoints, first)
    (project / "../patch").write_bytes(patch.encode())
    project.sh("git apply ../patch")
    assert project.state() == after


def test_an_ignore_rule_with_many_stars_does_not_hang(project, checkpoints):
    project.write({".gitignore": "*a" * 40 + "b\n" + "**/a/" * 30 + "b\n"})
    project.write({"a/" * 60 + "a" * 200: ""})
    assert len(saved(checkpoints, project)) == 2


@pytest.mark.parametrize("index", ["--index-version 2", "--index-version 4", "--split-index"])
def test_tracked_files_are_saved_though_ignored(project, checkpoints, index):
    project.commit({".gitignore": "build/\n", "build/kept": "", "build/junk": "", "a": ""})
    project.sh(f"git add -f build/kept; touch later; git add -N later; git update-index {index}")
    assert saved(checkpoints, project) == [".gitignore", "a", "build/kept", "later"]


def test_nested_repositories_are_saved_and_environments_are_not(project, checkpoints):
    project.commit({"a": ""}).at(project / "vendor").commit({"lib.c": ""})
    project.write(
        {"env/pyvenv.cfg": "", "env/lib/x": "", "node_modules/x": "", "__pycache__/x": ""}
    )
    assert saved(checkpoints, project) == ["a", "vendor/lib.c"]


def test_hidden_paths_and_the_home_are_never_stored(project):
    project.write({"a": "", "keys/k": "", ".state/credentials.json": ""})
    home = Home(project / ".state", project / ".state")
    checkpoints = Checkpoints(home, project.root, Settings(), [project / "keys"])
    id = take(checkpoints)
    project.sh("rm -r a keys .state/credentials.json")
    assert restore(checkpoints, id) == ["a"]


@pytest.mark.setting("checkpoint_file_size")
def test_what_checkpoints_leave_out_is_never_lost(project, home):
    checkpoints = Checkpoints(home, project.root, Settings(checkpoint_file_size=20))
    project.write({".gitignore": ".env\n", ".env": "key", "data": "small", "shrunk": "x" * 99})
    id = take(checkpoints)
    project.write({".gitignore": "*.log\n", "data": "x" * 99, "shrunk": "x", "new/a.log": "log"})
    assert ".env" not in checkpoints.diff(id, stat=True)
    assert restore(checkpoints, id) == [".gitignore", "data"]
    (kept,) = home.data.glob("kept/*/*/data")
    assert kept.read_text() == "x" * 99
    contents = {path: content for path, (_, content) in project.state().items() if content}
    assert contents == {
        ".gitignore": b".env\n",
        ".env": b"key",
        "data": b"small",
        "shrunk": b"x",
        "new/a.log": b"log",
    }


def test_a_restore_follows_no_planted_link(project, checkpoints, outside):
    project.write({"dir/precious": "1", "soft": "2", "hard": "3", "pipe": "4"})
    id, before, theirs = take(checkpoints), project.state(), outside.state()
    project.sh("rm -r dir soft hard pipe; ln -s ../outside dir; ln -s ../outside/precious soft")
    project.sh("mkfifo pipe")
    assert "untouched" not in checkpoints.diff(id)
    project.sh("ln ../outside/precious hard")
    restore(checkpoints, id)
    assert (project.state(), outside.state()) == (before, theirs)


def test_nothing_from_the_repository_runs(project, checkpoints, tmp_path):
    project.commit({"a": "1", ".gitignore": "x", "x": ""}).plant_programs(tmp_path / "ran")
    id = take(checkpoints)
    project.write({"a": "2"})
    assert checkpoints.diff(id)
    assert restore(checkpoints, id) == ["a"]
    assert not (tmp_path / "ran").exists()
    project.sh("git status")
    assert (tmp_path / "ran").exists()


def test_a_huge_folder_is_skipped_with_a_notice(project, home, checkpoints):
    project.write(dict.fromkeys("abcd", ""))
    with pytest.raises(Skipped, match=r"over 3 files.*checkpoint_files"):
        take(Checkpoints(home, project.root, Settings(checkpoint_files=3)))
    for number in range(60):
        with open(project / f"sparse{number}", "wb") as file:
            file.truncate(19_000_000)
    with pytest.raises(Skipped, match=r"over 1\.0 GB"):
        take(checkpoints)


def test_sessions_share_a_store(project, home):
    project.write({f"f{number}": str(number) for number in range(30)})
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: take(Checkpoints(home, project.root, Settings())), range(6)))
    assert len(ids) == 6
    assert {Checkpoints(home, project.root, Settings()).diff(id) for id in ids} == {""}


def test_errors_name_their_cause(project, home, checkpoints):
    id = take(checkpoints)
    with pytest.raises(HamesError, match="no checkpoint 'nope'"):
        restore(checkpoints, "nope")
    (file,) = (home.data / "checkpoints").iterdir()
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 9")
    with pytest.raises(HamesError, match="format version 9"):
        checkpoints.diff(id)
    file.write_text("not a database" * 20)
    with pytest.raises(HamesError, match="delete it"):
        take(checkpoints)
    shutil.rmtree(home.data)
    assert take(checkpoints)


@pytest.mark.slow
def test_old_checkpoints_are_dropped_and_the_rest_stay_whole(project, checkpoints):
    project.write({"still": "same"})
    ids = [project.write({"n": str(n)}) and take(checkpoints) for n in range(1100)]
    with pytest.raises(HamesError, match="newest 1,000"):
        restore(checkpoints, ids[0])
    project.sh("rm still")
    restore(checkpoints, ids[100])
    assert project.sh("cat n still") == "100same"


@pytest.mark.setting("checkpoint_space")
def test_old_checkpoints_make_room_in_checkpoint_space(project, home):
    checkpoints = Checkpoints(home, project.root, Settings(checkpoint_space=1_000_000))
    versions = [os.urandom(200_000) for _ in range(12)]
    ids = [project.write({"data": data}) and take(checkpoints) for data in versions]
    (file,) = (home.data / "checkpoints").iterdir()
    assert file.stat().st_size <= 1_000_000
    with pytest.raises(HamesError, match="checkpoint_space"):
        restore(checkpoints, ids[0])
    restore(checkpoints, ids[-3])
    assert (project / "data").read_bytes() == versions[-3]


def test_a_checkpoint_that_cannot_fit_costs_no_older_one(project, home):
    checkpoints = Checkpoints(home, project.root, Settings(checkpoint_space=500_000))
    id = project.write({"a": "first"}) and take(checkpoints)
    project.write({"a": os.urandom(600_000)})
    with pytest.raises(Skipped, match=r"checkpoint_space is 500\.0 kB"):
        take(checkpoints)
    restore(checkpoints, id)
    assert (project / "a").read_text() == "first"


def test_originals_are_the_earlier_sides_of_the_files_that_differ(project, checkpoints):
    project.write({".gitignore": "*.log", "a": "1", "b": "1", "same": "1", "x.log": "1"})
    id, mode = take(checkpoints), (project / "a").stat().st_mode
    project.write({"a": "2", "d/new": "2", "x.log": "2"}).sh("rm b")
    assert checkpoints.originals(id) == {"a": (mode, b"1"), "b": (mode, b"1"), "d/new": None}
