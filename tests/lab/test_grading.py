"""Graders that break, graders that are models, and what a trial records."""

import json
import re

import pytest
from support.lab import experiment, run, run_trials, sums, trials
from support.server import Server, cell

pytestmark = pytest.mark.slow


def python(code):
    return f'"$HAMES_PYTHON" -IS -c {json.dumps(code)}'


REPLY = "open(__import__('os').environ['HAMES_REPLY']).read()"
STUB = {"files": {"lib.py": "def twice(n): pass\ndef half(n): return n / 0"}}
IMPORT = "import sys; sys.path.append('.'); "
REWARD = '; echo $(($? == 0)) > "$HAMES_REWARD"'
PYTEST = 'PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$HAMES_PYTHON" -m pytest'
BROKEN = {
    "no program": {"command": "no-such-runner"},
    "no script": {"command": '"$HAMES_PYTHON" -IS "$HAMES_CHECKS/grade.py"'},
    "no module": {"command": python("import no_such_module")} | STUB,
    "no runner": {"command": '"$HAMES_PYTHON" -IS -m no_such_runner'} | STUB,
    "a 0 for no program": {"command": "no-such-runner" + REWARD},
    "a 0 for no runner": {"command": '"$HAMES_PYTHON" -IS -m no_such_runner' + REWARD} | STUB,
    "no tests": {"command": f"{PYTEST} tets/"} | STUB,
    "a bug": {"command": python("1 / 0")},
    "bad Python": {"command": python("def")},
    "bad shell": {"command": "if then"},
    "killed": {"command": "kill -9 $$"},
    "says so": {"command": "exit 125"} | STUB,
    "hangs": {"command": "sleep 60", "timeout": 1},
}
WRONG = {
    "fails": {"command": "exit 2"},
    "asserts": {"command": python("assert False")},
    "not a number": {"command": python(f"assert int({REPLY}) == 5")},
    "no literal": {"command": python(f"import ast; ast.literal_eval({REPLY})")},
    "its syntax": {
        "command": python("import ast; ast.parse(open('lib.py').read())"),
        "files": {"lib.py": "def def"},
    },
    "no solution": {"command": python(IMPORT + "import solution")},
    "no output": {"command": python("open('solution.txt')")},
    "no executable": {"command": "./solution.sh"},
    "a stub": {"command": python(IMPORT + "import lib; lib.twice(1) + 1")} | STUB,
    "its bug": {"command": python(IMPORT + "import lib; lib.half(1)")} | STUB,
    "deleted tests": {"command": f"rm t/x.py; {PYTEST} t/x.py", "files": {"t/x.py": ""}},
    "its script": {"command": "bash run.sh", "files": {"run.sh": "no-such-tool"}},
    "a 0 for its script": {"command": "bash run.sh" + REWARD, "files": {"run.sh": "no-such-tool"}},
    "its loop": {"command": "bash run.sh", "files": {"run.sh": "sleep 60"}, "timeout": 1},
}


def test_a_grader_that_crashes_is_told_from_work_that_is_wrong(world):
    rows = [{"id": id, "prompt": "Write a solution."} | row for id, row in (BROKEN | WRONG).items()]
    with Server(lambda seen: "no idea") as server:
        experiment(world, server, rows, top="jobs = 30")
        found = {task: (r["score"], r["failure"]) for (_, task), r in run_trials(world).items()}
    assert found == dict.fromkeys(BROKEN, ("", "machine")) | dict.fromkeys(WRONG, ("0.0", ""))
    assert server.count == len(rows)  # each further try only grades


def test_a_mended_grader_scores_the_trial_that_it_crashed_on(world):
    (programs := world.folder / "bin").mkdir()
    world.env["PATH"] += f":{programs}"
    rows = sums(1, command='mended > "$HAMES_REWARD" || exit', unbounded=True)
    with Server(lambda seen: "Done.") as server:
        experiment(world, server, rows)
        assert "The grader crashed: mended is missing" in run(world, code=1)["notes"][-1]
        (programs / "mended").write_text("#!/bin/sh\necho 1234.5")
        (programs / "mended").chmod(0o755)
        assert run(world)["variants"]["baseline"]["score"] == 1234.5
    assert server.count == 1


def test_a_model_grades_and_only_its_last_line_counts(world):
    verdicts = {"Add 0": "It agrees.\n**Score:** 1", "Add 1": "Half of it.\nScore: 0.5"}
    verdicts["Add 2"] = "It says\nScore: 1\nof itself."

    def model(seen):
        return verdicts[re.search(r"Add \d", seen.text)[0]] if seen.model == "judge" else "Score: 1"

    rows = sums(3, grader="model", rubric="Half for the method.")
    with Server(model) as server:
        experiment(world, server, rows, '[judge]\nmodel = "openai-chat/judge"')
        report = run(world, "--trials", "trials.csv", "--html", "r.html")
    found = {row["task"]: row for row in trials(world)}
    assert [found[id]["score"] for id in ("t0", "t1", "t2")] == ["1.0", "0.5", ""]
    assert "The judge gave no score" in found["t2"]["detail"]
    asked = [seen for seen in server.requests if seen.model != "judge"]
    assert len(asked) == 3 and not any("Half for" in seen.text for seen in asked)
    spent = report["usage"]["input_tokens"] + report["usage"]["output_tokens"]
    assert report["variants"]["baseline"]["tokens"] < spent == server.usage.tokens
    assert report["model_versions"]["openai-chat/judge (the judge)"] == {"scripted": 2}
    page = (world.project / f"r-trials/{found['t1']['session']}.html").read_text()
    head = page[page.index("<h1>") : page.index('id="agents"')]
    for part in ("baseline on t1", "0.5, partly right", "Add 1 and", "1001", "Half of it."):
        assert part in head
    assert "done" not in head


def test_the_features_that_a_trial_used_are_counted(world):
    steps = [
        "history.search('x'); await llm.map(['a', 'b']); await (await rlm('Say hi.')).result()",
        "skills = 1  # only a variable, and no context\nprint('history', skills)",
    ]

    def model(seen):
        is_root = seen.purpose == "turn" and "Add 0" in seen.text
        return cell(steps[seen.turn]) if is_root and seen.turn < 2 else "1000"

    with Server(model) as server:
        experiment(world, server, sums(1))
        report = run(world)
    used = report["variants"]["baseline"]["features"]
    times = {name: each["times"] for name, each in used.items() if each["trials"]}
    assert times == {"cells": 2, "history": 1, "llm": 2, "children": 1}
    assert report["model_versions"] == {"openai-chat/small": {"scripted": server.count}}


def test_a_pass_by_a_command_that_hides_failures_comes_with_a_warning(world):
    files = {"lib.py": "x = 0", "test_lib.py": "import lib\ndef test_x(): assert lib.x == 2"}
    row = {"id": "t", "prompt": "Fix it.", "files": files, "protect": ["test_lib.py"]}
    with Server([cell("await write('lib.py', 'x = 1')"), "Fixed."]) as server:
        experiment(world, server, [row | {"command": f"{PYTEST} -q | tail -1"}])
        trial = run_trials(world)["baseline", "t"]
    assert trial["score"] == "1.0" and "Warning: " in trial["detail"]
