"""The search's method, against simulated agents with planted causes."""

import asyncio
import random

import numpy as np

from hames.harness import Edit, Entry
from hames.lab.search.candidates import Changes
from hames.lab.search.pool import Outcome, Search
from hames.lab.thresholds import Thresholds
from hames.lab.verdicts.judge import judge
from hames.lab.verdicts.sample import Arm, Layout

TRAINING, SELECTION = [f"t{n}" for n in range(16)], [f"s{n}" for n in range(8)]


def notes(*titles):
    entries = (Entry("prompt_note", title, title, id=title, scope="project") for title in titles)
    return Changes(tuple(Edit(after=entry) for entry in entries))


def titles(changes):
    return {edit.entry.title for edit in changes.edits}


class Simulated:
    """`agent` gives a trial's outcome from the titles in force and the task's number."""

    tokens = 0

    def __init__(self, agent):
        self.agent, self.known = agent, {}

    async def measure(self, changes, tasks):
        key = changes.key
        for task in tasks:
            if (key, task) not in self.known:
                self.known[key, task] = self.agent(titles(changes), int(task[1:]))
        return {task: self.known[key, task] for task in tasks}


def searched(agent, *proposals, seed=0):
    briefs = []

    async def propose(brief):
        briefs.append(brief)
        return proposals[brief.round - 1]

    search = Search(Simulated(agent), propose, TRAINING, SELECTION, 8, Thresholds(), seed)
    asyncio.run(search.run(len(proposals)))
    search.briefs = briefs
    return search


def scored(rule):
    return lambda has, task: Outcome(float(rule(has, task)), 1000)


def harmed(has, task):
    return "harm" not in has and ("good" in has or task % 2)


def test_a_harmful_edit_is_dropped_and_not_built_on():
    search = searched(scored(harmed), notes("harm"), notes("good"))
    assert [each.effect for each in search.tried[1:]] == ["worse", "better"]
    assert titles(search.winner().changes) == {"good"}
    assert [(titles(step), why) for step, why in search.briefs[1].failed] == [({"harm"}, "worse")]


def test_a_good_edit_is_saved_from_a_proposal_with_a_harmful_one():
    search = searched(scored(harmed), notes("harm", "good", "idle", "vain"))
    assert titles(search.winner().changes) == {"good"}


def test_a_later_step_can_delete_what_an_earlier_one_made_and_add_more():
    made = notes("a", "b", "c")
    deleted = Changes(tuple(Edit(before=edit.after) for edit in made.edits[:2]))
    step = Changes((*deleted.edits, *notes("d").edits))
    assert [edit.summary[-3:] for edit in (made + step).edits] == ["'c'", "'d'"]


def test_a_gain_that_needs_two_edits_together_is_found():
    agent = scored(lambda has, task: {"lock", "key"} <= has or task % 2)
    search = searched(agent, notes("lock"), notes("idle"), notes("key"))
    assert (titles(search.winner().changes), search.winner().move) == ({"lock", "key"}, "joined")


def test_branches_that_are_best_on_different_tasks_are_merged():
    def rule(has, task):
        """Each note alone costs a task that the current harness solves, so that stays a parent."""
        return [len(has) != 1, "a" in has, "a" in has, "b" in has, "b" in has][task % 5]

    winners = [searched(scored(rule), notes("a"), notes("b"), seed=n).winner() for n in range(20)]
    merged = [each for each in winners if each and each.move == "merged"]
    assert merged and all(titles(each.changes) == {"a", "b"} for each in merged)


def test_the_same_score_for_fewer_tokens_is_a_gain():
    def agent(has, task):
        return Outcome(1.0, 500 if "short" in has else 1000)

    search = searched(agent, notes("idle"), notes("short"))
    assert (titles(search.winner().changes), search.winner().effect) == ({"short"}, "cheaper")


def test_a_gain_that_costs_too_many_tokens_does_not_win():
    def agent(has, task):
        return Outcome(0.52 if has else 0.5, 9000 if has else 1000)

    search = searched(agent, notes("dear"))
    assert (len(search.kept), search.winner()) == (2, None)


def test_failed_trials_count_for_neither_side():
    def agent(has, task):
        return Outcome(None if has and task % 2 == 0 else float(task % 2), 1000)

    assert searched(agent, notes("crash")).tried[1].effect == "same"


def test_a_placebo_passes_in_at_most_one_run_of_twenty():
    """The search picks the luckiest of many placebos, and the final test must see through it."""
    runs, held_out, tested, passed = 200, 24, 0, 0
    layout = Layout.of(range(held_out), ["all"] * held_out)
    for seed in range(runs):
        rng = random.Random(seed)
        chance = [rng.random() for _ in range(held_out)]

        def agent(has, task, rng=rng, chance=chance):
            return Outcome(float(rng.random() < chance[task]), int(rng.lognormvariate(7, 0.4)))

        search = searched(agent, *(notes(f"charm {n}") for n in range(5)), seed=seed)
        if search.winner():
            trials = np.array(
                [[[agent((), n) for _ in "abc"] for n in range(held_out)] for _ in "ab"]
            )
            read = np.vectorize(lambda each: (each.score, float(each.tokens)))
            base, best = (Arm(*read(arm)) for arm in trials)
            verdict = judge(base, {"winner": best}, layout, Thresholds(), look=1)["winner"]
            tested += 1
            passed += verdict.verdict == "better" or verdict.cheaper
    assert tested > runs / 3
    assert passed <= 0.05 * runs
