"""Many sessions, long journals and long-lived hosts. The model is a scripted server on loopback.

python benchmarks/sessions.py [list] [long] [idle] [turns] [--scale 0.1]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.hosts import Hosts
from support.server import Server, cell
from support.world import World, until

from hames.config import Redactor
from hames.journal import Folder, Journal, new_id
from hames.journal import events as e
from hames.models import Assistant, Call, Usage

WORDS = "the parser fails on nested tables so the test of the importer was mended again "


def show(measure, value, against=""):
    print(f"| {measure.strip()} | {value} | {against} |", flush=True)


def timed(world, *args):
    """Seconds by the clock and of CPU."""
    began = time.perf_counter()
    process = world.start(*args, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, process.stderr.read()
    return time.perf_counter() - began, used.ru_utime + used.ru_stime


def median(runs):
    wall, cpu = map(statistics.median, zip(*runs, strict=True))
    return f"{wall:.2f} s ({cpu:.2f} s CPU)"


def peak(pid):
    """MB; without /proc, the present size."""
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        return psutil.Process(pid).memory_info().rss / 1e6
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3


def opening(id, world, task):
    start = e.Started(e.VERSION, id, str(world.project))
    return start, e.Received("m", "user", task, wakes_stopped=True), e.Delivered(("m",), 9999)


def turn(number, output):
    call = Call(id=f"call_{number}", name="ipython", arguments='{"code": "work()"}')
    yield e.Replied(Assistant(text="", calls=(call,)), Usage(900, 30), "openai-chat/m")
    yield e.CellStarted(number, call.id, "work()")
    yield e.CellEnded(call.id, "ok", output, number)


ENDING = (e.Replied(Assistant(text="done"), Usage(900, 3)), e.Ended("done", "done"), e.Closed())


def many_sessions(hosts, scale):
    world, count = hosts.world, int(10_000 * scale)
    empty = median(timed(world, "list") for _ in range(5))
    for number in range(count):
        id, turns = new_id(), (event for n in range(1, 6) for event in turn(n, WORDS * 5))
        first = opening(id, world, f"Task number{number}: {WORDS}")
        Journal.create(Folder.of(hosts.home, id).journal(id), Redactor(), *first, *turns, *ENDING)
    rebuilt = median([timed(world, "list")])
    for flags in ((), ("--json",), ("--all",)):
        took = median(timed(world, "list", *flags) for _ in range(7))
        show(f"`{' '.join(('list', *flags))}`, {count:,} sessions", took, "target 0.4 s")
    show("  baseline: no sessions", empty)
    show("  baseline: no catalog, so every journal is read", rebuilt)
    show("search, the first (it builds the index)", median([timed(world, "search", "number7")]))
    show("search, later", median(timed(world, "search", "number77") for _ in range(3)))


def long_journal(hosts, scale):
    world = hosts.world
    with Server(lambda seen: "done", record=False) as server:
        for megabytes in (1, int(500 * scale)):
            id = new_id()
            path, settings = Folder.of(hosts.home, id).journal(id), hosts.opening(server).settings
            journal = Journal.create(path, Redactor(), *opening(id, world, "Work."))
            journal.append(e.Configured(settings | {"host_linger": 60.0}))
            while journal.size < megabytes * 1e6:
                for event in turn(number := journal.state.cells + 1, WORDS * 50):
                    journal.append(event)
                if number % 50 == 0:
                    journal.append(e.Compacted("So far: work.", "work", "The preface."))
            for event in ENDING:
                journal.append(event)
            against, loads = "target 1 s" if megabytes > 1 else "baseline", []
            cold = median(timed(world, "attach", id) for _ in range(3))
            for _ in range(3):
                hosts.json("shutdown")
                loads.append(timed(world, "send", id, "Go on.")[0])
                until(lambda id=id: hosts.row(id).status == "done")
            memory = f"{peak(hosts.pid(id)):.0f} MB"
            show(
                f"{megabytes} MB: resume, until a message is taken",
                f"{statistics.median(loads):.2f} s",
                against,
            )
            show(
                f"{megabytes} MB: attach, live",
                median(timed(world, "attach", id) for _ in range(3)),
                against,
            )
            show(f"{megabytes} MB: attach, inactive", cold, against)
            show(f"{megabytes} MB: the host's peak memory", memory, "target: the same for both")
        hosts.json("shutdown")
        path.with_suffix(".fold").unlink(missing_ok=True)
        took = timed(world, "send", id, "Go on.")[0]
        show(
            "  resume with the fold's cache deleted", f"{took:.2f} s, {peak(hosts.pid(id)):.0f} MB"
        )


def idle_host(hosts, scale):
    seconds = max(60 * scale, 10)
    with Server([cell("x = 1"), "done"]) as server:
        root = hosts.detach(server)
        hosts.json("schedule", "add", root, "every 1h", "Look around.")
        follower = hosts.world.start("attach", root, "--follow")
        until(lambda: hosts.row(root).status == "done")
        time.sleep(5)
        everyone = [psutil.Process(pid) for pid in hosts.processes()]
        before = {each.pid: cpu_seconds(each) for each in everyone}
        time.sleep(seconds)
        used = {each.pid: (cpu_seconds(each) - before[each.pid]) / seconds for each in everyone}
        host = used[hosts.pid(root)]
        show("idle host, with a client and a schedule", f"{host:.3%} of a core", "target 0.2%")
        show("  with its kernel, fork server, keeper and standby", f"{sum(used.values()):.3%}")
        keeper = psutil.Process(hosts.pid("keeper"))
        sizes = [each.memory_info().rss / 1e6 for each in (keeper, *keeper.children())]
        show("  memory of the keeper, and of its standby", "{:.0f} MB, {:.0f} MB".format(*sizes))
        follower.kill()


def cpu_seconds(process):
    """Linux counts nanoseconds here, and hundredths of a second elsewhere."""
    threads = list(Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    exact = sum(int(path.read_text().split()[0]) for path in threads) / 1e9
    return exact or sum(process.cpu_times()[:2])


def many_turns(hosts, scale):
    total, counts, sizes = int(20_000 * scale), {"turn": 0, "compact": 0}, []

    def script(seen):
        counts[seen.purpose] = counts.get(seen.purpose, 0) + 1
        if seen.purpose != "turn":
            return "So far: work."
        if counts["turn"] % (total // 10) == 0:
            sizes.append(psutil.Process(hosts.pid(seen.session)).memory_info().rss / 1e6)
        return cell(f"print({counts['turn']}, {WORDS!r} * 5)") if counts["turn"] < total else "done"

    with Server(script, strict=False, record=False) as server:
        root = hosts.detach(server, "--context-window", "32000")
        until(lambda: counts["turn"] >= total or (not time.sleep(1) and not hosts.pid(root)), 7200)
    growth = f"{sizes[0]:.1f} MB, then {sizes[-1]:.1f} MB"
    show(f"host memory at turns {total // 10:,} and {counts['turn']:,}", growth, "target: flat")
    show(f"  by tenths, with {counts['compact']} compactions", " ".join(f"{n:.1f}" for n in sizes))


PARTS = {"list": many_sessions, "long": long_journal, "idle": idle_host, "turns": many_turns}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--scale", type=float, default=1.0)
    args = parser.parse_args()
    show("measure", "result", "against")
    show("---", "---", "---")
    for name in args.parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="hames-sessions-") as folder:
            hosts = Hosts(World(Path(folder).resolve()))
            try:
                PARTS[name](hosts, args.scale)
            finally:
                hosts.close()
                hosts.world.close()


if __name__ == "__main__":
    main()
