"""Trials are paid for once: they are reused, resumed after an upgrade, and graded again."""

import json
import re

import pytest
from compatibility import facts, homes
from msgspec.structs import replace
from support.lab import answer, experiment, jsonl, run, run_trials, sums
from support.lab_records import Records
from support.server import Server, cell

from hames.lab.experiment import read_experiment
from hames.lab.prepare import prepare
from hames.lab.reuse import matching, reusable
from hames.lab.tasks import load_tasks
from hames.lab.verdicts.history import reported
from hames.models import Usage

LARGE = '[variants.large]\nmodel = "openai-chat/large"\n'


@pytest.fixture
def records(world):
    return Records(world)


def found(records, prepared, *, older=False):
    """The keys of the trials that would be taken over, and their scores."""
    planned = records.ledger.run_of(prepared.plan)
    taken = reusable(records.ledger, planned, prepared.tasks, older=older).trials
    return {key: trial.score for key, (_, trial) in taken.items()}


def of_another_build(plan):
    return replace(plan, surroundings=plan.surroundings | {"hames": "0.0.1"})


@pytest.mark.parametrize(
    ("rows", "rest", "top", "count"),
    [
        (sums(3), LARGE, "", 3),
        (sums(5), "", "repeats = 2", 3),
        (sums(3, group="g", cluster="c", owner="o"), "[thresholds]\nalpha = 0.1", "", 3),
        (
            sums(3),
            'retries = 9\nprices."openai-chat/large" = {input = 1, output = 1}',
            "repeats = 2",
            3,
        ),
        (sums(3), "[variants.same]", "", 3),
        (sums(3), "", "seed = 1", 0),
        (sums(3), "temperature = 0.5", "", 0),
        (sums(3, context="More."), "", "", 0),
        (sums(3, files={"a": "b"}), "", "", 0),
    ],
)
def test_a_trial_is_reused_unless_its_outcome_could_differ(records, rows, rest, top, count):
    records.record(records.prepared(sums(3)).plan)
    expected = {("baseline", f"t{n}", 0): 1 for n in range(count)}
    assert found(records, records.prepared(rows, rest, top)) == expected


def test_a_new_answer_keeps_the_trial_and_drops_its_score(records):
    records.record(records.prepared(sums(2)).plan)
    rows = [sums(1)[0], sums(2, answer="other")[1]]
    scores = found(records, records.prepared(rows))
    assert scores == {("baseline", "t0", 0): 1, ("baseline", "t1", 0): None}


def test_a_field_that_a_setting_gains_does_not_change_a_variant(records):
    rest = 'prices."openai-chat/small" = {input = 1, output = 2}'
    today = records.prepared(sums(1), rest).plan.variants["baseline"]
    stored = today.settings | {"prices": {"openai-chat/small": {"input": 1.0, "output": 2.0}}}
    assert today.settings != stored
    assert replace(today, settings=stored).digest == today.digest


def test_a_new_variant_is_not_set_against_a_baseline_of_another_build(records):
    records.record(of_another_build(records.prepared(sums(2)).plan))
    prepared = records.prepared(sums(2), LARGE)
    assert found(records, prepared) == {}
    assert len(found(records, prepared, older=True)) == 2


def test_only_an_unfinished_experiment_goes_on_after_an_upgrade(records):
    prepared = records.prepared(sums(4))
    older = of_another_build(prepared.plan)
    records.record(older, lambda variant, number, repeat: (1, 100) if number else None)
    assert len(found(records, prepared)) == 3
    records.record(older)
    assert found(records, prepared) == {}


def test_an_unfinished_experiment_of_the_first_release_resumes(records, world):
    homes.unpack(facts.RELEASES / "144593b" / "home.tar.gz", world.folder)
    (log,) = world.home.glob("lab/runs/*/trials.jsonl")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    world.write("tasks.jsonl", jsonl(sums(2)))
    read = read_experiment(world.project / "lab.toml")
    prepared = prepare(read, load_tasks(read.sources, world.project), records.user)
    assert list(found(records, prepared).values()) == [1, 1, 1]


@pytest.mark.slow
def test_an_added_variant_pays_for_its_own_trials_only(world):
    with Server(lambda seen: answer(seen, seen.model == "small")) as server:
        experiment(world, server, sums(6))
        first = run(world)
        experiment(world, server, sums(6), LARGE)
        planned = run(world, "--dry-run")
        second = run(world, "--html", "r.html", "--fail-on", "regression", code=3)
    assert (planned["trials"], planned["reused"], planned["detects"][0]["possible"]) == (6, 6, True)
    assert server.count == 12
    assert second["variants"]["baseline"]["reused"] == {first["id"]: 6}
    assert second["variants"]["large"]["verdict"] == "regression"
    assert len(list(world.project.glob("r-trials/*.html"))) == 12


@pytest.mark.slow
def test_replies_and_files_are_graded_again_without_the_model(world):
    check = 'test "$(cat sub/link)" = 42 && test ! -e old && test -d empty && ./run.sh'
    check += ' && test "$(stat -c %a out empty | xargs)" = "400 700" && ! test run.sh -ot out'
    work = """
os.remove("old"); os.mkdir("sub"); os.mkdir("empty"); os.symlink("../out", "sub/link")
Path("out").write_text("42"); Path("run.sh").write_text(f"test -f {os.getcwd()}/out")
os.chmod("run.sh", 0o755); os.chmod("out", 0o400); os.chmod("empty", 0o700)
"""

    def rows(right):
        files = {"id": "files", "prompt": "Tidy.", "files": {"old": "x"}}
        long = {"id": "long", "prompt": "Talk.", "grader": "regex"}
        return [
            files | {"command": check if right else "false"},
            long | {"answer": "needle" if right else "thread"},
        ]

    def model(seen):
        if "Talk." in seen.text:
            return "hay " * 1000 + "needle" + " hay" * 1000
        return "Done." if seen.turn else cell(work)

    with Server(model) as server:
        experiment(world, server, rows(right=False))
        first = run(world)
        before = server.count
        world.write("tasks.jsonl", jsonl(rows(right=True)))
        ran = world.hames("lab", "regrade", "lab.toml", "--json")
        assert ran.code == 0, ran.err
        assert run_trials(world)["baseline", "files"]["used_cells"] == "1"
    second = json.loads(ran.out)
    assert server.count == before
    assert [each["variants"]["baseline"]["score"] for each in (first, second)] == [0, 1]
    assert re.search(f"trials of {first['id']}, graded again: 2 scores changed", second["notes"][0])


def test_no_score_from_before_a_regrade_is_set_beside_a_later_one(records):
    rows = [{"id": f"t{n}", "prompt": "Work.", "command": "sh ~/grade.sh"} for n in range(2)]

    def outcome(variant, number, repeat):
        return 1, 100, {"gradable": number == 0}

    records.record(records.prepared(rows, LARGE).plan, outcome)
    regrade = replace(records.prepared(rows).plan, regrades="first")
    records.record(regrade, lambda variant, number, repeat: None if number else (1, 100))
    scores = found(records, records.prepared(rows, LARGE, "repeats = 2"))
    assert scores == {("baseline", "t0", 0): 1, ("large", "t0", 0): None}


@pytest.mark.slow
def test_a_regrade_stays_one_when_its_file_is_run(world):
    with Server(lambda seen: answer(seen)) as server:
        experiment(world, server, sums(2))
        first = run(world)["id"]
        world.write("tasks.jsonl", jsonl(sums(3)))
        ran = world.hames("lab", "regrade", first, "--json")
        assert ran.code == 3
        assert json.loads(ran.out)["notes"][-1].endswith("`hames lab run` to continue.")
        said = (
            f"These are the trials of {first}, graded again: 0 scores changed. 1 trial ran since."
        )
        assert said in run(world)["notes"] and said in run(world)["notes"]
    assert server.count == 3


def test_a_regrade_carries_over_no_score_of_work_that_was_not_kept(records):
    rows = [{"id": f"t{n}", "prompt": "Work.", "command": "sh ~/grade.sh"} for n in range(2)]
    prepared = records.prepared(rows)
    first = records.record(prepared.plan, lambda _, number, __: (1, 100, {"gradable": number == 0}))
    (trial,) = matching(prepared.plan, first, prepared.tasks, doubted=prepared.tasks)
    assert (trial.task, trial.score) == ("t0", None)


def test_a_regrade_of_an_unfinished_regrade_counts_from_the_first_scores(records):
    plan = records.prepared(sums(2)).plan
    first = records.record(plan)
    cut_off = records.record(replace(plan, regrades=first.id), lambda *_: None)
    cut_off.add(*(replace(trial, score=None) for trial in first.trials.values()))
    last = records.record(
        replace(plan, regrades=cut_off.id), lambda *_: (0, 100, {"origin": first.id})
    )
    said = f"These are the trials of {first.id}, graded again: 2 scores changed."
    assert said in reported(records.ledger, last).notes


def test_the_ledger_counts_what_a_killed_run_spent(records, world):
    killed = records.ledger.run_of(records.prepared(sums(2)).plan)
    records.ledger.begin(killed)
    killed.charge(Usage(700))
    (entry,) = json.loads(world.hames("lab", "ledger", "--json").out)
    assert entry["usage"]["input_tokens"] == 700
