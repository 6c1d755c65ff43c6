"""A loop is named to the model, and ends the run if it goes on. Polling and stepping are none."""

import itertools

import pytest
from support.server import Server, call, cell

SHORT = ("--set", "max_repeats=8")


def run(world, steps, *flags):
    """The run, and the remarks that the model got."""
    steps = (cell(step) if isinstance(step, str) else step for step in steps)
    with Server(lambda seen: next(steps, "done") if seen.purpose == "turn" else "[]") as server:
        ran = world.run(server, *SHORT, "--max-turns", "100", *flags)
    told = [event["text"] for event in ran.of("message") if event["source"] == "host"]
    return ran, [text for text in told if "in a loop" in text]


@pytest.mark.setting("max_repeats")
def test_equal_cells_are_named_and_then_end_the_run(world):
    ran, remarks = run(world, itertools.repeat("print('the same')"))
    assert (ran.code, ran.result["failure"], ran.result["turns"]) == (3, "loop", 8)
    assert "`print('the same')`" in ran.result["text"] and "max_repeats=8" in ran.result["text"]
    assert len(remarks) == 1 and "ran 4 times" in remarks[0]


def test_a_model_that_heeds_the_remark_goes_on(world):
    ran, remarks = run(world, ["1"] * 6 + ["2"] * 6)
    assert (ran.code, len(remarks)) == (0, 2)


def test_a_cycle_of_failing_cells_is_a_loop(world):
    ran, _ = run(world, itertools.cycle(["1 / 0", "object()", "await bash('echo 1')"]))
    assert (ran.result["failure"], ran.result["turns"]) == ("loop", 24)


def test_calls_that_cannot_run_are_a_loop_even_if_they_differ(world):
    pairs = ((call(f"tool_{n}", "{}"), call("ipython", f'{{"n": {n}}}')) for n in range(99))
    ran, remarks = run(world, itertools.chain.from_iterable(pairs))
    assert (ran.result["failure"], len(remarks)) == ("loop", 1)
    assert "needs the string argument `code`" in ran.result["text"]


HONEST = {
    "sleeping": ["import time; time.sleep(0.05); print('pending')"] * 10,
    "changing": ["n = 0"] + ["n = n + 1; print(n)"] * 10,
    "stepping": ["rows = iter([0] * 99)"] + ["next(rows)"] * 10,
    "a job": ["job = bash('sleep 60', background=True)"] + ["job.exit_code"] * 10 + ["job.kill()"],
    "testing between edits": [step for n in range(10) for step in (f"x = {n}", "print('FAILED')")],
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_repetition_draws_no_remark(world, kind):
    ran, remarks = run(world, HONEST[kind])
    assert (ran.code, remarks) == (0, [])


@pytest.mark.slow
def test_without_max_repeats_a_loop_is_only_named(world):
    ran, remarks = run(world, ["1"] * 30, "--set", "max_repeats=none")
    assert (ran.code, len(remarks)) == (0, 3)


@pytest.mark.slow
def test_compaction_does_not_hide_a_loop(world):
    ran, _ = run(world, itertools.repeat("print('x' * 3000)"), "--context-window", "6000")
    assert ran.of("compaction") and ran.result["failure"] == "loop"


@pytest.mark.slow
def test_a_parent_hears_that_its_child_looped(world):
    def script(seen):
        if "You are the sub-agent" in str(seen.items):
            return cell("print(1)")
        return "done" if "loop" in seen.last else cell("await (await rlm('Go')).result()")

    with Server(script) as server:
        ran = world.run(server, *SHORT)
    assert ran.code == 0 and "The model is in a loop" in ran.outputs[0]


def test_a_small_model_is_not_told_to_sleep_at_its_first_repeat(world):
    _, remarks = run(world, ["print('missing')"] * 4, "--set", "prompt=lean")
    assert ["sleep" in remark for remark in remarks] == [False, True]
