"""`hames review` and `/review`."""

import asyncio

import pytest
from support.family import asked, family
from support.server import Server, cell, stall
from support.world import until

import hames
from hames.journal import catalog

WORK = cell("!echo 'x = 1 / 0' > app.py")
FINDING = "app.py:1 divides by zero."


def test_a_read_only_child_reviews_and_the_root_hears_at_its_next_turn(world, hosts):
    reviewer = [cell("print(context)\n!touch meddled"), FINDING]
    with Server(family(root=[WORK, "done"], **{"review-": reviewer})) as server:
        root = world.run(server, prompt="Define x.").result["session"]
        ran = world.hames("review", "--focus", "arithmetic")
        assert (ran.code, ran.out) == (0, f"{FINDING}\n")
        assert f"Review:\n{FINDING}" in world.hames("attach", root).out
        assert len(asked(server, "root")) == 2
        assert world.hames("send", root, "--wait", "Fix it.").code == 0
    first, second = asked(server, "review-1")
    assert "> Define x." in first.text and "arithmetic" in first.text
    assert "+x = 1 / 0" in second.last and not (world.project / "meddled").exists()
    assert FINDING in asked(server, "root")[-1].text


def test_a_stopped_session_can_be_reviewed_and_your_own_command_goes_first(world):
    async def run():
        options = {"model": "openai-chat/m", "base_url": server.url}
        async with hames.Session(cwd=world.project, env=world.env, **options) as session:
            assert (await session.prompt("Go.")).status == "blocked"
            found = await session.review()
            started = await session.command("review", "turn 1")
            world.write(".claude/commands/review.md", "My own review.")
            await session.command("review")
            return found, started

    script = family(root=[WORK, cell("await goal.block('no')"), "done"], **{"review-": [FINDING]})
    with Server(script) as server:
        found, started = asyncio.run(run())
    assert found == FINDING and started.startswith("review-2 is reading 1 changed file.")
    assert "My own review." in asked(server, "root")[-1].text


def test_the_reviewer_knows_the_plan_and_the_users_answers(world):
    async def run():
        options = {"model": "openai-chat/m", "base_url": server.url, "plan": True}
        options["on_question"] = lambda question: "accept" if question.topic else "seven"
        async with hames.Session(cwd=world.project, env=world.env, **options) as session:
            await session.prompt("Go.")
            await session.review(model="openai-chat/larger")

    root = [cell("await ask('Which value?')"), "1. Define x.", WORK, "done"]
    with Server(family(root=root, **{"review-": [FINDING]})) as server:
        asyncio.run(run())
    (brief,) = asked(server, "review-1")
    assert "Which value?\n> The user answered: seven" in brief.text
    assert "> 1. Define x." in brief.text and brief.model == "larger"


def test_no_model_is_called_when_nothing_has_changed(world, hosts):
    with Server(["done"]) as server:
        world.run(server)
        ran = world.hames("review")
    assert ran.code == 1 and "This session changed no file" in ran.err
    assert len(server.requests) == 1


@pytest.mark.slow
def test_a_review_goes_on_after_its_host_is_killed(world, hosts):
    with Server([WORK, "done", stall("Reading"), FINDING]) as server:
        root = world.run(server).result["session"]
        review = world.start("review")
        until(lambda: asked(server, "review-1") and catalog.wake_record_of(hosts.home, root))
        hosts.kill(root)
        ran = world.finish(review)
    assert (ran.code, ran.out) == (0, f"{FINDING}\n")


@pytest.mark.slow
@pytest.mark.parametrize("headless", [True, False])
def test_a_review_resumes_no_unfinished_session_when_its_host_is_killed(world, hosts, headless):
    with Server([WORK, stall("Working"), stall("Reading")]) as server:
        world.start(*world.flags(server), "-p" if headless else "--detach", "Go.")
        until(lambda: len(server.requests) == 2)
        root = world.journals()[0].stem
        hosts.kill(root) if headless else world.hames("shutdown")
        review = world.start("review")
        until(lambda: asked(server, "review-1"))
        hosts.kill(root)
        ran = world.finish(review)
    assert ran.code == 1 and "host died" in ran.err and "Run the review again" in ran.err
    assert len(server.requests) == 3
