"""The experiments in examples/study run from end to end. test_long_games.py has the games."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from support.lab_benchmarks import has_kernel, solver, study_data
from support.server import Server

STUDY = Path(__file__).parents[2] / "examples/study"
# The number of sets in each experiment whose tasks the scripted model can solve.
SOLVED = {"long-context": 8, "ablation": 8, "emulator": 1, "speedrun": 1, "other-sets": 3}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in STUDY.glob("*.toml")))
def test_an_experiment_runs(world, name):
    folder = shutil.copytree(STUDY, world.project / "study", ignore=shutil.ignore_patterns("data"))
    study_data(world, "study/data")
    for path in (file := folder / f"{name}.toml", folder / "speedrun/speedrun.toml"):
        path.write_text(re.sub(r"(?m)^(repeats|runs) = \d+", r"\1 = 1", path.read_text()))

    with Server(solver(is_able=has_kernel)) as server:
        world.home.mkdir()
        (world.home / "config.toml").write_text(f'[providers.anthropic]\nbase_url = "{server.url}"')
        flags = ["--json", "--trials", "trials.csv", "--html", "report.html"]
        ran = world.hames("lab", "run", file, *flags, env={"ANTHROPIC_API_KEY": "made-up"})
    assert ran.code == 0, ran.err + ran.out
    with (world.project / "trials.csv").open() as lines:
        trials = list(csv.DictReader(lines))
    assert trials and [each["detail"] for each in trials if not each["score"]] == []
    report = json.loads(ran.out)
    assert 1 + len(report["other_sets"]) == SOLVED[name]
    assert ("run on this machine" in str(report["notes"])) == (name == "other-sets")
    plain = {"shell"} if name == "ablation" else {"baseline", "large"}
    for each in trials:
        if name == "speedrun":  # the given code reaches the target too
            assert float(each["score"]) > 0, each
        else:
            assert float(each["score"]) == (each["variant"] not in plain), each
