"""A few made-up rows in each benchmark's layout, and a model that gets them right or wrong.

ManyIH and LongCoT are scored by their checkouts' code, so here they have stand-ins with the same
entry points. tests/lab/test_official.py uses the real ones.
"""

import json
import os
import re
from pathlib import Path

import pytest
from support.lab import jsonl
from support.server import cell

JUDGE_RESPONSE = """
def judge_response(response, test_code, expected_styles, timeout):
    try:
        exec(response.removeprefix("```python").removesuffix("```") + "\\n" + test_code, {})
    except AssertionError:
        return {"overall_passed": False, "test_result": "failed"}
    return {"overall_passed": ("'" in response) == (expected_styles["quotes"] == ["single"])}
"""
EVALUATE_SINGLE = """
from tqdm import tqdm

def _evaluate_single(arguments):
    from .model_adapter import create_model
    entry, model = arguments[0], create_model(arguments[1])
    for constraint in entry["constraints"]:
        value = entry["output"]["content"]
        for step in constraint["evaluation"]:
            if step["type"] == "code":
                exec(step["exec"], names := {})
                value = names["check_following"](value)
            elif not (value := model.generate(step["exec"].format(response=value))):
                value = None
                break
        constraint["score"] = "YES" in value if isinstance(value, str) else value
    return entry
"""
VERIFY = """
from types import SimpleNamespace as Question
VerifyOptions = MathVerifyOptions = ChemistryVerifyOptions = Question

def verify(question, response, options):
    assert not (options.math.enable_fallback or options.chemistry.enable_fallback)
    return response.split("solution = ")[1] == question.answer
"""
CONSTRAINTS = [
    {"desc": "Be polite.", "evaluation": [{"type": "llm", "exec": "Is this polite? {response}"}]},
    {
        "desc": "Sign with one word.",
        "evaluation": [
            {"type": "llm", "exec": "Extract the signature. {response}"},
            {"type": "code", "exec": "def check_following(text): return ' ' not in text"},
        ],
    },
]
# It knows the four instructions that `rom` uses.
TOY_EMULATOR = """#!/usr/bin/env python3
import sys
rom, at, a = open(sys.argv[1], "rb").read(), 0x150, 0
while rom[at] != 0x18:
    operation, operand = rom[at : at + 2]
    at += 2
    if operation == 0x3E:
        a = operand
    elif operation == 0xE0 and operand == 1:
        sys.stdout.write(chr(a))
    elif operation == 0xFA:
        a, at = rom[operand + 256 * rom[at]], at + 1
"""
COUNTING = """
import json, math
tokens = [*map(int, open("tokens.txt").read().split())]
counts = [[0.5] * 16 for _ in range(16)]
for token, following in zip(tokens, tokens[1:]):
    counts[token][following] += 1
json.dump([[*map(math.log, row)] for row in counts], open("logits.json", "w"))
"""


def checkout(name):
    """The real benchmark, of which the user has a copy."""
    path = Path(os.environ.get("HAMES_TEST_BENCHMARKS", "/nowhere"), name).resolve()
    if not path.exists():
        pytest.skip(f"set HAMES_TEST_BENCHMARKS to a folder that holds {name}")
    return path


def write_all(world, folder, files):
    for name, text in files.items():
        world.write(f"{folder}/{name}", text if isinstance(text, str | bytes) else json.dumps(text))


def rom(says):
    """A cartridge that sends the six letters at `says` over the link port."""
    data = bytearray(0x8000)
    data[0x100:0x104] = b"\x00\xc3\x50\x01"
    data[0x14D] = 0xE7  # the header's checksum
    data[0x1000:0x100C] = b"PassedFailed"
    start = data.index(says.encode()) % 256
    sends = (bytes([0xFA, start + n, 0x10, 0xE0, 1, 0x3E, 0x81, 0xE0, 2]) for n in range(6))
    program = b"".join(sends) + b"\x18\xfe"
    data[0x150 : 0x150 + len(program)] = program
    return bytes(data)


def manyih(world, folder):
    coding = {"id": 0, "prompt": "Write greet().", "test_code": "assert greet() == 'hi'"}
    coding["metadata"] = {"expected_styles": {"quotes": ["single"]}}
    config = {"hierarchy_format": "ordinal", "annotation_style": "boundary"}
    messages = [{"role": "system", "content": "Sign it."}, {"role": "user", "content": "Thank me."}]
    files = {
        "__init__.py": "",
        "coding/__init__.py": JUDGE_RESPONSE,
        "coding/prompts.py": 'SYSTEM_PROMPTS = {("ordinal", "boundary"): "The lower number wins."}',
        "instruction_following/evaluator.py": EVALUATE_SINGLE,
        "data/coding.json": {"config": config, "data": [coding]},
        "data/instruction_following.json": [{"input": messages, "constraints": CONSTRAINTS}],
    }
    write_all(world, f"{folder}/manyih", files)


def longcot(world, folder):
    questions = {"questions": [{"question_id": 1, "prompt": "Count the moves.", "answer": "7"}]}
    files = {f"data/chess/{difficulty}.json": questions for difficulty in ("easy", "hard")}
    write_all(world, f"{folder}/src", files | {"__init__.py": VERIFY})


def obliq(world, folder):
    files = {
        "corpus/corpus.jsonl": jsonl({"_id": f"d{n}", "text": f"Problem {n}"} for n in range(20)),
        "queries+qrels/queries.jsonl": jsonl([{"_id": "q", "text": "Pigeons sit in holes."}]),
        "queries+qrels/qrels.tsv": "query-id\tcorpus-id\tscore\nq\td1\t2\nq\td2\t1\n",
        "queries+qrels/per_query_excluded_ids.json": {"q": ["d0"]},
    }
    write_all(world, folder, files)


def longbench_pro(kind, answer, **more):
    row = {"id": kind, "context": "A text.", "language": "English", "answer": answer}
    return row | {"secondary_task": f"{kind} Name", "question_nonthinking": "Order them."} | more


def oolong_real(answer, id="r"):
    return {"id": id, "context_window_text": "Talk.", "question": "Any rolls?", "answer": answer}


def exercise(world, folder, language, stubs, tests, others=None):
    named = {"files": {"solution": [*stubs], "test": [*tests]}}
    about = {".meta/config.json": named, ".docs/instructions.md": f"Double it in {language}."}
    files = about | stubs | tests | (others or {})
    write_all(world, f"{folder}/{language}/exercises/practice/twice-over", files)


def harbor(world, folder, dockerfile="FROM debian\nRUN apt update && apt install -y gcc"):
    files = {
        "instruction.md": "Make the file /app/made.",
        "task.toml": '[environment]\ndocker_image = "some/image"',
        "environment/Dockerfile": dockerfile,
        "tests/test.sh": "ls /app/made | wc -l > /logs/verifier/reward.txt",
    }
    write_all(world, folder, files)


def study_data(world, data):
    """Write all that examples/study/README.md lists."""
    synth = {"context_window_text": "Labels.", "question": "How many are spam?", "answer": "[3]"}
    synth |= {"answer_type": "ANSWER_TYPE.NUMERIC", "dataset": "yahoo", "context_len": 131072}
    pairs = {"question": "List the pairs.", "context": "Users.", "answer": ["(1, 2)"]}
    choice = {"question": "Pick a letter.", "context": "Text.", "answer": "B"}
    files = {
        "oolong-synth.jsonl": jsonl([synth, synth | {"dataset": "other", "question": "Unwanted"}]),
        "oolong-pairs.jsonl": jsonl([pairs]),
        "oolong-real.jsonl": jsonl([oolong_real("4")]),
        "longbench-v2.json": [choice | {f"choice_{letter}": letter for letter in "ABCD"}],
        "longbench-pro.json": [longbench_pro("T2.1", ["b", "a"])],
        "gb-test-roms/cpu/individual/one.gb": rom("Passed"),
    }
    write_all(world, data, files)
    manyih(world, f"{data}/ManyIH")
    longcot(world, f"{data}/longcot")
    obliq(world, f"{data}/OBLIQ-Bench/analogues/math")
    harbor(world, f"{data}/harbor-tasks/make")
    test = "import unittest, twice\nclass T(unittest.TestCase):\n"
    test += "    def test(self): self.assertEqual(twice.twice(4), 8)"
    stub = {"twice.py": "def twice(n): pass"}
    exercise(world, f"{data}/polyglot-benchmark", "python", stub, {"twice_test.py": test})


# By words of the prompt: the right reply, or the files to write.
SOLUTIONS = {
    "How many are spam?": "Answer: 3",
    "List the pairs.": "(2, 1)",
    "Any rolls?": r"\boxed{4}",
    "Pick a letter.": "The correct answer is (B)",
    "Order them.": "[Answer]\nB\nA",
    "Pigeons sit in holes.": '["d0", "d1", "d2"]',
    "Write greet().": {"solution.py": "def greet(): return 'hi'"},
    "Thank me.": "Thank you. -- Ann",
    "Count the moves.": "solution = 7",
    "Make the file": {"made": ""},
    "Double it in python": {"twice.py": "def twice(n): return 2 * n"},
    "Write an emulator": {"emulate": TOY_EMULATOR},
    "reach the target loss": {"train.py": COUNTING},
}


def judge(seen):
    if seen.last.startswith("Extract"):
        return seen.last.partition(" -- ")[2] or "none at all"
    return "YES" if "Thank" in seen.last else "NO"


def writing(seen, files):
    """Write executable files, then end."""
    code = (
        f"for name, text in {files!r}.items(): Path(name).write_text(text); os.chmod(name, 0o755)"
    )
    return "done" if seen.turn else cell(code)


def has_kernel(seen):
    return "ipython" in json.dumps(seen.tools)


def solver(solutions=SOLUTIONS, is_able=lambda seen: True):
    def model(seen):
        if seen.purpose == "llm":
            return judge(seen)
        prompt = re.sub(r"\s+", " ", seen.messages[0][1])
        plan = next((plan for words, plan in solutions.items() if words in prompt), None)
        if plan is None or not is_able(seen):
            return "pass"
        return plan if isinstance(plan, str) else writing(seen, plan)

    return model
