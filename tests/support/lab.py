"""Experiments for the lab's tests: task files, experiment files and scripted models."""

import csv
import io
import json
import re
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared" / "benchmarks"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/benchmarks/{name} is not beside the checkout")
    return SHARED / name


def sums(count, **more):
    """Tasks that `answer` can solve."""
    return [
        {"id": f"t{n}", "prompt": f"Add {n} and 1000.", "answer": str(n + 1000)} | more
        for n in range(count)
    ]


def number_of(seen):
    return int(re.search(r"Add (\d+) and", seen.text)[1])


def answer(seen, right=True):
    return str(number_of(seen) + 1000) if right else "no idea"


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def experiment(world, server, rows, rest="", top="", baseline=""):
    """Writes tasks.jsonl, unless `rows` is the path of a task set, and lab.toml."""
    tasks = rows if isinstance(rows, str | Path) else world.write("tasks.jsonl", jsonl(rows)).name
    return world.write(
        "lab.toml",
        f'tasks = "{tasks}"\n{top}\n[baseline]\nmodel = "openai-chat/small"\n'
        f'base_url = "{server.url}"\nretries = 0\n{baseline}\n{rest}',
    )


def run(world, *args, code=0, **options):
    ran = world.hames("lab", "run", "lab.toml", "--json", *args, **options)
    assert ran.code == code, ran.err + ran.out
    return json.loads(ran.out)


def trials(world):
    """The rows of trials.csv, which `--trials trials.csv` wrote."""
    text = (world.project / "trials.csv").read_text("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def run_trials(world, *args, **options):
    """Each task's last row, by variant and task."""
    run(world, "--trials", "trials.csv", *args, **options)
    return {(row["variant"], row["task"]): row for row in trials(world)}
