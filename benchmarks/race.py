"""hames beside its peers and a bare loop, in one run against the same instant server."""

import argparse
import asyncio
import bisect
import json
import statistics
import sys
import threading

import measure
from contestants import Codex, Earlier, Floor, Hames, Kernelled, Mini, Pi, PrimeAgent
from measure import Failed, figure
from stage import Stage
from support.server import cell

PEERS = {
    "earlier": Earlier,
    "codex": Codex,
    "prime-agent": PrimeAgent,
    "mini-swe-agent": Mini,
    "pi": Pi,
}
COMMANDS, CELLS, CHILDREN, TASK_TURNS = 40, 100, 20, 50
MEASURES = {
    "to request": ("start to first request", "s"),
    "to command": ("start to first finished command", "s"),
    "to cell": ("start to first finished cell", "s"),
    "command": ("overhead of a turn that runs a command", "ms"),
    "cell": ("overhead of a turn that runs a cell", "ms"),
    "session": ("memory of one session", "MB"),
    "anonymous": ("of that, anonymous", "MB"),
    "children": (f"{CHILDREN} children through a first cell", "s"),
    "child": ("memory per child", "MB"),
    "first": ("first request", "kB"),
    "sent": (f"sent in a {TASK_TURNS}-turn task", "k tokens"),
    "cached": ("of those, a prefix cache could serve", "%"),
    "fresh": ("of those, left to pay in full", "k tokens"),
    "install": ("install size", "MB"),
}


def commands(harness):
    with Stage(harness) as stage:
        figures = {"to request": stage.first.time - stage.began}
        figures["to command"] = stage.echo(shell=True).time - stage.began
        figures["session"] = stage.settled_memory()
        figures["anonymous"] = measure.memory("Pss_Anon")
        gaps = [stage.echo(shell=True).gap for _ in range(COMMANDS)]
    return figures | {"command": statistics.median(gaps) * 1000}


def cells(harness):
    with Stage(harness) as stage:
        start = stage.echo().time - stage.began
        gaps = [stage.echo().gap for _ in range(CELLS)]
    return {"to cell": start, "cell": statistics.median(gaps) * 1000}


def children(harness):
    """Each child is kept waiting after its cell, so all are alive when memory is read."""
    through, everyone = [], threading.Event()

    async def child(request):
        if b"8000001" not in request.raw:
            if request.turn:  # the cell failed; another try is what a model would make
                measure.progress(f"A child of {harness.name} tries again: {request!r}")
            return harness.add(8_000_000, 1)
        through.append(request.time)
        if len(through) == CHILDREN:
            everyone.set()
        return await asyncio.Future()

    with Stage(harness, child=child) as stage:
        start = stage.echo().time - stage.began
        alone = stage.settled_memory()
        stage.send(cell(harness.spawn.format(count=CHILDREN)))
        stage.until(everyone, "the children's cells")
        each = (stage.settled_memory() - alone) / CHILDREN
        seconds = through[CHILDREN - 1] - stage.replied
    return {"to cell": start, "children": seconds, "child": each}


def task(harness):
    """Read one file of 40 lines in each turn. Side calls that the harness makes count too."""
    files = {
        f"part{n}.py": "".join(f"value_{n}_{line} = compute({line}, {n})\n" for line in range(40))
        for n in range(TASK_TURNS - 1)
    }
    with Stage(harness, files=files) as stage:
        stage.log = [stage.first]
        for n, name in enumerate(files):
            stage.run(harness.read(name), f"value_{n}_39")
        prompts = [prompt_of(request) for request in stage.log]
    sent = sum(map(len, prompts))
    cached = sum(
        max((shared_start(prompt, old) for old in prompts[:n]), default=0)
        for n, prompt in enumerate(prompts)
    )
    figures = {"first": len(stage.first.raw) / 1000, "cached": 100 * cached / sent}
    return figures | {"sent": sent / 4000, "fresh": (sent - cached) / 4000}


def shared_start(one, other):
    """The length of the prefix that two texts have in common."""
    return bisect.bisect(range(len(one)), False, key=lambda n: one[: n + 1] != other[: n + 1])


def prompt_of(request):
    """What a provider's cache is keyed on, in its order: the tools, then the messages."""
    instructions = request.body.get("instructions")  # the Responses protocol keeps them apart
    parts = [*request.tools, *filter(None, [instructions]), *request.items]
    return "".join(json.dumps(part, separators=(",", ":"), sort_keys=True) for part in parts)


def race(harnesses, repeats):
    """They take turns, so a change in the machine's load falls on all. `task` warms the disk."""
    runs = {harness: [] for harness in harnesses}
    for scenario in [task, *[commands, cells, children] * repeats]:
        for harness in harnesses:
            if scenario is cells and not isinstance(harness, Kernelled):
                continue
            if scenario is children and not harness.spawn:
                continue
            try:
                runs[harness].append(figures := scenario(harness))
            except Failed as error:
                if isinstance(harness, Hames):
                    raise
                print(f"A `{scenario.__name__}` run of {harness.name} failed, and is left out.\n")
                measure.progress(str(error))
            else:
                rounded = {name: round(value, 3) for name, value in figures.items()}
                measure.progress(f"{harness.name}: {rounded}")
    return {
        harness.name: measure.medians(each) | {"install": harness.install_size()}
        for harness, each in runs.items()
    }


def report(results):
    rows = [
        [label, *(figure(each.get(name), unit) for each in results.values())]
        for name, (label, unit) in MEASURES.items()
    ]
    measure.table(["measure", *results], rows)


def add_options(parser):
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    for name in PEERS:
        parser.add_argument(f"--{name}", metavar="COMMAND", help="starts it; without, it sits out")
        parser.add_argument(
            f"--{name}-files",
            metavar="FOLDER",
            action="append",
            default=[],
            help="counts towards its install size; may be repeated",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats takes a number above 0")
    require_sandbox()
    peers = []
    for name, kind in PEERS.items():
        key = name.replace("-", "_")
        if command := getattr(args, key):
            peers.append(kind(command, getattr(args, f"{key}_files")))
        else:
            measure.progress(f"{kind.name} sits out: pass --{name} COMMAND.")
    if peers:
        measure.leave_network()
    versions = ", ".join(f"{peer.name} {peer.version()}" for peer in peers) or "none"
    print(f"Peers: {versions}. Medians of {args.repeats} runs.\n", flush=True)
    report(race([Hames(), *peers, Floor()], args.repeats))


def require_sandbox():
    from hames.config import Settings
    from hames.sandbox import available

    if not available(Settings()):
        raise Failed("hames races with its sandbox on, and has none here. See `hames doctor`.")


if __name__ == "__main__":
    try:
        main()
    except (Failed, FileNotFoundError) as error:
        sys.exit(str(error))
