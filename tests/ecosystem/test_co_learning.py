"""examples/co-learning: its tasks, and a few steps of its loop. See .ci/steps/co-learning.sh."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.server import Server
from support.world import until

TESTS = Path(__file__).parents[1]
EXAMPLE = TESTS.parent / "examples/co-learning"
PYTHON = os.environ.get("HAMES_TEST_TRAINING_PYTHON")
HELD_OUT = ("same-kinds", "unseen-kind")
needs_trl = pytest.mark.skipif(not PYTHON, reason="set HAMES_TEST_TRAINING_PYTHON")


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def training_env(world):
    cache = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    one_thread = {"OMP_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "1"}  # other tests run beside these
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1"}
    return world.env | one_thread | quiet | {"HF_HOME": cache, "PYTHONPATH": str(EXAMPLE)}


def python(world, *words):
    command = [PYTHON, *map(str, words)]
    done = subprocess.run(
        command, cwd=world.project, env=training_env(world), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    subprocess.run([sys.executable, EXAMPLE / "tasks.py", folder], check=True)
    return folder


def test_the_held_out_tasks_are_those_of_the_published_result(sets):
    content = b"".join((sets / f"{name}.jsonl").read_bytes() for name in HELD_OUT)
    assert hashlib.sha256(content).hexdigest()[:16] == "fe75309c0c478f07"


def test_no_wording_or_name_is_in_two_sets():
    kinds = tomllib.loads((EXAMPLE / "questions.toml").read_text())
    names = kinds.pop("names")
    found = []
    for split in ("train", "dev", "held_out"):
        found += set(" ".join(names[split].values()).split())
        stated = [each for questions in kinds.values() for each in questions.values()]
        found += {wording for each in stated for wording in each.get(split, ())}
    assert [each for each in found if found.count(each) > 1] == []


def test_the_unseen_kind_and_the_held_out_cells_are_not_trained_on(sets):
    seen = rows(sets / "train.jsonl") + rows(sets / "dev.jsonl")
    for name, column in zip(HELD_OUT, ("teacher_cell", "group"), strict=True):
        held_out = {row[column] for row in rows(sets / f"{name}.jsonl")}
        assert held_out and not held_out & {row[column] for row in seen}


def test_a_folder_with_other_files_is_refused(world):
    world.write("train.jsonl", "mine")
    command = [sys.executable, EXAMPLE / "run.py", world.project]
    done = subprocess.run(command, env=world.env, capture_output=True, text=True)
    assert done.returncode == 1 and "Name a new folder" in done.stderr
    assert (world.project / "train.jsonl").read_text() == "mine"


def in_a_shell(row):
    """The teacher's cell, as a command."""
    code = row["teacher_cell"]
    if row["group"] == "edit":
        code = f"def edit(p, a, b): s = open(p).read(); open(p, 'w').write(s.replace(a, b))\n{code}"
    return f"```bash\npython3 - <<'END'\n{code}\nEND\n```"


@pytest.mark.slow
@needs_trl
def test_each_question_can_be_solved_in_the_shell_and_none_without_work(world, sets):
    tasks = rows(sets / "dev.jsonl")

    def script(seen):
        asked = "\n".join(m["content"] for m in seen.body["messages"] if m["role"] == "user")
        if seen.body["model"] == "idle":
            return "Perhaps."
        if outputs := re.findall(r"<output>\n(.*)", asked):
            return f"It is {outputs[-1]}."
        return in_a_shell(next(row for row in tasks if row["prompt"] in asked))

    with Server(script) as server:
        shared = (EXAMPLE / "grid.toml").read_text().partition('"local/base.gguf"')[2]
        world.write(
            "shell.toml",
            f'tasks = "{sets}/dev.jsonl"\n[baseline]\nmodel = "openai-chat/able"\n'
            f'base_url = "{server.url}"{shared.partition("[variants")[0]}'
            '[variants.idle]\nmodel = "openai-chat/idle"',
        )
        report = json.loads(python(world, "-m", "hames", "lab", "run", "shell.toml", "--json"))
    scores = {name: (each["scored"], each["score"]) for name, each in report["variants"].items()}
    assert scores == {"baseline": (16, 1), "idle": (16, 0)}


@pytest.mark.slow
@needs_trl
def test_a_named_teacher_does_the_tasks_and_only_what_passed_is_kept(world, sets):
    right, wrong = rows(sets / "train.jsonl")[:2]
    world.write("train.jsonl", f"{json.dumps(right)}\n{json.dumps(wrong)}\n")
    with Server(lambda seen: right["answer"]) as server:
        world.home.mkdir()
        (world.home / "config.toml").write_text(f'[providers.anthropic]\nbase_url = "{server.url}"')
        world.env["ANTHROPIC_API_KEY"] = "made-up"
        python(world, "-c", "import run; run.teach('anthropic/large', [])")
    (kept,) = rows(world.project / "trajectories.jsonl")
    assert (kept["model"], kept["lab"]["task"]) == ("anthropic/large", right["id"])


@pytest.mark.slow
@needs_trl
def test_a_few_steps_of_the_whole_loop(world):
    printed = python(world, EXAMPLE / "run.py", "loop", "--smoke")
    assert "All 8 prompts are served as they were trained." in printed
    folder = world.project / "loop"
    assert '"Digits"' in (folder / "tuned/tokenizer.json").read_text()  # as llama.cpp splits text
    record = json.loads((folder / "tuned/training.json").read_text())
    assert (record["samples"], record["steps"]) == (4, 3)
    assert record["losses"][0] < 2  # a wrong mask or shift would give far more
    report = json.loads((folder / "dev.json").read_text())
    assert [each["scored"] for each in report["variants"].values()] == [1] * 4
    assert report["grid"][0]["interaction"]["delta"] is not None

    chosen = ("--lab", report["id"], "--variant", "tuned+hames", "--format", "chat", "-o", "-")
    first = json.loads(python(world, "-m", "hames", "export", *chosen).splitlines()[0])
    assert first["messages"][0] == rows(folder / "trajectories.jsonl")[0]["messages"][0]
    assert "```python\n" in first["messages"][-1]["content"]  # broken weights would not write it


@pytest.fixture
def tiny(world):
    """Makes the folder `tiny` and data.jsonl, and gives what tiny_student.py measured."""
    lines = []
    for n in (1, 22, 333):
        texts = ["Be brief.", f"Twice {n}?", f"print({n} * 2)", f"{n * 2}", f"It is {n * 2}."]
        roles = ["system", "user", "assistant", "user", "assistant"]
        messages = [{"role": role, "content": t} for role, t in zip(roles, texts, strict=True)]
        lines.append(json.dumps({"purpose": "turn", "messages": messages, "said": [2, 4]}))
    world.write("data.jsonl", "\n".join(lines))
    return json.loads(python(world, TESTS / "support/tiny_student.py", "tiny", "data.jsonl"))


@pytest.mark.slow
@needs_trl
def test_a_batch_with_a_shared_start_trains_like_separate_samples_on_the_replies(tiny):
    assert max(tiny["distances"]) < 1e-4
    assert tiny["labelled"] == "print(1 * 2)<|im_end|>It is 2.<|im_end|>"


@pytest.mark.slow
@needs_trl
def test_training_that_is_killed_ends_with_the_same_weights(world, tiny):
    def train(output):
        flags = ["--steps", "30", "--batch", "2", "--save-every", "5"]
        return [EXAMPLE / "train.py", "tiny", "data.jsonl", f"{output}/tuned", *flags]

    python(world, *train("whole"))
    checkpoints = world.project / "cut/checkpoints"
    with subprocess.Popen([PYTHON, *train("cut")], cwd=world.project, env=training_env(world)) as p:
        until(lambda: list(checkpoints.glob("*/whole")), timeout=300)
        p.kill()
    (checkpoints / "checkpoint-25").mkdir(exist_ok=True)  # as a kill in mid-save leaves it
    assert "Resuming from" in python(world, *train("cut"))
    whole, cut, base = (
        (world.project / name / "model.safetensors").read_bytes()
        for name in ("whole/tuned", "cut/tuned", "tiny")
    )
    assert cut == whole != base
