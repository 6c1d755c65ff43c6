"""A tick knows today's date and instructions, and the request before it is only extended."""

import datetime
import time
from zoneinfo import ZoneInfo

import pytest
from support.server import Server
from support.world import until


def first_tick(world, server, *flags, env=None):
    root = world.run(server, env={"TZ": "Etc/GMT+12"}).result["session"]
    world.write("AGENTS.md", "Write in French.")
    added = world.hames("schedule", "add", root, "in 1s", "Report.", *flags, env=env)
    assert added.code == 0, added.err
    until(lambda: len(server.requests) > 1)
    return server.requests


def today(zone, moments):
    """Either date will do if midnight passes during the test."""
    return {str(datetime.datetime.fromtimestamp(each, ZoneInfo(zone)).date()) for each in moments}


def test_a_tick_brings_the_new_date_and_instructions(world, hosts):
    world.write("AGENTS.md", "Write in German.")
    with Server(lambda _: "done") as server:
        began = time.time()
        before, tick = first_tick(world, server, env={"TZ": "Etc/GMT-14"})
    old, new = tick.items[: len(before.items)], str(tick.items[len(before.items) :])
    assert old == before.items and "Write in French." in new
    assert any(f"Today is {day}" in new for day in today("Etc/GMT-14", [began, time.time()]))


@pytest.mark.slow
def test_a_tick_gives_the_date_of_its_own_zone(world, hosts):
    with Server(lambda _: "done") as server:
        began, env = time.time(), {"TZ": "Etc/GMT+12"}
        _, tick = first_tick(world, server, "--timezone", "Etc/GMT-14", env=env)
    assert any(f"today is {day}" in tick.last for day in today("Etc/GMT-14", [began, time.time()]))
