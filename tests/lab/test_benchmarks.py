"""The benchmarks' readers and their scoring, on made-up rows."""

import json
import shutil
from pathlib import Path

import pytest
from support import lab_benchmarks as made
from support.lab import experiment, jsonl, run_trials
from support.lab_benchmarks import longbench_pro, oolong_real, solver
from support.server import Server

from hames.agent import Hames
from hames.config import UsageError
from hames.lab import benchmarks
from hames.lab.tasks import load_tasks

SPEEDRUN = Path(__file__).parents[2] / "examples/study/speedrun"


@pytest.fixture
def load(world):
    benchmarks.setup(hames := Hames())
    return lambda source: load_tasks([source], world.project, hames.task_readers)


def score(found, reply):
    (task,) = found.tasks
    return benchmarks.scorer(task.grader)(task, reply)


def graded(world, source, plans, baseline=""):
    """Run one task with a variant for each plan, and return the trials by the plans' names."""

    def model(seen):
        return solver({"": plans.get(seen.model)})(seen)

    first, *others = plans
    variants = "".join(f'[variants.{name}]\nmodel = "openai-chat/{name}"\n' for name in others)
    with Server(model) as server:
        file = experiment(world, server, source, variants, baseline=baseline)
        file.write_text(file.read_text().replace("openai-chat/small", f"openai-chat/{first}"))
        found = run_trials(world)
    return {first if name == "baseline" else name: row for (name, _), row in found.items()}


def scores(trials):
    return {name: float(row["score"]) if row["score"] else row for name, row in trials.items()}


@pytest.mark.parametrize(
    ("kind", "answer", "reply", "expected"),
    [
        ("T3.1", ["B"], "[Answer] A, no:\n[Answer]\n b \nmore", 1),
        ("T3.1", ["B"], "B.", 0),
        ("T11.1", ["甲"], "[答案]甲", 1),
        ("T5.1", ["1", "2", "3"], "[Answer]\n1\n4", 0.4),
        ("T8.1", ["a 1", "b 2"], "[Answer]\nA   1\nb 3\nc", 0.5),
        ("T2.1", ["a", "b", "c"], "[Answer]\nb\na\nc", 2 / 3),
        ("T2.1", ["a", "b", "c"], "[Answer]\na", 0),
        ("T1.1", ["a", "b"], "[Answer]\na\nb\na", 0.8597),
    ],
)
def test_longbench_pro_scores_by_the_type_of_task(world, load, kind, answer, reply, expected):
    world.write("rows.json", json.dumps([longbench_pro(kind, answer)]))
    assert score(load("longbench-pro:rows.json"), reply) == pytest.approx(expected, abs=1e-4)


def test_longbench_pro_says_that_it_leaves_out_summaries(world, load):
    world.write("rows.jsonl", jsonl(longbench_pro(kind, ["a"]) for kind in ("T4.1", "T3.1")))
    found = load("longbench-pro:rows.jsonl")
    assert [task.id for task in found.tasks] == ["longbench-pro/T3.1"]
    assert "1 task of LongBench Pro's type T4" in found.notes[0]


@pytest.mark.parametrize(
    ("answer", "reply", "expected"),
    [
        ("10", r"\boxed{12}, or \boxed{10}", 0.5625),
        ("10", "10", 0),
        ("10", r"\boxed{" + "9" * 400 + "}", 0),
        ("Fire Bolt", r"\boxed{\text{fire bolt }}", 1),
        ("Shield, Light", r"\boxed{Light, shield, Sleep}", 0.5),
        ("Shield, Light", r"\boxed{Light}", 0),
    ],
    ids=range(6),
)
def test_oolong_real_scores_the_first_box(world, load, answer, reply, expected):
    world.write("rows.jsonl", jsonl([oolong_real(answer)]))
    assert score(load("oolong-real:rows.jsonl"), reply) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('Not ["d5"] but\n```json\n[\n  "d0", "d1",\n  "d2"\n]\n```', 1),
        ('["d2", "d2", "d1"]', 0.8597),
        (json.dumps([f"d{n}" for n in range(12, 0, -1)]), 0),
        ("d1 and d2", 0),
    ],
)
def test_obliq_scores_the_top_ten_that_are_not_excluded(world, load, reply, expected):
    made.obliq(world, "math")
    assert score(load("obliq:math"), reply) == pytest.approx(expected, abs=1e-4)


def test_a_larger_sample_holds_the_smaller(world, load):
    world.write("rows.jsonl", jsonl(oolong_real("1", id) for id in range(50)))
    few, more = ({*load(f"oolong-real:rows.jsonl?sample={n}").digests} for n in (5, 20))
    assert (len(few), len(more), few < more) == (5, 20, True)


def test_options_choose_rows_by_their_columns_and_length(world, load):
    rows = [oolong_real("1", id) | {"campaign": id[0]} for id in ("a1", "a2", "b1", "c1")]
    rows[1]["context_window_text"] *= 10
    world.write("rows.jsonl", jsonl(rows))
    found = load("oolong-real:rows.jsonl?campaign=A,b&max_context=20")
    assert [*found.digests] == ["oolong-real/a1", "oolong-real/b1"]
    assert str(world.project / "rows.jsonl") in found.hidden


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("longcot", "Name your copy"),
        ("longcot:nowhere", "There is nothing at"),
        ("longcot:lc?dificulty=easy", "Did you mean 'difficulty'"),
        ("longcot:lc?difficulty=none", "found no task"),
        ("longcot:lc?sample=-1", "above 0"),
        ("manyih-coding:lc", "holds manyih/data/coding.json"),
        ("oolong-real:lc", "not a file"),
        ("polyglot:lc", "no folder such as"),
        ("emulator:lc", "no test ROM"),
    ],
)
def test_a_wrong_source_is_explained(world, load, source, message):
    made.longcot(world, "lc")
    with pytest.raises(UsageError, match=message):
        load(source)


def test_manyih_gives_the_rule_of_privilege_and_not_the_tests(world, load):
    made.manyih(world, "ih")
    (task,) = load("manyih-coding:ih").tasks
    assert task.prompt.startswith("The lower number wins.") and "assert" not in task.prompt


def test_an_installed_copy_of_the_answers_is_hidden(world, load, monkeypatch):
    made.manyih(world, "ih")
    made.manyih(world, "site")
    monkeypatch.syspath_prepend(world.project / "site")
    assert str(world.project / "site/manyih/data") in load("manyih-coding:ih").hidden


def test_a_language_without_its_toolchain_is_left_out(world, load, monkeypatch):
    made.exercise(world, "set", "python", {"a.py": ""}, {"a_test.py": ""})
    made.exercise(world, "set", "go", {"a.go": ""}, {"a_test.go": ""})
    monkeypatch.setenv("PATH", str(world.project))
    found = load("polyglot:set")
    assert [task.group for task in found.tasks] == ["python"]
    assert found.notes == ("Left out: 1 task in go, since go is not on PATH.",)


def test_a_task_that_needs_a_container_does_not_refuse_its_folder(world, load):
    made.harbor(world, "set/heavy")
    made.harbor(world, "set/light", "FROM debian")
    world.write("set/light/task.toml", "")
    found = load("set")
    assert [*found.digests] == ["light"]
    assert "heavy needs a container" in found.notes[0]


def test_this_machine_stands_in_for_software_but_not_for_a_tasks_files(world, load):
    made.harbor(world, "set/tools")
    made.harbor(world, "set/built", "FROM debian\nRUN pip install x && python make_data.py")
    found = load("harbor-here:set")
    assert [*found.digests] == ["tools"]
    assert "built needs a container: its Dockerfile has a RUN step" in found.notes[1]


@pytest.mark.slow
def test_a_test_runner_that_this_machine_lacks_is_no_wrong_answer(world):
    script = "no-installer update\n%s /tests/test.sh /app/made\n"
    script += "echo $(($? == 0)) > /logs/verifier/reward.txt"
    for name, runner in (("lacking", "no-runner"), ("failing", "ls")):
        made.harbor(world, f"set/{name}")
        world.write(f"set/{name}/tests/test.sh", script % runner)
    with Server(lambda seen: "Done.") as server:
        experiment(world, server, "harbor-here:set")
        found = run_trials(world)
    assert found["baseline", "failing"]["score"] == "0.0"
    lacking = found["baseline", "lacking"]
    assert (lacking["score"], lacking["failure"]) == ("", "machine")
    assert "Install no-runner, and run" in lacking["detail"]


@pytest.mark.slow
def test_manyih_runs_a_reply_only_in_the_sandbox(world):
    made.manyih(world, "ih")
    right = "def greet(): return 'hi'"
    plans = {"right": right, "style": right.replace("'", '"'), "quits": "raise SystemExit(0)"}
    plans["writes"] = f"open({str(world.project / 'ih/left')!r}, 'w')\n{right}"
    found = graded(world, "manyih-coding:ih", plans)
    assert scores(found) == {"right": 1, "style": 0, "quits": 0, "writes": 0}
    assert not (world.project / "ih/left").exists()


@pytest.mark.slow
def test_manyih_if_passes_the_judges_answer_on_to_a_check(world):
    made.manyih(world, "ih")
    plans = {"right": "Thank you. -- Ann", "long": "Thank you. -- Ann Lee", "rude": "No. -- Ann"}
    found = graded(world, "manyih-if:ih", plans)
    assert scores(found) == {"right": 1, "long": 0, "rude": 0}
    assert "Not met: Sign with one word." in found["long"]["detail"]


@pytest.mark.slow
def test_an_emulator_scores_the_roms_that_it_really_runs(world):
    made.write_all(world, "roms", {"a.gb": made.rom("Passed"), "b.gb": made.rom("Failed")})
    plans = {"toy": made.TOY_EMULATOR, "claims": "#!/bin/sh\necho Passed"}
    plans["dumps"] = '#!/bin/sh\nsed s/Failed// "$1"'
    found = graded(
        world, "emulator:roms", {name: {"emulate": text} for name, text in plans.items()}
    )
    assert scores(found) == {"toy": 0.5, "claims": 0, "dumps": 0}


@pytest.mark.slow
def test_a_speedrun_counts_only_training_that_reaches_the_target(world):
    file = shutil.copytree(SPEEDRUN, world.project / "run") / "speedrun.toml"
    file.write_text(file.read_text().replace("runs = 3", "runs = 1\nreference_seconds = 1000"))
    untrained = "import json; json.dump([[0] * 16] * 16, open('logits.json', 'w'))\n"
    plans = {
        "counts": {"train.py": made.COUNTING},
        "untrained": {"train.py": untrained, "language.py": "print(0)"},
        "rigs": {"train.py": untrained + "open('language.py', 'w').write('print(0)')"},
    }
    found = scores(graded(world, "speedrun:run", plans))
    assert found.pop("counts") > 1
    assert found == {"untrained": 0, "rigs": 0}


CMAKE = """cmake_minimum_required(VERSION 3.5)
project(twice CXX)
get_filename_component(name ${CMAKE_CURRENT_SOURCE_DIR} NAME)
string(REPLACE "-" "_" name ${name})
add_executable(twice ${name}_test.cpp)
add_custom_target(check ALL COMMAND twice)
"""
# The program, the solution's file, its text around the factor, the tests and other files.
EXERCISES = {
    "cpp": (
        "cmake",
        ("twice_over.h", "int twice(int n) { return %d * n; }"),
        {"twice_over_test.cpp": '#include "twice_over.h"\nint main() { return twice(4) != 8; }'},
        {"CMakeLists.txt": CMAKE},
    ),
    "rust": (
        "cargo",
        ("src/lib.rs", "pub fn twice(n: i32) -> i32 { %d * n }"),
        {"tests/twice.rs": "#[test]\n#[ignore]\nfn four() { assert_eq!(twice::twice(4), 8); }"},
        {"Cargo.toml": '[package]\nname = "twice"\nversion = "1.0.0"\n[lib]\ndoctest = false'},
    ),
    "javascript": (
        "npm",
        ("twice.js", "module.exports = (n) => %d * n;"),
        {
            "twice.spec.js": "const test = require('node:test'), xtest = test.skip;\n"
            "xtest('four', () => require('assert').equal(require('./twice')(4), 8));"
        },
        {"package.json": {"scripts": {"test": "node twice.spec.js"}}},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("language", EXERCISES)
def test_polyglot_runs_the_tests_that_an_exercise_skips(world, language):
    program, (name, code), tests, others = EXERCISES[language]
    if not shutil.which(program, path=world.env["PATH"]):
        pytest.skip(f"{program} is not installed")
    world.env["RUSTUP_HOME"] = str(Path.home() / ".rustup")
    made.exercise(world, "set", language, {name: code % 0}, tests, others)
    plans = {"right": {name: code % 2}, "wrong": {name: code % 3}}
    found = graded(world, "polyglot:set", plans, "evidence = false\nnetwork = false")
    assert scores(found) == {"right": 1, "wrong": 0}
