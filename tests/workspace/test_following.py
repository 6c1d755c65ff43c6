"""In a large workspace, a look at what has changed finds the same as a whole scan."""

import mmap
import os
import sys
import time

import pytest

from hames.config import Settings
from hames.workspace import Checkpoints, Past, checkpoints, records, stamps
from hames.workspace.stamps import FileStamps
from hames.workspace.tracking import Period, Tracker

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not os.path.exists("/proc/sys/fs/inotify"), reason="needs inotify"
)

SCRIPTS = [
    "echo new > src/a.py",
    "echo x > top; rm src/deep/b.py; chmod +x src/a.py",
    "mkdir -p made/x/y; echo 1 > made/x/y/z",
    "echo 2 > made/x/y/z; ln -s ../src made/link",
    "mv made src/moved",
    "echo 3 > src/moved/x/y/z",
    "mv src/moved ../gone; echo 4 > ../gone/x/y/z",
    "mv ../gone back; mv back/x x; mkdir back/x; echo 5 > back/x/new",
    "echo 6 > x/y/z; echo 7 > back/x/new",
    "rm -r x; echo file > x",
    "rm x; mkdir x; echo 8 > x/y",
    "echo out > src/run.log; echo changed > src/kept.log; mkdir src/__pycache__",
    "echo deep > src/.gitignore; echo 9 > src/deep/new",
    "rm src/.gitignore src/run.log",
    "mkdir env; echo 10 > env/lib",
    "touch env/pyvenv.cfg; echo 11 > env/lib",
    "rm env/pyvenv.cfg",
    "head -c 2000 /dev/zero > src/a.py",
    "echo small > src/a.py; printf x > \"$(printf 'src/\\xff')\"",
    "git add -A; git commit -qm more",
    "git init -q src/inner; echo 12 > src/inner/file",
    "cd src/inner; git add -A; git commit -qm first",
    "rm -rf src/inner/.git",
]


@pytest.fixture(autouse=True)
def large(project, monkeypatch):
    for module in (checkpoints, stamps):
        monkeypatch.setattr(module, "MANY_FILES", 2)
    project.commit({"src/a.py": "old", "src/deep/b.py": "old", "src/kept.log": "old"})
    project.write({".gitignore": "*.log\n", "far/away": "old"})


@pytest.fixture
def store(project, home):
    return Checkpoints(home, project.root, Settings(checkpoint_file_size=1000), env=project.env)


@pytest.fixture
def listed(monkeypatch):
    """The names in every folder that is listed."""
    names, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda at: names.extend(found := listdir(at)) or found)
    return names


def seen(store, session):
    with store.reading() as opened:
        record = records.load(opened, records.SEEN + session)
        return record.snapshot(opened.entries(record.entries))


def work(tracker, store, action):
    tracker.mark("agent")
    start = time.time()
    action()
    tracker.look(store, Period("agent", start, time.time_ns()))
    tracker.mark(None)


def test_the_record_is_that_of_a_whole_scan_after_every_change(project, home, store, listed):
    following, scanning = (Tracker(name, home.data / name) for name in ("one", "two"))
    following.take(store, None, "")
    for script in SCRIPTS:
        assert following.unchanged()
        project.sh(script)
        assert not following.unchanged(), script
        listed.clear()
        following.look(store, None)
        assert "away" not in listed, script
        following.look(store, None)  # a watch that is dropped leaves a notice
        scanning.take(store, None, "")
        assert seen(store, "one") == seen(store, "two"), script


def test_the_changed_files_are_those_that_a_whole_scan_finds(project, listed):
    following, scanning = (FileStamps(project.root, follow=on) for on in (True, False))
    for script in SCRIPTS:
        following.begin("cell")
        scanning.begin("cell")
        project.sh(script)
        listed.clear()
        found = following.end("cell")
        assert "away" not in listed, script
        assert found == scanning.end("cell"), script
        assert found or "git" in script


@pytest.mark.parametrize(
    "script",
    [
        "echo far > .gitignore",
        "cp -a . ../copy; mv ../project ../was; mv ../copy ../project; rm -r ../project/far",
        "for n in $(seq 9000); do echo >> one; echo >> two; done; echo last > far/away",
    ],
    ids=["rules for all", "a replaced workspace", "more notices than the queue holds"],
)
def test_where_notices_cannot_tell_it_scans_everything(project, home, store, script):
    following, scanning = (Tracker(name, home.data / name) for name in ("one", "two"))
    following.take(store, None, "")
    project.sh(script)
    following.look(store, None)
    scanning.take(store, None, "")
    assert seen(store, "one") == seen(store, "two")


def test_a_write_without_a_notice_is_found_later_and_is_in_doubt(project, home, store):
    with open(project / "src/a.py", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        tracker = Tracker("one", home.data / "one")
        id = tracker.take(store, None, "")
        work(tracker, store, lambda: mapped.write(b"new"))
        work(tracker, store, lambda: project.write({"src/deep/b.py": "the agent's"}))
        project.write({"far/away": "the user's"})
        tracker.take(store, None, "")
        plan = store.plan(id, Past("one"), "own")
    assert list(plan.changes) == ["src/deep/b.py"]
    assert plan.skipped == {"src/a.py": "unsure", "far/away": "others"}
