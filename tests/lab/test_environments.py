"""Interactive environments: one of the user's own, and ARC-AGI-3 through its toolkit."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support.lab import experiment, run, run_trials, trials
from support.lab_benchmarks import checkout
from support.server import Server, call, cell
from support.world import HAMES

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


TALLY = """
class Tally:
    instructions = "`await act(n, note='x')` adds n."

    def __init__(self, folder, seed, players=0):
        self.players, self.folder, self.log = players, str(folder), []

    def observe(self, player=None, secret=False):
        return {"log": self.log, "folder": self.folder, "you": player and player.number}

    def act(self, n, note="", player=None):
        if n == "crash":
            raise OSError("the server is gone")
        if not isinstance(n, int):
            raise ValueError("n is a number")
        self.log.append([player.agent, player.number] if player else n)
        return note * n

    def measures(self):
        return {"levels": len(self.log) // 2}

    def score(self):
        return len(self.log) / 10
"""


def tally(world, **options):
    world.write("checks/tally.py", TALLY)
    row = {"id": "t", "prompt": "Play.", "environment": "tally.py:Tally", "checks": "checks"}
    return [row | {"options": options}]


def in_a_shell(command):
    """A model that runs one command with whichever tool it has, and repeats the output."""

    def model(seen):
        if seen.turn:
            return seen.last
        if "ipython" in str(seen.tools):
            return cell(f"print(await bash({command!r}))")
        return call("bash", json.dumps({"command": command}))

    return model


PLAYS = """
./play 'act(1, note="é")' 'await act(2, note="b")'
./play 'act("two")' 'act(1)' || echo stopped
./play 'act(1)' 'act(open("x"))' 2>&1 | head -c 19; echo
./play 'observe(secret=True)'
printf 'half a li' > .play/calls
echo 'killed ["act", [300000], {"note": "x"}]' | sed 's/^/\\n/' > .play/calls
for n in 1 2 3; do ./play 'act(100000, note="y")' 2>&1 | wc -c & done | sort -n | xargs; wait
./play 'observe()' > seen.json; cut -d'"' -f1-3 seen.json
cat "$(cut -d'"' -f6 seen.json)/tally.py"
"""


@pytest.mark.parametrize(
    "arm",
    [
        'tools = "shell"\nnetwork = false',
        pytest.param(
            f'agent = "{HAMES} --mode acp -m {{model}} --base-url {{base_url}}"',
            marks=pytest.mark.slow,
        ),
    ],
    ids=["plain tools", "another agent"],
)
def test_an_agent_without_the_kernel_plays_by_a_command(world, arm):
    with Server(in_a_shell(PLAYS)) as server:
        experiment(world, server, tally(world, max_actions=5), baseline=arm)
        found = run_trials(world)["baseline", "t"]
    assert """`./play 'act(n, note="x")'` adds n""" in server.requests[0].text
    for line in (
        '"é"\n"bb"\n',
        "act raised ValueError: n is a number\nstopped\nNothing was played.\n",
        "observe() has no argument 'secret'",
        "60 100003 100003\n",  # the third is told that all actions are used
        '{"log":[1,2,300000,100000,100000],',
        "tally.py: Permission denied",
    ):
        assert line in found["reply"], found["detail"]
    assert (found["actions"], found["score"], found["measure_levels"]) == ("5", "0.5", "2.0")


@pytest.mark.slow
def test_a_game_that_breaks_under_the_command_fails_the_trial(world):
    with Server(in_a_shell("./play 'act(1)' 'act(\"crash\")'")) as server:
        experiment(world, server, tally(world), baseline='tools = "shell"')
        found = run_trials(world, code=1)["baseline", "t"]
    assert (found["score"], found["failure"]) == ("", "machine")
    assert "the server is gone" in found["detail"]


TEAM = """
async def refusal(**player):
    try:
        await act(1, **player)
    except Exception as error:
        print(error)

await observe()  # which takes no character
for name in "abcd":
    await (await rlm("Drive.", name=name)).result()
await refusal()
await refusal(player=2)
await refusal(player=4)
await rlm.delete_subagent("c")
await act(1)
print((await observe())["log"], (await observe())["you"], (await observe(player=3))["you"])
"""


@pytest.mark.slow
def test_four_children_each_drive_a_character(world):
    def model(seen):
        if "Play." in seen.text:
            return seen.last if seen.turn else cell(TEAM)
        return "done" if seen.turn else cell("help(act); await act(1); await act(1)")

    with Server(model) as server:
        experiment(world, server, tally(world, players=4))
        report = run(world, "--trials", "trials.csv")
    (found,) = trials(world)
    log = [[name, number] for number, name in enumerate("abcd") for _ in range(2)]
    assert f"{[*log, ['the root agent', 2]]} 2 3" in found["reply"]
    assert "character 0 belongs to a, until it is deleted. None is free" in found["reply"]
    assert "character 2 belongs to c" in found["reply"]
    assert "player is a whole number from 0 to 3" in found["reply"]
    assert any("adds n" in seen.last and "Play." not in seen.text for seen in server.requests)
    measures = report["variants"]["baseline"]["measures"]
    assert measures == {"levels": 4, "agents that acted": 5, "actions": 9}


PI = Path(__file__).parents[2] / "examples/lab/pi-agent"


def as_pi(server):
    if not (folder := os.environ.get("HAMES_TEST_PI")):
        pytest.skip("set HAMES_TEST_PI to a folder as examples/lab/pi-agent describes")
    port = server.url.split(":")[2].split("/")[0]
    return (
        f'agent = "{PI} {folder} {{model}} {{base_url}}"',
        f"network = false\nallow_ports = [{port}]",
    )


@pytest.mark.slow
def test_pi_plays_over_acp(world):
    with Server(in_a_shell("./play 'act(1)' 'act(2, note=\"z\")'"), strict=False) as server:
        experiment(world, server, tally(world), baseline="\n".join(as_pi(server)))
        found = run_trials(world)["baseline", "t"]
    assert (found["actions"], found["score"]) == ("2", "0.2"), found
    assert '"zz"' in found["reply"]
    assert "inside pi" in server.requests[0].system


OFFICIAL = """
import json, logging, os, sys
from arc_agi import Arcade, OperationMode
from arcengine import GameAction
arcade = Arcade(operation_mode=OperationMode.OFFLINE, environments_dir=sys.argv[1],
                logger=logging.getLogger())
game = arcade.make(sys.argv[3])
os.environ["ONLY_RESET_LEVELS"] = "true"
for action in json.loads(sys.argv[2]):
    game.step(GameAction.from_id(action)) if action else game.reset()
print(arcade.get_scorecard().score)
"""


@pytest.fixture
def python():
    if not (python := os.environ.get("HAMES_TEST_ARC_PYTHON")):
        pytest.skip("set HAMES_TEST_ARC_PYTHON to a Python 3.12 with hames[lab] and arc-agi")
    return python


def toolkits_score(world, python, games, game, play):
    command = [python, "-c", OFFICIAL, games, json.dumps(play), game]
    return float(subprocess.check_output(command, cwd=world.user, env=world.env).split()[-1]) / 100


@pytest.mark.slow
def test_a_play_of_an_arc_game_scores_as_the_toolkit_scores_it(world, python):
    plays = {
        "small": [4] * 12,
        "wasteful": [3, 4, 4, 4, 4, 2, 0, 4, 4, 4, 4, 4],  # a detour, a loss, and no third level
        "restarter": [4, 4, 0, 0, *[4] * 10],  # two resets would begin a fresh play
    }

    def model(seen):
        if "./play" in seen.text:
            calls = " ".join(f"'act({n})'" for n in plays["wasteful"])
            return in_a_shell(f"./play {calls} > frames.jsonl")(seen)
        code = f"for n in {plays[seen.model]}: seen = await act(n)\n"
        code += "print(seen['state'], len(seen['grid']), end=' ')\n"
        code += "print(seen['levels_completed'], seen['actions_taken'])\n"
        return (
            seen.last if seen.turn else cell(f"{code}open({str(EXAMPLES)!r} + '/arc/walk/walk.py')")
        )

    rest = "".join(f'[variants.{name}]\nmodel = "openai-chat/{name}"\n' for name in [*plays][1:])
    rest += '[variants.shell]\ntools = "shell"'
    with Server(model) as server:
        experiment(world, server, EXAMPLES / "arc", rest)
        command = [python, "-m", "hames", "lab", "run", "lab.toml", "--trials", "trials.csv"]
        report = subprocess.check_output(command, cwd=world.project, env=world.env, text=True)
    found = {row["variant"].replace("baseline", "small"): row for row in trials(world)}
    assert found["small"]["reply"].startswith("WIN 64 3 12")
    assert any("`await act(n)`" in seen.text for seen in server.requests)
    assert any("`./play 'act(6, x=3, y=4)'`" in seen.text for seen in server.requests)
    for column in ("score", "actions", "measure_levels"):
        assert found["shell"][column] == found["wasteful"][column]
    assert re.search(r"levels +3.000 +2.000 +3.000 +2.000", report)
    assert "PermissionError" in found["small"]["reply"]
    for name, play in plays.items():
        official = toolkits_score(world, python, EXAMPLES / "arc", "walk", play)
        assert float(found[name]["score"]) == pytest.approx(official)
        assert int(found[name]["actions"]) == len(play)
    assert [round(float(found[name]["score"]), 3) for name in plays] == [1, 0.151, 0.815]


@pytest.mark.slow
def test_three_harnesses_play_the_first_level_of_ls20(world, python):
    games = checkout("arc-agi-3/ls20")
    play = [3, 4] * 6 + [0] + [3, 3, 3, 1, 1, 1, 1, 4, 4, 4, 1, 1, 1]  # a false start, then the way

    def model(seen):
        if "./play" in seen.text:
            calls = " ".join(f"'act({n})'" for n in play)
            return in_a_shell(f"./play {calls} > frames.jsonl")(seen)
        return "Done." if seen.turn else cell(f"for n in {play}: await act(n)")

    with Server(model, strict=False) as server:
        agent, network = as_pi(server)
        rest = f'[variants.shell]\ntools = "shell"\n[variants.pi]\n{agent}'
        experiment(world, server, games, rest, baseline=network)
        command = [python, "-m", "hames", "lab", "run", "lab.toml", "--trials", "trials.csv"]
        subprocess.run(command, cwd=world.project, env=world.env, check=True)
    official = toolkits_score(world, python, games, "ls20", play)
    assert official == pytest.approx((21 / 26) ** 2 / 28)  # people take 21 actions; 7 levels
    found = [(float(t["score"]), t["actions"], t["measure_levels"]) for t in trials(world)]
    assert found == [(pytest.approx(official), "26", "1.0")] * 3
