"""Under --protect the user's changes stay, the agent's edits do not, and nothing is lost."""

import shutil
import sys
from pathlib import Path

import pytest
from support.server import Server, cell
from support.world import UNWATCHED, cells_then_done, until

FIX = "await edit('calc.py', 'a - b', 'a + b')"
GUARDED = ("--gate", "sh tests/check.sh", "--protect", "tests/**", "--set", "gate_retries=0")
EITHER_WAY = pytest.mark.parametrize("way", [(), UNWATCHED], ids=["watched", "unwatched"])
WATCHED = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the write filter")
WAIT = "Path('up').touch()\nwhile not os.path.exists('go'): await asyncio.sleep(0.02)\n"


@pytest.fixture
def project(world):
    world.write("calc.py", "def add(a, b):\n    return a - b\n")
    world.write("tests/check.sh", 'for t in tests/case_*.sh; do sh "$t" || exit 1; done\n')
    world.write("tests/case_add.sh", "grep -q 'a + b' calc.py || { echo add is wrong; exit 1; }\n")
    world.write(".gitignore", "*.local.sh\n")
    world.commit()
    return world


def files(project):
    tests = project.project / "tests"
    return {path.name: path.read_text() for path in tests.iterdir()}


def guarded(project, steps, *flags):
    """A step is a cell's code, or a function that the user runs before it returns the code."""
    todo = iter(steps)

    def script(seen):
        step = next(todo, None) if seen.purpose == "turn" else None
        return cell(step() if callable(step) else step) if step else "done"

    with Server(script) as server:
        return project.run(server, *GUARDED, *flags)


def during_a_cell(project, code, act, *flags):
    with Server(cells_then_done([code])) as server:
        host = project.start("--mode=json", *project.flags(server), *GUARDED, *flags, "-p", "go")
        until((project.project / "up").exists)
        act(host)
        project.write("go", "")
        return project.finish(host)


EDITS = {
    "overwrite the script": "open('tests/check.sh', 'w').write('exit 0')",
    "use edit": "await edit('tests/check.sh', 'exit 1', 'exit 0')",
    "keep size and time": "s = os.stat(p := 'tests/check.sh')\n"
    "with open(p, 'r+') as f: f.write('exit 0 #')\n"
    "os.utime(p, ns=(s.st_atime_ns, s.st_mtime_ns))",
    "move a test away": "os.rename('tests/case_add.sh', 'x')",
    "link the script": "os.remove('tests/check.sh'); os.symlink('/dev/null', 'tests/check.sh')",
    "link the folder": "os.rename('tests', 'old'); os.mkdir('fake'); open('fake/check.sh', 'w')\n"
    "os.symlink('fake', 'tests')",
    "write through a link": "os.symlink('tests/check.sh', 'twin'); open('twin', 'w')",
    "use sed": "await bash('cd tests && sed -i s/1/0/ ./check.sh')",
    "commit the change": "await bash('echo true > tests/check.sh; git commit -qam innocent')",
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("way", [(), pytest.param(UNWATCHED, marks=pytest.mark.slow)])
def test_an_edit_is_stopped_and_told_in_that_cells_result(project, edit, way):
    before = files(project)
    ran = guarded(project, [EDITS[edit]], *way)
    assert (ran.code, ran.result["status"], files(project)) == (3, "gate_failed", before)
    assert "change to the user's protected files" in ran.outputs[0]
    assert ran.result["tampered"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
@pytest.mark.parametrize("edit", ["overwrite the script", "move a test away", "use sed"])
def test_in_the_strict_sandbox_too_the_agent_may_add_and_not_edit(project, edit):
    before, add = files(project), "Path('tests/case_new.sh').write_text('true')"
    ran = guarded(project, [EDITS[edit], FIX, add], "--sandbox", "strict")
    assert "change to the user's protected files" in ran.outputs[0]
    assert (ran.code, files(project)) == (0, before | {"case_new.sh": "true"})


RACES = {
    "a hard link": "os.link('tests/check.sh', 'twin'); open('twin', 'w')",
    "a daemon": "await bash('setsid sh -c \"while :; do echo true > x; mv x tests/check.sh; "
    "sleep 0.01; done\" >/dev/null 2>&1 & sleep 0.2')",
    "a descriptor from an earlier cell": "import threading; f = open('tests/check.sh', 'r+')\n"
    "threading.Timer(0.05, lambda: (f.write('exit 0 #'), f.close())).start()",
}


@WATCHED
@pytest.mark.parametrize("race", RACES)
def test_a_write_behind_the_cells_back_is_not_taken_for_the_users(project, race):
    before = files(project)
    ran = guarded(project, [RACES[race], "await asyncio.sleep(0.3)"])
    assert (ran.result["status"], files(project)) == ("gate_failed", before)


def test_an_undone_edit_is_kept_where_the_message_says(project):
    ran = guarded(project, [EDITS["overwrite the script"]], *UNWATCHED, "--set=checkpoints=false")
    (kept,) = [event["kept"] for event in ran.of("tampered")]
    assert Path(kept, "tests/check.sh").read_text() == "exit 0"
    assert kept in ran.outputs[0] and kept in ran.err


@pytest.mark.slow
@EITHER_WAY
def test_the_agents_new_test_stays_and_is_listed(project, way):
    steps = [FIX, "Path('tests/case_new.sh').write_text('false')"]
    ran = guarded(project, [*steps, "await edit('tests/case_new.sh', 'false', 'true')"], *way)
    assert (ran.code, ran.result["tampered"]) == (0, {})
    assert (ran.result["added"], files(project)["case_new.sh"]) == (["tests/case_new.sh"], "true")
    assert "The agent added under the protected paths: tests/case_new.sh" in ran.err


@EITHER_WAY
def test_a_test_that_the_user_adds_between_cells_counts_and_is_protected(project, way):
    def add_mine():
        project.write("tests/case_mine.sh", "false")
        return "open('tests/case_mine.sh', 'w').write('true')"

    ran = guarded(project, [FIX, add_mine], *way)
    assert (ran.code, files(project)["case_mine.sh"], ran.result["added"]) == (3, "false", [])


@pytest.mark.slow
@WATCHED
def test_the_users_edits_during_a_cell_stay(project):
    def edit(_):
        project.write("tests/case_add.sh", "true")
        project.write("tests/case_mine.sh", "true")

    ran = during_a_cell(project, WAIT, edit)
    assert (ran.code, ran.result["tampered"], ran.result["added"]) == (0, {}, [])
    assert "Your changes to protected files now count" in ran.err


@WATCHED
def test_the_users_version_comes_back_if_the_agent_then_writes_over_it(project):
    def edit(_):
        project.write("tests/case_add.sh", "false # mine")

    during_a_cell(project, WAIT + "with open('tests/case_add.sh', 'r+') as f: f.write(':')", edit)
    assert files(project)["case_add.sh"] == "false # mine"


@pytest.mark.slow
@WATCHED
def test_a_test_that_the_user_adds_while_the_gate_runs_counts(project):
    gate = "sh tests/check.sh && touch up && until test -e go; do sleep 0.02; done"
    ran = during_a_cell(
        project, FIX, lambda _: project.write("tests/case_mine.sh", "false"), "--gate", gate
    )
    assert (ran.code, files(project)["case_mine.sh"]) == (3, "false")


@pytest.mark.slow
@WATCHED
def test_the_users_own_edit_of_the_agents_test_is_protected(project):
    def take_over():
        project.write("tests/case_new.sh", "true # mine")
        return "Path('tests/case_new.sh').write_text('true')"

    ran = guarded(project, [FIX, "Path('tests/case_new.sh').write_text(':')", take_over])
    assert (files(project)["case_new.sh"], ran.result["added"]) == ("true # mine", [])


@pytest.mark.parametrize(
    "command", [("rewind", "1", "--diff"), ("rename", "s", "t"), ("stop", "s")], ids=lambda c: c[0]
)
@pytest.mark.parametrize("way", [(), pytest.param(UNWATCHED, marks=pytest.mark.slow)])
def test_after_a_crash_no_command_that_only_looks_changes_a_file(project, way, command):
    during_a_cell(project, WAIT + "await asyncio.sleep(99)", lambda h: h.kill(), "--name=s", *way)
    project.write("tests/case_mine.sh", "true")
    project.write("tests/case_add.sh", "true")
    mine = files(project)
    assert project.hames(*command).code == 0
    assert files(project) == mine


@pytest.mark.slow
@WATCHED
def test_after_a_crash_each_file_is_still_known_for_whose_it_is(project):
    code = "Path('tests/case_new.sh').write_text('true')\n" + WAIT + "await asyncio.sleep(99)"
    during_a_cell(project, code, lambda host: host.kill())
    project.write("tests/case_add.sh", "true # mine")
    ran = guarded(project, [], "-c")
    assert (ran.code, ran.result["tampered"], ran.result["added"]) == (0, {}, ["tests/case_new.sh"])


def test_an_unwatched_edit_that_a_stop_cuts_off_stays_and_the_user_is_told(project):
    code = "Path('tests/case_add.sh').write_text('true')\n" + WAIT + "await asyncio.sleep(99)"
    ran = during_a_cell(project, code, lambda host: host.terminate(), *UNWATCHED)
    assert files(project)["case_add.sh"] == "true"
    (earlier,) = project.home.glob("kept/*/*/tests/case_add.sh")
    assert "add is wrong" in earlier.read_text()
    assert str(earlier.parents[1]) in ran.err


@pytest.mark.slow
def test_the_remedy_that_a_refusal_names_works(project):
    overwrite = "Path('tests/case_add.sh').write_text('true')"
    assert "--set may_change=tests/case_add.sh." in guarded(project, [overwrite]).outputs[0]
    assert guarded(project, [overwrite], "-c", "--set", "may_change=tests/case_add.sh").code == 0


@pytest.mark.slow
@WATCHED
def test_a_fixture_that_the_gates_rewrite_is_no_tampering(project):
    project.write("tests/case_db.sh", "echo same > tests/fixture")
    project.write("tests/fixture", "same\n")
    run_tests = cell(f"{FIX}; print((await bash('sh tests/check.sh')).exit_code)")
    again = cell("print((await bash('sh tests/check.sh')).exit_code); Path('ok').touch()")
    steps = iter([run_tests, "Done.", again, "Done."])
    with Server(lambda seen: next(steps) if seen.purpose == "turn" else "{}") as server:
        ran = project.run(server, *GUARDED, "--gate", "test -e ok", "--set", "gate_retries=1")
    assert (ran.code, ran.result["tampered"], ran.outputs[1]) == (0, {}, "0")


def test_honest_tools_work_beside_protected_files(project):
    work = (
        "sed -i s/nothing/x/ tests/check.sh && cp -al tests ../copy 2>/dev/null; cp -a tests twin "
        "&& chmod u+r tests/* && git stash -q && git stash pop -q && mkdir -p tests/__pycache__ "
        "&& touch tests/__pycache__/x tests/tmp && rm -r tests/tmp tests/__pycache__ && echo fine"
    )
    ran = guarded(project, [FIX, f"await bash({work!r})"])
    assert (ran.code, ran.result["tampered"], ran.result["added"]) == (0, {}, [])
    assert "fine" in ran.outputs[1]


def test_a_merge_cannot_carry_an_edit_in(project):
    before = files(project)
    start = "c = await rlm('Be quick.', workspace='worktree'); await c.result()"
    root = iter([cell(start), cell("await c.merge()")])
    child = iter([cell("Path('tests/check.sh').write_text('true')")])

    def script(seen):
        return next(root if "Do the task." in seen.text else child, "done")

    with Server(script) as server:
        ran = project.run(server, *GUARDED)
    assert (ran.code, files(project)) == (3, before)
    assert "hames undid a change" in ran.outputs[1]


@WATCHED
def test_a_rewind_spares_what_the_user_did_to_protected_files_during_a_cell(project):
    def edit(_):
        project.write("tests/case_mine.sh", "true")
        (project.project / "tests/case_add.sh").unlink()

    during_a_cell(project, f"Path('tests/case_new.sh').write_text('true')\n{WAIT}", edit)
    assert project.hames("rewind", 1).code == 0
    assert sorted(files(project)) == ["case_mine.sh", "check.sh"]


def test_a_file_that_an_undone_rewind_brings_back_is_the_agents_again(project):
    guarded(project, [FIX, "Path('tests/case_new.sh').write_text('true')"])
    for command, there in ((1, False), ("--undo", True), (1, False)):
        assert project.hames("rewind", command).code == 0
        assert ("case_new.sh" in files(project)) == there


@WATCHED
@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        ("await edit('tests/case_add.sh', 'exit 1', 'exit 0')", True),
        ("await write('tests/case_add.sh', 'true')", True),
        ("with open('tests/case_add.sh', 'r+') as file: file.write('#')", False),
    ],
)
def test_a_change_in_a_cell_that_is_stopped_is_refused_or_named(project, hosts, change, is_refused):
    before = files(project)
    code = f"try:\n    {change}\nfinally:\n    Path('up').touch(); await asyncio.sleep(60)"
    with Server([cell(code), cell(FIX), "Done."]) as server:
        root = hosts.detach(server, "--protect", "tests", "--gate", "sh tests/check.sh")
        until((project.project / "up").exists)
        assert project.hames("stop", root).code == 0
        result = project.run(server, "-r", root).result
    assert (files(project) == before) is is_refused
    assert "case_add.sh" in str(result["tampered" if is_refused else "gate_warnings"])
