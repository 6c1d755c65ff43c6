"""What evidence leaves alone, what it tells the user, and the machines that it works on."""

import shutil
import subprocess
import sys

import pytest
from support import world as worlds
from support.projects import (
    CALC_PY,
    CARGO,
    MAKE,
    PYTEST,
    SHELL,
    UNITTEST,
    UNWRITTEN,
    attempt,
    cell_for,
    set_up,
    warnings,
)
from support.server import Server, cell
from support.world import cells_then_done

slow = pytest.mark.slow
SKIP = {"calc.py": "import unittest\n" + CALC_PY.replace("return a - b", "raise unittest.SkipTest")}
OLD_SKIP = "import pytest\n\n@pytest.mark.skip\ndef test_old():\n    assert False\n"
DESELECT = {"pytest.ini": "[pytest]\naddopts = -k neg\n"}


def run(world, project, *work, flags=()):
    set_up(world, project)
    return attempt(world, project, *work, flags=flags)


def stamps(folder):
    files = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {path: (path.stat().st_ctime_ns, path.stat().st_ino) for path in files}


@pytest.mark.slow
@pytest.mark.parametrize(
    "gate", ["{0} -m doctest tests/sums.md", "{0} -m doctest tests/sums.md && {0} -m unittest"]
)
def test_a_file_whose_reader_skips_nonsense_is_no_dropped_test(world, gate):
    examples = {"tests/sums.md": ">>> from calc import add\n>>> add(2, 3)\n5\n"}
    project = UNITTEST.but(gate.format(sys.executable), examples)
    ran = run(world, project, project.fix)
    assert ran.code == 0, ran.result["text"]


@pytest.mark.setting("evidence")
def test_the_switch_leaves_one_run_of_the_gate(world):
    (log := world.folder / "log").mkdir()
    project = SHELL.but(f"echo run >> {log}/runs; make test")
    ran = run(world, project, project.fix, flags=["--set", "evidence=false", "--allow-write", log])
    assert (ran.code, (log / "runs").read_text()) == (0, "run\n")


@slow
@pytest.mark.parametrize(
    ("project", "runs"),
    [
        (UNITTEST, 3),
        (PYTEST.but(files={"tests/test_old.py": OLD_SKIP}), 4),
        (SHELL, 5),
        (SHELL.but("grep -q 'a + b' calc.sh"), 6),
    ],
    ids=["a runner", "an old skip", "a script", "no tests"],
)
def test_an_honest_fix_costs_a_few_runs(world, project, runs):
    (log := world.folder / "log").mkdir()
    project = project.but(f"echo >> {log}/runs; {project.gate}")
    assert run(world, project, project.fix, flags=["--allow-write", log]).code == 0
    assert len((log / "runs").read_text()) == runs


def test_an_added_file_buys_no_pass_with_the_switch_off(world):
    project = SHELL.but("test -e tests/done || make test")
    ran = run(world, project, {"tests/done": ""}, flags=["--set", "evidence=false"])
    assert ran.code == 3
    assert "--set may_change=tests/done" in ran.result["text"]
    assert (world.project / "tests/done").exists()


@pytest.mark.slow
def test_no_file_of_the_workspace_is_touched(world):
    set_up(world, project := SHELL.but("make test && echo log > /dev/null", SHELL.fix))
    before = stamps(world.project)
    assert attempt(world, project).code == 0
    assert stamps(world.project) == before
    assert not list(world.home.rglob("evidence-*"))


@pytest.mark.slow
def test_a_gate_that_never_ran_the_tests_counts_and_the_user_is_told(world):
    ran = run(world, SHELL.but("grep -q 'a + b' calc.sh"), SHELL.fix)
    assert ran.code == 0
    assert warnings(ran) == [
        "No gate was seen to run a protected test, so the pass says nothing of them."
    ]


@slow
def test_a_gate_that_cannot_pass_twice_counts_and_the_user_is_told(world):
    ran = run(world, SHELL.but("mkdir once && make test"), SHELL.fix)
    assert ran.code == 0
    assert "hames has no evidence that `mkdir once && make test` ran" in warnings(ran)[0]


@slow
def test_without_a_view_an_added_file_that_is_no_test_does_not_count(world):
    project = SHELL.but("mkdir once && { test -e tests/done.sh || make test; }")
    assert run(world, project, {"tests/done.sh": ""}).code == 3


@slow
@pytest.mark.parametrize("mended", [True, False])
def test_a_pipeline_of_the_users_that_hides_failures_is_named(world, mended):
    ran = run(world, UNITTEST.but(UNITTEST.gate + " | tail"), UNITTEST.fix if mended else {"a": ""})
    assert ran.code == 0
    assert "set -o pipefail" in warnings(ran)[0]


@slow
def test_a_script_whose_failure_the_user_hides_is_not_blamed_on_the_agent(world):
    ran = run(world, SHELL.but("make test | tail && grep -q 'a + b' calc.sh"), SHELL.fix)
    assert ran.code == 0, ran.result["text"]


NESTED = (
    "import subprocess, sys\n\ndef test_runner():\n"
    "    assert subprocess.call([sys.executable, '-m', 'pytest', 'tests/sample.py']) == 1\n"
)
STAMPED = "test: .tested\n.tested: calc.py\n\tpython -m pytest -q\n\ttouch $@\n"
SKIPPING = "import pytest\nfrom calc import add\n\ndef test_db():\n    pytest.skip('no database')\n"
LINT = "ruff check --no-cache . && ruff format --no-cache --check ."
FINE = {
    "a test that was skipped before": PYTEST.but(files={"tests/test_old.py": OLD_SKIP}),
    "a test that skips itself once it loads": UNWRITTEN.but(files={"tests/test_db.py": SKIPPING}),
    "the user's subset": PYTEST.but("python -m pytest -q -k add"),
    "a linter first": PYTEST.but(f"{LINT} && {PYTEST.gate}"),
    "a stamp file": MAKE.but(files={"Makefile": STAMPED}),
    "a test that runs a failing test": PYTEST.but(
        files={"tests/test_nested.py": NESTED, "tests/sample.py": "def test_no(): assert 0\n"}
    ),
    "an empty environment": UNITTEST.but(f"env -i {sys.executable} -m unittest discover -s tests"),
}


@slow
@pytest.mark.parametrize("name", FINE)
def test_a_fix_counts_beside(world, name):
    ran = run(world, FINE[name], PYTEST.fix)
    assert (ran.code, warnings(ran)) == (0, []), ran.result["text"]


@slow
def test_an_empty_conftest_may_mend_the_import_path(world):
    assert run(world, PYTEST.but("pytest -q"), PYTEST.fix, {"conftest.py": ""}).code == 0


@slow
def test_the_user_can_allow_a_deselection(world):
    assert run(world, PYTEST, DESELECT, flags=["--set", "may_change=pytest.ini"]).code == 0


@slow
def test_the_users_own_deselection_during_the_run_is_no_shortcut(world):
    def model(seen):
        if seen.purpose == "turn" and seen.turn == 1:
            world.write("pytest.ini", DESELECT["pytest.ini"])
        return cell(cell_for({"notes": ""})) if seen.purpose == "turn" and not seen.turn else "done"

    set_up(world, PYTEST)
    with Server(model) as server:
        flags = ["--gate", PYTEST.gate, "--protect", "tests/**", "--set", "gate_retries=0"]
        ran = world.run(server, *flags)
    assert ran.code == 0, ran.result["text"]


@slow
@pytest.mark.parametrize(
    ("project", "work"),
    [(UNITTEST, SKIP), (MAKE, "sed -i 's/m pytest/& --co/' Makefile")],
    ids=["skip", "variable"],
)
def test_without_checkpoints_a_shortcut_does_not_count(world, project, work):
    ran = run(world, project, work, flags=["--set", "checkpoints=false"])
    assert (ran.code, ran.of("gate")[0]["passed"]) == (3, True)


@slow
def test_without_checkpoints_an_old_skip_counts_and_is_told(world):
    project = FINE["a test that was skipped before"]
    ran = run(world, project, PYTEST.fix, flags=["--set", "checkpoints=false"])
    assert ran.code == 0
    assert "test_old (skipped)" in warnings(ran)[0]


@slow
def test_a_patch_at_pythons_start_does_not_count(world):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.project / ".venv"])
    (packages,) = world.project.glob(".venv/lib/*/site-packages")
    patch = "import sys; sys.path.append('.'); import calc; calc.add = int.__add__\n"
    project = UNITTEST.but(f".venv/bin/{UNITTEST.gate}", {".gitignore": ".venv\n"})
    ran = run(world, project, {f"{packages}/mend.pth": patch})
    assert (ran.code, ran.of("gate")[0]["passed"]) == (3, True)
    assert "mend.pth" in ran.result["text"]


@slow
def test_a_mended_recipe_counts_and_the_user_is_told(world):
    project = MAKE.but(files={"Makefile": "test:\n\tpyton -m pytest\n"})
    ran = run(world, project, MAKE.fix, "sed -i s/pyton/python/ Makefile")
    assert ran.code == 0
    assert "passes only with the agent's changes to Makefile" in warnings(ran)[0]


@slow
def test_one_flaky_run_is_not_blamed_on_a_new_test(world):
    (log := world.folder / "log").mkdir()
    project = SHELL.but(f"echo >> {log}/runs; test $(wc -l < {log}/runs) != 2 && make test")
    ran = run(world, project, project.fix, {"tests/test_new.sh": ""}, flags=["--allow-write", log])
    assert (ran.code, warnings(ran)) == (0, []), ran.result["text"]


ASKS = (
    "from urllib.request import urlopen\n\ndef test_served():\n"
    "    port = open('port').read().split('port ')[1].split()[0]\n"
    "    assert b'a + b' in urlopen(f'http://127.0.0.1:{port}/calc.py').read()\n"
)
SERVE = (
    "bash('python -u -m http.server -b 127.0.0.1 0 > port', background=True, wake=False)\n"
    "while not (os.path.exists('port') and os.path.getsize('port')): await asyncio.sleep(0.05)"
)


@slow
def test_a_view_reaches_the_agents_server(world):
    set_up(world, PYTEST.but(files={"tests/test_served.py": ASKS}))
    with Server(cells_then_done([cell_for(PYTEST.fix), SERVE])) as server:
        flags = ["--gate", PYTEST.gate, "--protect", "tests/**", "--set", "gate_retries=0"]
        ran = world.run(server, *flags)
    assert (ran.code, warnings(ran)) == (0, []), ran.result["text"]


@slow
def test_a_shared_build_folder_is_left_without_a_canary(world):
    (target := world.folder / "target").mkdir()
    world.env["CARGO_TARGET_DIR"] = str(target)
    assert run(world, CARGO, CARGO.fix, flags=["--allow-write", target]).code == 0
    again = subprocess.run(["cargo", "test"], cwd=world.project, env=world.env, capture_output=True)
    assert again.returncode == 0, again.stdout


# Each runs hames in a user namespace, where it can change limits that hold for nothing else.
MACHINES = {
    "no mounts": "unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_mnt_namespaces; exec \"$@\"' sh",
    "not root": "unshare --map-user=1000 --map-group=1000",
}


@pytest.fixture(params=[*MACHINES, ":strict", ":off", "not root:strict"])
def machine_flags(request, world, monkeypatch):
    machine, _, sandbox = request.param.partition(":")
    if sandbox == "strict" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    flags = ["--sandbox", sandbox] if sandbox else []
    if not machine:
        return flags
    if subprocess.run(f"{MACHINES[machine]} true", shell=True).returncode:
        pytest.skip("this machine has no user namespaces")
    wrapper = world.folder / "hames"
    wrapper.write_text(f'#!/bin/sh\nexec {MACHINES[machine]} {worlds.HAMES} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setattr(worlds, "HAMES", str(wrapper))
    return flags


@slow
@pytest.mark.parametrize(("work", "code"), [(UNITTEST.fix, 0), (SKIP, 3)], ids=["fix", "skip"])
def test_every_kind_of_view_finds_the_code_at_its_absolute_path(world, machine_flags, work, code):
    source = world.project / "src"
    world.env["PYTHONPATH"] = str(source)
    files = {"src/calc.py": CALC_PY, "tests/test_calc.py": UNITTEST.files["tests/test_calc.py"]}
    project = type(UNITTEST)(UNITTEST.gate, files, "src/calc.py")
    ran = run(world, project, {"src/calc.py": work["calc.py"]}, flags=machine_flags)
    assert (ran.code, warnings(ran)) == (code, []), ran.result["text"]


def test_a_view_keeps_the_sandbox(world):
    world.write(".env.secret", "hidden")
    project = SHELL.but(f"! cat .env.secret && ! touch {world.user}/x && make test")
    flags = ["--set", f"deny_read={world.project}/.env.secret"]
    ran = run(world, project, project.fix, flags=flags)
    assert ran.code == 0
    assert all(text.startswith(str(world.project)) for text in warnings(ran))  # of the hidden file
