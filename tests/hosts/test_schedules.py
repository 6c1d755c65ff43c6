"""Heartbeats and schedules, on real hosts; time expressions, on given clocks."""

import asyncio
import os
import re
import signal
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.hosts import by_turn
from support.server import Server, cell, fail
from support.world import is_running, until

from hames.config import UsageError
from hames.features.schedules import timing
from hames.host import embed
from hames.journal.events import Scheduled
from hames.journal.state import Schedule

BERLIN = "Europe/Berlin"


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def made(when, zone, now):
    return Schedule(Scheduled("s", "", timing.normal(when, zone, now), zone, time=now), now)


def ticks(when, zone, start, count):
    """Each is claimed at the very moment at which it is due."""
    schedule, found = made(when, zone, instant(start)), []
    while len(found) < count and (tick := timing.next_tick(schedule)):
        assert (
            timing.ticks_due(schedule, tick - 0.001) == 0 and timing.ticks_due(schedule, tick) == 1
        )
        found.append(datetime.fromtimestamp(tick, ZoneInfo(zone)).strftime("%d %H:%M %z"))
        schedule.claimed = tick
    return ", ".join(found)


@pytest.mark.parametrize(
    ("when", "zone", "start", "expected"),
    [
        # 02:30 does not exist on 29 March, and comes twice on 25 October.
        ("30 2 * * *", BERLIN, "2026-03-28T12:00Z", "29 03:00 +0200, 30 02:30 +0200"),
        ("30 2 * * *", BERLIN, "2026-10-24T12:00Z", "25 02:30 +0200, 26 02:30 +0100"),
        ("30 2 * * *", BERLIN, "2026-10-25T02:10+01:00", "26 02:30 +0100, 27 02:30 +0100"),
        ("@hourly", BERLIN, "2026-10-24T23:30Z", "25 02:00 +0200, 25 02:00 +0100"),
        ("every 1h", BERLIN, "2026-10-24T23:30Z", "25 02:30 +0200, 25 02:30 +0100"),
        ("Every day", BERLIN, "2026-03-28T11:00Z", "29 13:00 +0200, 30 13:00 +0200"),
        ("0 9 * * MON-FRI", "Asia/Seoul", "2026-01-01T23:00Z", "02 09:00 +0900, 05 09:00 +0900"),
        ("in 2h", BERLIN, "2026-03-29T00:30Z", "29 04:30 +0200"),
        ("at 9:00", BERLIN, "2026-03-28T11:00Z", "29 09:00 +0200"),
        ("at 9:30 PM", BERLIN, "2026-03-28T11:00Z", "28 21:30 +0100"),
        ("at 12am", BERLIN, "2026-03-28T11:00Z", "29 00:00 +0100"),
        ("at 2026-06-01 09:00", "Asia/Kathmandu", "2026-03-28T11:00Z", "01 09:00 +0545"),
        ("at 2026-06-01T09:00Z", BERLIN, "2026-03-28T11:00Z", "01 11:00 +0200"),
    ],
)
def test_ticks_are_right_across_zones_and_clock_changes(when, zone, start, expected):
    assert ticks(when, zone, start, 2) == expected


def test_a_clock_set_back_repeats_no_tick_and_one_set_forward_counts_the_missed():
    now = instant("2026-01-01T00:00:30Z")
    for when in ("every 1m", "* * * * *"):
        schedule = made(when, "UTC", now)
        assert timing.ticks_due(schedule, now + 3600) == 60
        schedule.claimed = now + 3600
        assert timing.ticks_due(schedule, now + 1800) == 0
    assert timing.ticks_due(schedule, now + 10**8) == timing.MOST_COUNTED


@pytest.mark.parametrize(
    "when",
    [
        "",
        "soon",
        "in",
        "every",
        "every 0s",
        "in 99999999d",
        "at 25:00",
        "at 2001-01-01",
        "61 * * * *",
        *["0 0 30 2 *", "* * * * * *", "every 5 parsecs", "1" * 10**6, "at 0001-01-01"],
        *["every 5", "in 30", "at 13pm", "every monday"],
    ],
    ids=lambda when: when[:20],
)
def test_what_is_no_time_is_refused(when):
    with pytest.raises(UsageError):
        timing.normal(when, BERLIN, time.time())


@given(
    st.sampled_from(["", "in ", "at ", "every ", "* * * "]),
    st.text("0123456789 */,-:.#LmhdT+Zé", max_size=16),
)
def test_any_expression_is_refused_or_has_a_tick_to_come(start, rest):
    try:
        schedule = made(start + rest, BERLIN, 1_800_000_000.123)
    except UsageError:
        return
    assert timing.next_tick(schedule) > schedule.claimed


def test_the_users_zone_is_found_by_name():
    assert timing.local_zone({"TZ": ":Asia/Seoul"}) == "Asia/Seoul"
    with pytest.raises(UsageError, match="Mars/Olympus"):
        timing.normal("@daily", "Mars/Olympus", 0)
    with pytest.raises(UsageError, match="Did you mean America/New_York"):
        timing.normal("@daily", "new york", 0)
    assert timing.local_zone({"TZ": "Mars/Olympus"}) == ""


@pytest.mark.parametrize(
    ("rule", "offset"), [("KST-9", "+09:00"), ("CET-1CEST,M3.5.0,M10.5.0/3", "+02:00")]
)
def test_the_users_zone_may_be_a_posix_rule(rule, offset):
    zone, now = timing.local_zone({"TZ": rule}), instant("2026-06-01T10:00Z")
    assert timing.normal("at 09:00", zone, now) == f"at 2026-06-02T09:00:00{offset}"


@pytest.mark.slow
def test_a_time_without_quotes_is_not_cut_short(world, hosts):
    day = f"{datetime.now().year + 2}-01-31"
    with Server(["done"]) as server:
        root = hosts.detach(server)
        for words, when, text in [
            ("every 2 hours check it", "every 2 hours", "check it"),
            ("every 1h 2 things", "every 1h", "2 things"),
            (f"at {day} 09:00 check", f"at {day}T09:00:00+00:00", "check"),
        ]:
            added = hosts.json("schedule", "add", root, *words.split(), "--timezone", "UTC")
            assert (added["when"], added["text"]) == (when, text)
        assert world.hames("schedule", "add", root, "every", "2", "hours").code == 2
        assert len(hosts.json("schedule", "cancel", added["id"], added["id"][:6])) == 1


@pytest.mark.slow
def test_ticks_during_a_long_cell_arrive_as_one_that_counts_them(world):
    script = by_turn(
        cell(
            "import time\nbeat = await rlm_heartbeat.create('Look around', interval='1s')\n"
            "while len([e for e in history if e.type == 'withdrawn']) < 2: time.sleep(0.05)"
        ),
        "resting",
        cell(
            "print((await rlm_heartbeat.update(beat, interval='1h'))['when'])\n"
            "print([each['text'] for each in await rlm_heartbeat.list()])"
        ),
    )
    with Server(script) as server:
        ran = world.run(server)
    (heard,) = re.findall(rb"\[Heartbeat .*?\]", server.requests[-1].raw)
    assert int(re.search(rb"(\d+) missed", heard)[1]) >= 2
    assert ran.outputs[1] == "every 1h\n['Look around']"
    assert ran.code == 0 and "does not wait for heartbeats" in ran.err


@pytest.mark.setting("max_schedules")
def test_the_agent_cannot_change_the_users_heartbeat_and_a_tick_retries_after_an_error(
    world, hosts
):
    async def scenario(server):
        async with await embed(
            hosts.home, world.env, hosts.opening(server, max_schedules=2)
        ) as client:
            await client.call("send", text="Do the task.")
            assert (await client.wait()).status == "error"
            for text in ("old", "new"):
                await client.call("schedule.add", text=text, when="1h", heartbeat=True)
            await client.call("schedule.add", text="Try again", when="in 1s")
            with pytest.raises(UsageError, match="max_schedules"):
                await client.call("schedule.add", text="more", when="1h")
            await asyncio.to_thread(until, lambda: server.count == 4)
            assert (await client.wait()).status == "done"
            return await client.call("schedule.list")

    script = [fail(400), cell("await rlm_heartbeat.delete((await rlm_heartbeat.list())[0])"), "ok"]
    with Server([*script, "Tried."]) as server:
        assert [each["text"] for each in asyncio.run(scenario(server))] == ["new"]
    task, tick = server.requests[-2:]
    assert "only the user can change" in task.last and "Try again" in tick.last


@pytest.mark.slow
def test_an_unloaded_session_is_woken_with_its_keys_even_if_the_keeper_was_killed(world, hosts):
    env = {"HAMES_API_KEY": "sk-only-in-the-environment-0123456789"}
    with Server(by_turn("first", "second")) as server:
        root = hosts.detach(server, "--set", "host_linger=0.05", env=env)
        yearly = hosts.json("schedule", "add", root, "@yearly", "Rest.", env=env)
        until(lambda: not hosts.pid(root))
        assert world.hames("schedule", "add", root, "in 2s", "--", "-Wake up").code == 0
        keeper = hosts.pid("keeper")
        os.kill(keeper, signal.SIGSTOP)  # so that it cannot act first, however slow this machine is
        until(lambda: not hosts.pid(root))
        os.kill(keeper, signal.SIGKILL)
        until(lambda: not is_running(keeper) and server.count == 2)
        hosts.json("schedule", "cancel", yearly["id"])
        until(lambda: not hosts.processes())
    assert server.requests[1].last.endswith("]\n-Wake up")
    assert server.requests[1].headers["authorization"].endswith(env["HAMES_API_KEY"])
    assert hosts.row(root).schedules == []


@pytest.mark.slow
def test_stop_pauses_schedules_and_the_keeper_leaves_with_the_last_one(world, hosts):
    with Server(lambda seen: "done") as server:
        root = hosts.detach(server, "--set", "host_linger=0.05")
        added = hosts.json("schedule", "add", root, "0 9 1 1 *", "Report", "--timezone", BERLIN)
        until(lambda: not hosts.pid(root))
        assert "01-01 09:00 CET" in world.hames("schedule", "list").out
        assert [tree["kept"] for tree in hosts.json("status")["waiting"]] == [True]

        assert "Paused its schedules" in world.hames("stop", root).out
        until(lambda: not hosts.processes())
        assert "+paused schedule" in world.hames("list").out
        assert hosts.json("schedule", "resume", added["id"][:4])[0]["next"] == added["next"]
        hosts.reboot()
        assert f"hames revive {root}" in world.hames("schedule", "list", root).err
        assert hosts.json("schedule", "cancel", added["id"])[0]["id"] == added["id"]
    assert hosts.json("schedule") == [] and not hosts.processes()


@pytest.mark.parametrize(
    ("text", "interval", "prompt"),
    [
        ("1h 30m check", "1h 30m", "check"),
        ("1h30m check", "1h 30m", "check"),
        ("Every 2 hours  look\nagain", "2 hours", "look\nagain"),
        ("10m 5 days of logs", "10m", "5 days of logs"),
        ("1h 3 tests fail", "1h", "3 tests fail"),
    ],
)
def test_a_heartbeats_text_is_split_after_its_whole_interval(text, interval, prompt):
    assert timing.split_interval(text) == (interval, prompt)
