"""The verdicts, on simulated experiments whose truth is known. Slow runs are ten times larger."""

import math
from dataclasses import replace

import numpy as np
import pytest

from hames.lab.thresholds import Thresholds
from hames.lab.verdicts.estimate import estimate, holm
from hames.lab.verdicts.judge import judge
from hames.lab.verdicts.sample import Arm, Layout

LIMITS = Thresholds()
sizes = pytest.mark.parametrize("runs", [400, pytest.param(4000, marks=pytest.mark.slow)])
# The sizes of the clusters, the repeats, and how much variants differ from cluster to cluster.
DESIGNS = {
    "few tasks": ([1] * 12, 1, 0.0),
    "one repeat": ([1] * 60, 1, 0.0),
    "repeats": ([1] * 40, 3, 0.2),
    "shared contexts": ([8] * 20, 2, 0.25),
    "uneven contexts": ([40, 20, 10, 5, 5, 3, 2, 2, 1, 1, 1, 1], 2, 0.25),
}
QUICK_DESIGNS = ("few tasks", "uneven contexts")
designs = pytest.mark.parametrize(
    "design",
    [
        each if each in QUICK_DESIGNS else pytest.param(each, marks=pytest.mark.slow)
        for each in DESIGNS
    ],
)


class World:
    """Tasks of differing difficulty, drawn afresh for each experiment."""

    def __init__(self, seed, clusters, repeats, spread=0.0, groups=1):
        self.random, self.repeats, self.spread = np.random.default_rng(seed), repeats, spread
        self.cluster = np.repeat(np.arange(len(clusters)), clusters)
        self.group = np.arange(len(self.cluster)) % groups
        self.layout = Layout.of(self.cluster, [f"g{each}" for each in self.group])

    def tasks(self):
        self.chance = self.random.uniform(0.3, 0.5, self.cluster.max() + 1)[self.cluster]
        self.size = self.random.lognormal(8, 0.7, len(self.cluster))

    def arm(self, gain=0.0, tokens=1.0):
        luck = self.random.uniform(-1, 1, self.cluster.max() + 1)[self.cluster] * self.spread
        shape = len(self.cluster), self.repeats
        scores = self.random.random(shape) < (self.chance + luck + gain)[:, None]
        used = self.size[:, None] * tokens * self.random.lognormal(0, 0.3, shape)
        return Arm(scores.astype(float), used)

    def results(self, runs, limits=LIMITS, **variant):
        for _ in range(runs):
            self.tasks()
            yield judge(self.arm(), {"v": self.arm(**variant)}, self.layout, limits)["v"]


@pytest.fixture
def stats():
    """Imported on use, since it takes seconds and every worker collects this file."""
    from scipy import stats

    return stats


def share(results, verdict):
    return np.mean([each.verdict == verdict for each in results])


def fixed(baseline, variant, groups=None, tokens=1.0):
    """One repeat of each task, with these very scores."""
    base, other = (np.array(each, float)[:, None] for each in (baseline, variant))
    layout = Layout.of(range(len(base)), groups or [""] * len(base))
    used = np.full(base.shape, 100.0)
    return judge(Arm(base, used), {"v": Arm(other, used * tokens)}, layout, LIMITS)["v"]


@sizes
@designs
def test_without_an_effect_at_most_one_in_twenty_is_better(design, runs):
    results = list(World(1, *DESIGNS[design]).results(runs))
    print(design, {v: share(results, v) for v in ("better", "regression")})
    assert share(results, "better") <= 0.05
    assert share(results, "regression") <= 0.06


@sizes
@designs
def test_intervals_cover_the_true_effect(design, runs):
    results = World(2, *DESIGNS[design]).results(runs, gain=0.15)
    covered = np.mean([each.interval[0] <= 0.15 <= each.interval[1] for each in results])
    print(design, covered)
    # With a dozen clusters they are too wide, on purpose.
    assert 0.925 <= covered <= (0.98 if len(DESIGNS[design][0]) > 12 else 1)


def test_ignoring_shared_contexts_would_overstate_the_evidence():
    world = World(3, [20] * 15, 2, 0.25)
    world.layout = Layout.of(range(300), [""] * 300)
    assert share(list(world.results(300)), "better") > 0.12


@sizes
def test_ten_variants_without_an_effect_seldom_yield_a_winner(runs):
    world, winners = World(4, [1] * 60, 2), 0
    for _ in range(runs // 2):
        world.tasks()
        found = judge(world.arm(), {str(n): world.arm() for n in range(10)}, world.layout, LIMITS)
        winners += any(each.verdict == "better" for each in found.values())
    print(winners / (runs // 2))
    assert winners / (runs // 2) <= 0.05


@sizes
def test_ten_looks_at_the_same_held_out_tasks_seldom_yield_a_winner(runs):
    def winners(counted):
        world, won = World(5, [1] * 60, 2, 0.2), 0
        for _ in range(runs // 2):
            world.tasks()
            looks = (
                judge(world.arm(), {"c": world.arm()}, world.layout, LIMITS, look * counted)
                for look in range(1, 11)
            )
            won += any(found["c"].verdict == "better" for found in looks)
        return won / (runs // 2)

    print(rates := (winners(counted=True), winners(counted=False)))
    assert rates[0] <= 0.05 < 0.12 < rates[1]


@sizes
def test_the_smallest_detectable_effect_is_found_four_times_in_five(runs):
    world = World(6, [1] * 80, 3)
    smallest = np.mean([each.detectable for each in world.results(100)])
    found = share(list(world.results(runs, gain=smallest)), "better")
    print(smallest, found)
    assert 0.72 <= found <= 0.88


def test_planted_effects_are_found():
    world = World(7, [1] * 100, 3)
    assert share(list(world.results(100, gain=0.2)), "better") >= 0.95
    assert share(list(world.results(100, gain=-0.2)), "regression") >= 0.95
    assert share(list(world.results(100, tokens=1.6)), "regression") >= 0.95
    assert share(list(world.results(100, tokens=1.1)), "regression") <= 0.08
    assert share(list(world.results(100, tokens=3, gain=0.2)), "better") >= 0.95
    assert share(list(World(8, [1] * 1500, 3).results(30)), "equivalent") >= 0.85


def test_a_drop_in_one_group_is_a_regression_though_the_total_rises():
    world = World(9, [1] * 160, 3, groups=4)
    results = list(world.results(100, gain=np.where(world.group == 0, -0.3, 0.3)))
    assert min(each.delta for each in results) > 0
    assert np.mean(["'g0'" in each.reason for each in results]) >= 0.95
    assert share(list(world.results(300)), "regression") <= 0.09


@pytest.mark.parametrize(
    ("variants", "groups", "runs"),
    [
        (9, 4, 100),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [(9, 4, 800), (1, 2, 2000)]),
    ],
)
def test_without_an_effect_at_most_one_experiment_in_twenty_shows_a_regression(
    variants, groups, runs
):
    world, alarms = World(10, [1] * 160, 3, groups=groups), 0
    for _ in range(runs):
        world.tasks()
        arms = {str(n): world.arm() for n in range(variants)}
        found = judge(world.arm(), arms, world.layout, LIMITS)
        alarms += any(each.verdict == "regression" for each in found.values())
    print(variants, groups, alarms / runs)
    assert alarms / runs <= 0.05


def test_a_group_that_may_have_fallen_still_holds_a_gain_back():
    layout = Layout.of(range(45), ["won"] * 40 + ["lost"] * 5)
    base, winner = (Arm(np.array([[s]] * 40 + [[1 - s]] * 5), np.ones((45, 1))) for s in (0.0, 1.0))
    found = judge(base, {"winner": winner} | dict.fromkeys("abcdefgh", base), layout, LIMITS)
    assert found["winner"].verdict == "inconclusive"
    assert found["winner"].reason == "the score may have fallen in 'lost'"


def test_a_gain_buys_only_so_many_tokens():
    baseline, variant = [1] * 50 + [0] * 50, [1] * 66 + [0] * 34
    assert fixed(baseline, variant, tokens=3.6).verdict == "better"
    assert fixed(baseline, variant, tokens=3.7).verdict == "regression"
    found = fixed(baseline, variant, tokens=10.05)
    assert found.reason.startswith("10.1 times the tokens, where a gain of 0.16 may cost 3.")


def test_the_same_score_for_clearly_fewer_tokens_is_cheaper():
    same = [1, 0] * 40
    found = fixed(same, same, tokens=0.5)
    assert (found.verdict, found.cheaper, found.word) == ("equivalent", True, "cheaper")
    assert not fixed(same, same, tokens=0.85).cheaper
    assert not fixed(same[:20], same[:20], tokens=0.5).cheaper  # too few to know the score
    assert not fixed([0] * 80, [0] * 80, tokens=0.5).cheaper  # it only gives up sooner
    assert not fixed([1] * 80, [1] * 74 + [np.nan] * 6, tokens=0.5).cheaper


@sizes
def test_a_variant_that_is_worse_by_the_margin_is_seldom_cheaper(runs):
    world = World(11, [1] * 600, 3)
    assert np.mean([r.cheaper for r in world.results(runs // 4, gain=-0.05, tokens=0.5)]) <= 0.05
    assert np.mean([r.cheaper for r in world.results(runs // 10, tokens=0.5)]) >= 0.7


@sizes
@pytest.mark.parametrize("per_trial", [False, True])
def test_skewed_scores_without_a_bound_keep_their_error_rate(runs, per_trial):
    random, shape = np.random.default_rng(12), (1, 15) if per_trial else (15, 1)
    layout = replace(Layout.of(range(15), [""] * 15), per_trial=per_trial, unbounded=True)

    def results(count, factor):
        for _ in range(count):
            a, b = (Arm(random.lognormal(8, 0.8, shape) * f, np.ones(shape)) for f in (1, factor))
            yield judge(a, {"v": b}, layout, LIMITS)["v"]

    null = list(results(runs, 1))
    print(share(null, "better"), share(null, "regression"))
    assert share(null, "better") + share(null, "regression") <= 0.06
    assert share(list(results(50, 4)), "better") >= 0.9


def test_a_small_group_that_is_wholly_lost_counts():
    found = fixed([0] * 30 + [1] * 4, [1] * 30 + [0] * 4, ["won"] * 30 + ["lost"] * 4)
    assert (found.verdict, found.reason) == ("regression", "the score fell in 'lost'")


def test_a_few_tasks_that_all_agree_prove_nothing(stats):
    assert fixed([0] * 5, [1] * 5).verdict == "inconclusive"
    assert fixed([0] * 5, [1] * 5).detectable is None
    assert fixed([0] * 6, [1] * 6).p == pytest.approx(stats.binomtest(6, 6).pvalue)
    assert fixed([0] * 6, [1] * 6).verdict == "better"
    assert fixed([1] * 20, [1] * 20).verdict == "inconclusive"
    assert fixed([1] * 80, [1] * 80).verdict == "equivalent"
    assert fixed([1], [0]).interval == (-1, 1)


@pytest.mark.parametrize(("wins", "ties"), [(4, 96), (5, 14)])
def test_ties_do_not_make_a_few_wins_surer(wins, ties):
    sides = [0] * (wins + ties), [1] * wins + [0] * ties
    for found in (fixed(*sides), fixed(*sides[::-1])):
        assert (found.verdict, found.reason) == ("inconclusive", "too few tasks to tell")
        assert found.p == 2 / 2**wins
        assert found.interval[0] <= 0 <= found.interval[1]
    assert fixed([0] * (6 + ties), [1] * 6 + [0] * ties).verdict == "better"


@pytest.mark.parametrize("flips", range(4, 11))
def test_a_few_tasks_that_flip_either_way_are_seldom_better(flips):
    def better(wins):
        baseline, variant = [0] * wins + [1] * (flips - wins), [1] * wins + [0] * (flips - wins)
        return fixed(baseline + [0] * 90, variant + [0] * 90).verdict == "better"

    assert sum(math.comb(flips, n) * better(n) for n in range(flips + 1)) / 2**flips <= 0.05


def test_a_gain_without_losses_that_is_called_detectable_is_found_four_times_in_five():
    smallest = fixed([0] * 100, [0] * 100).detectable
    wins = np.random.default_rng(13).random((200, 100)) < smallest
    assert 0.75 <= share([fixed([0] * 100, each) for each in wins], "better") <= 0.9


def test_the_token_threshold_is_where_it_says():
    assert fixed([1] * 80, [1] * 80, tokens=1.24).verdict == "equivalent"
    assert fixed([1] * 80, [1] * 80, tokens=1.26).verdict == "regression"


def test_failing_on_the_hard_tasks_is_no_way_to_win():
    baseline = [0] * 10 + [1] * 30
    hiding = fixed(baseline, [1] * 10 + [1] * 15 + [np.nan] * 15)
    assert hiding.delta == 0.4
    assert hiding.verdict == "inconclusive"
    assert "15 trials without a score" in hiding.reason
    assert fixed(baseline, [1] * 39 + [np.nan]).verdict == "better"
    assert fixed(baseline, [np.nan] * 40).delta is None


def test_without_clusters_it_is_the_paired_t_test(stats):
    values = np.random.default_rng(0).normal(0.1, 0.5, 50).clip(-1, 1)
    ours, theirs = estimate(values, np.arange(50)), stats.ttest_1samp(values, 0)
    assert ours.freedom == pytest.approx(49)
    assert ours.p == pytest.approx(theirs.pvalue)
    assert ours.interval(0.05) == pytest.approx(tuple(theirs.confidence_interval()))


def test_clusters_agree_with_the_textbook_matrices():
    cluster = np.repeat(np.arange(5), [9, 4, 2, 2, 1])
    values = np.random.default_rng(1).uniform(-1, 1, 18)
    residual_maker = np.eye(18) - 1 / 18
    columns = []
    for rows in (cluster == each for each in range(5)):
        scales, vectors = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
        root = vectors @ np.diag(scales**-0.5) @ vectors.T
        columns.append(residual_maker[:, rows] @ root @ np.ones(rows.sum()) / 18)
    g = np.array(columns).T
    freedoms = []
    for covariance in (np.eye(18), (cluster[:, None] == cluster).astype(float)):
        weights = np.linalg.eigvalsh(g.T @ covariance @ g)
        freedoms.append(weights.sum() ** 2 / (weights**2).sum())
    ours = estimate(values, cluster)
    assert ours.error**2 == pytest.approx(((g.T @ values) ** 2).sum())
    assert ours.freedom == pytest.approx(min(freedoms))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
