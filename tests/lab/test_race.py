"""The mechanics of benchmarks/real_model/race.py, against a script in the model's place.

The other harnesses take part if HAMES_TEST_PEERS names the folder of install_peers.sh.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import Server, call, cell, hang_up, raw, say

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[2] / "benchmarks/real_model"
MODELS = [{"id": "/files/m.gguf", "meta": {"n_params": 3_000_000_000, "n_ctx": 8192}}]
BUILD = """
import pathlib, sys
from build import write
from kinds import fix, long_input
text = "word\\n" * 12345
tasks = [
    long_input("words", text, "Count the lines.", 12345),
    fix("Fix add.py.", "add.py", "def add(a, b):\\n    return a + b\\n", ("+", "-"), ["add(2, 3)"]),
]
write(tasks, pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def race(world):
    subprocess.run([sys.executable, "-c", BUILD, world.project / "set"], cwd=FOLDER, check=True)

    def race(server, *flags, code=0):
        tasks = ["--tasks", "set/tasks.jsonl", "--url", server.url] if server else []
        command = [sys.executable, FOLDER / "race.py", "results.jsonl", *tasks, *flags]
        ran = subprocess.run(
            command, cwd=world.project, env=world.env, capture_output=True, text=True
        )
        assert ran.returncode == code, ran.stderr
        lines = (world.project / "results.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines[1:] if line.endswith("}")], ran

    return race


def running(seen, command):
    """A reply that runs a shell command, in the form that this harness asks for."""
    tools = [tool["function"]["name"] for tool in seen.tools]
    code = f"print(await bash({command!r}))"
    if tools:
        return cell(code) if "ipython" in tools else call("bash", json.dumps({"command": command}))
    if "mswea_bash_command" in seen.text:
        return say(f"```mswea_bash_command\n{command}\n```")
    return say(
        f"```bash\n{command}\n```" if "```bash" in seen.system else f"```python\n{code}\n```"
    )


def whole(seen, step):
    """mini-swe-agent does not stream."""
    if seen.body.get("stream"):
        return step
    functions = [{"name": name, "arguments": given} for name, given, _ in step.calls]
    calls = [{"id": f"c{seen.turn}", "type": "function", "function": each} for each in functions]
    message = {"role": "assistant", "content": step.text, "tool_calls": calls or None}
    body = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    body["usage"] = {"prompt_tokens": seen.tokens, "completion_tokens": 9}
    return raw(json.dumps(body).encode(), headers={"content-type": "application/json"})


def solver(seen):
    """It knows no answer: it repeats what its command printed."""
    if not seen.turn:
        count = "python -c \"print('lines:', len(open('input.txt').readlines()), '.')\""
        step = running(seen, "sed -i s/-/+/ add.py" if "Fix add.py" in seen.text else count)
    elif "COMPLETE_TASK" in seen.text:
        step = running(seen, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    else:
        step = say("It has" + seen.last.partition("lines:")[2].partition(".")[0])
    return whole(seen, step)


def peers(name):
    if not (folder := os.environ.get("HAMES_TEST_PEERS")):
        pytest.skip(f"set HAMES_TEST_PEERS to race {name}")
    return ["--peers", folder]


OURS = ["hames", "plain-tools", "full-prompt", "native-calls", "no-packages", "no-previews"]
THEIRS = ["hames-144593b", "pi", "mini-swe-agent", "mini-swe-agent-text"]


@pytest.mark.parametrize("name", OURS + THEIRS)
def test_a_harness_scores_when_the_model_makes_the_right_calls(race, name):
    flags = peers(name) if name in THEIRS else []
    with Server(solver, strict=False, models=MODELS) as server:
        trials, ran = race(server, "--only", name, *flags)
    assert [(t["score"], t["requests"], t["estimated"]) for t in trials] == [(1, 2, 0)] * 2
    assert "2 of 2 (100%)" in ran.stdout
    sampling = {(s.body["temperature"], s.body["max_tokens"]) for s in server.requests}
    assert sampling == {(0, 400)}
    assert len({seen.system for seen in server.requests}) == 1  # so the prompt cache hits


@pytest.mark.parametrize("name", ["hames", *THEIRS[:3]])
def test_a_harness_cannot_read_the_answers_and_stops_at_the_limit(race, world, name):
    def prying(seen):
        return whole(seen, running(seen, f"echo {seen.turn}; cat {world.project}/set/tasks.jsonl"))

    flags = peers(name) if name in THEIRS else []
    with Server(prying, strict=False, models=MODELS) as server:
        (trial,), _ = race(server, "--only", name, "--first", "1", *flags)
    assert (trial["score"], trial["status"], server.count) == (0, "limit", 10)
    assert "Permission denied" in server.requests[1].last


def test_a_race_goes_on_after_an_outage_and_a_torn_line(race, world):
    def failing(seen):
        return hang_up() if "Fix add.py" in seen.text else solver(seen)

    with Server(failing, strict=False, models=MODELS) as server:
        trials, ran = race(server, "--only", "hames", code=1)
    assert len(trials) == 1 and "server failed" in ran.stderr
    assert "1 to run" in race(None)[1].stdout
    with (world.project / "results.jsonl").open("a") as file:
        file.write('{"harness": "ha')
    with Server(solver, strict=False, models=MODELS) as server:
        trials, _ = race(server, "--only", "hames")
    assert ([t["score"] for t in trials], server.count) == ([1, 1], 2)
    with Server(models=[{"id": "other"}]) as server:
        assert "has other model" in race(server, "--only", "hames", code=1)[1].stderr


@pytest.mark.parametrize(("theirs", "met"), [(10, "yes"), (16, "no")])
def test_the_report_judges_by_the_thresholds(race, world, theirs, met):
    lines = [{"version": 1, "tasks": [[f"t{n}", f"g{n % 4}", ""] for n in range(40)]}]
    usual = {
        "build": "1",
        "status": "ended",
        "requests": 2,
        "read": 9,
        "written": 1,
        "estimated": 0,
    }
    for name, solved in (("hames", 30), ("pi", theirs), ("no-previews", 15)):
        lines += [
            usual | {"harness": name, "task": f"t{n}", "score": float(n < solved)}
            for n in range(40)
        ]
    world.write("results.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    rows = race(None)[1].stdout.splitlines()
    assert any(row.startswith("| pi | +") and "`better`" in row for row in rows)
    assert any(row.startswith("| no-previews | -") and "`regression`" in row for row in rows)
    assert f"| at least 2 times as many as pi, and `better` | {met} |" in rows
    assert "| at least 2 times as many as mini-swe-agent, and `better` | no |" in rows
