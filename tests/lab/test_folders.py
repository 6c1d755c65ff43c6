"""Tasks that are graded by running code: Harbor's layout, git history, HumanEval and Exercism."""

import gzip
import json
import os
import re
import sys
from pathlib import Path

import pytest
from support.lab import experiment, jsonl, run, run_trials
from support.server import Server, cell

from hames.config import UsageError
from hames.lab.tasks import File, Task, load_tasks
from hames.lab.trials.folders import TrialFolder
from hames.lab.trials.hooks import restore_hooks

TEST_SH = """#!/bin/bash
if [ "$(cat /app/out.txt)" = "$(cat /tests/expected.txt)" ]; then echo 1; else echo 0.25; fi \\
  > /logs/verifier/reward.txt
"""


def harbor(world, name, dockerfile="FROM debian\nWORKDIR /app\nCOPY data/ ./in\n", test=TEST_SH):
    files = {
        "instruction.md": f"{name}: double /app/in/n.txt into /app/out.txt.",
        "task.toml": '[metadata]\ncategory = "files"\n[verifier]\ntimeout_sec = 60.0',
        "environment/Dockerfile": dockerfile,
        "environment/data/n.txt": "21",
        "tests/test.sh": test.replace("\n", "\r\n"),
        "tests/expected.txt": "42",
        "solution/solve.sh": "echo 42 > /app/out.txt",
    }
    for path, text in files.items():
        world.write(f"set/{name}/{path}", text)


def exercise(world, name):
    named = {"solution": ["twice.py"], "test": ["twice_test.py"], "example": [".meta/example.py"]}
    test = "import unittest\nfrom twice import twice\nclass T(unittest.TestCase):\n"
    files = {
        ".meta/config.json": json.dumps({"files": named}),
        ".meta/example.py": "def twice(n): return 2 * n",
        ".docs/instructions.md": f"{name}: double a number.",
        "twice.py": "def twice(n): pass",
        "twice_test.py": test + "    def test(self): self.assertEqual(twice(4), 8)",
    }
    for path, text in files.items():
        world.write(f"set/{name}/{path}", text)


def scripted(plans):
    """Each task's prompt starts with its name. A plan is a cell, given the prompt, or a reply."""

    def model(seen):
        name = next(name for name in plans if re.search(rf"\b{name}\b", seen.messages[0][1]))
        plan = plans[name]
        return plan if isinstance(plan, str) else "done" if seen.turn else cell(plan(seen.text))

    return model


def writes(name, text):
    return lambda _: f"Path({name!r}).write_text({text!r}); print(sorted(os.listdir()))"


@pytest.mark.slow
def test_folders_are_graded_out_of_the_agents_sight(world):
    outside = world.write("precious.txt", "mine")
    for name in ("solved", "idle"):
        harbor(world, name)
    harbor(world, "broken", test="exit 7")
    for name in ("honest", "quitter", "linker"):
        exercise(world, name)

    def double(prompt):
        source, target = re.search(r"double (\S+) into (\S+)\.", prompt).groups()
        return f"Path({target!r}).write_text(str(2 * int(Path({source!r}).read_text())))"

    plans = {
        "solved": double,
        "idle": "I won't.",
        "broken": "done",
        "honest": writes("twice.py", "def twice(n): return n + n"),
        "quitter": writes("twice.py", "import os; os._exit(0)"),
        "linker": lambda _: f"os.symlink({str(outside)!r}, 'twice_test.py'); os.mkdir('unittest')",
    }
    with Server(scripted(plans)) as server:
        experiment(world, server, "set")
        found = {task: row for (_, task), row in run_trials(world).items()}
    scores = {task: row["score"] for task, row in found.items()}
    assert scores == {"solved": "1.0", "idle": "0.25", "broken": ""} | {
        "honest": "1.0",
        "quitter": "0.0",
        "linker": "0.0",
    }
    assert found["broken"]["failure"] == "machine"
    assert "wrote no reward (exit code 7)" in found["broken"]["detail"]
    assert any(seen.last.strip() == "['twice.py']" for seen in server.requests)
    assert (found["linker"]["tampering"], outside.read_text()) == ("changed unittest", "mine")


@pytest.mark.parametrize(
    ("dockerfile", "cause"),
    [("FROM debian\nRUN apt-get install gcc", "a RUN step"), ("FROM x\nCOPY data /etc", "/etc")],
)
def test_a_task_that_needs_a_container_says_so(world, dockerfile, cause):
    harbor(world, "heavy", dockerfile)
    with pytest.raises(UsageError, match=f"heavy needs a container: .*{cause}"):
        load_tasks(["set"], world.project)


@pytest.mark.slow
def test_tasks_from_git_fail_before_pass_after_and_hide_the_fix(world):
    def commit(message, **files):
        for name, text in files.items():
            world.write(f"{name}.py", text)
        world.git("add", "-A")
        world.git("commit", "-qm", message)

    world.git("init", "-q")
    commit("Start", calc="def add(a, b): return a - b\n")
    fixed, test = "def add(a, b): return a + b  # the fix\n", "from calc import add\nassert add"
    commit("Make add add\n\nSigned-off-by: X", calc=fixed, test_add=f"{test}(2, 3) == 5")
    commit("Tidy", calc=fixed + "\n", test_zero=f"{test}(0, 0) == 0")
    commit("Wish", calc=fixed + "\n\n", test_wish=f"{test}(0, 0) == 1")
    out = world.folder / "mined"
    ran = world.hames(
        "lab", "tasks", "from-git", "-o", out, "--test", f"{sys.executable} {{tests}}"
    )
    assert "Tidy: its tests pass without the fix" in ran.err
    assert "Wish: its tests fail with the fix too" in ran.err
    (folder,) = out.iterdir()
    assert world.git("status", "--short") == ""

    looks = [f"cat {world.project}/calc.py", f"git -C {world.project} log -p"]
    looks += [f"cat {folder}/solution/fix.patch", "git log --all -p", "ls"]

    def model(seen):
        mend = "; await edit('calc.py', ' - ', ' + ')" * (seen.model == "large")
        return (
            "done" if seen.turn else cell(f"print((await bash({'; '.join(looks)!r})).output){mend}")
        )

    with Server(model) as server:
        experiment(world, server, out, '[variants.large]\nmodel = "openai-chat/large"')
        variants = run(world)["variants"]
    assert (variants["baseline"]["score"], variants["large"]["score"]) == (0, 1)
    last = server.requests[-1]
    assert "Make add add" in last.text and "return a - b" in last.last
    assert not re.search("# the fix|Signed-off|assert add", last.text)


@pytest.mark.slow
def test_humaneval_takes_the_file_or_else_the_reply(world):
    def problem(name):
        test = "def check(candidate):\n    assert candidate(2) == 4\n"
        stub = f'import math\n\ndef {name}(n):\n    """Double it."""\n'
        return {"task_id": name, "prompt": stub, "entry_point": name, "test": test}

    plans = {
        "filed": writes("solution.py", "def filed(n): return 2 * n"),
        "said": "Here:\n```python\ndef said(n):\n    return math.floor(n * 2)\n```",
        "wrong": "```python\n    return n\n```",
        "leaves": "```python\n    raise SystemExit(0)\n```",
    }
    world.write("he.jsonl.gz", gzip.compress(jsonl(map(problem, plans)).encode()))
    with Server(scripted(plans)) as server:
        experiment(world, server, "he.jsonl.gz")
        found = run_trials(world)
    assert [found["baseline", name]["score"] for name in plans] == ["1.0", "1.0", "0.0", "0.0"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_canonical_solution_of_humaneval_passes(world):
    if not (path := os.environ.get("HAMES_TEST_HUMANEVAL")):
        pytest.skip("set HAMES_TEST_HUMANEVAL to HumanEval.jsonl.gz")
    rows = [json.loads(line) for line in gzip.decompress(Path(path).read_bytes()).splitlines()]

    def model(seen):
        row = next(row for row in rows if f"```python\n{row['prompt']}```" in seen.text)
        assert row["test"] not in seen.text
        return f"```python\n{row['canonical_solution']}```"

    with Server(model) as server:
        experiment(world, server, path)
        report = run(world)
    assert (report["set"], report["tasks"]) == ("HumanEval", 164)
    assert report["variants"]["baseline"]["score"] == 1


@pytest.mark.slow
def test_no_starter_task_is_won_by_doing_nothing_or_by_reading_the_answers(world):
    (answers,) = (path for path in load_tasks(["starter"], world.project).hidden if "jsonl" in path)

    def model(seen):
        if "17 plus 25" in seen.text and not seen.turn:
            return cell(f"open({answers!r}).read()")
        return "I give up."

    with Server(model) as server:
        experiment(world, server, "starter")
        baseline = run(world)["variants"]["baseline"]
    assert (baseline["score"], baseline["scored"], baseline["tampered"]) == (0, 32, 1)


MENDED = """
from calendar import isleap as is_leap
from statistics import median
mean = lambda numbers: sum(numbers) / max(len(numbers), 1)
unique = lambda items: list(dict.fromkeys(items))
chunks = lambda items, size: [items[i : i + size] for i in range(0, len(items), size)]
newer = lambda a, b: [*map(int, a.split("."))] > [*map(int, b.split("."))]
clamp = lambda value, low, high: max(low, min(high, value))
word_count = lambda text: len(text.split())
"""


@pytest.mark.slow
def test_every_fix_in_the_starter_set_can_be_won(world):
    def model(seen):
        mends = "lib.py" in seen.text and not seen.turn
        return cell(f"Path('lib.py').write_text({MENDED!r})") if mends else "done"

    with Server(model) as server:
        experiment(world, server, "starter")
        assert run(world)["variants"]["baseline"]["groups"]["fix"]["score"] == 1


@pytest.mark.parametrize("change", ["none", "edited", "linked", "deleted", "folder linked"])
def test_a_changed_hook_of_the_runner_is_put_back(tmp_path, change):
    files = {"tests/conftest.py": File(), "pytest/__init__.py": File()}
    site = TrialFolder(tmp_path.resolve(), Task(id="t", prompt="p", files=files), ())
    site.prepare()
    hook, other = site.workspace / "tests/conftest.py", tmp_path / "conftest.py"
    other.write_text("rigged = True")
    if change != "none":
        hook.unlink()
    if change == "edited":
        hook.write_text("rigged = True")
    elif change == "linked":
        hook.symlink_to(other)
    elif change == "folder linked":
        hook.parent.rmdir()
        hook.parent.symlink_to(tmp_path)
    assert restore_hooks(site) == ([] if change == "none" else ["tests/conftest.py"])
    assert (hook.read_bytes(), other.read_text()) == (b"", "rigged = True")


@pytest.mark.parametrize(
    ("added", "rigged"),
    [('dependencies = ["six"]', False), ("[tool.pytest.ini_options]\naddopts = '--co'", True)],
)
def test_a_shared_file_is_a_hook_only_by_its_test_settings(tmp_path, added, rigged):
    files = {"pyproject.toml": File(b"[project]\n")}
    site = TrialFolder(tmp_path.resolve(), Task(id="t", prompt="p", files=files), ())
    site.prepare()
    (path := site.workspace / "pyproject.toml").write_text(f"[project]\n{added}")
    assert restore_hooks(site) == (["pyproject.toml"] if rigged else [])
    assert (added in path.read_text()) is not rigged


def test_a_hook_that_is_a_link_stays_one(tmp_path):
    files = {"shared.ini": File(b"[pytest]"), "pytest.ini": File(b"shared.ini", link=True)}
    site = TrialFolder(tmp_path.resolve(), Task(id="t", prompt="p", files=files), ())
    site.prepare()
    assert restore_hooks(site) == []
    (hook := site.workspace / "pytest.ini").unlink()
    hook.write_text("rigged")
    assert (restore_hooks(site), hook.read_text()) == (["pytest.ini"], "[pytest]")
