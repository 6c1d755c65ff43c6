"""A small experiment on a real model. It shows that the parts fit, and nothing of quality."""

import pytest
from support.lab import jsonl, run, sums, trials
from support.server_llama import ONE_THREAD, gguf


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_an_experiment_on_an_embedded_model(world):
    world.env |= ONE_THREAD
    world.write("tasks.jsonl", jsonl(sums(2, grader="numeric")))
    world.write(
        "lab.toml",
        f'tasks = "tasks.jsonl"\n[baseline]\nmodel = "local/{gguf()}"\ntool_mode = "text"\n'
        'prompt = "full"\n'
        "context_window = 4096\nmax_output_tokens = 32\nmax_turns = 1\n"
        '[variants.terse]\nprompt_without = ["strategy"]',
    )
    variants = run(world, "--trials", "trials.csv", "--html", "r.html")["variants"]
    assert [row["failure"] for row in trials(world)] == [""] * 4
    assert 0 < variants["terse"]["tokens"] < variants["baseline"]["tokens"]
    assert variants["terse"]["verdict"] == "inconclusive"
    assert len(list(world.project.glob("r-trials/*.html"))) == 4
