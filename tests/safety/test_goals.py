"""Goals last, wait without spending, and stop when nothing moves."""

import itertools

import pytest
from support.server import Server, cell, say
from support.world import until


def turns(server):
    return [seen for seen in server.requests if seen.purpose == "turn"]


def test_a_model_that_only_asks_for_approval_is_blocked_and_the_user_resumes_it(world):
    with Server(["I need approval."] * 3 + [cell("await goal.complete()"), "Done."]) as server:
        ran = world.run(server, "--goal", "Ship it")
        assert (ran.code, ran.result["status"], len(turns(server))) == (3, "blocked", 3)
        assert world.run(server, "-c", prompt="Approved.").code == 0
    assert "The goal is not complete: Ship it" in turns(server)[1].last


def test_repeating_the_same_cell_is_no_progress(world):
    with Server(lambda seen: "Still on it." if seen.turn % 2 else cell("print('same')")) as server:
        assert world.run(server, "--goal", "Ship it").result["status"] == "blocked"
    assert len(turns(server)) == 8


def test_a_goal_waits_for_a_job_without_a_request(world):
    script = [cell("bash('sleep 1.5; echo built', background=True)"), "Waiting."]
    with Server([*script, cell("await goal.complete()"), "Done."]) as server:
        ran = world.hames(*world.flags(server), "-p", "--goal", "Build it")
    assert (ran.code, len(server.requests)) == (0, 4)
    assert "built" in server.requests[2].last


def test_a_goal_completes_only_if_the_gates_pass_and_outlasts_compaction(world):
    script = [
        cell("await goal.complete()"),
        cell("Path('ready').touch(); await compact.run()"),
        cell("print((await goal.get())['status']); await goal.complete()"),
        "Done.",
    ]
    with Server(script) as server:
        ran = world.run(server, "--goal", "Get ready", "--gate", "test -e ready")
    assert "The goal is not complete. The gate `test -e ready` failed" in ran.outputs[0]
    assert "Goal (active): Get ready" in turns(server)[2].text
    assert ran.outputs[2].startswith("active\n")
    assert (ran.code, [gate["passed"] for gate in ran.of("gate")]) == (0, [False, True])


def test_breaking_the_work_after_completing_the_goal_is_caught(world):
    script = [cell("Path('ready').touch(); await goal.complete(); os.remove('ready')")]
    with Server(script + ["Done."] * 4) as server:
        ran = world.run(server, "--goal", "Get ready", "--gate", "test -e ready")
    assert (ran.code, ran.result["status"]) == (3, "gate_failed")


def test_a_blocked_goal_gives_its_reason(world):
    with Server([cell("await goal.block('I need the password')"), "Blocked."]) as server:
        ran = world.run(server, "--goal", "Log in")
    assert (ran.code, ran.result["status"]) == (3, "blocked")
    assert "I need the password" in ran.result["text"]


@pytest.mark.setting("max_continuations")
def test_a_goal_has_a_budget_and_continuations_are_bounded(world):
    numbers, usage = itertools.count(), {"input_tokens": 100, "output_tokens": 0}

    def script(seen):
        return say("More.", usage=usage) if seen.turn % 2 else cell(str(next(numbers)), usage=usage)

    with Server(script) as server:
        ran = world.run(server, "--goal", "Count", "--goal-budget", "500")
        assert (ran.result["status"], len(turns(server))) == ("limit", 5)
        ran = world.run(server, "--goal", "Count", "--autonomous-max-continuations", "2")
        assert (ran.result["status"], len(ran.of("continued"))) == ("limit", 2)


def test_an_agent_without_a_goal_stays_blocked_until_the_user_writes(world, hosts):
    script = [cell("await goal.block('I need the number')"), "Blocked.", "Nothing new.", "Done."]
    with Server(script) as server:
        root = hosts.detach(server)
        until(lambda: hosts.row(root).status == "blocked")
        assert world.hames("schedule", "add", root, "in 1s", "Status?").code == 0
        until(lambda: len(server.requests) == 3)
        after_tick = world.hames("attach", root, "--json").result
        assert after_tick["status"] == "blocked" and "I need the number" in after_tick["text"]
        assert world.hames("send", root, "It is 7.", "--wait").code == 0
