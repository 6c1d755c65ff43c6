"""The lab's throughput against an instant server, and whether it stays linear.

    python benchmarks/lab.py [TRIALS …]

The time is the whole command's, from its start to its verdicts. The baseline is what a shell loop
would do: one `hames -p` for each trial, as many at once as there are cores.
"""

import json
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import Failed, figure, table, verdict

from support.lab import experiment, sums  # isort: skip
from support.server import Server
from support.world import World

TARGET = 200  # trials a second
LINEAR = 1.25  # the most that a trial of the largest run may take, over one of the smallest


def timed(work):
    """Seconds of wall time, and of CPU in all processes but the server's."""
    began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    work()
    return time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def lab(world, server, trials):
    experiment(world, server, sums(trials // 2), '[variants.other]\nmodel = "openai-chat/other"')
    out, err = world.start("lab", "run", "lab.toml", "--json", "-q", "--again").communicate()
    if not out or sum(each["scored"] for each in json.loads(out)["variants"].values()) != trials:
        raise Failed(err.decode())


def loop(world, server, trials):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        ran = pool.map(lambda _: world.hames(*world.flags(server), "-p", "Add."), range(trials))
        if any(each.code for each in ran):
            raise Failed("hames -p failed")


def main():
    sizes = [int(word) for word in sys.argv[1:]] or [1000, 10_000]
    rows, each = [], []
    with tempfile.TemporaryDirectory() as folder, Server(lambda _: "1000", record=False) as server:
        world = World(Path(folder).resolve())
        lab(world, server, 2)  # so that Python's bytecode is cached
        for run, trials in [*((lab, size) for size in sizes), (loop, 20)]:
            wall, cpu = timed(lambda: run(world, server, trials))  # noqa: B023
            each.append(wall / trials)
            target = f"{TARGET}: {verdict(trials / wall >= TARGET)}" if run is lab else "baseline"
            name = "`hames lab run`" if run is lab else "a loop of `hames -p`"
            cost = figure(cpu / trials * 1000, "ms")
            rows.append([name, f"{trials:,}", figure(trials / wall), cost, target])
    table(["prompt-only trials", "trials", "a second", "CPU a trial", "target"], rows)
    ratio = each[-2] / each[0]
    row = [f"{sizes[-1]:,} against {sizes[0]:,}", figure(ratio, "×")]
    table(["trials", "time a trial", "target"], [[*row, f"{LINEAR}×: {verdict(ratio <= LINEAR)}"]])


if __name__ == "__main__":
    main()
