"""`--plan` and `/plan`, from the real command and the Python API."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import mcp_plain
from support.family import family
from support.hosts import by_turn
from support.server import Server, cell, fail
from support.world import until

import hames

WRITE = cell("x = globals().get('x', 0) + 1\nopen('made', 'w').write(str(x))")
PLAN = "1. Write the file."


def test_a_headless_plan_changes_nothing_until_it_is_accepted(world):
    with Server([WRITE, PLAN, WRITE, PLAN, WRITE, "done"]) as server:
        first = world.hames(*world.flags(server), "--plan", "--gate", "test -e made", "-p", "Go.")
        assert (first.code, first.out) == (0, f"{PLAN}\n")
        assert "You are planning" in server.requests[1].last
        again = world.run(server, "-c", prompt="Think again.")
        assert (again.result["plan"], again.of("gate")) == ("proposed", [])
        assert (again.result["changed"], (world.project / "made").exists()) == ({}, False)
        command = first.err.partition("To accept it: hames ")[2].partition("\n")[0].split()
        last = world.hames(*command, "--mode", "json")
    assert (last.code, last.result["gates_passed"], last.result["plan"]) == (0, True, "")
    assert (world.project / "made").read_text() == "3"


def test_no_way_around_the_hold_is_open(world):
    other = world.user / "other"
    other.mkdir()
    world.commit()
    tries = [
        f"open({str(other / 'f')!r}, 'w')",
        "await permit(write='.', reason='r')",
        "await bash('touch made', outside=True, reason='r')",
        "await rlm('x', workspace='worktree')",
        "await goal.complete()",
        "await (await rlm('x', name='child')).result()",
    ]
    script = family(root=[*map(cell, tries), PLAN], child=[WRITE, lambda seen: seen.last])
    with Server(script) as server:
        flags = ("--sandbox", "off", "--allow-write", other, "--goal", "Made.")
        ran = world.run(server, *flags, prompt="/plan Go.")
    assert ["You are planning" in output for output in ran.outputs] == [True] * len(tries)
    assert (world.git("status", "--short"), list(other.iterdir())) == ("", [])


def test_a_plan_is_revised_and_then_edited_after_a_crash(world, hosts):
    with Server(by_turn(WRITE, "Plan A", "Plan B", WRITE)) as server:
        root = hosts.detach(server, "--plan")
        question = hosts.question(root)
        assert (question.topic, question.details) == ("plan", "Plan A")
        world.hames("answer", root, "make it shorter")
        until(lambda: [each.details for each in hosts.row(root).questions] == ["Plan B"])
        assert "make it shorter" in server.requests[-1].last
        hosts.reboot()
        assert (hosts.row(root).plan, (world.project / "made").exists()) == ("proposed", False)
        editor = {"EDITOR": "perl -pi -e s/B/C/"}
        assert world.hames("answer", root, "--edit", env=editor).code == 0
        hosts.outputs(root)
    assert json.dumps(server.requests[-1].items).count("Plan C") == 1
    assert (world.project / "made").read_text() == "2"


def test_an_answer_that_a_crash_cut_off_still_counts(world, hosts):
    with Server(by_turn(PLAN, WRITE)) as server:
        root = hosts.detach(server, "--plan")
        question = hosts.question(root)
        hosts.reboot()
        closed = {"type": "question_closed", "id": question.id, "outcome": "answered"}
        closed |= {"text": "accept", "seq": len(world.journal(root)), "time": question.time}
        with world.journals()[0].open("a") as journal:
            print(json.dumps(closed), file=journal)
        assert world.hames("-r", root, "-p").code == 0
    assert (world.project / "made").exists()


def test_a_rejected_plan_ends_the_run_and_the_hold_stays(world, hosts):
    with Server(by_turn(PLAN, WRITE, PLAN)) as server:
        root = hosts.detach(server, "--plan")
        hosts.question(root)
        world.hames("answer", root, "reject")
        hosts.outputs(root)
        assert (hosts.row(root).status, len(server.requests)) == ("interrupted", 1)
        world.hames("send", root, "Write it.")
        hosts.question(root)
        assert "Planning is off" in world.hames("command", root, "plan", "off").out
        assert "You are planning" in hosts.outputs(root)[0]
    assert (hosts.row(root).status, hosts.row(root).plan) == ("done", "")


def test_a_headless_plan_is_shown_and_decided_by_hames_answer(world, hosts):
    with Server(by_turn(PLAN, WRITE)) as server:
        root = world.run(server, "--plan").result["session"]
        assert world.hames("answer", root).out.startswith(f"{PLAN}\nhames answer {root} accept")
        assert f"hames send {root}" in world.hames("answer", root, "shorter").err
        assert world.hames("answer", root, "accept").out == "The plan is accepted.\n"
        until((world.project / "made").exists)


def test_a_schema_is_for_the_work_and_not_for_the_plan(world):
    returns = ("--returns", '{"type": "integer"}')
    with Server([PLAN, "It is seven.", "7"]) as server:
        refused = world.run(server, "--plan", *returns)
        assert refused.code == 2 and "--accept-plan --returns" in refused.err
        root = world.run(server, "--plan").result["session"]
        ran = world.hames("-r", root, "-p", "--accept-plan", *returns)
    assert (ran.code, ran.out) == (0, "7\n")


def test_accepting_again_goes_on_after_a_failure(world):
    with Server([PLAN, fail(400, "Not now."), "done"]) as server:
        world.run(server, "--plan")
        codes = [world.hames("-c", "-p", "--accept-plan").code for _ in range(2)]
    assert codes == [1, 0]


def session(world, server, **options):
    model = {"model": "openai-chat/m", "base_url": server.url}
    return hames.Session(cwd=world.project, env=world.env, **model, **options)


def test_planning_begins_in_mid_session_and_keeps_variables_and_jobs(world):
    serve = cell("job = bash('sleep 60', background=True, wake=False)")

    async def run():
        async with session(world, server) as opened:
            await opened.prompt("Go.")
            assert await opened.command("plan", "accept payments") == PLAN
            assert (world.project / "made").read_text() == "1"
            return await opened.accept_plan()

    check = cell("jobs[1].exit_code is None")
    with Server([serve, WRITE, "done", WRITE, PLAN, WRITE, check, "done"]) as server:
        result = asyncio.run(run())
    assert ((world.project / "made").read_text(), server.requests[-1].last) == ("3", "True")
    assert "`sleep 60`" in str([e for e in world.journal(result.session) if e["type"] == "notice"])


def test_a_prompts_schema_is_asked_for_once_its_plan_is_accepted(world):
    async def run():
        async with session(world, server, plan=True, on_question=lambda _: True) as opened:
            return await opened.prompt("Go.", returns=int)

    with Server([PLAN, "7"]) as server:
        assert asyncio.run(run()).value == 7
    assert ['"integer"' in each.last for each in server.requests] == [False, True]


def test_an_emptied_plan_does_not_accept_the_original(world):
    async def run():
        options = {"on_question": lambda _: hames.EditedPlan(" ")}
        async with session(world, server, plan=True, **options) as opened:
            await opened.prompt("Go.")

    with Server([PLAN, WRITE, "done"]) as server, pytest.raises(hames.UsageError, match="empty"):
        asyncio.run(run())
    assert len(server.requests) == 1


def test_a_callback_edits_the_plan_and_a_compaction_keeps_it(world):
    async def run():
        options = {"on_question": lambda asked: hames.EditedPlan(f"{asked.details} Then rest.")}
        async with session(world, server, plan=True, **options) as opened:
            return await opened.prompt("Go.")

    steps = iter([PLAN, cell("await compact.run()"), WRITE, "done"])
    with Server(lambda seen: next(steps) if seen.purpose == "turn" else "summary") as server:
        assert asyncio.run(run()).text == "done"
    assert f"the user accepted\n{PLAN} Then rest." in server.requests[-1].text
    assert (world.project / "made").exists()


@pytest.mark.slow
def test_a_trusted_server_runs_only_its_read_only_tools(world):
    assert world.hames("mcp", "add", "plain", "--", sys.executable, mcp_plain.__file__).code == 0
    calls = (f"await mcp.call_tool('plain', {tool!r})" for tool in ("echo", "bare"))
    marked, unmarked = world.cells(*calls, args=["--plan"])
    assert "fine" in marked and "fine" not in unmarked and "You are planning" in unmarked


PROJECTS = {
    "pytest -q -W error": {"test_a.py": "def test_a(tmp_path): (tmp_path / 'f').touch()\n"},
    "ruff check .": {"a.py": "x = 1\n"},
    "mypy a.py": {"a.py": "x: int = 1\n"},
    "cargo test --offline --lib": {
        "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "#[test]\nfn a() {}\n",
    },
    "npm test": {
        "package.json": '{"scripts": {"test": "node --test"}}',
        "a.test.js": "require('node:test')('a', () => {})",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("command", PROJECTS)
def test_checks_run_while_planning(world, command):
    world.env["PATH"] = f"{Path(sys.executable).parent}:{world.env['PATH']}"
    if not shutil.which(command.split()[0], path=world.env["PATH"]):
        pytest.skip(f"{command.split()[0]} is not installed")
    world.env |= {"npm_config_update_notifier": "false", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if (rustup := Path.home() / ".rustup").exists():
        world.env["RUSTUP_HOME"] = str(rustup)
    for name, text in PROJECTS[command].items():
        world.write(name, text)
    if command.startswith("cargo"):
        subprocess.run(
            ["cargo", "generate-lockfile", "--offline"], cwd=world.project, env=world.env
        )
    code = f"r = await bash({command!r}); print(r.output, r.exit_code)"
    (output,) = world.cells(code, args=["--plan"])
    assert output.endswith(" 0") and "denied" not in output, output
