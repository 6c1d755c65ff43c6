"""Interactive environments: one of the user's own, and ARC-AGI-3 through its toolkit."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.lab import experiment, run_trials, trials
from support.server import Server, cell

EXAMPLES = Path(__file__).parents[2] / "examples/lab"
HALVING = """
try:
    await act("seven")
except Exception as error:
    print(error)
low, high, guesses = 1, 100, 1
while (hint := await act(middle := (low + high) // 2)) != "found":
    low, high = (middle + 1, high) if hint == "higher" else (low, middle - 1)
    guesses += 1
print(guesses, len(await observe()))
"""


@pytest.mark.slow
def test_the_host_counts_and_limits_actions(world):
    def model(seen):
        if seen.turn:
            return seen.last
        return cell("while True: await act(0)" if "1 to 1000." in seen.text else HALVING)

    with Server(model) as server:
        experiment(world, server, EXAMPLES / "guess/tasks.jsonl")
        found = run_trials(world)
    won, lost = found["baseline", "to-100"], found["baseline", "to-1000"]
    assert "a guess is a whole number" in won["reply"]
    assert won["reply"].split()[-2:] == [won["actions"]] * 2
    assert (won["score"], lost["score"], lost["actions"]) == ("1.0", "0.0", "20")
    assert "all 20 actions (max_actions) are used" in lost["reply"]


OFFICIAL = """
import json, logging, os, sys
from arc_agi import Arcade, OperationMode
from arcengine import GameAction
arcade = Arcade(operation_mode=OperationMode.OFFLINE, environments_dir=sys.argv[1],
                logger=logging.getLogger())
game = arcade.make("walk")
os.environ["ONLY_RESET_LEVELS"] = "true"
for action in json.loads(sys.argv[2]):
    game.step(GameAction.from_id(action)) if action else game.reset()
print(arcade.get_scorecard().score)
"""


@pytest.mark.slow
def test_a_play_of_an_arc_game_scores_as_the_toolkit_scores_it(world):
    if not (python := os.environ.get("HAMES_TEST_ARC_PYTHON")):
        pytest.skip("set HAMES_TEST_ARC_PYTHON to a Python 3.12 with hames[lab] and arc-agi")
    plays = {
        "small": [4] * 12,
        "wasteful": [3, 4, 4, 4, 4, 2, 0, 4, 4, 4, 4, 4],  # a detour, a loss, and no third level
        "restarter": [4, 4, 0, 0, *[4] * 10],  # two resets would begin a fresh play
    }

    def model(seen):
        code = f"for n in {plays[seen.model]}: seen = await act(n)\n"
        code += "print(seen['state'], len(seen['grid']), end=' ')\n"
        code += "print(seen['levels_completed'], seen['actions_taken'])\n"
        return (
            seen.last if seen.turn else cell(f"{code}open({str(EXAMPLES)!r} + '/arc/walk/walk.py')")
        )

    rest = "".join(f'[variants.{name}]\nmodel = "openai-chat/{name}"\n' for name in [*plays][1:])
    with Server(model) as server:
        experiment(world, server, EXAMPLES / "arc", rest)
        command = [python, "-m", "hames", "lab", "run", "lab.toml", "--trials", "trials.csv"]
        subprocess.run(command, cwd=world.project, env=world.env, check=True)
    found = {row["variant"].replace("baseline", "small"): row for row in trials(world)}
    assert found["small"]["reply"].startswith("WIN 64 3 12")
    assert "`await act(n)`" in server.requests[0].text
    assert "PermissionError" in found["small"]["reply"]
    for name, play in plays.items():
        official = subprocess.check_output(
            [python, "-c", OFFICIAL, EXAMPLES / "arc", json.dumps(play)],
            cwd=world.user,
            env=world.env,
        )
        assert float(found[name]["score"]) * 100 == pytest.approx(float(official.split()[-1]))
        assert int(found[name]["actions"]) == len(play)
    assert [round(float(found[name]["score"]), 3) for name in plays] == [1, 0.151, 0.815]
