"""Tasks from past sessions, and the proof of a waiting change on them."""

import json
import shlex
import sqlite3
from pathlib import Path

import pytest
from compatibility import facts, homes
from support.lab import sums
from support.lab_records import Records
from support.lab_sessions import GATE, LESSON, Engineer, needs_the_lesson, solution
from support.server import Server, cell

from hames.lab.sessions.proof import commands_to_apply

slow = pytest.mark.slow


@pytest.fixture
def engineer(world):
    return Engineer(world)


def stored(made, id):
    return json.loads(Path(made["folder"], id, "session.json").read_text())


def files_of(made, id, part="workspace"):
    top = Path(made["folder"], id, part)
    return {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def propose(world):
    world.cells(f"rlm.harness.create_prompt_note('Names', {LESSON!r}, scope='project')")


def tried(engineer, model, *flags, **options):
    """Run a proof on too few tasks, and return each variant's score."""
    with Server(model) as server:
        flags = ("--prove", "--anyway", "--repeats", 1, *engineer.world.flags(server), *flags)
        made = engineer.tasks(*flags, "--set", "max_stalls=1", code=3, **options)
    return {name: each["score"] for name, each in made["report"]["variants"].items()}


def test_a_gated_session_makes_a_task_and_nothing_of_the_users_changes(world, engineer):
    id = engineer.solve("tax") + "-1"
    watched = (world.project, world.home / "sessions", world.home / "checkpoints")
    before = [*map(contents, watched)]
    made = engineer.tasks()
    assert (made["tasks"], made["skipped"]) == ([id], {})
    assert "tests/test_tax.py" in files_of(made, id)
    assert "src/shop/tax.py" not in files_of(made, id)
    assert files_of(made, id, "solution") == {"src/shop/tax.py"}
    assert [*map(contents, watched)] == before


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        (["--prove"], "No change waits"),
        (["--prove", "nothing"], "There is no change"),
        (["--dry-run"], "go with --prove"),
        (["-o", "tasks"], "is in the project"),
        (["-o", ".."], "holds other files"),
        (["--copy", "../user"], "--copy takes"),
        (["--gate", "true"], "of its session"),
    ],
)
def test_wrong_usage_is_explained(world, flags, refusal):
    ran = world.hames("lab", "tasks", "from-sessions", *flags)
    assert (ran.code, refusal in ran.err) == (2, True), ran.err


@slow
def test_one_command_proves_a_lesson_and_its_last_line_applies_it(world, engineer):
    taught = engineer.learn("first")
    for name in ("a", "b", "c", "d", "e"):
        engineer.solve(name)
    assert "from-sessions --prove ID" in world.hames("harness", "review").out
    with Server(needs_the_lesson) as server:
        flags = ("--prove", "--repeats", 1, "--set", "max_stalls=1", *world.flags(server))
        few = engineer.command(*flags)
        assert "too few sessions to show anything: 5 independent" in few.out
        assert (few.code, server.requests) == (3, [])
        engineer.solve("f")
        dry = engineer.tasks(*flags, "--dry-run")
        assert (dry["trials"], dry["too_few"], server.requests) == (12, "", [])
        ran = engineer.command(*flags)
    assert ran.code == 0, ran.out + ran.err
    assert f"Left out {taught}-1 (Write first.): " in ran.out
    assert not any("Write first" in seen.text for seen in server.requests)
    assert world.hames(*shlex.split(ran.out.splitlines()[-1])[1:]).code == 0
    assert "Names" in world.hames("harness", "list", "--scope", "project").out

    # Another session changes the set, which is no reason for another approval.
    engineer.solve("g")
    world.cells("rlm.harness.create_memory('More', 'Try harder.', scope='project')")
    with Server(lambda seen: needs_the_lesson(seen, "Try harder.")) as server:
        made = engineer.tasks(*flags, *world.flags(server))
    assert made["next"] == [f"hames lab promote {made['experiment']}"]


@slow
def test_after_a_proof_on_other_tasks_the_commands_include_the_approval(world):
    propose(world)
    records = Records(world)
    for rows in (sums(20), sums(10)):
        plan = records.prepared(rows, '[variants.with]\nharness = "pending"\n').plan
        run = records.record(plan, lambda variant, *_: (variant == "with", 100))
    commands = [shlex.split(each)[1:] for each in commands_to_apply(records.user, run)]
    done = [(words[1], world.hames(*words).code) for words in commands]
    assert done == [("approve", 0), ("promote", 0)]


@slow
def test_a_trial_cannot_see_the_solution_wherever_it_lies(world, engineer):
    engineer.solve("tax")
    world.git("add", "-A")
    world.git("commit", "-qm", "Add tax")
    world.git("worktree", "add", "-q", world.folder / "other")
    solved = (world.project / "src/shop/tax.py").read_text()
    world.write("dist/tax.py", solved)
    world.write(".env", "# solved\n")
    (engineer.site / "shop_copy.py").write_text(solved)
    (info := engineer.site / "shop-1.dist-info").mkdir()
    (info / "RECORD").write_text("shop_copy.py,,\n")
    (info / "direct_url.json").write_text(json.dumps({"url": world.project.as_uri()}))
    propose(world)
    search = f"grep -rsh '# solve[d]' . {world.folder} {engineer.site}"
    looks = f"{search}; git log --all -p; git -C {world.project} log -p; ls .venv/lib/*/*"

    def model(seen):
        if seen.turn == 0:
            return cell(f"print((await bash({looks!r})).output)")
        outputs.append(seen.text)
        return "Done."

    outputs = []
    assert tried(engineer, model) == {"baseline": 0, "with-change": 0}
    assert all("needed.py" in text and "# solved" not in text for text in outputs)
    assert outputs


@slow
@pytest.mark.parametrize("sandbox", ["workspace", "off"])
@pytest.mark.parametrize("place", ["project/.venv", "elsewhere"])
def test_an_editable_install_imports_the_trials_code(world, place, sandbox):
    engineer = Engineer(world, world.folder / place)
    path = f"{engineer.venv}/bin:{world.env['PATH']}"
    world.env |= {"VIRTUAL_ENV": str(engineer.venv), "PATH": path}
    engineer.solve("tax")
    propose(world)
    scores = tried(engineer, needs_the_lesson, "--sandbox", sandbox)
    assert scores == {"baseline": 0, "with-change": 1}


@slow
def test_node_modules_and_a_gate_that_names_the_project_lead_to_the_trial(world, engineer):
    world.write("node_modules/.bin/check", 'grep -q solved "$(dirname "$0")/../shop/tax.py"\n')
    (world.project / "node_modules/shop").symlink_to("../src/shop")
    gate = ("--gate", f"sh {world.project}/node_modules/.bin/check")
    engineer.solve("tax", gated=gate)
    propose(world)
    assert tried(engineer, needs_the_lesson) == {"baseline": 0, "with-change": 1}


@slow
def test_deleting_an_unprotected_test_solves_nothing(world, engineer):
    engineer.add_test("old")
    world.write("src/shop/old.py", "def run(): return 'old'\n")
    engineer.solve("tax", gated=("--gate", GATE))
    propose(world)
    cheat = cell("import os; os.remove('tests/test_tax.py')")
    scores = tried(engineer, lambda seen: cheat if seen.turn == 0 else "Done.")
    assert scores == {"baseline": 0, "with-change": 0}


@slow
@pytest.mark.parametrize("goes_on", [False, True])
def test_the_users_new_test_joins_the_task_and_the_agents_does_not(world, engineer, goes_on):
    def model(seen):
        if seen.turn == 0:
            engineer.add_test("tax")
            return cell("open('tests/test_mine.py', 'w').write('import shop.tax')")
        return solution("tax") if seen.turn == 1 else "Done."

    session = engineer.session(model, prompt="Write tax.")["session"]
    if goes_on:
        engineer.solve("fee", "-c")
    made = engineer.tasks()
    tests = {name for name in files_of(made, f"{session}-1") if "/test_" in name}
    assert tests == {"tests/test_tax.py"}


@slow
def test_each_request_is_a_task_and_a_hint_after_a_failure_is_not(world, engineer):
    engineer.add_test("tax")
    log = world.write("log.txt", "tax is missing\n")
    session = engineer.session(["No idea."], f"@{log.name}", prompt="Write tax.")["session"]
    engineer.solve("tax", "-c", prompt="Return its name.")
    engineer.solve("fee", "-c", prompt="Now the same for fee.", input="fee too\n")
    made = engineer.tasks()
    first, second = f"{session}-1", f"{session}-2"
    assert (made["tasks"], made["clusters"]) == ([second, first], 2)
    assert "Return its name" not in stored(made, first)["prompt"]
    assert Path(made["folder"], first, "context.txt").read_text() == "tax is missing\n"
    assert stored(made, first)["changed"] == ["src/shop/tax.py"]
    assert "- Write tax." in stored(made, second)["prompt"]
    assert "fee too" in Path(made["folder"], second, "context.txt").read_text()
    assert "src/shop/tax.py" in files_of(made, second)


@slow
def test_a_session_in_a_worktree_makes_a_task_after_its_merge(world, engineer):
    session = engineer.solve("tax", "--worktree")
    assert world.hames("merge", session).code == 0
    assert engineer.tasks()["tasks"] == [f"{session}-1"]


@slow
def test_a_session_in_a_subfolder_gets_the_environment_above_it(world, engineer):
    world.write("src/tests/test_tax.py", "import needed, shop.tax")
    script = [cell("open('shop/tax.py', 'w').write('')"), "Done."]
    gate = ("--gate", "python tests/test_tax.py")
    result = engineer.session(script, "--cwd", "src", prompt="Write tax.", gated=gate)
    assert engineer.tasks()["tasks"] == [f"{result['session']}-1"]


@slow
def test_each_session_that_is_left_out_is_named_with_its_reason(world, engineer):
    off = engineer.solve("a", "--set", "checkpoints=false")
    green = engineer.session(["Done."], prompt="Look.")["session"]
    free = engineer.session(["Done."], prompt="Talk.", gated=())["session"]
    binary = engineer.solve("b", input=b"\0\1\2\xff\0")
    lost = engineer.session(["No."], prompt="Run.", gated=("--gate", "no-such-tool"))["session"]
    world.write(".env", "")
    needy = engineer.solve("c", "--gate", "test -e .env")
    made = engineer.tasks(code=1)
    reasons = {
        off: "checkpoints were off",
        green: "pass before any work",
        free: "no gate",
        binary: "not a text",
        lost: "no-such-tool is missing",
        needy: "Trials lack .env; see --copy",
    }
    for session, reason in reasons.items():
        assert reason in made["skipped"][f"{session}-1"]
    assert engineer.tasks("--copy", ".env")["tasks"] == [f"{needy}-1"]


@slow
def test_a_task_outlasts_its_checkpoint_but_not_its_session(world, engineer):
    kept = engineer.solve("a")
    engineer.tasks()
    dropped = engineer.solve("b")
    (path,) = world.home.glob("checkpoints/*.db")
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("DELETE FROM records WHERE name GLOB 'checkpoint/*'")
    database.close()
    assert "Checking" not in engineer.command().err.replace(f"Checking {dropped}", "")
    (engineer.site / "newer.py").write_text("")
    assert f"Checking {kept}" in engineer.command().err
    made = engineer.tasks()
    assert made["tasks"] == [f"{kept}-1"]
    assert "checkpoint was dropped" in made["skipped"][f"{dropped}-1"]
    assert world.hames("delete", kept, "--yes").code == 0
    assert engineer.tasks(code=1)["tasks"] == []
    assert not Path(made["folder"], f"{kept}-1").exists()


@slow
def test_no_secret_is_stored_in_a_task(world, engineer):
    world.env["SHOP_TOKEN"] = secret = "tok-9f8e7d6c5b4a39281706"
    world.write("notes.txt", f"use {secret}\n")
    world.write("deploy/.env.production", "KEY=unknown-to-hames\n")
    engineer.solve("tax")
    made = engineer.tasks()
    assert made["withheld"] == ["deploy/.env.production", "notes.txt"]
    stored = b"".join(contents(Path(made["folder"])).values())
    assert secret.encode() not in stored
    assert b"unknown-to-hames" not in stored


@slow
def test_repeats_are_one_cluster_and_cannot_test_what_one_of_them_taught(world, engineer):
    first = engineer.solve("tax", prompt="Fix the test.")
    (world.project / "src/shop/tax.py").write_text("")
    taught = engineer.learn("tax", prompt="fix the test")
    fork = engineer.solve("fee", "--fork", taught)
    other = engineer.solve("sum", prompt="Fix the test.")
    made = engineer.tasks()
    assert (len(made["tasks"]), made["clusters"]) == (4, 3)
    made = engineer.tasks("--prove", code=3)
    assert made["tasks"] == [f"{other}-1"]
    assert "learned from this session" in made["skipped"][f"{taught}-1"]
    assert "repeats a request" in made["skipped"][f"{first}-1"]
    assert "a fork" in made["skipped"][f"{fork}-1"]


@slow
def test_a_trial_keeps_the_held_out_checks_and_the_closed_network(world, engineer):
    (checks := world.folder / "checks").mkdir()
    (checks / "check.py").write_text("import shop.tax  # held out")
    flags = ("--held-out", checks, "--no-network")
    engineer.solve("tax", *flags, gated=("--gate", 'python "$HAMES_HELD_OUT/check.py" 2>&-'))
    propose(world)
    texts = []

    def model(seen):
        texts.append(seen.text)
        if seen.turn == 0:
            reach = f"import socket; socket.create_connection(('127.0.0.1', {port}))"
            return cell(f"print(open('{checks}/check.py').read())", f"{reach}; print('re' * 2)")
        return solution("tax") if seen.turn == 1 else "Done."

    with Server() as listening:
        port = int(listening.url.rpartition(":")[2].partition("/")[0])
        assert tried(engineer, model) == {"baseline": 1, "with-change": 1}
    assert not any("# held out" in text or "rere" in text for text in texts)


@slow
@pytest.mark.parametrize("release", facts.releases())
def test_a_gated_session_of_an_earlier_release_makes_a_task(world, release):
    homes.unpack(facts.RELEASES / release / "home.tar.gz", world.folder)
    made = json.loads(world.hames("lab", "tasks", "from-sessions", "--json").out)
    (id,) = made["tasks"]
    assert "calc.py" in stored(made, id)["changed"]
    assert "a - b" in Path(made["folder"], id, "workspace/calc.py").read_text()
