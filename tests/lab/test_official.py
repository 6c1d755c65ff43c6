"""The real benchmarks' rows, scorers and reference solutions, with a scripted model.

HAMES_TEST_BENCHMARKS names a folder that is laid out as examples/study/README.md says. Two scorers
come from checkouts of abertsch72/oolong and caskcsg/longcontext in it. Some tests also need
`rdkit chess sympy pyboy pytrec-eval-terrier`.
"""

import ast
import json
import random
import re
import shutil
import sys
from itertools import product
from unittest.mock import MagicMock

import pytest
from support.lab import experiment, jsonl, run_trials
from support.lab_benchmarks import CONSTRAINTS, checkout, longbench_pro, oolong_real, solver
from support.server import Server

from hames.agent import Hames
from hames.lab import benchmarks
from hames.lab.tasks import load_tasks

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PYBOY = f"""#!{sys.executable}
import sys
from pyboy import PyBoy
machine = PyBoy(sys.argv[1], window="null", sound_emulated=False, cgb=False, log_level="CRITICAL")
machine.set_emulation_speed(0)
for _ in range(int(sys.argv[2]) // 20):
    machine.tick(20, False, False)
    print(machine._serial(), end="", flush=True)
if machine.memory[0xA001:0xA004] == [0xDE, 0xB0, 0x61]:
    print(bytes(machine.memory[0xA004:0xB000]).split(bytes(1))[0].decode())
"""


def scores(world, source, plans, baseline=""):
    """Give each plan to the task whose prompt holds its key, and return the scores by task."""
    with Server(solver({re.sub(r"\s+", " ", key).strip(): plans[key] for key in plans})) as server:
        experiment(world, server, source, baseline=baseline, top="jobs = 2")
        process = world.start("lab", "run", "lab.toml")
        process.communicate()  # this can take longer than a test's usual command
        trials = run_trials(world)
    for row in trials.values():
        print(row["task"], row["score"], row["detail"][-600:])
    return {task: float(row["score"] or "nan") for (_, task), row in trials.items()}


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_manyih_passes_reference_code_only_in_the_winning_styles(world, monkeypatch):
    monkeypatch.syspath_prepend(top := checkout("ManyIH"))
    from manyih.coding import evaluate

    def in_style(row, code):
        """Not `judge_response`, which disables much of `os` in the process that calls it."""
        try:
            ast.parse(code)
        except SyntaxError:
            return False
        styles = row["metadata"]["expected_styles"]
        return evaluate.evaluate_conflicting_styles(code, styles)["overall_passed"]

    def restyled(row):
        headers = ("", "# MIT License\n", "# Licensed under the Apache License, Version 2.0\n")
        for header, indent, quote in product(headers, ("    ", "  ", "\t"), ("'", '"')):
            yield header + re.sub("['\"]", quote, row["reference_code"].replace("    ", indent))

    right, wrong = {}, {}
    for row in json.loads((top / "manyih/data/coding.json").read_text())["data"]:
        passing = (code for code in restyled(row) if in_style(row, code))
        if len(right) < 10 and (code := next(passing, None)):
            right[row["id"]] = row["prompt"], {"solution.py": code}
        elif len(wrong) < 10 and not in_style(row, row["reference_code"]):
            wrong[row["id"]] = row["prompt"], {"solution.py": row["reference_code"]}
    assert len(right) == len(wrong) == 10
    source = f"manyih-coding:{top}?id={','.join(map(str, right | wrong))}"
    found = scores(world, source, dict((right | wrong).values()))
    assert found == {f"manyih-coding/{id}": id in right for id in right | wrong}


def test_manyihs_own_evaluator_hears_the_labs_judge(world):
    shutil.copytree(checkout("ManyIH") / "manyih", world.project / "ih/manyih")
    unmet = [
        {"type": "llm_conditional_check", "exec": "Never."},
        {"type": "llm", "exec": "Extract"},
    ]
    constraints = [
        *CONSTRAINTS,
        {"evaluation": [unmet[0] | {"exec": "Extract, or not."}, unmet[1]]},
    ]
    plans = {"First": "Thank you. -- Ann", "Second": "Thank you. -- Ann Lee", "Third": "No. -- Ann"}
    rows = [
        {"input": [{"role": "user", "content": key}], "constraints": constraints} for key in plans
    ]
    world.write("ih/manyih/data/instruction_following.json", json.dumps(rows))
    found = scores(world, "manyih-if:ih", plans)
    assert found == {"manyih-if/1": 1, "manyih-if/2": 0, "manyih-if/3": 0}


@pytest.mark.parametrize("domain", ["chemistry", "chess", "cs", "logic", "math"])
def test_longcot_passes_the_right_answers(world, domain):
    top = checkout("longcot")
    rows = json.loads((top / f"src/data/{domain}/easy.json").read_text())["questions"]
    by_template = {}
    for row in rows[1:]:
        answer = row["answer"] if domain != "logic" else row["problem"].get("solution")
        if isinstance(answer, list) and domain == "math":
            answer = f"[{', '.join(answer)}]"
        if answer is not None:
            text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
            by_template.setdefault(row["problem"]["template"], (row, f"solution = {text}"))
    chosen = [*by_template.values(), (rows[0], "solution = [1]")]
    ids = [str(row["question_id"]) for row, _ in chosen]
    source = f"longcot:{top}?domain={domain}&difficulty=easy&question_id={','.join(ids)}"
    found = scores(world, source, {row["prompt"]: reply for row, reply in chosen})
    assert len(found) > 1
    assert found == {f"longcot/{domain}/easy/{id}": id != ids[-1] for id in ids}


def lab_scores(world, source, replies):
    benchmarks.setup(hames := Hames())
    tasks = load_tasks([source], world.project, hames.task_readers).tasks
    assert len(tasks) == len(replies)
    return {task.id: benchmarks.scorer(task.grader)(task, replies[task.id]) for task in tasks}


def official(path, monkeypatch, unused):
    """Load a scorer's file, without the libraries that only its other parts need."""
    for name in unused.split():
        monkeypatch.setitem(sys.modules, name, MagicMock())
    exec(path.read_text(), names := {})
    return names


def test_longbench_pro_scores_random_replies_as_its_own_code_does(world, monkeypatch):
    pytest.importorskip("pytrec_eval")
    modules = checkout("longcontext") / "LongBench-Pro/modules"
    metrics = official(modules / "utils.py", monkeypatch, "jieba rouge")
    table = re.search(
        r"(?s)task_metric_config.*?= (\{.*?\})", (modules / "evaluation.py").read_text()
    )
    chance, words = random.Random(0), ["a", "B", "c  d", "1 11", "11 1", "甲"]
    rows, replies, expected = [], {}, {}
    for kind, metric in ast.literal_eval(table[1]).items():
        for _ in range(100 if metric != "Summary" else 0):
            answer = chance.sample(words, chance.randint(1, 4))
            lines = chance.choices([*words, " b ", "C d", "", "other"], k=chance.randint(0, 5))
            reply = chance.choice(["", "[Answer]\n", "[Answer] a\n[Answer]", "[答案]"])
            rows.append(longbench_pro(kind.split()[0], answer, id=len(rows)))
            id = f"longbench-pro/{rows[-1]['id']}"
            replies[id] = reply + "\n".join(lines)
            expected[id] = metrics[metric](answer, replies[id])
    world.write("rows.jsonl", jsonl(rows))
    assert len(rows) == 2300
    assert lab_scores(world, "longbench-pro:rows.jsonl", replies) == pytest.approx(expected)


def test_oolong_real_scores_as_its_own_code_does(world, monkeypatch):
    path = checkout("oolong") / "src/eval/eval_helpers.py"
    names = official(path, monkeypatch, "litellm datasets jsonlines tiktoken dateutil transformers")
    values = ["4", " 7", "-1", "4.0", "1,000", "Fire Bolt", "fire bolt ", "a, b", "b,c,", "a, a"]
    forms = ["%s", r"\boxed{%s}", r"\boxed{\text{%s}}", r"\boxed{{%s}}", r"\boxed{%s} \boxed{4}"]
    rows, replies, expected = [], {}, {}
    for answer, value, form in product(values, values, forms):
        rows.append(row := oolong_real(answer, len(rows)) | {"context_window_id": 0})
        replies[id := f"oolong-real/{row['id']}"] = form % value
        expected[id] = names["dnd_process_response"](row, form % value, "")["score"]
    world.write("rows.jsonl", jsonl(rows))
    assert lab_scores(world, "oolong-real:rows.jsonl", replies) == pytest.approx(expected)


def test_obliq_scores_random_rankings_as_trec_eval_does(world):
    trec = pytest.importorskip("pytrec_eval")
    chance, documents = random.Random(0), [f"d{n}" for n in range(30)]
    queries = [f"q{n}" for n in range(200)]
    gains = {q: {d: chance.randint(0, 3) for d in chance.sample(documents, 12)} for q in queries}
    ranked = {q: chance.sample(documents, chance.randint(1, 15)) for q in queries}
    world.write("math/corpus.jsonl", jsonl({"_id": each, "text": "A"} for each in documents))
    world.write("math/queries.jsonl", jsonl({"_id": each, "text": "B"} for each in queries))
    lines = (f"{q}\t{d}\t{gain}\n" for q in queries for d, gain in gains[q].items())
    world.write("math/qrels.tsv", "query-id\tcorpus-id\tscore\n" + "".join(lines))
    run = {q: {d: -place for place, d in enumerate(ranked[q])} for q in queries}
    expected = trec.RelevanceEvaluator(gains, {"ndcg_cut.10"}).evaluate(run)
    found = lab_scores(world, "obliq:math", {f"obliq/math/{q}": json.dumps(ranked[q]) for q in run})
    assert found == pytest.approx({f"obliq/math/{q}": expected[q]["ndcg_cut_10"] for q in run})


def test_a_real_emulator_passes_the_roms_of_the_study(world):
    pytest.importorskip("pyboy")
    source = f"emulator:{checkout('gb-test-roms')}?roms=*/individual/*.gb,instr_timing/*.gb"
    found = scores(world, f"{source}&frames=1200", {"Write an emulator": {"emulate": PYBOY}})
    assert found == {"emulator/game-boy": 1}
