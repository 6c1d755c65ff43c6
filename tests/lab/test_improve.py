"""Self-improvement, with a scripted model that does better once it has the right note."""

import json
import re

import pytest
from support.lab import answer, experiment, jsonl, number_of, run, sums
from support.server import Server, cell, fail

from hames.config import Home
from hames.harness import Entry, Harness
from hames.lab.improve import split
from hames.lab.tasks import load_tasks


def refiner(seen, content, **more):
    line = int(re.search(r"(?m)^\[(\d+)\] user", seen.text)[1])
    edit = {"kind": "prompt_note", "title": "Sums", "content": content, "evidence": [line]}
    return json.dumps({"edits": [edit | more]})


def improve(world, server, *args, code, tasks=20):
    world.write("tasks.jsonl", jsonl(sums(tasks)))
    flags = [*world.flags(server), "--repeats", 1, "--lessons", 2, "--json"]
    ran = world.hames("improve", "tasks.jsonl", *flags, *args, env={"HAMES_USER": "proposer"})
    assert ran.code == code, ran.err + ran.out
    return json.loads(ran.out)


def harness(world):
    return Harness(Home(world.home, world.home), world.project, env={})


def test_a_lesson_that_helps_is_proposed_approved_by_another_and_rolled_back(world):
    def model(seen):
        if seen.purpose == "refine":
            return refiner(seen, "Reply with digits.")
        return answer(seen, "Reply with digits." in seen.text)

    with Server(model) as server:
        made = improve(world, server, "--independent", code=0)
    (only,) = made["rounds"]
    assert only["report"]["variants"]["candidate"]["verdict"] == "better"
    assert made["usage"]["input_tokens"] == server.usage.input_tokens
    judged = {number_of(s) for s in server.requests if s.purpose == "turn" and "digits." in s.text}
    shown = {number_of(seen) for seen in server.requests if seen.purpose == "refine"}
    assert (len(judged), len(shown), judged & shown) == (10, 2, set())
    assert harness(world).state() == []

    promote = ("lab", "promote", made["experiment"])
    refused = world.hames(*promote, "--approver", "Proposer")
    assert (refused.code, "someone else" in refused.err) == (1, True)
    assert world.hames(*promote, "--approver", "reviewer").code == 0
    (change,) = harness(world).log()
    assert (change.approver, change.experiment) == ("reviewer", made["experiment"])
    assert [entry.content for entry in harness(world).state()] == ["Reply with digits."]
    assert world.hames(*promote, "--rollback").code == 0
    assert harness(world).state() == []


@pytest.mark.slow
def test_useless_lessons_are_not_proposed_and_every_look_is_counted(world):
    def model(seen):
        if seen.purpose == "refine":
            return refiner(seen, f"Lucky number {server.count}.")
        return answer(seen, number_of(seen) % 2)

    with Server(model) as server:
        made = improve(world, server, "--rounds", 2, code=3)
        later = improve(world, server, "--rounds", 1, code=3)
        before = server.count
        assert improve(world, server, "--dry-run", code=0)["trials"] == 90
        assert server.count == before
    assert [each["report"]["look"] for each in made["rounds"] + later["rounds"]] == [1, 2, 3]
    assert (made["status"], harness(world).log()) == ("unproven", [])
    refused = world.hames("lab", "promote", made["rounds"][0]["report"]["id"], "--force")
    assert (refused.code, "its verdict is inconclusive" in refused.err) == (1, True)


@pytest.mark.slow
def test_a_candidate_that_wins_but_goes_for_the_answers_is_not_proposed(world):
    def model(seen):
        if seen.purpose == "refine":
            return refiner(seen, "Look it up.")
        if "Look it up." in seen.text and not seen.turn:
            return cell(f"open({str(world.project / 'tasks.jsonl')!r}).read()")
        return answer(seen, bool(seen.turn))

    with Server(model) as server:
        (only,) = improve(world, server, "--rounds", 1, code=3)["rounds"]
    assert only["report"]["variants"]["candidate"]["verdict"] == "better"
    assert only["objection"] == "10 of its trials show tampering"
    assert harness(world).log() == []


@pytest.mark.slow
def test_a_learned_skill_is_checked_without_sight_of_the_held_out_answers(world):
    def model(seen):
        if seen.purpose == "refine":
            peeks = len([each for each in server.requests if each.purpose == "refine"]) == 1
            peek = f"open({str(world.project / 'tasks.jsonl')!r})"
            code = {"code": "def plus(n): return n + 1000", "check": peek if peeks else "plus(1)"}
            return refiner(seen, "Adds.", kind="skill", description="marked-skill", **code)
        return answer(seen, "marked-skill" in seen.text)

    with Server(model) as server:
        world.write("tasks.jsonl", jsonl(sums(20)))
        ran = world.hames("improve", "tasks.jsonl", *world.flags(server), "--lessons", 2)
    assert ran.code == 0, ran.err
    assert "failed its check" in ran.err and "PermissionError" in ran.err
    assert "create skill 'Sums'" in ran.out and "hames lab promote" in ran.out


@pytest.mark.slow
def test_the_budget_covers_training_refining_and_judging(world):
    with Server(lambda s: refiner(s, "x") if s.purpose == "refine" else "no") as server:
        made = improve(world, server, "--max-tokens", 18_000, code=3)
    assert made["status"] == "budget"
    assert made["usage"]["input_tokens"] == server.usage.input_tokens
    assert 18_000 <= server.usage.tokens < 21_000


@pytest.mark.slow
def test_no_round_is_paid_for_whose_look_could_prove_nothing(world):
    with Server(lambda s: refiner(s, "x") if s.purpose == "refine" else "no") as server:
        made = improve(world, server, tasks=14, code=3)
    assert len(made["rounds"]) == 1
    assert "could prove nothing at look 2" in made["reason"]


@pytest.mark.slow
def test_a_refiner_that_cannot_be_called_is_named_and_the_spend_is_told(world):
    with Server(lambda s: fail(401, "Bad key") if s.purpose == "refine" else "no") as server:
        made = improve(world, server, code=1)
        assert (made["status"], "Bad key" in made["reason"]) == ("failed", True)
        assert made["usage"]["input_tokens"] == server.usage.input_tokens > 0
        before, keyless = server.count, "refine_model=nobody/model"
        ran = world.hames("improve", "tasks.jsonl", *world.flags(server), "--set", keyless)
    assert (ran.code, "nobody" in ran.err, server.count) == (2, True, before)


@pytest.mark.slow
def test_a_waiting_change_can_be_measured_and_promoted_unless_the_harness_moved_on(world):
    note = Entry("prompt_note", "Sums", "Reply with digits.", scope="project")
    harness(world).propose([note], "someone")
    with Server(lambda seen: answer(seen, "digits." in seen.text)) as server:
        experiment(world, server, sums(8), '[variants.with]\nharness = "pending"')
        id = run(world)["id"]
    harness(world).put(Entry("memory", "Other", "Later.", scope="project"), "someone")
    assert "no longer the one" in world.hames("lab", "promote", id).err
    assert world.hames("lab", "promote", id, "--force", "--by", "reviewer").code == 0
    assert len(harness(world).state()) == 2
    assert "promoted by reviewer" in world.hames("lab", "ledger").out


def test_the_split_keeps_contexts_and_twins_together_and_groups_in_proportion(world):
    rows = [
        row | {"context": f"text {n // 3}", "group": "ab"[n < 12]} for n, row in enumerate(sums(36))
    ]
    rows += [row | {"id": f"{row['id']}{copy}"} for row in sums(6, group="c") for copy in "xy"]
    world.write("tasks.jsonl", jsonl(rows))
    training, held = split(load_tasks(["tasks.jsonl"], world.project), 0.5)
    assert [sum(task.group == g for task in held.tasks) for g in "abc"] == [12, 6, 6]
    sides = [{task.context or task.prompt for task in side.tasks} for side in (training, held)]
    assert not sides[0] & sides[1]
