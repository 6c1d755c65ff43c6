"""What `hames attach` opens with, and `hames news`."""

import asyncio
import json
import time

import pytest
from support.family import family
from support.hosts import by_turn
from support.server import Server, cell, fail, stall
from support.world import until

from hames.agent import Opening
from hames.host import Desk, connect
from hames.host.accounts import Account


def test_attach_opens_with_the_outcome_gates_files_and_spend_of_all_turns(world):
    steps = by_turn(cell("open('a', 'w'); await todo(['x'])"), "First.", cell("open('b', 'w')"))
    with Server(steps) as server:
        world.run(server, "--gate", "test -e a", "--name", "job")
        world.run(server, "-c")
    lines = world.hames("attach").out.partition("\n\n")[0].splitlines()
    assert lines[0].startswith("Session job: done, ") and lines[-1].startswith("Spend: ")
    assert lines[1:-1] == [
        "Task: Do the task.",
        "Outcome: done",
        "Tasks: 0 of 1 done. Now: 1. x",
        "Gates: passed (`test -e a`)",
        "Files: a (added), b (added).",
    ]
    account = world.hames("attach", "--summary", "--json").result
    assert account["usage"]["output_tokens"] == server.usage.output_tokens


def test_a_session_that_asks_and_has_no_host_does_not_look_finished(world, hosts):
    with Server(by_turn(cell("await ask('Which?')"))) as server:
        root = hosts.detach(server)
        question = hosts.question(root)
        hosts.reboot()
    ran = world.hames("attach", root)
    how = f"hames answer {root} --id {question.id}"
    assert "not finished" in ran.out.splitlines()[0] and f"Which?\n{how}" in ran.out
    assert (ran.code, how in ran.err) == (3, True)

    async def from_a_desk():
        desk = Desk(hosts.home, world.env)
        try:
            return await desk.get(Account, "account", root=root)
        finally:
            await desk.close()

    account = asyncio.run(from_a_desk())
    assert (account.status, account.has_host, account.questions) == ("asking", False, [question])


def test_news_tells_each_ending_once_and_a_question_until_it_is_answered(world, hosts):
    def script(seen):
        steps = {"Ask.": cell("await ask('Which?')"), "Fail.": fail(401)}
        return steps.get(seen.last.split()[-1], "done")

    with Server(script) as server:
        world.run(server)  # its user saw it end
        asking, failed, done = (hosts.detach(server, prompt=p) for p in ("Ask.", "Fail.", "Go."))
        hosts.question(asking), hosts.outputs(failed), hosts.outputs(done)
    assert [row["id"] for row in hosts.json("news", "--keep")["ended"]] == [failed, done]
    world.hames("attach", done, "--summary")
    first, second = world.hames("news").out, world.hames("news").out
    assert (f"{failed} (Fail.) error" in first, done in first) == (True, False)
    assert second.startswith(f"{asking} (Ask.) asks: Which?") and failed not in second


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--worktree",)])
def test_a_childs_unmerged_work_is_named_with_the_way_to_get_it(world, hosts, flags):
    world.commit()
    start = cell("await (await rlm('x', name='kid', workspace='worktree')).result()")
    merge = cell("await (await rlm.get('kid')).merge()")
    script = family(root=[start, "done", merge, "done"], kid=[cell("!echo x > left.py"), "done"])
    request = "Merge the work of your child kid."
    with Server(script) as server:
        root = world.run(server, *flags).result["session"]
        for ran in (world.hames("attach", root, "--summary"), world.hames("merge", root)):
            assert "kid has work that was not merged: left.py" in ran.out + ran.err
            assert f"hames send {root} '{request}'" in ran.out + ran.err
        world.hames("send", root, "--wait", request)
    assert "not merged" not in world.hames("attach", root, "--summary").out
    world.hames("merge", root)
    assert (world.project / "left.py").exists()


def failed_and_ticked(world, hosts, server, status, *flags):
    root = hosts.detach(server, *flags)
    until(lambda: hosts.row(root).status == status)
    assert world.hames("schedule", "add", root, "in 1s", "Status?").code == 0
    until(lambda: "Status?" in server.requests[-1].text)
    return world.hames("attach", root, "--json").result


def test_a_tick_first_resumes_a_task_that_the_provider_ended(world, hosts):
    with Server([fail(401, "Bad key."), "The task is done.", "Nothing new."]) as server:
        assert failed_and_ticked(world, hosts, server, "error")["status"] == "done"
    assert server.requests[1].text == server.requests[0].text
    summary = world.hames("attach", "--summary").out
    assert (
        "Its answer to that: The task is done.\nAfter a scheduled prompt: Nothing new." in summary
    )


def test_a_tick_leaves_a_task_that_failed_otherwise_as_failed(world, hosts):
    with Server(lambda seen: "Nothing new." if "Status?" in seen.text else cell("1")) as server:
        result = failed_and_ticked(world, hosts, server, "limit", "--set", "max_repeats=3")
    assert result["status"] == "limit" and "scheduled prompt: Nothing new." in result["text"]


@pytest.mark.slow
def test_a_tick_that_failed_is_news_once_though_a_later_one_succeeded(world, hosts):
    with Server(["Done.", fail(401, "Bad key."), "Fine.", "Still fine."]) as server:
        root = hosts.detach(server)
        until(lambda: hosts.row(root).status == "done")
        assert tick(world, hosts, root) == "error"
        assert "earlier" not in world.hames("news", "--keep").out
        assert tick(world, hosts, root) == "done"
        latest, earlier = world.hames("news").out.splitlines()
        assert latest.endswith("Fine.") and "Bad key" in earlier
        assert earlier.startswith("  An earlier scheduled prompt: error, ")
        assert tick(world, hosts, root) == "done"
        assert world.hames("news").out.strip().endswith("Still fine.")


def test_a_heartbeat_that_an_interruption_paused_is_nothing_to_revive(world, hosts):
    async def interrupt(root):
        async with await connect(hosts.home, world.env, Opening(resume=root)) as client:
            await client.call("interrupt")

    with Server([stall("hm")]) as server:
        root = hosts.detach(server)
        assert world.hames("schedule", "add", root, "--heartbeat", "every 1h", "Status?").code == 0
        asyncio.run(interrupt(root))
        until(lambda: hosts.row(root).status == "interrupted")
        hosts.reboot()
        assert "revive" not in world.hames("news").out
        assert world.hames("revive", root).out == "There is nothing to resume.\n"


def test_the_news_names_schedules_that_a_reboot_stopped(world, hosts):
    with Server(["Done."]) as server:
        root = hosts.detach(server)
        until(lambda: hosts.row(root).status == "done")
        assert world.hames("schedule", "add", root, "every 1h", "Status?").code == 0
        assert "no host" not in world.hames("news").out
        hosts.reboot()
    assert f"no host. To go on: hames revive {root}" in world.hames("news").out
    with Server([stall("hm")]) as server:  # its keeper knows nothing of the first session
        hosts.detach(server)
        until(lambda: server.count)
        assert f"no host. To go on: hames revive {root}" in world.hames("news").out


def test_a_session_that_ended_just_before_a_reboot_waits_for_no_host(world, hosts):
    with Server(["Done."]) as server:
        root = hosts.detach(server, "--set", "host_linger=60")
        until(lambda: hosts.row(root).status == "done")
        hosts.reboot()
    assert hosts.json("status")["waiting"] == []


def test_a_message_to_a_session_at_its_limit_gets_a_warning(world, hosts):
    with Server([cell("1")]) as server:
        root = world.run(server, "--max-turns", "1").result["session"]
        ran = world.hames("send", root, "More.")
    assert ran.code == 0 and "--max-turns 1 is reached" in ran.err


def test_work_that_a_reboot_cut_off_is_named_though_it_was_looked_at_before(world, hosts):
    with Server([cell("Path('up').touch(); await asyncio.sleep(60)")]) as server:
        root = hosts.detach(server)
        until((world.project / "up").exists)
        world.hames("news")
        hosts.reboot()
    assert f"unfinished work, but no host. To go on: hames revive {root}" in world.hames("news").out
    assert f"`hames diff {root}`" in world.hames("attach", root, "--summary").out
    diff = world.hames("diff", root, "--json")
    assert (diff.code, diff.result["complete"]) == (1, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "status"), [(fail(401, "Bad key."), "error"), (cell("1"), "limit"), ("Fine.", "done")]
)
def test_an_unseen_ending_is_news_while_a_later_tick_is_at_work(world, hosts, first, status):
    ticking = []
    with Server(lambda seen: stall("hm") if ticking else first) as server:
        root = hosts.detach(server, "--set", "max_repeats=3", "--set", "auto_refine=false")
        until(lambda: hosts.row(root).status == status)
        ticking.append(server.count)
        assert world.hames("schedule", "add", root, "in 1s", "Status?").code == 0
        until(lambda: server.count > ticking[0])
        assert f"{root} (Do the task.) {status}, " in world.hames("news").out
        assert root not in world.hames("news").out
        assert hosts.row(root).status == "working"


@pytest.mark.slow
def test_a_failure_that_the_user_has_replied_to_is_no_news_during_a_tick(world, hosts):
    with Server([fail(401, "Bad key."), stall("hm")]) as server:
        root = hosts.detach(server)
        until(lambda: hosts.row(root).status == "error")
        assert world.hames("send", root, "Again.").code == 0
        assert world.hames("schedule", "add", root, "in 1s", "Status?").code == 0
        until(lambda: hosts.events(root, "unscheduled"))
        assert hosts.json("news")["ended"] == []


@pytest.mark.parametrize(
    "later",
    [
        {"type": "charged", "purpose": "refine", "model": "m", "usage": {}},
        {"type": "notice", "kind": "retry", "text": "Trying again."},
        {"type": "scheduled", "id": "a", "text": "Status?", "when": "every 1h", "paused": True},
    ],
    ids=lambda event: event["type"],
)
def test_what_follows_the_work_does_not_make_it_look_recent(world, hosts, later):
    root = "aaa1"
    (folder := hosts.home.sessions / root).mkdir(parents=True)
    then = time.time() - 3 * 3600 - 5
    events = [
        {"type": "session", "version": 2, "id": root, "cwd": str(world.project), "time": then},
        {"type": "ended", "status": "done", "time": then},
        later | {"time": time.time()},
    ]
    lines = (json.dumps(event | {"seq": seq}) + "\n" for seq, event in enumerate(events))
    (folder / f"{root}.jsonl").write_text("".join(lines))
    assert "done, 3h" in world.hames("news").out
    assert "done, 3h" in world.hames("attach", root, "--summary").out
    assert (hosts.row(root).updated == then) == (later["type"] != "scheduled")


def summary_of(world):
    """Its lines, apart from the first and the spend, which hold times."""
    lines = world.hames("attach", "--summary").out.splitlines()[1:]
    return [line for line in lines if "tokens" not in line]


def two_turns(world, gate):
    script = [cell("Path('a').touch()"), "Wrote a.", cell("Path('b').touch()")]
    with Server(by_turn(*script, then="Wrote b.")) as server:
        world.run(server, "--gate", gate)
        world.run(server, "-c")


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["true", "test ! -e b"])
@pytest.mark.parametrize("scope", [[], ["--files"], ["--conversation"]])
def test_undoing_a_rewind_brings_the_summary_back(world, gate, scope):
    two_turns(world, gate)
    before = summary_of(world)
    assert any(line.startswith("Gates:") for line in before)
    assert world.hames("rewind", "2", *scope).code == 0
    assert world.hames("rewind", "--undo").code == 0
    assert summary_of(world) == before


@pytest.mark.slow
def test_a_pass_comes_back_only_with_its_files(world):
    two_turns(world, "test ! -e b")
    world.hames("rewind", "2", "--conversation")
    assert "Gates: passed" not in str(summary_of(world))
    assert world.hames("attach", "--json").result["status"] == "interrupted"
    world.hames("rewind", "2")
    assert "Gates: passed" in str(summary_of(world))
    assert world.hames("attach", "--json").result["status"] == "done"


@pytest.mark.slow
def test_a_rewind_to_after_the_users_edit_brings_no_pass_back(world):
    with Server(by_turn(cell("Path('a').touch()"), "Wrote a.", then="It is not mine.")) as server:
        world.run(server, "--gate", "test ! -s a")
        world.write("a", "broken by the user")
        assert world.run(server, "-c").result["status"] == "gate_failed"
    assert "`test ! -s a`" in summary_of(world)[1][:120]  # as much as the news shows
    assert world.hames("rewind", "2").code == 0
    assert "Gates: passed" not in str(summary_of(world))
    with Server([cell("Path('a').write_text('')"), "Mended."]) as server:
        again = world.hames("-c", "-p", "--mode", "json", *world.flags(server))
    assert (again.result["status"], again.result["gates_passed"]) == ("done", True)


def tick(world, hosts, root):
    """Have a scheduled prompt run to its end, and return the status."""
    runs = len(hosts.events(root, "ended"))
    assert world.hames("schedule", "add", root, "in 1s", "Status?").code == 0
    until(lambda: len(hosts.events(root, "ended")) > runs)
    return hosts.row(root).status


@pytest.mark.slow
def test_what_a_tick_broke_can_be_rewound_alone(world, hosts):
    good, bad = (cell(f"Path('a').write_text('{text}')") for text in ("good", "bad"))
    with Server([good, "Done.", "Fine.", bad, "Broke it."]) as server:
        root = hosts.detach(server)
        until(lambda: hosts.events(root, "changed"))
        assert [tick(world, hosts, root) for _ in range(2)] == ["done", "done"]
        assert world.hames("rewind", root).out.count("scheduled: Status?") == 1
        assert world.hames("rewind", root, "2").code == 0
    assert (world.project / "a").read_text() == "good"


@pytest.mark.slow
def test_a_tick_does_not_pass_for_the_end_of_a_task_that_was_stopped(world, hosts):
    world.commit()
    with Server([cell("Path('half').touch()"), stall("hm"), "Sunny."]) as server:
        root = hosts.detach(server, "--worktree")
        until(lambda: server.count == 2)
        assert world.hames("stop", root).code == 0
        tick(world, hosts, root)
        assert "Its task was interrupted. " in world.hames("news").out
        assert "may be unfinished: its task was interrupted" in world.hames("merge", root).out


@pytest.mark.slow
def test_reviving_a_failed_tick_leaves_a_failed_task_failed(world, hosts):
    answers = [fail(401, "Bad key."), "Sunny."]
    with Server(lambda seen: answers.pop(0) if "Status?" in seen.text else cell("1")) as server:
        root = hosts.detach(server, "--set", "max_repeats=3", "--set", "auto_refine=false")
        until(lambda: hosts.row(root).status == "limit")
        assert tick(world, hosts, root) == "error"
        assert world.hames("revive", root).code == 0
        result = world.hames("attach", root, "--json").result
    assert result["status"] == "limit" and "scheduled prompt: Sunny." in result["text"]


@pytest.mark.slow
def test_reviving_a_failed_tick_leaves_a_blocked_task_blocked(world, hosts):
    script = [
        cell("await goal.block('I need a password.')"),
        "Stuck.",
        fail(401, "Bad key."),
        "Sunny.",
    ]
    with Server(script) as server:
        root = hosts.detach(server, "--set", "auto_refine=false")
        until(lambda: hosts.row(root).status == "blocked")
        assert tick(world, hosts, root) == "error"
        assert "still blocked. I need a password." in world.hames("attach", root, "--summary").out
        assert world.hames("revive", root).code == 0
        assert world.hames("attach", root, "--json").result["status"] == "blocked"


def test_a_spent_limit_is_not_said_to_be_resumed(world, hosts):
    with Server([cell("1")]) as server:
        root = hosts.detach(server, "--max-turns", "1")
        until(lambda: hosts.row(root).status == "limit")
        assert world.hames("schedule", "add", root, "every 1h", "Status?").code == 0
        revived = world.hames("revive", root)
        assert "held back until you write" in world.hames("schedule", "list").err
    assert revived.out == "There is nothing to resume.\n" and "held by a limit" in revived.err


@pytest.mark.slow
def test_an_undo_that_leaves_a_file_brings_no_pass_back(world):
    two_turns(world, "test ! -s b")
    world.hames("rewind", "2")
    world.write("b", "the user's")
    world.hames("rewind", "--undo")
    assert "Gates: passed" not in str(summary_of(world))


@pytest.mark.slow
def test_after_a_rewind_a_ticks_answer_is_still_not_the_tasks(world, hosts):
    with Server(["The task is done.", "Nothing new.", "More is done."]) as server:
        root = failed_and_ticked(world, hosts, server, "done")["session"]
        assert world.hames("send", root, "More.", "--wait").code == 0
        assert world.hames("rewind", root, "2").code == 0
    lines = ["Its answer to that: The task is done.", "After a scheduled prompt: Nothing new."]
    assert summary_of(world)[1:3] == lines
