"""An answer that claims work which no cell did is questioned once."""

import pytest
from support.server import Server, cell

from hames.features.coaching.claims import reports_work

FIXED = "I've fixed the file."
LEAN = ("--set", "prompt=lean")


@pytest.mark.parametrize(
    "answer",
    [
        FIXED,
        "I have now updated calc.py so that it adds.",
        "I ran the tests, and all is well.",
        "The bug has been fixed.",
        "Done: the function is now corrected.",
        "All tests now pass.",
    ],
)
def test_a_report_of_work_is_recognised(answer):
    assert reports_work(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "Paris.",
        "I would fix the file by swapping the sign.",
        "I have not changed any file.",
        "Once you have fixed the file, run it.",
        "I wrote you a haiku:\nleaves fall",
        'A commit message could be "I fixed the bug in the parser".',
    ],
)
def test_other_answers_report_none(answer):
    assert not reports_work(answer)


def test_a_claim_without_a_cell_is_questioned_and_the_work_gets_done(world):
    with Server([FIXED, cell("Path('a').touch()"), FIXED]) as server:
        ran = world.run(server)
    assert "no code has run" in server.requests[1].last
    assert (ran.code, (world.project / "a").exists(), ran.of("notice")) == (0, True, [])


def test_a_claim_that_is_repeated_stands_with_a_warning(world):
    with Server([FIXED, FIXED]) as server:
        ran = world.run(server)
    assert (ran.code, ran.result["text"]) == (0, FIXED)
    assert "No cell ran" in ran.err


@pytest.mark.parametrize(("prompt", "turns"), [("What did you do?", 1), ("Now fix b too.", 2)])
def test_earlier_work_may_be_told_but_not_passed_off_as_new(world, prompt, turns):
    world.cells("Path('a').touch()")
    with Server([FIXED, FIXED]) as server:
        world.run(server, "-c", prompt=prompt)
    assert len(server.requests) == turns
