"""SIGKILL at random for kernels, hosts, the keeper and clients, during a task of many agents.

python benchmarks/chaos.py [--kills 500] [--seed 0]
"""

import argparse
import collections
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.chaos import Round

ROUND = 50  # kills in one tree


def listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    args, began = parser.parse_args(), time.monotonic()
    kills, counts, faults = collections.Counter(), collections.Counter(), 0
    for seed, done in enumerate(range(0, args.kills, ROUND), args.seed):
        folder = Path(tempfile.mkdtemp(prefix="hames-chaos-")).resolve()
        chaos = Round(folder, seed)
        found = chaos.run(min(ROUND, args.kills - done))
        kills, counts, faults = kills + chaos.kills, counts + chaos.counts, faults + len(found)
        print(f"seed {seed}: {chaos.kills.total()} kills, {len(found)} faults", file=sys.stderr)
        if found:
            print(*(f"  {fault[:600]}" for fault in found[:20]), f"  kept in {folder}", sep="\n")
        else:
            shutil.rmtree(folder)
    faulty = "lost or doubled messages, repeated effects, bad journals, processes left"
    rows = {
        "measure": "result",
        "---": "---",
        f"kills, in {time.monotonic() - began:.0f} s": f"{kills.total()}: {listed(kills)}",
        "the work": listed(counts),
        faulty: f"{faults} (target 0)",
    }
    print(*(f"| {measure} | {result} |" for measure, result in rows.items()), sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
