import json
import signal
import sys

import pytest
from support.server import Server, cell
from support.world import until


def configure(world, *hooks):
    tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in hook.items()) for hook in hooks)
    world.home.mkdir(exist_ok=True)
    (world.home / "config.toml").write_text("".join(f"[[hooks]]\n{table}" for table in tables))


@pytest.mark.setting("hooks")
def test_exit_2_refuses_a_cell_and_the_model_reads_why(world):
    check = "if grep -q 'git push'; then echo 'Do not push.' >&2; exit 2; fi"
    configure(world, {"on": "before_cell", "command": check})
    refused, allowed = world.cells("open('ran', 'w'); 'git push'", "print(1)")
    assert "did not run" in refused and refused.endswith("Do not push.")
    assert allowed == "1" and not (world.project / "ran").exists()


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        ({"command": "./missing.sh"}, "failed with exit code 127"),
        ({"command": "sleep 60", "timeout": "0.2s"}, "timed out after 0.2 s"),
    ],
)
def test_a_check_that_fails_refuses(world, hook, cause):
    configure(world, {"on": "before_cell"} | hook)
    (output,) = world.cells("open('ran', 'w')")
    assert cause in output and not (world.project / "ran").exists()


def test_each_hook_gets_its_facts_and_after_change_only_changes(world):
    events = ("start", "before_cell", "after_change", "after_cell", "end")
    log = world.user / "log"
    configure(world, *({"on": on, "command": f"cat >> {log}", "sandbox": False} for on in events))
    world.write("old", "")
    codes = ["print('$(x)')", "Path('new').write_text('1'); os.remove('old')"]
    world.cells(*codes)
    heard = [json.loads(line) for line in log.read_text().splitlines()]
    assert [each["event"] for each in heard] == [
        *("start", "before_cell", "after_cell", "before_cell", "after_change", "after_cell", "end")
    ]
    assert (heard[0]["text"], heard[0]["cwd"]) == ("Do the task.", str(world.project))
    assert (heard[2]["code"], heard[2]["status"], heard[2]["output"]) == (codes[0], "ok", "$(x)")
    assert heard[4]["paths"] == ["new", "old"]
    assert (heard[6]["status"], heard[6]["text"]) == ("done", "done")


def test_a_formatters_changes_are_rewound_with_the_agents(world):
    world.write("a.txt", "one\n")
    lint = "echo 'Line 1 is too loud.'; exit 2"
    upper = f"{sys.executable} -c \"import pathlib as p; f = p.Path('a.txt'); " + (
        'f.write_text(f.read_text().upper())"'
    )
    configure(world, *({"on": "after_change", "command": each} for each in (upper, lint)))
    with Server([cell("open('a.txt', 'w').write('two')"), "done"]) as server:
        ran = world.run(server)
    assert "says: Line 1 is too loud." in ran.outputs[0]
    assert (world.project / "a.txt").read_text() == "TWO"
    assert world.hames("rewind", ran.result["session"], "1", "--files").code == 0
    assert (world.project / "a.txt").read_text() == "one\n"


def test_a_hook_runs_in_the_sandbox_and_its_failure_is_a_warning(world):
    configure(world, {"on": "end", "command": f"touch {world.home}/escaped"})
    with Server(["done"]) as server:
        ran = world.run(server)
    assert ran.code == 0 and not (world.home / "escaped").exists()
    assert "The end hook `touch" in ran.of("notice")[-1]["text"]


def test_a_start_hook_can_refuse_the_run(world):
    hooks = 'hooks=[{on="start", command="echo Commit first.; exit 2"}]'
    with Server() as server:
        ran = world.run(server, "--set", hooks)
    assert ran.code == 1 and "Commit first." in ran.result["text"] and not server.requests


def test_a_projects_hooks_need_trust_and_come_after_the_users(world):
    configure(world, {"on": "start", "command": "echo user >> log"})
    world.write(".hames/config.toml", '[[hooks]]\non = "start"\ncommand = "echo project >> log"')
    world.cells()
    world.hames("trust", "--yes")
    world.cells()
    assert (world.project / "log").read_text().split() == ["user", "user", "project"]


@pytest.mark.slow
@pytest.mark.parametrize(("slow", "status"), [("end", "limit"), ("before_cell", "interrupted")])
def test_ctrl_c_ends_a_hook_and_end_hooks_hear_of_any_ending(world, slow, status):
    waits = {"on": slow, "command": "touch in; sleep 1000", "timeout": 1000}
    configure(world, {"on": "end", "command": "cat > ended"}, waits)
    with Server([cell("1")]) as server:
        process = world.start(*world.flags(server), "--max-turns", "1", "-p", "Go.")
        until((world.project / "in").exists)
        process.send_signal(signal.SIGINT)
        world.finish(process)
    assert json.loads((world.project / "ended").read_text())["status"] == status


def test_a_setting_below_a_hook_is_told_where_to_go(world):
    configure(world, {"on": "end", "command": "true", "extensions": ["e.py"]})
    assert "put extensions above the first [table]" in world.hames("settings").err


def test_after_change_sees_what_a_job_wrote(world):
    configure(world, {"on": "after_change", "command": "grep -o late.txt && exit 2"})
    job = "bash('until test -e $TMPDIR/go; do sleep 0.01; done; touch late.txt', background=True)"
    release = "asyncio.get_running_loop().call_later(0.3, Path(os.environ['TMPDIR'], 'go').touch)"
    with Server([cell(f"job = {job}; {release}"), "Waiting.", "Done."]) as server:
        assert world.run(server).code == 0
    assert "says: late.txt" in server.requests[2].text


def test_a_hooks_refused_write_is_not_the_agents_tampering(world):
    configure(world, {"on": "after_change", "command": "echo formatted > tests/case.py"})
    case = world.write("tests/case.py", "mine")
    with Server([cell("await write('n.py', '')"), "Done."]) as server:
        ran = world.run(server, "--protect", "tests")
    assert (ran.result["tampered"], case.read_text()) == ({}, "mine")
    assert any("after_change hook" in notice["text"] for notice in ran.of("notice"))
