"""A child in a worktree, from its dependencies to the merge and what follows it."""

import re
import signal
import subprocess
from pathlib import Path

import pytest
from support.family import asked, family
from support.server import Server, cell

START = "kid = await rlm('Work.', name='kid', workspace='worktree'); await kid.result()\n"
CLASH = START + "Path('a').write_text('1\\nours\\n2\\n'); await kid.merge()"
THEIRS = [cell("Path('a').write_text('1\\ntheirs\\n2\\n'); Path('b').touch()"), "done"]


def run(world, root, kid, files=None):
    for name, text in ({"a": "1\n2\n"} | (files or {})).items():
        world.write(name, text)
    world.commit()
    with Server(family(root=[*map(cell, root), "done"], kid=kid)) as server:
        return world.run(server), asked(server, "kid")


def test_a_conflict_goes_away_by_having_the_child_resolve_it(world):
    advice = 'await kid.send("Resolve the conflicts"); await kid.result(); await kid.merge()'
    resolve = cell("print(t := Path('a').read_text()); write('a', re.sub(r'[<=>]{7}.*\\n', '', t))")
    ran, kid = run(world, [CLASH, advice], [*THEIRS, resolve, "resolved"])
    assert 'child.send("Resolve the conflicts")' in ran.outputs[0]
    assert "/a holds both versions" in kid[2].text
    assert (world.project / "a").read_text() == "1\nours\ntheirs\n2\n"


def test_a_conflict_goes_away_with_the_errors_own_keep(world):
    def follow(seen):
        return cell("await kid." + re.search(r"merge\(keep=.*?\)", seen.text)[0])

    world.write("a", "1\n2\n")
    world.commit()
    with Server(family(root=[cell(CLASH), follow, "done"], kid=THEIRS)) as server:
        assert world.run(server).outputs[1].startswith("['b']")
    assert (world.project / "a").read_text() == "1\nours\n2\n"


@pytest.mark.slow
def test_a_merged_worktree_is_removed_and_more_work_gets_a_new_one(world):
    merge = START + "print(kid.path, (kid.path / 'b').exists()); await kid.merge()"
    look = "print(kid.path.exists(), repr(await kid.diff()), await kid.merge())\n!git worktree list"
    more = "Path('c').write_text('new'); await kid.send('More.'); await kid; await kid.merge()"
    first, second = (
        cell("kept = '!'; write('b', 'one')"),
        cell("write('b', open('c').read() + kept)"),
    )
    ran, _ = run(world, [merge, look, more], [first, "done", second, "done"])
    assert re.match(rf"{world.home}/\S+ True", ran.outputs[0])
    assert ran.outputs[1].startswith("False '' []") and "worktrees" not in ran.outputs[1]
    assert (world.project / "b").read_text() == "new!"
    assert not list(world.home.glob("sessions/*/worktrees/*"))


@pytest.mark.slow
def test_what_the_child_wrote_in_ignored_paths_outlasts_its_worktree(world):
    kid = [cell("write('out/report.txt', 'costly')"), "done"]
    files = {".gitignore": "out/\n.env\n", ".env": "A=1"}
    ran, _ = run(world, [START + "await kid.merge()"], kid, files)
    kept = Path(re.search(r"is kept in (\S+)\.", ran.outputs[0])[1])
    assert [path.read_text() for path in kept.rglob("*") if path.is_file()] == ["costly"]


@pytest.mark.slow
def test_the_worktree_of_a_child_that_still_works_stays(world):
    root = """
kid = await rlm('Work.', name='kid', workspace='worktree')
while not (kid.path / 'b').exists(): await asyncio.sleep(0.02)
print(await kid.merge(), kid.path.exists())
await kid.stop()"""
    ran, _ = run(world, [root], [cell("Path('b').touch(); await asyncio.sleep(60)")])
    assert ran.outputs[0].splitlines()[0] == "['b'] True"


KILLER = """
import os, signal
from hames.features.family import worktrees as children
from hames.workspace import worktrees

def setup(hames):
    {} = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
"""
STEPS = ["worktrees.copy_ignored", "worktrees._head_of", "children.what_is_missing"]


def killed_while_making_a_worktree(world, step):
    """Returns the worktree. The host is killed as it comes to `step`."""
    world.write("a", "1\n")
    world.commit()
    world.home.mkdir(exist_ok=True)
    (killer := world.home / "killer.py").write_text(KILLER.format(step))
    (world.home / "config.toml").write_text('extensions = ["killer.py"]\n')
    with Server([cell(START)]) as server:
        process = world.start(*world.flags(server), "-p", "Go.")
        assert world.finish(process).code == -signal.SIGKILL
    killer.write_text("def setup(hames): pass")
    (world.home / "config.toml").unlink()
    (worktree,) = (path for path in world.home.glob("sessions/*/worktrees/*") if path.is_dir())
    return worktree


def registered(world):
    listed = subprocess.check_output(["git", "worktree", "list"], cwd=world.project, text=True)
    return listed.splitlines()[1:]


@pytest.mark.slow
@pytest.mark.unforked
@pytest.mark.parametrize("step", STEPS)
def test_the_next_host_removes_a_worktree_whose_child_never_started(world, step):
    worktree = killed_while_making_a_worktree(world, step)
    with Server(lambda seen: "done") as server:
        assert world.run(server, "-c").code == 0
    assert (list(worktree.parent.iterdir()), registered(world)) == ([], [])


@pytest.mark.slow
@pytest.mark.unforked
@pytest.mark.parametrize("step", STEPS[1:])
def test_what_someone_wrote_in_such_a_worktree_is_kept_and_named(world, step):
    worktree = killed_while_making_a_worktree(world, step)
    (worktree / "a").write_text("mine")
    with Server(lambda seen: "done") as server:
        ran = world.run(server, "-c")
    (kept,) = worktree.parent.rglob("a")
    assert kept.read_text() == "mine"
    assert any(str(kept.parent) in notice["text"] for notice in ran.of("notice"))


@pytest.mark.slow
@pytest.mark.unforked
def test_deleting_the_session_takes_a_half_made_worktree_off_gits_list(world):
    root = killed_while_making_a_worktree(world, STEPS[1]).parent.parent.name
    assert registered(world)
    assert world.hames("delete", root, "--yes").code == 0
    assert registered(world) == []
