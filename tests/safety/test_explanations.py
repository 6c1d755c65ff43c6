"""A run that is stopped shows why the agent could not finish."""

import pytest
from support.server import Server, cell

WHY = "Set TOKEN; the release manager issues it."


@pytest.mark.parametrize(
    "flags",
    [("--gate", "false"), ("--goal", "Release."), ("--gate", "false", "--max-turns", "3")],
)
def test_the_explanation_is_shown_beside_the_last_words(world, flags):
    with Server(lambda seen: "As I said." if seen.turn else WHY) as server:
        ran = world.run(server, *flags)
    assert ran.code == 3
    assert [ran.result["text"].count(said) for said in (WHY, "As I said.")] == [1, 1]


def test_an_earlier_runs_answer_is_not_shown(world):
    with Server(lambda seen: cell(f"{seen.turn}") if seen.turn else WHY) as server:
        world.run(server)
        ran = world.run(server, "-c", "--max-turns", "3")
    assert ran.code == 3 and WHY not in ran.result["text"]
