"""Crafter, which runs here, and Factorio's real package against a stand-in for its server."""

import json
import os
import re
import shutil
import socketserver
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from support.lab import experiment, trials
from support.server import Server, call, cell

from hames.config import Settings, UsageError
from hames.lab.environments.factorio import check_factorio
from hames.lab.tasks import Task

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def python():
    if not (python := os.environ.get("HAMES_TEST_GAMES_PYTHON")):
        pytest.skip("set HAMES_TEST_GAMES_PYTHON to a Python with what .ci/steps/lab.sh installs")
    return python


@pytest.fixture
def play(world, python):
    """Runs one trial, whose agent runs this code and repeats its output."""

    def model(seen):
        return seen.last if seen.turn else cell(re.search(r"(?s)BEGIN(.*)END", seen.text)[1])

    def play(code, **row):
        with Server(model) as server:
            rows = [{"id": "t", "prompt": f"BEGIN{code}END"} | row]
            experiment(world, server, rows, baseline="network = false")
            command = [python, "-m", "hames", "lab", "run", "lab.toml", "--trials", "trials.csv"]
            subprocess.run(command, cwd=world.project, env=world.env)
        return trials(world)

    return play


LUMBERJACK = """
seen = await observe()
print(len(seen["view"]), len(seen["view"][0]), seen["view"][3][4])
try:
    await act("fly")
except Exception as error:
    print(str(error)[:50])
sides = {"left": (3, 3), "right": (3, 5), "up": (2, 4), "down": (4, 4)}
while not seen["over"]:
    view = seen["view"]
    trees = [(y, x) for y in range(7) for x in range(9) if view[y][x] == "tree"]
    if seen["inventory"]["wood"]:
        seen = await act("noop")
    elif sides[seen["facing"]] in trees:
        seen = await act("do")
    else:
        def distance(side):
            y, x = sides[side]
            return min((abs(y - b) + abs(x - a) for b, a in trees), default=9)
        seen = await act("move_" + min(sides, key=distance))
print(seen["unlocked"], "after", seen["steps"])
await act("noop")
"""


@pytest.mark.slow
def test_crafter_is_played_to_the_end_of_a_life(play):
    (found,) = play(LUMBERJACK, environment="crafter")
    assert found["reply"].startswith("7 9 player\nact raised ValueError: the actions are noop")
    assert f"['collect_wood'] after {found['actions']}\n" in found["reply"]
    assert "you have died" in found["reply"]
    assert float(found["score"]) == pytest.approx(1 / 22)
    shown = ("achievements", "died", "collect_wood", "collect_stone")
    assert [float(found[f"measure_{name}"]) for name in shown] == [1, 1, 1, 0]


@pytest.mark.slow
def test_crafters_world_must_be_a_number(play):
    (found,) = play("", environment="crafter", options={"world": "7"})
    assert "`world` is a whole number, not '7'" in found["detail"]


FURNACE = (
    '{name="stone-furnace", position={x=2,y=3}, direction=12, energy=0, health=200, '
    'status="working", dimensions={width=2,height=2}, tile_dimensions={tile_width=2,tile_height=2}}'
)


class Console(socketserver.StreamRequestHandler):
    """Speaks RCON, keeps the calls of the package's Lua actions, and gives set answers."""

    def handle(self):
        while size := self.rfile.read(4):
            packet = self.rfile.read(*struct.unpack("<i", size))
            command = packet[8:-2].decode()
            if "storage.actions.sleep, 13" in command:
                return
            body = packet[:4] + struct.pack("<i", 2) + self.answer(command).encode() + b"\0\0"
            self.wfile.write(struct.pack("<i", len(body)) + body)

    def answer(self, command):
        calls = self.server.calls
        if found := re.match(r"/silent-command a, b = pcall\(storage\.actions\.(.*)\);", command):
            calls.append(found[1])
            made = 40 * sum(each.startswith("craft_item") for each in calls)
            results = {
                "score": f"{{player={100 + made}, automated=7}}",
                "craft_item": "2",
                "inspect_inventory": '{["coal"]=5}',
                "nearest": "{x=10.5, y=-4}",
                **dict.fromkeys(("get_entity", "place_entity", "rotate_entity"), FURNACE),
            }
            return f'{{["a"] = true, ["b"] = {results.get(found[1].split(",")[0], "{}")},}}'
        if command.startswith("/sc game.tick_paused"):
            calls.append(command.split(".")[-1])
        if "rcon.print(storage.get_lua" in command:
            return "{}"  # it has no scripts yet
        return "3" if "rcon.print" in command and "\n" not in command else ""


@pytest.fixture
def console():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Console) as server:
        server.calls, server.port, server.daemon_threads = [], server.server_address[1], True
        threading.Thread(target=server.serve_forever).start()
        options = {"address": "127.0.0.1", "ports": [server.port], "players": 2}
        server.row = {"environment": "factorio", "unbounded": True, "options": options}
        yield server
        server.shutdown()


BUILDER = r"""
print(await act("craft_item", entity="iron-gear-wheel", quantity=2, player=1))
print(await act("nearest", type="coal", player=0))
built = (await act("place_entity", entity="stone-furnace", position=[2, 3]))["result"]
print((await act("rotate_entity", entity=built, direction="left"))["result"]["status"])
print(await observe(player=1))
for verb, given in [
    ("eval", {}),
    ("_set_inventory", {}),
    ("craft_item", {"entity": "no-such-item"}),
    ("craft_item", {"entity": "pipe", "quantity": -5}),
    ("craft_item", {"entity": "pipe", "quantity": "5"}),
    ("move_to", {"position": ["no-such", 0]}),
    ("move_to", {"position": [0, 0], "laying": "pipe"}),
    ("pickup_entity", {"entity": built | {"name": "no-such-item"}}),
]:
    try:
        print("ALLOWED", await act(verb, **given))
    except Exception as error:
        assert "ValueError" in str(error)
import socket
socket.create_connection(("127.0.0.1", PORT))
"""


@pytest.mark.slow
def test_factorio_gets_game_verbs_for_each_character_and_nothing_else(play, console):
    (found,) = play(BUILDER.replace("PORT", str(console.port)), **console.row)
    assert found["reply"].startswith(
        "{'result': 2}\n{'result': {'x': 10.5, 'y': -4.0}}\nworking\n"
        "{'player': 1, 'position': {'x': 0.0, 'y': 0.0}, 'inventory': {'coal': 5}, 'score': 40}\n"
    ), found
    assert "ALLOWED {" not in found["reply"] and "PermissionError" in found["reply"]
    assert (found["score"], found["actions"]) == ("40.0", "4")
    assert (found["measure_made by machines"], found["measure_technologies"]) == ("7.0", "3.0")
    at = console.calls.index('craft_item, 2,"iron-gear-wheel",2')  # Lua counts players from 1
    assert console.calls[at - 1 : at + 2 : 2] == ["tick_paused = false", "tick_paused = true"]
    assert 'nearest, 1,"coal"' in console.calls
    assert not any("no-such" in each for each in console.calls)


CREW = """
crew = [await rlm(f"BEG{'IN'}await act('craft_item', entity='pipe')E{'ND'}") for _ in range(4)]
for child in crew:
    await child.result()
"""


@pytest.mark.slow
def test_four_children_each_drive_a_character_in_factorio(play, console):
    console.row["options"]["players"] = 4
    (found,) = play(CREW, **console.row)
    assert found["measure_agents that acted"] == "4.0", found
    crafted = sorted(each for each in console.calls if each.startswith("craft_item"))
    assert crafted == [f'craft_item, {number},"pipe",1' for number in (1, 2, 3, 4)]


@pytest.mark.slow
def test_a_lost_factorio_server_is_no_score(play, console):
    found = play('\nawait act("sleep", seconds=13)\n', **console.row)
    assert {(row["score"], row["failure"]) for row in found} == {("", "machine")}
    assert "the connection to Factorio's server is lost" in found[0]["detail"]


@pytest.mark.slow
def test_a_factorio_server_that_is_not_running_is_named(play, console):
    console.shutdown()
    console.server_close()
    (found,) = play("", **console.row)
    assert f"No Factorio server answers at 127.0.0.1:{console.port}" in found["detail"]


SIGNATURES = """
import importlib, inspect
from hames.lab.environments.factorio_verbs import VERBS
for verb, kinds in VERBS.items():
    module = importlib.import_module(f"fle.env.tools.agent.{verb}.client")
    name = "PlaceObject" if verb == "place_entity" else verb.title().replace("_", "")
    signature = inspect.signature(getattr(module, name).__call__)
    signature.bind(None, **kinds)
    signature.bind(None, **{key: 0 for key, kind in kinds.items() if not kind.endswith("?")})
"""


@pytest.mark.slow
def test_every_factorio_verb_fits_the_package(world, python):
    subprocess.run([python, "-c", SIGNATURES], cwd=world.project, env=world.env, check=True)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"network": False, "sandbox": "off"},
        {"network": False, "allow_ports": (27000,)},
        {"allow_hosts": ("127.0.0.1",)},
    ],
)
def test_a_variant_that_could_reach_the_console_is_refused(settings):
    task = Task(id="t", prompt="", unbounded=True)
    check_factorio(task, {"closed": Settings(allow_hosts=("localhost:8080",))})
    with pytest.raises(UsageError, match="'open' could reach the game's console"):
        check_factorio(task, {"open": Settings(**settings)})


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("study/games/*.toml")))
def test_an_experiment_of_the_study_runs(world, python, console, name):
    """Its first task is played once by each variant, for one action."""
    folder = shutil.copytree(EXAMPLES / "study/games", world.project / "games")
    shutil.copytree(EXAMPLES / "lab/arc", world.project / "data/arc-agi-3")
    file = folder / f"{name}.toml"
    file.write_text(re.sub(r"repeats = \d+", "repeats = 1", file.read_text()))
    for rows in folder.rglob("*.jsonl"):
        first = rows.read_text().splitlines()[0]
        rows.write_text(first.replace("[27000]", f'[{console.port}], "address": "127.0.0.1"'))
    moves = {
        "arc": "4",
        "crafter": '"noop"',
        "factorio": '"sleep", seconds=1',
        "shortcuts": '"mine"',
    }

    def model(seen):
        if seen.turn:
            return "Done."
        if "./play" in seen.text:
            return call("bash", json.dumps({"command": f"./play 'act({moves[name]})'"}))
        return cell(f"await act({moves[name]})")

    with Server(model) as server:
        world.home.mkdir(exist_ok=True)
        (world.home / "config.toml").write_text(f'[providers.anthropic]\nbase_url = "{server.url}"')
        command = [python, "-m", "hames", "lab", "run", file, "--trials", "trials.csv"]
        env = world.env | {"ANTHROPIC_API_KEY": "made-up"}
        subprocess.run(command, cwd=world.project, env=env, check=True)
    assert [(row["actions"], bool(row["score"])) for row in trials(world)] == [("1", True)] * 3
