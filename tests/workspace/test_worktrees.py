import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hames.config import HamesError, UsageError
from hames.workspace import (
    create_worktree,
    hand_over_conflicts,
    merge_worktree,
    remove_worktree,
    worktree_diff,
)

LINES = "".join(f"{number}\n" for number in range(1, 10))


@pytest.fixture
def spawn(project, home):
    def spawn(name="child", parent=None, **options):
        return project.at(create_worktree(parent or project.root, home.data / name, **options))

    return spawn


def test_a_child_starts_from_the_present_files_and_leaves_no_trace(project, spawn, home):
    project.commit({"a": "1", "gone": "1", ".gitignore": "*.log\n", "sub/b": "1"})
    project.sh("echo 2 > a; git add a; rm gone; echo new > new; ln -s a link")
    project.write({"x.log": ""})
    before, status = project.state(), project.sh("git status --short")
    child = spawn()
    assert child.state() == before
    assert child.sh("git status --short") == status
    assert worktree_diff(child.root) == ""
    child.sh("git add -A; git commit -qm work")
    assert str(child.root) in project.sh("git worktree list")

    remove_worktree(child.root)
    remove_worktree(child.root)
    assert project.sh("git for-each-ref --format='%(refname)'") == "refs/heads/main\n"
    assert project.sh("git worktree list | wc -l; git status --short").split("\n", 1)[1] == status
    assert not any(home.data.iterdir()) and not any((project / ".git/worktrees").iterdir())


def test_children_made_at_once_each_write_their_own_tree(project, spawn):
    project.commit({"a": "parent"})
    with ThreadPoolExecutor(4) as pool:
        children = list(pool.map(spawn, "wxyz"))
    for child in children:
        child.sh("basename $PWD > a; git commit -qam mine")
    assert [child.sh("git show HEAD:a").strip() for child in children] == list("wxyz")
    assert (project / "a").read_text() == "parent"


def test_a_merge_is_three_way_and_leaves_the_index(project, spawn):
    project.commit({"a": LINES, "old/gone": "1", "run": "1", "file": "1", "dir/x": "1"})
    child = spawn()
    child.write({"a": LINES.replace("1", "one")}).sh("git commit -qam one; rm -r old file dir")
    child.write({"new/bin": b"\0\1", "file/inner": "2", "dir": "2"}).sh("chmod +x run")
    project.write({"a": LINES.replace("9", "nine"), "run": "2"})
    index = (project / ".git/index").read_bytes()
    assert "-1\n+one\n" in worktree_diff(child.root)

    changed = merge_worktree(child.root, project.root)
    assert changed == ["a", "dir", "dir/x", "file", "file/inner", "new/bin", "old/gone", "run"]
    assert worktree_diff(child.root) == ""
    assert merge_worktree(child.root, project.root) == []
    assert (project / ".git/index").read_bytes() == index
    child.write({"a": LINES.replace("1", "one").replace("9", "nine"), "run": "2"})
    assert project.state() == child.state()


KILLED_MERGE = """
import os, pathlib, sys
from hames.workspace import merge_worktree
os.rename = lambda *_, **__: os._exit(9)
merge_worktree(*map(pathlib.Path, sys.argv[1:]))
"""


@pytest.mark.parametrize("keep", [[], ["sub/a"]])
def test_a_merge_removes_the_draft_of_a_killed_one_and_no_other(project, spawn, keep):
    project.commit({"sub/a": "1"})
    child = spawn().write({"sub/a": "2"})
    killed = subprocess.run([sys.executable, "-c", KILLED_MERGE, child.root, project.root])
    assert killed.returncode == 9 and any(project.root.glob("sub/.hames-*"))
    project.write({"sub/.hames-0123456789ab": "another writer's"})
    merge_worktree(child.root, project.root, keep)
    assert {path.name for path in (project / "sub").iterdir()} == {"a", ".hames-0123456789ab"}
    assert (project / "sub/a").read_text() == ("1" if keep else "2")


@pytest.mark.parametrize(
    ("ours", "theirs", "named"),
    [
        ("echo ours > a", "echo theirs > a", "a"),
        ("rm a", "echo theirs > a", "a"),
        ("echo ours > a", "rm a", "a"),
        ("echo ours > n", "echo theirs > n", "n"),
        ("mkdir n; touch n/x", "touch n", "n"),
        ("ln -s ../outside d", "mkdir d; echo x > d/precious", "d/precious"),
        ("ln -sf ../outside/precious a", "echo theirs > a", "a"),
    ],
)
def test_a_conflict_changes_nothing(project, spawn, outside, ours, theirs, named):
    project.commit({"a": LINES})
    child = spawn()
    child.sh(f"{theirs}; touch harmless")
    project.sh(ours)
    before = project.state(), outside.state()
    with pytest.raises(HamesError, match=f"conflict in {named}\\."):
        merge_worktree(child.root, project.root)
    assert (project.state(), outside.state()) == before
    assert "harmless" in worktree_diff(child.root)


@pytest.fixture
def clashing(project, spawn):
    """A child whose merge has just failed."""
    project.commit({"a": "1\n2\n"})
    child = spawn().write({"a": "1\ntheirs\n2\n"})
    project.write({"a": "1\nours\n2\n"})
    with pytest.raises(HamesError, match="conflict in a"):
        merge_worktree(child.root, project.root)
    return child


def test_a_conflict_is_over_once_the_parent_has_made_the_change_itself(project, clashing):
    project.write({"a": "1\nours\ntheirs\n2\n"})
    assert merge_worktree(clashing.root, project.root) == []


def test_another_change_by_either_side_does_not_end_a_conflict(project, clashing):
    project.write({"a": "1\nours\nmore\n2\n"})
    clashing.write({"a": "1\ntheirs\n2\n3\n"})
    with pytest.raises(HamesError, match="conflict in a"):
        merge_worktree(clashing.root, project.root)


def test_conflict_markers_are_never_merged(project, clashing):
    hand_over_conflicts(clashing.root)
    clashing.sh("echo 3 >> a")
    with pytest.raises(HamesError, match="conflict in a"):
        merge_worktree(clashing.root, project.root)
    assert merge_worktree(clashing.root, project.root, take=["a"]) == ["a"]
    assert (project / "a").read_text() == "1\ntheirs\n2\n"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("rm a", "echo 2 > a"), ("echo 2 > a", "rm a"), ("printf '\\0x' > a", "printf '\\0y' > a")],
)
def test_the_child_can_resolve_a_conflict_that_markers_cannot_show(project, spawn, ours, theirs):
    project.commit({"a": "1"})
    child = spawn()
    child.sh(theirs)
    project.sh(ours)
    for _ in range(2):  # being told is not yet resolving
        with pytest.raises(HamesError, match="conflict in a"):
            merge_worktree(child.root, project.root)
        hand_over_conflicts(child.root)
    child.write({"a": "both"})
    assert merge_worktree(child.root, project.root) == ["a"]
    assert (project / "a").read_text() == "both"


def test_a_child_of_a_subfolder_cannot_merge_changes_outside_it(project, spawn, home):
    project.commit({"sub/a": "1", "top": "1"})
    child = spawn(parent=project / "sub")
    assert child.root == home.data / "child/sub"
    child.write({"a": "2", "../top": "2"})
    with pytest.raises(HamesError, match="changed top, outside"):
        merge_worktree(home.data / "child", project / "sub")
    child.write({"../top": "1"})
    assert merge_worktree(home.data / "child", project / "sub") == ["a"]


def test_a_worktree_of_a_worktree_in_a_repository_without_commits(project, spawn):
    project.write({"a": "1"}).sh("git init -q")
    child = spawn()
    child.sh("git add -A; git commit -qm first")
    grandchild = spawn("grandchild", child.root).write({"b": "2"})
    assert grandchild.sh("git log --format=%s") == "first\n"
    assert merge_worktree(grandchild.root, child.root) == ["b"]
    assert merge_worktree(child.root, project.root) == ["b"]
    assert project.sh("git branch") == ""


@pytest.mark.parametrize("option", ["--object-format=sha256", "--ref-format=reftable"])
def test_other_repository_formats(project, spawn, option):
    if subprocess.run(["git", "init", "-q", option, project.root], env=project.env).returncode:
        pytest.skip(f"this git lacks {option}")
    project.commit({"a": "1"})
    assert spawn().sh("echo 2 > a; git commit -qam next; git log --format=%s") == "next\nstart\n"
    assert project.sh("git log --format=%s") == "start\n"


def test_hidden_paths_are_neither_copied_nor_merged(project, spawn):
    project.commit({"a": "1", "held/check": "secret"})
    child = spawn(hidden=[project / "held"])
    assert not (child / "held").exists()
    child.write({"held/check": "rigged", "sub/.git/config": "x"})
    assert merge_worktree(child.root, project.root) == []


def test_a_file_that_the_child_ignores_is_not_deleted(project, spawn):
    project.commit({"a": "1"}).write({"notes": "untracked"})
    child = spawn().write({".gitignore": "notes\n"})
    assert merge_worktree(child.root, project.root) == [".gitignore"]


def test_nothing_from_the_repository_or_its_path_runs(project, spawn, tmp_path, monkeypatch):
    project.commit({"a": LINES}).plant_programs(tmp_path / "ran")
    project.sh("mkdir bin; cp .git/hooks/planted bin/git")
    monkeypatch.setenv("PATH", f"{project.root}/bin:{project.env['PATH']}")
    child = spawn().write({"a": LINES.replace("1", "one")})
    project.write({"a": LINES.replace("9", "nine")})
    assert worktree_diff(child.root)
    assert merge_worktree(child.root, project.root) == ["a"]
    remove_worktree(child.root)
    assert not (tmp_path / "ran").exists()


def test_a_failure_leaves_nothing_behind(project, spawn, home, outside):
    with pytest.raises(UsageError, match="git init"):
        spawn()
    project.commit({"a": "1"}).sh("ln -s ../../outside .git/worktrees")
    with pytest.raises(HamesError, match="Cannot create a worktree"):
        spawn()
    assert not any(home.data.iterdir())
    assert list(outside.state()) == ["precious"]
    with pytest.raises(HamesError, match="removed"):
        worktree_diff(home.data / "child")


def test_only_the_executable_bit_of_a_mode_is_merged(project, spawn):
    project.commit({"shared": "1", "same": "1", "run": "1"}).sh("chmod 664 shared same run")
    child = spawn()
    child.write({"shared": "2"}).sh("chmod 644 shared same; chmod 755 run")
    assert worktree_diff(child.root).count("old mode") == 1
    assert merge_worktree(child.root, project.root) == ["run", "shared"]
    modes = {name: (project / name).stat().st_mode & 0o777 for name in ("shared", "same", "run")}
    assert modes == {"shared": 0o664, "same": 0o664, "run": 0o755}


def test_a_childs_submodule_is_a_repository_of_its_own(project, spawn):
    project.commit({"a": "1"})
    project.sh("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib")
    project.sh("git commit -qm lib")
    before = project.sh("cat .git/modules/lib/config; git -C lib log --oneline")
    child = spawn()
    assert child.sh("git submodule update --init; git status --short") == ""
    child.sh("cd lib; echo 2 > a; git commit -qam two; git fsck")
    assert project.sh("cat .git/modules/lib/config; git -C lib log --oneline") == before
    assert merge_worktree(child.root, project.root) == ["lib/a"]
    remove_worktree(child.root)
    assert project.sh("git -C lib status --short") == " M a\n"
