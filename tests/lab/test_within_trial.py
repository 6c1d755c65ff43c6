"""`learning = "within-trial"`: a trial changes its own copy of the harness, which is discarded."""

import pytest
from support.lab import answer, experiment, run, sums, trials
from support.learning import edits, memory, store
from support.server import Server, cell

from hames.config import Home
from hames.harness import Entry, install

LEARNS = '[variants.learns]\nlearning = "within-trial"'


@pytest.mark.slow
def test_a_trial_refines_as_it_works_and_no_other_trial_sees_it(world):
    install(Home.find(world.env), [Entry("memory", "Start", "The user's own fact.")])
    before = store(world).log()

    def model(seen):
        if seen.purpose == "refine":
            return edits(seen, memory("Carry", "Mind the thousands.", scope="project"))
        if not seen.turn:
            return cell("await refine.run()")
        if "Mind the thousands." in seen.text or "is frozen" in seen.text:
            return answer(seen, right="is frozen" not in seen.text)
        return cell(f"await asyncio.sleep(0.3)  # {seen.turn}")

    with Server(model) as server:
        experiment(world, server, sums(2), LEARNS, top="jobs = 1")
        report = run(world, "--trials", "trials.csv", "--html", "r.html")
    frozen, learns = report["variants"].values()
    assert (frozen["score"], learns["score"], learns["factors"]) == (0, 1, ["learning"])
    assert learns["features"]["lessons"] == {"trials": 2, "times": 2}
    for seen in (s for s in server.requests if s.purpose == "turn" and not s.turn):
        assert "The user's own fact." in seen.text and "Mind the thousands." not in seen.text
    assert store(world).log() == before
    assert sum(int(row["tokens"]) for row in trials(world)) > sum(s.tokens for s in server.requests)
    session = next(row["session"] for row in trials(world) if row["variant"] == "learns")
    assert "memory: Carry" in (world.project / f"r-trials/{session}.html").read_text()


@pytest.mark.slow
def test_a_frozen_trial_is_not_reused_for_one_that_learns(world):
    with Server(answer) as server:
        experiment(world, server, sums(1))
        run(world)
        experiment(world, server, sums(1), baseline='learning = "within-trial"')
        assert run(world)["variants"]["baseline"]["reused"] == {}
        ablation = world.hames("lab", "ablate", "lab.toml").out
    assert server.count == 2
    assert "[variants.no-learning]" in ablation and "[variants.no-memories]" in ablation
