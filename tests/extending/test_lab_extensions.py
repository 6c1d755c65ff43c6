import json
import sys

import pytest
from support import lab
from support.manual import ROOT
from support.server import Server, cell

COUNTDOWN = ROOT / "examples/extensions/countdown.py"
MODEL = """
import re
def own(request): return str(int(re.search(r"Add (\\d+)", request.chat[-1]["content"])[1]) + 1000)
def setup(hames): hames.provider(own)
"""


@pytest.mark.slow
def test_the_example_adds_tasks_and_an_environment_that_cells_cannot_read(world):
    play = f"while await observe(): await act(1)\nprint(open({str(COUNTDOWN)!r}).read())"

    def script(seen):
        return "done" if "PermissionError" in seen.last else cell(play)

    with Server(script) as server:
        baseline = f'extensions = ["{COUNTDOWN}"]\nmax_turns = 2'
        variant = "[variants.bare]\nextensions = []"
        lab.experiment(world, server, "countdowns:1", variant, baseline=baseline)
        rows = lab.run_trials(world)
    seen = [(row["status"], float(row["score"]), row["actions"]) for row in rows.values()]
    assert seen == [("done", 1, "5")] * 2


def test_a_reader_in_the_users_settings_has_its_bad_rows_named(world):
    world.home.mkdir()
    (world.home / "config.toml").write_text('extensions = ["e.py"]')
    (world.home / "e.py").write_text(
        "def quiz(text, folder):\n"
        "  for line in (folder / text).read_text().splitlines():\n"
        "    yield dict(zip(['prompt', 'answer'], line.split('=')))\n"
        "def setup(hames): hames.task_reader(quiz)"
    )
    world.write("q.txt", "1+1=2\n2+2\n")
    assert "quiz:q.txt, row 2: `answer` is missing" in world.hames("lab", "tasks", "quiz:q.txt").err
    gone = world.hames("lab", "tasks", "quiz:gone.txt")
    assert "The task reader quiz failed: FileNotFoundError" in gone.err and "line 2" in gone.err


@pytest.mark.slow
def test_a_provider_runs_and_its_code_is_part_of_the_identity(world):
    file = world.write("sub/e.py", MODEL)
    world.write("sub/tasks.jsonl", lab.jsonl(lab.sums(1)))
    world.write(
        "sub/lab.toml", 'tasks = "tasks.jsonl"\n[baseline]\nmodel = "own/m"\nextensions = ["e.py"]'
    )

    def run():
        ran = world.hames("lab", "run", "sub/lab.toml", "--json", "--trials", "trials.csv")
        assert ran.code == 0, ran.err
        return json.loads(ran.out)["id"], float(lab.trials(world)[0]["score"])

    first = run()
    assert run() == first
    file.write_text(MODEL.replace("1000", "999"))
    second = run()
    assert (first[1], second[1]) == (1, 0) and first[0] != second[0]


@pytest.mark.slow
def test_extensions_and_hooks_reach_their_own_variants_as_they_were_at_the_start(world):
    source = "def setup(h):\n  h.on_settings(lambda tree: tree.root.tell('Set.', 'passive'))\n"
    file = world.write("e.py", source + "  h.before_cell(lambda s, code: 'vetoed')")

    def script(seen):
        file.write_text("def setup(h): pass")
        words = [word for word in ("Set.", "vetoed", "hooked") if word in seen.text]
        return " ".join(["Saw", *words]) if "call_" in json.dumps(seen.body) else cell("1")

    rest = '[variants.veto]\nextensions = ["e.py"]\n[variants.hook]\n'
    rest += 'hooks = [{on = "after_cell", command = "echo hooked; exit 2"}]'
    with Server(script) as server:
        lab.experiment(world, server, lab.sums(1), rest, top="repeats = 2\njobs = 1")
        lab.run_trials(world)
    assert {(row["variant"], row["reply"]) for row in lab.trials(world)} == {
        ("baseline", "Saw"),
        ("veto", "Saw Set. vetoed"),
        ("hook", "Saw hooked"),
    }


@pytest.mark.parametrize(
    ("variant", "said"),
    [
        ('extensions = ["e.py"]', "e.py did not load: ZeroDivisionError"),
        ('summarizer = "brief"', "No extension of 'x' offers the summarizer 'brief'"),
    ],
)
def test_nothing_is_paid_for_a_variant_that_would_measure_nothing(world, variant, said):
    world.write("e.py", "def setup(h): 1 / 0")
    with Server() as server:
        lab.experiment(world, server, lab.sums(1), f"[variants.x]\n{variant}")
        ran = world.hames("lab", "run", "lab.toml")
    assert (ran.code, server.requests) == (2, []) and said in ran.err


def test_a_hook_that_raises_stops_the_experiment(world):
    world.write("e.py", "def setup(h): h.preface(lambda session: 1 / 0)")
    with Server(lab.answer) as server:
        lab.experiment(world, server, lab.sums(5), top="jobs = 1", baseline='extensions = ["e.py"]')
        ran = world.hames("lab", "run", "lab.toml")
    assert ran.code == 1 and "e.py failed in preface: ZeroDivisionError" in ran.out + ran.err
    assert len(server.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("command", ["no-such-formatter", f"{sys.executable} no_such_script.py"])
def test_a_shell_hook_that_cannot_start_stops_the_experiment(world, command):
    variant = f'[variants.v]\nhooks = [{{on = "before_cell", command = "{command}"}}]'
    with Server(lambda seen: lab.answer(seen) if seen.turn else cell("1")) as server:
        lab.experiment(world, server, lab.sums(2), variant)
        ran = world.hames("lab", "run", "lab.toml")
    assert ran.code == 1 and f"hook `{command}` failed" in ran.out + ran.err
