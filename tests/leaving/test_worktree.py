"""`--worktree` and `hames merge`, from the real command and the Python API."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.hosts import by_turn
from support.server import Server, cell
from support.world import until

import hames

LINES = "one\n2\n3\n4\n5\n6\nseven\n"
EDIT = "await edit('a.txt', 'one', 'ONE')"


@pytest.fixture
def world(world):
    world.write("a.txt", LINES)
    world.write(".gitignore", ".venv\n*.log\n")
    world.commit()
    return world


def work(world, *codes, args=()):
    """Run cells in the worktree session `job`, and return their outputs."""
    return world.cells(*codes, args=["--worktree", "--name", "job", *args])


def text(world, name="a.txt"):
    return (world.project / name).read_text()


def test_its_work_comes_back_beside_the_users_and_no_hook_runs(world):
    world.write("draft.txt", "uncommitted")
    ran = world.user / "ran"
    plant = (
        f"h=$(git rev-parse --git-path hooks); for n in post-merge post-checkout "
        f"reference-transaction; do echo 'touch {ran}' > $h/$n; chmod +x $h/$n; done; "
        f"git config filter.x.smudge 'touch {ran}'; echo '* filter=x' > .gitattributes"
    )
    _, refused, _ = work(
        world,
        f"{EDIT}; await bash('git commit -qam one; rm draft.txt; echo 1 >new.txt; echo 2 >x.log')",
        f"open({str(world.project / 'a.txt')!r}, 'w')",
        f"await bash({plant!r})",
    )
    assert "PermissionError" in refused and text(world) == LINES
    world.write("a.txt", LINES.replace("seven", "SEVEN"))
    merged = world.hames("merge", "job")
    assert (merged.code, ran.exists()) == (0, False), merged.err
    assert (text(world), text(world, "new.txt")) == (LINES.upper(), "1\n")
    yours, ignored = map(Path, re.findall(r" in (/\S+)\.$", merged.out, re.M))
    assert (yours / "yours/draft.txt").read_text() == "uncommitted"
    assert (ignored / "x.log").read_text() == "2\n"
    branch = re.search(r"stay on the branch (\S+)\.", merged.out)[1]
    assert world.git("log", "-1", "--format=%s", branch) == "one\n"
    assert (len(world.git("worktree", "list").splitlines()), world.git("diff", "--cached")) == (
        1,
        "",
    )


def test_a_conflict_changes_nothing_and_the_agent_resolves_it(world, hosts):
    both = cell(f"print(open('a.txt').read()); await write('a.txt', {'both' + LINES[3:]!r})")
    with Server(by_turn(cell(f"{EDIT}; open('new.txt', 'w')"), "done", both)) as server:
        root = world.run(server, "--worktree").result["session"]
        world.write("a.txt", LINES.replace("one", "uno"))
        failed = world.hames("merge", root)
        assert (failed.code, world.git("status", "--short")) == (1, " M a.txt\n")
        assert f"hames merge {root} --keep a.txt" in failed.out
        assert world.hames("merge", root, "--resolve").code == 1
        assert "<<<<<<< the user's version\nuno" in hosts.outputs(root)[-1]
        assert world.hames("merge", root).code == 0
    assert (text(world)[:5], text(world, "new.txt")) == ("both\n", "")
    assert world.git("branch", "--list", "hames-*") == ""


def test_a_version_that_loses_a_conflict_is_kept(world):
    world.write("b.txt", "old")
    work(world, f"{EDIT}; await write('b.txt', 'theirs')")
    world.write("a.txt", "mine")
    world.write("b.txt", "mine too")
    assert "did not change c.txt" in world.hames("merge", "job", "--keep", "c.txt").err
    merged = world.hames("merge", "job", "--take", "a.txt", "--keep", "b.txt", "--json").result
    assert (text(world)[:3], text(world, "b.txt")) == ("ONE", "mine too")
    kept = [Path(merged["kept"], name).read_text() for name in ("yours/a.txt", "session/b.txt")]
    assert kept == ["mine", "theirs"]


def test_a_merge_that_keeps_all_of_yours_says_so(world):
    work(world, EDIT)
    world.write("a.txt", "mine")
    assert "you kept your version" in world.hames("merge", "job", "--keep", "a.txt").out


def test_a_merge_that_cannot_be_made_names_the_cause(world):
    (place,) = work(world, "Path('b.txt').touch(); print(Path.cwd())")
    both = world.hames("merge", "job", "--keep", "b.txt", "--take", "b.txt")
    assert both.code == 2 and "either keep or take for b.txt" in both.err
    moved = world.project.rename(world.project.with_name("moved"))
    assert f"{world.project} does not exist" in world.hames("merge", "job", cwd=moved).err
    moved.rename(world.project)
    shutil.rmtree(place)
    assert "`hames diff " in world.hames("merge", "job").err
    assert "b.txt" in world.hames("diff", "job").out


def test_the_session_belongs_to_the_real_project(world):
    world.write(".hames/config.toml", 'instructions = "Trusted words."')
    assert world.hames("trust", "--yes").code == 0
    propose = "rlm.harness.create_memory('Fact', 'It holds.', scope='project')"
    with Server(
        by_turn(cell(f"{EDIT}; {propose}"), "done", cell("open('a.txt').read()"))
    ) as server:
        first = world.run(server, "--worktree")
        again = world.run(server, "-c")
    assert "Trusted words." in server.requests[0].text
    assert (again.result["session"], again.outputs[0][:4]) == (first.result["session"], "ONE\n")
    assert first.result["changed"] == {"a.txt": "edited"}
    assert len(json.loads(world.hames("list", "--here", "--json").out)) == 1
    assert "Fact" in world.hames("news").out
    assert "+ONE" in world.hames("diff").out


@pytest.mark.slow
def test_a_grant_for_the_project_holds_in_a_worktree(world, hosts):
    with Server(by_turn(cell("(await bash('echo hi', outside=True)).output"))) as server:
        root = hosts.detach(server)
        hosts.question(root)
        world.hames("allow", root, "--for", "project")
        hosts.outputs(root)
        assert world.run(server, "--worktree").outputs == ["hi"]


@pytest.mark.slow
def test_a_fork_has_its_own_and_a_merged_session_gets_a_new_one(world):
    work(world, EDIT)
    fork = world.cells("open('b.txt', 'w'); os.getcwd()", args=["--fork", "job", "--name", "copy"])
    assert "/worktrees/" in fork[0]
    assert world.hames("merge", "copy", "--json").result["changed"] == ["a.txt", "b.txt"]
    assert "no change that your files lack" in world.hames("merge", "job").out
    (seen,) = world.cells("open('c.txt', 'w'); os.path.exists('b.txt')", args=["-r", "job"])
    assert (seen.split()[0], (world.project / "c.txt").exists()) == ("True", False)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["project/.venv", "user/env"])
def test_cells_and_gates_import_the_worktrees_code(world, place):
    world.write("checks/check.py", "import app; assert app.WHOSE == 'agent'")
    editable_environment(world, venv := world.folder / place)
    world.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{world.env['PATH']}"}
    code = "await write('src/app.py', 'WHOSE = \"agent\"'); await bash('python checks/check.py')"
    flags = ["--gate", "python checks/check.py", "--protect", "checks/**"]
    assert "Error" not in work(world, code, args=flags)[0]


@pytest.mark.slow
def test_a_detached_session_plans_and_works_in_it_across_a_crash(world, hosts):
    with Server(by_turn(cell(EDIT), "The plan.", cell(EDIT))) as server:
        root = hosts.detach(server, "--worktree", "--plan")
        hosts.question(root)
        assert "is asking you" in world.hames("merge", root).err
        hosts.reboot()
        world.hames("answer", root, "accept")
        refused, _ = hosts.outputs(root)
        assert ("You are planning" in refused, text(world)) == (True, LINES)
        assert "The worktree is removed" in world.hames("merge", root).out
    assert text(world).startswith("ONE")


@pytest.mark.parametrize("is_merged", [False, True])
def test_delete_names_the_ignored_files_that_the_agent_wrote(world, is_merged):
    work(world, "Path('results.log').write_text('42')")
    if is_merged:
        assert world.hames("merge", "job").code == 0
    assert "in ignored paths: results.log." in world.hames("delete", "job").err


def test_a_merge_names_what_changed_after_the_gates_passed(world):
    (folder,) = work(world, f"{EDIT}; print(os.getcwd())", args=["--gate", "grep ONE a.txt"])
    Path(folder.splitlines()[-1], "late.txt").touch()
    assert "after the gates passed, so run them again: late.txt." in world.hames("merge", "job").out


@pytest.mark.slow
def test_files_that_a_rewind_put_back_with_their_pass_count_as_checked(world):
    work(world, EDIT, args=["--gate", "grep ONE a.txt"])
    world.hames("rewind", "job", "1")
    world.hames("rewind", "job", "--undo")
    merged = world.hames("merge", "job").out
    assert "Merged 1 file" in merged and "gates" not in merged and "unfinished" not in merged


def test_delete_drops_no_unmerged_work_unless_told_to(world):
    work(world, EDIT)
    refused = world.hames("delete", "job", "--yes")
    assert (refused.code, "not merged: a.txt" in refused.err) == (1, True)
    assert "not merged" in world.hames("delete", "--older-than", "0.001s", "--yes").err
    assert world.journals()
    assert "drops the unmerged" in world.hames("delete", "job", "--yes", "--discard").err
    assert (world.journals(), world.git("branch", "--list", "hames-*")) == ([], "")


def test_a_refused_start_leaves_nothing(world):
    with Server([]) as server:
        assert "git init" in world.run(server, "--worktree", cwd=world.user).err
        assert "held-out" in world.run(server, "--worktree", "--held-out", "nowhere").err
    assert (world.journals(), list(world.project.glob(".git/worktrees/*"))) == ([], [])
    assert world.git("branch", "--list", "hames-*") == ""


def test_from_python_in_a_subfolder(world):
    world.write("sub/b.txt", "")

    async def run():
        model = {"model": "openai-chat/m", "base_url": server.url}
        place = {"cwd": world.project / "sub", "env": world.env}
        async with hames.Session(worktree=True, **place, **model) as session:
            result = await session.prompt("Go.")
            assert Path(result.worktree, "c.txt").exists()
            return result, await session.merge()

    with Server([cell("open('c.txt', 'w'); os.remove('../a.txt')"), "done"]) as server:
        result, changed = asyncio.run(run())
    assert (changed, Path(result.worktree).exists()) == (["a.txt", "sub/c.txt"], False)


def editable_environment(world, venv):
    world.write("src/app.py", "WHOSE = 'user'")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "_app.pth").write_text(f"{world.project}/src\n")


@pytest.mark.slow
@pytest.mark.parametrize("python", ["python", "~/env/bin/python"])
def test_a_gate_tests_the_worktree_from_a_terminal_without_the_environment(world, python):
    editable_environment(world, venv := world.user / "env")
    active = {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{world.env['PATH']}"}
    gate = f"{python} -c \"import app; print('of the', app.WHOSE)\""
    with Server(
        [cell("await write('src/app.py', 'WHOSE = \"agent\"')"), "Done.", "Yes."]
    ) as server:
        flags = ("--worktree", "--name", "job", "--gate", gate)
        first = world.run(server, *flags, env=active if python == "python" else {})
        later = world.run(server, "-r", "job")
    assert [ran.of("gate")[0]["text"] for ran in (first, later)] == ["of the agent"] * 2


@pytest.mark.slow
def test_a_hollow_pass_is_named_wherever_the_user_comes_back(world, hosts):
    world.write(
        "tests/test_a.py", "import unittest\nclass A(unittest.TestCase):\n  def test(s): 1/0"
    )
    gate = f"{sys.executable} -m unittest discover tests | tail"
    notify = f'notify=echo "$HAMES_TEXT" > {world.user}/told'
    with Server(by_turn(cell(EDIT), "Tests pass.")) as server:
        root = hosts.detach(
            server, "--worktree", "--gate", gate, "--protect", "tests/**", "--set", notify
        )
        until(lambda: (world.user / "told").exists() and (world.user / "told").read_text(), 120)
    said = [world.hames(*words, root).out for words in (("attach", "--summary"), ("merge",))]
    said += [world.hames("list", "--all", "--json").out, (world.user / "told").read_text()]
    assert ["Check the gates" in each for each in said] == [True] * 4


@pytest.mark.slow
def test_a_rewind_voids_a_pass_and_does_not_reach_past_a_merge(world):
    work(world, EDIT, args=["--gate", "grep ONE a.txt"])
    world.hames("rewind", "job", "1", "--files")
    summary = world.hames("attach", "job", "--summary").out
    assert "Gates: passed" not in summary and "A rewind has put files back" in summary
    assert "no change that your files lack" in world.hames("merge", "job").out
    assert "worktree has been removed" in world.hames("rewind", "job", "2", "--files").err


@pytest.mark.slow
@pytest.mark.parametrize("again", ["", "; await edit('a.txt', 'seven', 'SEVEN')"])
def test_dropping_a_conflicting_change_keeps_the_users_version(world, again):
    mine = LINES.replace("one\n2\n3\n4", "mine\n2\n3\nmy hour of work")
    drop = cell("await bash('git checkout -- a.txt')" + again)
    with Server([cell(EDIT), "Done.", drop, "Dropped."]) as server:
        world.run(server, "--worktree", "--name", "job")
        world.write("a.txt", mine)
        world.hames("merge", "job", "--resolve")
        until(lambda: world.hames("merge", "job").code == 0, 120)
    assert text(world) == (mine.replace("seven", "SEVEN") if again else mine)


@pytest.mark.slow
def test_an_open_session_goes_on_from_the_users_files_after_a_merge(world, hosts):
    show = cell("print(open('a.txt').readline())")
    with Server([cell(EDIT), "Done.", show, "Seen."]) as server:
        root = hosts.detach(server, "--worktree", "--set", "host_linger=120")
        until(lambda: "Merged" in world.hames("merge", root).out, 120)
        world.write("a.txt", "mine\n")
        world.hames("send", root, "Look.", "--wait")
    assert server.requests[-1].last.strip() == "mine"
    assert "no change that your files lack" in world.hames("merge", root).out
