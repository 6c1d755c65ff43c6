"""Reports on made-up outcomes, each of which once got a wrong verdict or none."""

import csv
import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from support.lab import sums
from support.lab_records import Records

from hames.config import UsageError
from hames.lab.verdicts import labels
from hames.lab.verdicts.answer import answer
from hames.lab.verdicts.power import reach_of
from hames.lab.verdicts.sheets import variants_csv

TOLD = '[variants.told]\ninstructions = "Think."\n'
GRID = TOLD + '[grid.large]\nmodel = "openai-chat/large"\n'
ONE_CONTEXT = {"context_window_text": "Long.", "answer_type": "NUMERIC", "answer": "[1]"}
QUESTIONS = [{"id": f"t{n}", "question": f"Count {n}."} | ONE_CONTEXT for n in range(20)]


@pytest.fixture
def records(world):
    return Records(world)


def told_wins(variant, number, repeat):
    return variant == "told", 100


def test_in_a_grid_a_variant_is_judged_against_its_own_model(records):
    def outcome(variant, number, repeat):
        return "large" in variant or number < 5, 200 if "told" in variant else 100

    report = records.report(sums(20), GRID, outcome)
    both = report.variants["large+told"]
    assert (both.verdict, both.against) == ("regression", "large")
    assert both.reason == "against large, 2.0 times the tokens, and no gain shown"
    assert (both.delta, both.comparison.delta) == (0.75, 0)
    assert answer(report)[0] == "Model: large (+0.750) is better."
    assert "+0.750 is the model's, +0.000 the harness's" in answer(report)[-1]


def test_in_a_grid_a_group_that_falls_on_one_model_counts(records):
    rows = [row | {"group": "ab"[n < 12]} for n, row in enumerate(sums(60))]

    def outcome(variant, number, repeat):
        return {"large": number < 30, "large+told": number >= 12}.get(variant, 0), 100

    both = records.report(rows, GRID, outcome).variants["large+told"]
    assert (both.verdict, both.reason) == ("regression", "against large, the score fell in 'b'")


def test_questions_on_one_context_are_known_to_be_hopeless_before_the_run(records):
    (reach,) = reach_of(records.prepared(QUESTIONS, TOLD).plan)
    assert (reach.units, reach.possible) == (1, False)
    assert "that takes 6 clusters" in reach.summary
    told = records.report(QUESTIONS, TOLD, told_wins).variants["told"]
    assert (told.verdict, told.reason) == ("inconclusive", "the 20 tasks form only 1 cluster")


@pytest.mark.parametrize(
    ("rows", "rest"),
    [
        ([row | {"cluster": row["id"]} for row in QUESTIONS], ""),
        (QUESTIONS, '[thresholds]\nunit = "task"'),
    ],
)
def test_questions_that_are_declared_independent_get_a_verdict(records, rows, rest):
    assert reach_of(records.prepared(rows, TOLD + rest).plan)[0].possible
    assert records.report(rows, TOLD + rest, told_wins).variants["told"].verdict == "better"


def test_the_forecast_of_what_shows_is_that_of_coin_tosses(records):
    (reach,) = reach_of(records.prepared(sums(100), TOLD, "repeats = 2").plan)
    assert reach.detectable == pytest.approx(2.83 * (0.5 / 200) ** 0.5, abs=0.002)
    assert reach.smallest < reach.detectable
    assert reach.equivalence


def test_a_single_task_without_a_bound_is_judged_over_its_repeats(records):
    rows = sums(1, command="true", unbounded=True)

    def outcome(variant, number, repeat):
        return 4000 + 500 * (variant == "told") + repeat * 37 % 100 * len(variant), 100

    report = records.report(rows, TOLD, outcome, "repeats = 8")
    assert (report.unit, report.variants["told"].verdict) == ("trial", "better")
    few = records.report(rows, TOLD, outcome, "repeats = 3").variants["told"]
    assert (few.verdict, few.reason) == ("inconclusive", "too few trials to tell")


def test_unbounded_scores_are_never_averaged_with_others(records):
    rows = sums(2) + sums(4, command="true", unbounded="yes")[2:]
    report = records.report(
        rows, TOLD, lambda variant, number, repeat: (number * 100 if number > 1 else 1, 5)
    )
    scores = {each.set: each.variants["baseline"].score for each in report.sections}
    assert scores == {"own": 1, "own, unbounded": 250}
    with pytest.raises(UsageError, match="only a `command` or an `environment`"):
        records.prepared(sums(1, unbounded=True))


@pytest.mark.parametrize(
    ("later", "said"),
    [("m-2", "model version of openai-chat/small changed"), ("m-1 [b]", "fingerprint")],
)
def test_a_model_that_changes_on_the_way_is_flagged(records, later, said):
    def outcome(variant, number, repeat):
        return 1, 100, {"versions": {"openai-chat/small": {later if number else "m-1 [a]": 2}}}

    report = records.report(sums(3), TOLD, outcome)
    (note,) = report.notes
    assert said in note
    assert report.model_versions == {"openai-chat/small": {"m-1 [a]": 4, later: 8}}


def test_a_part_that_was_never_used_is_named_beside_its_verdict(records):
    rest = "[variants.no-llm]\nllm = false\n[variants.no-history]\nhistory = false"

    def outcome(variant, number, repeat):
        return 1, 100, {"used": {"history": 3} if (variant, number) == ("baseline", 0) else {}}

    variants = records.report(sums(100), rest, outcome).variants
    assert variants["no-llm"].reason.endswith("each other; neither side ever used llm")
    assert variants["no-history"].unused == ()
    assert (variants["baseline"].features["history"].trials) == 1


@pytest.mark.parametrize(("count", "step"), [(3, 9), (25, 1), (25, 9)])
def test_the_labels_of_a_crowd_of_points_do_not_overlap(count, step):
    points = [(200.0 + n % 5 * step, 100.0 + n // 5 * step) for n in range(count)]
    placed = labels.place(points, [110] * count, labels.Box(0, 0, 460, 200))
    boxes = [label.box for label in placed]
    assert sorted(each for label in placed for each in label.members) == list(range(count))
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert not any(box.holds(labels.Box(*point, *point)) for box in boxes for point in points)


@pytest.mark.slow
def test_the_figures_are_svg_files_that_name_every_variant(records, world):
    records.report(sums(20), GRID, lambda variant, number, repeat: (number < len(variant), 100))
    assert world.hames("lab", "report", "--figures", "figures").code == 0
    files = {path.stem: path.read_text() for path in world.project.glob("figures/*.svg")}
    assert files.keys() == {"model-or-harness", "verdicts", "score-against-tokens"}
    for text in files.values():
        words = " ".join(ElementTree.fromstring(text).itertext())
        assert re.search(r"large\W+told", words)


def test_the_csv_of_a_grid_has_the_p_value_behind_each_verdict(records):
    report = records.report(sums(20), GRID, lambda variant, *_: ("large" in variant, 100))
    rows = {row["variant"]: row for row in csv.DictReader(variants_csv(report).splitlines())}
    both = rows["large+told"]
    assert (both["against"], both["against_p"], list(both)[-1]) == ("large", "1.0", "against_p")
    assert float(both["p_adjusted"]) < 0.001
    assert rows["baseline"]["against_p"] == ""
