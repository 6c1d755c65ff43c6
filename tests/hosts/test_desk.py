"""The host without a tree, as a program uses it: a real process, on stored sessions."""

import asyncio
import contextlib
import random
import signal

import pytest
from support.journals import exchange, write_journal
from support.pilot import piloted
from support.world import is_running, until

from hames.config import HamesError, Home, UsageError
from hames.features.learning.review import Decision
from hames.harness import Edit, Entry, Harness
from hames.host import Desk
from hames.journal import Event, read
from hames.journal import events as e
from hames.journal.catalog import Row


@contextlib.asynccontextmanager
async def opened(world):
    desk = Desk(Home.find(world.env), world.env)
    try:
        yield desk
    finally:
        await desk.close()


@piloted
async def test_one_process_serves_a_client_leaves_nothing_and_ends_with_it(world):
    async with opened(world) as desk:
        assert world.desks() == []
        answers = await asyncio.gather(*(desk.all(list[Row], "sessions") for _ in range(5)))
        assert answers == [[]] * 5
        (process,) = world.desks()
    await asyncio.to_thread(until, lambda: not is_running(process.pid))
    assert not world.home.exists()
    with pytest.raises(HamesError, match="closed"):
        await desk.call("sessions")


@pytest.mark.slow
@piloted
async def test_lists_arrive_whole_and_apart_wherever_their_parts_are_cut(world):
    chance = random.Random(7)
    sizes = [0, 1, 1000, 43_000, 131_072, 400_000]
    for id in "abc":
        texts = (chance.choice("x한\n\u2028") * chance.choice(sizes) for _ in range(30))
        write_journal(world, id, [e.Notice(text) for text in texts])
    async with opened(world) as desk:
        asked = (desk.all(list[Event], "events", root=id, session=id) for id in "abc")
        got = await asyncio.gather(*asked)
    assert got == [list(read(path)) for path in world.journals()]
    assert [len(events) for events in got] == [31] * 3


@pytest.mark.slow
@piloted
async def test_an_event_may_be_larger_than_a_frame(world):
    write_journal(world, "a", [e.Notice("x" * 70_000_000), e.Notice("last")])
    async with opened(world) as desk:
        events = await desk.all(list[Event], "history", root="a", session="a", limit=2)
    assert [len(event.text) for event in events] == [70_000_000, 4]


@piloted
async def test_what_cannot_be_answered_says_why(world):
    write_journal(world, "a", exchange(0))
    write_journal(world, "b", exchange(0))
    path = world.journals()[1]
    path.write_bytes(path.read_bytes().replace(b'"version":%d' % e.VERSION, b'"version":9', 1))
    async with opened(world) as desk:
        for op in ("events", "history", "states"):
            with pytest.raises(UsageError, match="Session gone has been deleted"):
                await desk.call(op, root="a", session="gone")
            with pytest.raises(HamesError, match=r"format version 9.*Upgrade"):
                await desk.call(op, root="b", session="b")
        with pytest.raises(UsageError, match="Session gone has been deleted"):
            await desk.call("visit", root="gone", session="gone", op="stop", args={})
        with pytest.raises(UsageError, match="Choose from 'rename', 'stop'"):
            await desk.call("visit", root="a", session="a", op="send", args={"text": "Work."})
        with pytest.raises(UsageError, match="Did you mean 'sessions'"):
            await desk.call("sesions")
        with pytest.raises(UsageError, match="no skill 'none'"):
            await desk.call("skills.prompt", cwd=str(world.project), name="none")
    assert sorted(each.name for each in (world.home / "sessions").iterdir()) == ["a", "b"]


@piloted
async def test_a_killed_desk_fails_what_was_under_way_and_is_replaced(world):
    write_journal(world, "a", [event for n in range(2000) for event in exchange(n)], name="long")
    async with opened(world) as desk:

        def kill(events):
            for process in world.desks():
                process.send_signal(signal.SIGKILL)

        with pytest.raises(HamesError, match="ended during `events`"):
            await desk.each(list[Event], kill, "events", root="a", session="a")
        assert [row.name for row in await desk.all(list[Row], "sessions")] == ["long"]


@piloted
async def test_the_stamp_moves_with_the_trees_that_were_not_joined(world):
    for id in "ab":
        write_journal(world, id, exchange(0))
    write_journal(world, "child", exchange(0), root="a")
    async with opened(world) as desk:

        async def moves(id, root=None):
            before = await desk.call("sessions.stamp", joined=["b"], opened=["a"])
            write_journal(world, id, [*exchange(0), *exchange(1)], root=root)
            return before != await desk.call("sessions.stamp", joined=["b"], opened=["a"])

        assert not await moves("b")
        assert await moves("child", "a")
        assert await moves("new")


@pytest.mark.slow
@pytest.mark.unforked
@piloted
async def test_a_decision_is_carried_through_when_the_client_leaves(world):
    store = Harness(Home.find(world.env), world.project, env=world.env)
    check = "import time; time.sleep(2); assert a"
    skill = Entry("skill", "slow", "Takes a while.", scope="project", code="a = 1", check=check)
    (change,) = store.propose([Edit(after=skill)], "refiner")
    async with opened(world) as desk:
        place = {"cwd": str(world.project), "settings": {}}
        decision = Decision("approve", change.id, "me")
        asked = asyncio.create_task(desk.call("harness.decide", decision=decision, **place))
        (process,) = await asyncio.to_thread(
            until, lambda: [p for p in world.desks() if p.children()]
        )
        asked.cancel()
    await asyncio.to_thread(until, lambda: not is_running(process.pid))
    assert [entry.title for entry in store.list()] == ["slow"]
