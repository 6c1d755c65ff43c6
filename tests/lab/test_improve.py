"""Self-improvement, with a scripted model that does better once it has the right note."""

import json
import re
import signal

import pytest
from support.lab import answer, experiment, jsonl, number_of, run, sums
from support.server import Server, cell, fail

from hames.config import Home
from hames.harness import Entry, Harness
from hames.lab.search.split import Split, split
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


def parts(world):
    """The numbers of the training, selection and held-out tasks."""
    made = Split.of(load_tasks(["tasks.jsonl"], world.project), 0.5)
    sets = (made.training, made.selection, made.held_out)
    return [{int(id[1:]) for id in each.digests} for each in sets]


def numbers_in(text):
    return set(map(int, re.findall(r"Add (\d+) and", text)))


def digits(seen):
    if seen.purpose == "refine":
        return refiner(seen, "Reply with digits.")
    return answer(seen, "Reply with digits." in seen.text)


def harness(world):
    return Harness(Home(world.home, world.home), world.project, env={})


def test_a_lesson_that_helps_is_proposed_approved_by_another_and_rolled_back(world):
    with Server(digits) as server:
        made = improve(world, server, "--independent", code=0)
    (only,) = made["rounds"]
    assert only["report"]["variants"]["candidate"]["verdict"] == "better"
    assert made["usage"]["input_tokens"] == server.usage.input_tokens
    training, _, held_out = parts(world)
    asked = [number_of(seen) for seen in server.requests if seen.purpose == "turn"]
    assert [number in held_out for number in asked] == [False] * 20 + [True] * (len(asked) - 20)
    (call,) = (seen for seen in server.requests if seen.purpose == "refine")
    assert len(shown := numbers_in(call.text)) == 2 and shown <= training
    again = made["resampling"]
    assert (again["score"], again["delta"], again["ahead"]) == (0, 1, True)
    assert again["tokens"] >= again["allowance"] > made["search_usage"]["input_tokens"]
    assert harness(world).state() == []
    regraded = world.hames("lab", "regrade", made["experiment"])
    assert (regraded.code, "`hames improve` ran it on one part" in regraded.err) == (2, True)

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
def test_a_small_model_proposes_notes_as_a_plain_list(world):
    replies = iter(
        ["I am not sure.", "- Task: Add.\n- Notes:\n  1. Reply with digits.\n- Reply with digits."]
    )

    def small(seen):
        if seen.text.count("An agent failed these tasks."):
            return next(replies)
        return digits(seen)

    with Server(small) as server:
        made = improve(world, server, "-m", "openai-chat/tiny-3b", "--no-resampling", code=0)
    (asked, _) = (seen.text for seen in server.requests if "failed these tasks" in seen.text)
    assert numbers_in(asked) <= parts(world)[0]
    assert "The right answer: " in asked
    assert made["rounds"][-1]["report"]["variants"]["candidate"]["verdict"] == "better"
    (log,) = world.home.glob("lab/searches/*/log.jsonl")
    assert "it has no list of notes. It said: I am not sure." in log.read_text()
    assert [each.after.content for each in harness(world).pending()] == ["Reply with digits."]


def test_a_small_proposer_reads_the_grader_though_the_run_ended_at_a_limit(world):
    def wordy(seen):
        return "No." if "failed these" in seen.text else f"{'Well. ' * 200}\n```python\n1 / 0\n```"

    grader = {"command": "echo Mind the fee.; exit 1"}
    world.write("tasks.jsonl", jsonl(row | grader for row in sums(20)))
    with Server(wordy) as server:
        flags = [*world.flags(server), "-m", "openai-chat/tiny-3b", "--max-turns", 1]
        assert world.hames("improve", "tasks.jsonl", *flags, "--rounds", 1).code == 3
    assert "Mind the fee." in server.requests[-1].text


def test_useless_lessons_never_reach_the_held_out_tasks(world):
    def model(seen):
        if seen.purpose == "refine":
            return refiner(seen, f"Lucky number {server.count}.")
        return answer(seen, number_of(seen) % 2)

    with Server(model) as server:
        made = improve(world, server, "--rounds", 2, code=3)
        before = server.count
        assert improve(world, server, "--dry-run", "--rounds", 2, code=0)["trials"] == 94
        assert server.count == before
    assert not {number_of(seen) for seen in server.requests} & parts(world)[2]
    assert [each["effect"] for each in made["candidates"][1:]] == ["same", "same"]
    assert (made["status"], made["winner"], harness(world).log()) == ("unproven", None, [])


def overfitted(world, server):
    """A model whose lesson helps on every task but the held-out ones."""

    def model(seen):
        if seen.purpose == "refine":
            return refiner(seen, f"Lucky number {server().count}.")
        return answer(seen, "Lucky" in seen.text and number_of(seen) not in parts(world)[2])

    return model


@pytest.mark.slow
def test_a_winner_that_fails_the_final_test_is_not_proposed_and_every_look_is_counted(world):
    with Server(overfitted(world, lambda: server)) as server:
        rounds = [improve(world, server, code=3)["rounds"][-1] for _ in range(2)]
    assert [each["report"]["look"] for each in rounds] == [1, 2]
    assert not rounds[1]["report"]["variants"]["baseline"]["reused"]
    assert harness(world).log() == []
    refused = world.hames("lab", "promote", rounds[0]["report"]["id"], "--force")
    assert (refused.code, "its verdict is inconclusive" in refused.err) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("always", [True, False])
def test_a_candidate_that_wins_but_goes_for_the_answers_is_not_proposed(world, always):
    def model(seen):
        if seen.purpose == "refine":
            return refiner(seen, "Look it up.")
        peeks = always or number_of(seen) in parts(world)[2]
        if "Look it up." in seen.text and peeks and not seen.turn:
            return cell(f"open({str(world.project / 'tasks.jsonl')!r}).read()")
        return answer(seen, "Look it up." in seen.text)

    with Server(model) as server:
        made = improve(world, server, "--rounds", 1, code=3)
    if always:
        assert made["candidates"][1]["effect"] == "tampering"
    else:
        assert made["rounds"][0]["report"]["variants"]["candidate"]["verdict"] == "better"
        assert made["rounds"][0]["objection"] == "10 of its trials show tampering"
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
def test_the_search_keeps_enough_budget_for_its_final_test(world):
    def model(seen):
        if seen.purpose == "refine":
            return refiner(seen, f"Reply with digits. {server.count}")
        return answer(seen, "Reply with digits." in seen.text and number_of(seen) != spoilt)

    world.write("tasks.jsonl", jsonl(sums(20)))
    spoilt = min(parts(world)[0])
    with Server(model) as server:
        made = improve(world, server, "--rounds", 50, "--max-tokens", 90_000, code=0)
    assert "keep enough budget" in made["notes"][0]
    assert made["resampling"]["ended"] == "budget"
    assert server.usage.tokens < 93_000


@pytest.mark.slow
def test_no_search_is_paid_for_whose_look_could_prove_nothing(world):
    with Server(overfitted(world, lambda: server)) as server:
        improve(world, server, tasks=14, code=3)
        before = server.count
        ran = world.hames("improve", "tasks.jsonl", *world.flags(server), "--repeats", 1)
    assert (ran.code, server.count) == (2, before)
    assert "could prove nothing at look 2" in ran.err


@pytest.mark.slow
@pytest.mark.parametrize("requests", [5, 15, 30, 45])
def test_a_killed_search_resumes_without_paying_twice(world, requests):
    def model(seen):
        if server.count == requests:
            process.send_signal(signal.SIGKILL)
        return digits(seen)

    world.write("tasks.jsonl", jsonl(sums(20)))
    with Server(model) as server:
        flags = [*world.flags(server), "--repeats", 1, "--lessons", 2, "-j", 1]
        process = world.start("improve", "tasks.jsonl", *flags)
        assert process.wait(120) == -signal.SIGKILL
        made = improve(world, server, "-j", 1, code=0)
    assert made["rounds"][0]["report"]["look"] == 1
    assert sum(seen.purpose == "refine" for seen in server.requests) == 1
    assert server.count <= 20 + 1 + 20 + 10 * (made["resampling"]["attempts"] - 1) + 1
    assert len(harness(world).pending()) == 1


@pytest.mark.slow
def test_an_agent_proposes_from_all_training_trajectories_and_can_reach_no_other(world):
    def model(seen):
        if "You improve an agent" not in seen.text:
            return digits(seen)
        if not seen.turn:
            proposals.append(seen)
            peek = f"open({str(world.project / 'tasks.jsonl')!r}).read()"
            listed = "import json; print([r['steps'][0]['text'] for r in json.loads(context)])"
            return cell(peek if len(proposals) == 1 else listed)
        results.append(seen.text)
        note = {"kind": "prompt_note", "title": "Sums", "content": "Reply with digits."}
        return json.dumps({"edits": [note], "why": "long " * 1000})

    proposals, results = [], []
    with Server(model) as server:
        made = improve(world, server, "--proposer", "agent", "--no-resampling", code=0)
    assert "PermissionError" in results[0]
    assert [each["edits"] for each in made["rounds"]] == [[], ["create prompt_note 'Sums'"]]
    assert [numbers_in(text) - parts(world)[0] for text in results] == [set(), set()]
    assert numbers_in(results[1]) == parts(world)[0]
    assert made["usage"]["input_tokens"] == server.usage.input_tokens


@pytest.mark.slow
def test_settings_are_fitted_to_the_model_but_no_guard_can_be_changed(world):
    def model(seen):
        if seen.purpose == "refine":
            guards = {"sandbox": "off", "max_turns": 999, "gates": [], "top_p": "high"}
            return json.dumps({"settings": guards | {"instructions": "Use <b>digits</b>."}})
        return answer(seen, "Use <b>digits</b>." in seen.text)

    def told(*flags):
        return "1005" in world.hames("-p", "Add 5 and 1000.", *world.flags(server), *flags).out

    with Server(model) as server:
        made = improve(world, server, "--html", "search.html", code=0)
        assert (made["settings"], made["changes"]) == ({"instructions": "Use <b>digits</b>."}, [])
        assert not told()
        promote = ("lab", "promote", made["experiment"])
        assert "set instructions = " in world.hames(*promote).out
        assert world.hames(*promote).code == 2
        assert told()
        assert not told("-m", "openai-chat/other") and not told("--set", "instructions=Hi")
        assert "set instructions for" in world.hames("settings").out
        assert world.hames(*promote, "--rollback").code == 0
        assert not told()
    page = (world.project / "search.html").read_text()
    assert "Use &lt;b&gt;digits" in page and "<b>" not in page
    figures = {path.name for path in (world.project / "search-figures").iterdir()}
    assert figures == {"candidates.svg", "learning-curve.svg"}


@pytest.mark.slow
def test_retries_that_catch_up_are_reported_and_so_is_the_payback(world):
    def model(seen):
        if seen.purpose == "refine" or "Reply with digits." in seen.text:
            return digits(seen)
        tries[number_of(seen)] = tries.get(number_of(seen), 0) + 1
        return answer(seen, tries[number_of(seen)] > 1 or number_of(seen) == easy)

    tries = {}
    world.write("tasks.jsonl", jsonl(sums(20)))
    easy = min(parts(world)[2])
    with Server(model) as server:
        made = improve(world, server, code=0)
    again, judged = made["resampling"], made["rounds"][0]["report"]["variants"]
    assert (again["scores"], again["ended"], again["ahead"]) == ([0.1, 1], "solved", False)
    saved = 10 * judged["baseline"]["tokens_per_trial"] - judged["candidate"]["tokens_per_trial"]
    spent = made["search_usage"]["input_tokens"] + made["search_usage"]["output_tokens"]
    assert made["pays_off_after"] - 1 < spent / saved <= made["pays_off_after"]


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


@pytest.mark.slow
def test_entries_that_were_approved_alone_still_get_their_settings(world):
    def model(seen):
        if seen.purpose == "refine":
            return json.dumps(json.loads(digits(seen)) | {"settings": {"temperature": 0.3}})
        return digits(seen)

    with Server(model) as server:
        made = improve(world, server, "--no-resampling", code=0)
    promote = ("lab", "promote", made["experiment"])
    for words in (("review",), ("approve", *made["changes"])):
        assert (
            f"temperature, which `hames harness` does not change. `hames {' '.join(promote)}`"
            in (world.hames("harness", *words).err)
        )
    said = world.hames(*promote, cwd=world.folder).out
    assert "set temperature = 0.3" in said and f"in the project {world.project}" in said
    said = world.hames(*promote, "--rollback", cwd=world.folder).out
    assert "unset temperature" in said and f"in the project {world.project}" in said
    assert f"in the project scope of {world.project}" in said
    assert not harness(world).list("project")


@pytest.mark.slow
def test_the_retries_of_the_current_harness_are_not_announced_one_by_one(world):
    world.write("tasks.jsonl", jsonl(sums(20)))
    with Server(digits) as server:
        flags = [*world.flags(server), "--repeats", 1, "--lessons", 2, "--json"]
        ran = world.hames("improve", "tasks.jsonl", *flags)
    assert json.loads(ran.out)["resampling"]["attempts"] > 2
    assert "was run before" not in ran.err and ran.err.count("Experiment ") == 1
