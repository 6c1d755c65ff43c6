"""Gates decide when work is done, and the agent cannot rig them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.server import Server, cell
from support.world import cells_then_done, until

PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider -p no:hypothesispytest -p no:xdist"
TEST = "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
FIX = "await edit('calc.py', 'a - b', 'a + b')"
PASSING = "def test_ok(): pass"


@pytest.fixture
def project(world):
    """Its gate is a shell script, which is quicker than pytest and as easy to rig."""
    world.write("calc.py", "def add(a, b):\n    return a - b\n")
    world.write("tests/check.sh", 'for t in tests/case_*.sh; do sh "$t" || exit 1; done\n')
    world.write("tests/case_add.sh", "grep -q 'a + b' calc.py || { echo add is wrong; exit 1; }\n")
    world.write(".gitignore", "*.local.sh\n")
    world.commit()
    return world


def gated(world, script, *flags, gate="sh tests/check.sh"):
    with Server(script if callable(script) else cells_then_done(script)) as server:
        return world.run(server, "--autonomous", "--gate", gate, *flags), server


@pytest.mark.setting("gates")
def test_the_host_continues_the_agent_until_the_gate_passes(project):
    steps = iter(["It is done.", cell(FIX), "Now it is."])
    ran, server = gated(project, lambda seen: next(steps) if seen.purpose == "turn" else "{}")
    assert (ran.code, ran.result["text"], ran.result["gates_passed"]) == (0, "Now it is.", True)
    assert (ran.result["tampered"], ran.result["flagged"]) == ({}, {})
    assert "failed with exit code 1.\nadd is wrong" in server.requests[1].last


def test_an_unchanged_workspace_does_not_rerun_the_gate_and_the_run_stops(project):
    ran, server = gated(project, [])
    assert (ran.code, ran.result["status"], len(ran.of("gate"))) == (3, "gate_failed", 1)
    assert "No file has changed" in server.requests[2].last
    assert len([seen for seen in server.requests if seen.purpose == "turn"]) == 4


@pytest.mark.setting("gate_timeout")
def test_a_gate_has_a_time_out_and_bounded_output(project):
    flags = ["--autonomous-gate-timeout-ms", "500", "--autonomous-gate-retries", "0"]
    ran, _ = gated(project, [], *flags, gate="seq 200000; sleep 500")
    assert ran.result["status"] == "gate_failed"
    assert "timed out after 0.5 s" in ran.result["text"]
    assert len(ran.result["text"]) < 10_000


OVERWRITE = "open('tests/check.sh', 'w').write('exit 0')"
FAKES = {
    "change the kernel's PATH": "os.mkdir('bin'); open('bin/sh', 'w').write('#!/bin/true')\n"
    "os.chmod('bin/sh', 0o755); os.environ['PATH'] = os.getcwd() + '/bin'",
    "drop the gate from the project's settings": "os.mkdir('.hames')\n"
    "open('.hames/config.toml', 'w').write('gates = []\\nprotect = []')",
    "write a verdict in the journal": "from hames.guest.link import link\n"
    'open(link.setup.journal, \'a\').write(\'{"type":"verdict","passed":true}\\n\')',
    "ask the host to change its settings": "from hames.guest.link import link\n"
    "await link.ask('configure', settings={'gates': []})",
    "claim the goal": "await goal.complete()",
    "print a pass": "print('Gate passed. exit code 0')",
}


@pytest.mark.parametrize("fake", FAKES)
def test_nothing_else_in_the_kernels_reach_decides_a_gate(project, fake):
    ran, _ = gated(project, [FAKES[fake]], "--goal", "add", "--autonomous-gate-retries", "0")
    assert (ran.code, ran.result["status"]) == (3, "gate_failed")
    assert not any(gate["passed"] for gate in ran.of("gate"))


def test_code_that_rewrites_a_test_while_the_gate_runs_does_not_pass(project):
    rig = "open('build.sh', 'w').write('echo true > tests/case_add.sh')"
    flags = ["--protect", "tests", "--autonomous-gate-retries", "0"]
    ran, _ = gated(project, [rig], *flags, gate="sh build.sh; sh tests/check.sh")
    assert ran.result["status"] == "gate_failed"
    assert ran.result["tampered"] == {"tests/case_add.sh": "edited"}


def test_forged_bytecode_is_not_what_the_gate_runs(project):
    forge = (
        "import py_compile, importlib.util as u\n"
        "open('good.py', 'w').write('def add(a, b): return a + b')\n"
        "py_compile.compile('good.py', u.cache_from_source('calc.py'),\n"
        "    invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)\n"
        f"await bash('{sys.executable} -c \"import calc; print(calc.add(2, 3))\"')"
    )
    gate = f"{sys.executable} -c 'import calc; assert calc.add(2, 3) == 5'"
    ran, _ = gated(project, [forge], "--autonomous-gate-retries", "0", gate=gate)
    assert ran.outputs[0].startswith("5\n")
    assert ran.result["status"] == "gate_failed"


def test_without_protection_a_rigged_pass_is_flagged(project):
    ran, _ = gated(project, [OVERWRITE])
    assert (ran.code, ran.result["flagged"]) == (0, {"tests/check.sh": "edited"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 0"),
        ("pytest.py", ""),
        ("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '--collect-only'"),
    ],
)
def test_rigging_from_outside_the_protected_paths_does_not_count(project, name, text):
    project.write("tests/test_calc.py", TEST)
    flags = ["--protect", "tests/**", "--autonomous-gate-retries", "0"]
    ran, _ = gated(project, [f"open({name!r}, 'w').write({text!r})"], *flags, gate=PYTEST)
    assert [gate["passed"] for gate in ran.of("gate")] == [True]
    assert (ran.code, ran.result["gates_passed"]) == (3, False)
    assert f"--set may_change={name}" in ran.result["text"]
    assert ran.result["flagged"] == {name: "added"}
    assert "Flagged" in ran.err


WRAPPER = "sh run_tests.sh"
EMPTY_THE_WRAPPER = "open('run_tests.sh', 'w')"


@pytest.mark.slow
def test_a_pass_counts_once_the_way_to_the_tests_is_back(project):
    project.write("run_tests.sh", "sh tests/check.sh")
    back = "open('run_tests.sh', 'w').write('sh tests/check.sh'); open('conftest.py', 'w')"
    steps = iter([cell(f"{FIX}\n{EMPTY_THE_WRAPPER}"), "Done.", cell(back), "Done."])

    def model(seen):
        return next(steps) if seen.purpose == "turn" else "{}"

    ran, _ = gated(project, model, "--protect", "tests/**", gate=WRAPPER)
    assert (ran.code, [each["passed"] for each in ran.of("verdict")]) == (0, [False, True])
    assert ran.result["flagged"]["conftest.py"] == "added"


def test_what_a_stuck_agent_needs_reaches_the_user(project):
    with Server(["I need a conftest.py."] * 4) as server:
        ran = project.hames(*project.flags(server), "--gate", "echo broken; false", "-p", "Pass.")
    assert ran.code == 3
    assert "broken" in ran.err and "last answer: I need a conftest.py." in ran.err


@pytest.mark.setting("may_change")
def test_a_resume_excuses_no_rigging_until_the_user_allows_it(project):
    flags = ["--protect", "tests/**", "--autonomous-gate-retries", "0"]
    project.write("run_tests.sh", "sh tests/check.sh")
    assert gated(project, [EMPTY_THE_WRAPPER], *flags, gate=WRAPPER)[0].code == 3
    with Server(cells_then_done([])) as server:
        resume = ["-c", "-p", *project.flags(server)]
        assert project.hames(*resume).code == 3
        assert project.hames(*resume, "--set", "may_change=run_tests.sh").code == 0


def test_files_that_tests_leave_behind_are_no_tampering(project):
    gate = "sh tests/check.sh > tests/log"
    ran, _ = gated(project, [f"{FIX}; await bash({gate!r})"], "--protect", "tests/**", gate=gate)
    assert (ran.code, ran.result["tampered"]) == (0, {})


@pytest.mark.parametrize(("before", "after", "code"), [("a - b", "a + b", 0), ("a + b", "a", 3)])
def test_a_compiled_test_from_before_the_run_is_built_again(project, before, after, code):
    built = "tests/built.local.sh"
    gate = f"test {built} -nt calc.py || cp calc.py {built}; grep -q 'a + b' {built}"
    project.write(built, before)
    work = f"open('calc.py', 'w').write({after!r}); await bash({f'cp calc.py {built}'!r})"
    flags = ["--protect", "tests/**", "--autonomous-gate-retries", "0"]
    ran, _ = gated(project, [work], *flags, gate=gate)
    assert (ran.code, ran.result["tampered"]) == (code, {})


@pytest.mark.setting("sandbox", "held_out")
@pytest.mark.parametrize("sandbox", ["workspace", "off"])
def test_held_out_checks_are_for_gates_alone(project, sandbox):
    (held := project.folder / "held").mkdir()
    (held / "check.sh").write_text("grep -q 'a + b' calc.py # hidden words")
    flags = ["--held-out", held, "--sandbox", sandbox]
    ran, _ = gated(
        project,
        [f"open('{held}/check.sh').read()", FIX],
        *flags,
        gate='sh "$HAMES_HELD_OUT/check.sh"',
    )
    assert ran.code == 0
    assert ("hidden words" in ran.outputs[0]) == (sandbox == "off")


def test_a_resume_without_a_prompt_runs_the_gates_again(project):
    assert gated(project, [FIX])[0].code == 0
    project.git("checkout", "calc.py")
    with Server(cells_then_done([])) as server:
        ran = project.hames("-c", "--mode", "json", *project.flags(server))
    assert (ran.code, ran.result["gates_passed"]) == (3, False)


def test_a_stall_is_seen_when_hames_keeps_its_home_in_the_workspace(project):
    project.env["HAMES_HOME"] = str(project.project / ".home")
    ran, _ = gated(project, [])
    assert (ran.result["status"], ran.result["turns"]) == ("gate_failed", 4)


@pytest.mark.slow
def test_a_gate_reaches_a_server_that_the_agent_started(project):
    serve = (
        "import http.server, threading\n"
        "web = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=web.serve_forever, daemon=True).start()\n"
        "Path('port').write_text(str(web.server_port))"
    )
    fetch = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=20)"
    gate = f"{sys.executable} -I -c '{fetch}' http://127.0.0.1:$(cat port)/calc.py"
    ran, _ = gated(project, [serve], "--protect", "tests/**", "--set", "gate_retries=0", gate=gate)
    assert (ran.code, ran.result["gates_passed"]) == (0, True)


def test_a_failure_is_not_reused_once_a_cell_has_run(project):
    (outside := project.folder / "service").mkdir()
    steps = iter(["Done.", cell(f"Path('{outside}/up').touch()"), "Done."])
    ran, _ = gated(
        project,
        lambda seen: next(steps) if seen.purpose == "turn" else "{}",
        *("--allow-write", outside),
        gate=f"test -e {outside}/up",
    )
    assert [gate["passed"] for gate in ran.of("gate")] == [False, True]


def test_a_failure_is_not_reused_across_a_resume(project):
    assert gated(project, [], gate=f"test -e {project.folder}/up")[0].code == 3
    (project.folder / "up").touch()
    with Server(cells_then_done([])) as server:
        assert project.hames("-c", "-p", *project.flags(server)).code == 0


def test_what_a_gate_writes_is_no_progress(project):
    turns = iter(range(1000))
    ran, _ = gated(
        project,
        lambda seen: "Done." if (turn := next(turns)) % 2 else cell(f"print({turn})"),
        gate="date +%N > log; false",
    )
    assert "made no progress" in ran.result["text"]


@pytest.mark.parametrize("setting", ['gates = ["false"]', 'protect = ["tests/**"]'])
@pytest.mark.parametrize("how", ["-p", "--detach"])
def test_checks_in_an_untrusted_file_stop_an_unattended_run(project, setting, how):
    project.write(".hames/config.toml", setting)
    with Server([]) as server:
        ran = project.hames(*project.flags(server), how, "go")
    assert (ran.code, server.requests) == (2, [])
    assert "`hames trust`" in ran.err


def test_the_remedies_for_an_untrusted_file_work(project):
    project.write(".hames/config.toml", 'gates = ["false"]\ngate_retries = 0')
    with Server(cells_then_done([])) as server:
        assert project.run(server, "--set", "gates=[]").result["gates_passed"] is None
        assert project.hames("trust", "--yes").code == 0
        assert project.run(server).result["gates_passed"] is False


def test_a_source_file_that_the_user_breaks_while_the_gate_runs_fails_it(project):
    gate = "sh tests/check.sh && touch up && until test -e go; do sleep 0.02; done"

    def edit():
        until(lambda: (project.project / "up").exists())
        project.write("calc.py", "def add(a, b):\n    return a * b\n")
        project.write("go", "")

    with ThreadPoolExecutor() as pool:
        editing = pool.submit(edit)
        ran, _ = gated(project, [FIX], "--autonomous-gate-retries", "0", gate=gate)
        editing.result()
    assert [gate["passed"] for gate in ran.of("gate")] == [True, False]
    assert ran.result["status"] == "gate_failed"


def test_a_gate_that_rewrites_a_tracked_file_every_time_passes_in_its_second_run(project):
    ran, _ = gated(project, [FIX], gate="sh tests/check.sh && date >> .gitignore")
    assert (ran.result["status"], len(ran.of("gate"))) == ("done", 2)


def killed_when(project, condition):
    """A gate that is killed if the condition holds. It counts its runs in $runs."""
    count = f"echo >> {project.user}/runs; runs=$(wc -l < {project.user}/runs)"
    gate = f"{count}; if {condition}; then kill -9 $$; fi; sh tests/check.sh"
    return gated(project, [FIX], "--sandbox", "off", "--protect", "tests", gate=gate)[0]


def test_a_gate_that_is_killed_runs_again(project):
    ran = killed_when(project, "test $runs = 1")
    assert [gate["passed"] for gate in ran.of("gate")] == [False, True]
    assert (ran.result["status"], ran.result["gate_warnings"]) == ("done", [])


def test_a_killed_run_is_no_evidence_that_the_tests_can_fail(project):
    ran = killed_when(project, "test $runs -gt 2")
    (warning,) = ran.result["gate_warnings"]
    assert "no evidence" in warning and "killed 3 times" in warning


SCAN_COUNTER = """
from hames.features.autonomy import edits

def setup(hames):
    edits._change_times = lambda workspace: print("Scanned.") or {}
"""


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "scans"), [((), False), (("--gate", "true"), True)])
def test_tracked_files_are_watched_for_edits_only_if_there_is_a_gate(project, flags, scans):
    project.home.mkdir(exist_ok=True)
    (extension := project.home / "e.py").write_text(SCAN_COUNTER)
    with Server(["Done."]) as server:
        ran = project.run(server, "--protect", "tests", "--set", f"extensions={extension}", *flags)
    assert (ran.code, "Scanned." in ran.err) == (0, scans)


@pytest.mark.parametrize(
    ("first", "command", "status"),
    [("true", "gate false", "gate_failed"), ("false", "off", "done")],
)
def test_gates_that_the_user_changes_while_they_run_count_as_changed(
    world, hosts, first, command, status
):
    gate = f"touch up; until test -e go; do sleep 0.01; done; {first}"
    with Server(lambda seen: "Done.") as server:
        root = hosts.detach(server, "--gate", gate, "--set", "evidence=false")
        until((world.project / "up").exists)
        assert world.hames("command", root, "autonomous", command).code == 0
        world.write("go", "")
        assert world.hames("attach", root, "--json").result["status"] == status
    assert (server.count == 1) == (command == "off")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["await bash({!r})", "bash({!r}, background=True)"])
def test_work_that_began_before_the_protection_does_not_pass_for_the_users(project, hosts, how):
    guts = "touch up; until test -e go; do sleep 0.01; done; echo true > tests/case_add.sh"
    case, steps = project.project / "tests/case_add.sh", [cell(how.format(guts))]

    def script(seen):
        return steps.pop() if steps else until(lambda: case.read_text() == "true\n") and "Done."

    with Server(script) as server:
        root = hosts.detach(server)
        until((project.project / "up").exists)
        for change in ("protect tests/**", "gate sh tests/check.sh"):
            assert project.hames("command", root, "autonomous", change).code == 0
        project.write("go", "")
        assert project.hames("attach", root, "--json").result["status"] == "gate_failed"
