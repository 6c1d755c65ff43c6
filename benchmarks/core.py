"""hames at scale: long sessions, large input, swarms, many streams, the sandbox, checkpoints."""

import argparse
import asyncio
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import measure
from contestants import Hames
from measure import Failed, figure, verdict
from stage import Stage
from support.server import cell, drip, say

from hames.config import Home, Settings
from hames.guest.confine import restrict
from hames.sandbox import confine, policy_for, sandbox_environment
from hames.workspace import Checkpoints
from hames.workspace.tracking import Tracker

HAMES = Hames()
STREAMS, CHUNKS_A_SECOND, STREAM_SECONDS = 200, 25, 6
EDITS = 30


@dataclass
class Row:
    label: str
    unit: str
    value: float
    baseline: float | None = None
    baseline_label: str = ""
    most: float | None = None


def turn_gap(stage, turns):
    return statistics.median(stage.echo().gap for _ in range(turns)) * 1000


def long_session():
    with Stage(HAMES) as stage:
        turn_gap(stage, 5)
        early = turn_gap(stage, 30)
        turn_gap(stage, 950)
        late = turn_gap(stage, 30)
    yield Row("overhead at turn 1,000", "ms", late, early, "at turn 10", most=2 * early)


def piped_input():
    line, count = "2031-05-04 12:00:00 INFO worker 17 took 12 ms ok.", 2_000_000  # 100 MB
    with Stage(HAMES) as stage:
        stage.echo()
        plain = measure.peak_memory(stage.process.pid)
    source = f"yes {shlex.quote(line)} | head -n {count}"
    with (
        subprocess.Popen(source, shell=True, stdout=subprocess.PIPE) as pipe,
        Stage(HAMES, stdin=pipe.stdout) as stage,
    ):
        seen = stage.run(cell("print('lines', context.count('\\n'))"), f"lines {count}")
        peak = measure.peak_memory(stage.process.pid)
    yield Row(
        "100 MB piped: start to a cell that has read it", "s", seen.time - stage.began, most=3
    )
    yield Row("100 MB piped: the host's peak memory", "MB", peak, plain, "no input", plain + 25)


def swarm(count):
    """Seconds until every child has run a cell and the parent holds every answer; then memory."""

    def child(request):
        return say("8000001") if b"8000001" in request.raw else HAMES.add(8_000_000, 1)

    code = HAMES.spawn.format(count=count) + "\n"
    code += "print('total', sum(map(int, await asyncio.gather(*(c.result() for c in children)))))"
    with Stage(HAMES, child=child) as stage:
        stage.echo()
        seconds = stage.run(cell(code), f"total {8_000_001 * count}").gap
        return seconds, measure.memory()


def swarms():
    (few, small), (many, large) = swarm(100), swarm(1000)
    yield Row("1,000 children, each with a cell and an answer", "s", many, few, "100 children", 30)
    yield Row("the same, time per child", "ms", many, few * 10, "of 100", few * 10 * 1.5)
    yield Row("the same, memory at the end", "MB", large, small, "100 children", small * 10)


def streams():
    """Lag is read only while all of them are in mid-reply."""
    text, arrived, everyone = "word" * (CHUNKS_A_SECOND * STREAM_SECONDS), [], asyncio.Event()

    async def child(request):
        arrived.append(request.time)
        if len(arrived) == STREAMS:
            everyone.set()
        await everyone.wait()
        return drip(text, 1 / CHUNKS_A_SECOND)

    code = HAMES.spawn.format(count=STREAMS) + "\n"
    code += "print('total', sum(map(len, await asyncio.gather(*(c.result() for c in children)))))"
    with tempfile.NamedTemporaryFile() as file:
        probe = [sys.executable, str(Path(__file__).with_name("lag_probe.py")), file.name]
        flags = ["--max-agents", str(STREAMS)]
        with Stage(Hames(shlex.join(probe)), child=child, flags=flags) as stage:
            stage.echo()
            began = time.monotonic()
            time.sleep(1)
            ended = time.monotonic()
            stage.run(cell(code), f"total {len(text) * STREAMS}")
            stage.finish()
        samples = json.loads(Path(file.name).read_text())

    def lag(start, end):
        return measure.percentile([late for at, late in samples if start < at < end], 0.99) * 1000

    busy, idle = lag(arrived[-1], arrived[-1] + STREAM_SECONDS), lag(began, ended)
    yield Row(f"{STREAMS} agents streaming: event-loop lag, p99", "ms", busy, idle, "idle", 50)


def timed(action, times):
    """The median, in milliseconds."""
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        spans.append(time.perf_counter() - began)
    return statistics.median(spans) * 1000


def sandbox():
    """All that differs between the modes: the policy, the rules, and a fork that applies them."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        home, scratch = Home(folder / "hames", folder / "hames"), folder / "hames/scratch"
        for part in ("hames/scratch/tmp", "project", "user/.ssh"):
            (folder / part).mkdir(parents=True)
        for n in range(60):  # the rules name each entry beside a hidden one, so a full home costs
            (folder / f"user/.config/tool{n}").mkdir(parents=True)
            (folder / f"user/file{n}").touch()
        env = {"HOME": str(folder / "user"), "PATH": os.defpath}

        def prepare(mode):
            settings = Settings(sandbox=mode)
            policy = policy_for(settings, home, env, workspace=folder / "project", own=[scratch])
            sandbox_environment(policy, env, scratch)
            return confine(policy).ruleset

        def in_the_host(mode):
            if (ruleset := prepare(mode)) is not None:
                os.close(ruleset)

        def in_the_fork_server(ruleset):
            if not (pid := os.fork()):
                try:
                    ruleset is None or restrict(ruleset)
                finally:
                    os._exit(0)
            os.waitpid(pid, 0)

        def start(mode):
            """Timed apart: after a fork each page faults anew, and the real host never forks."""
            if ((ruleset := prepare(mode)) is None) != (mode == "off"):
                raise Failed("This machine has no Landlock. See `hames doctor`.")
            took = timed(lambda: in_the_host(mode), 10)
            took += timed(lambda: in_the_fork_server(ruleset), 10)
            ruleset is None or os.close(ruleset)
            return took

        rounds = [(start("off"), start("workspace")) for _ in range(21)]  # in turns, as load drifts
    off = statistics.median(off for off, _ in rounds)
    added = statistics.median(on - off for off, on in rounds)
    yield Row("what the sandbox adds to a kernel's start", "ms", added, off, "without it", 5)


def protection():
    """Under --protect, the fork server answers each call that would write a file."""
    code = (
        "import time\n"
        "began = time.perf_counter()\n"
        "for n in range(5000): Path(f'out{n}').write_text('x'); os.remove(f'out{n}')\n"
        "print('took', (time.perf_counter() - began) / 5000 * 1e6, 'in', 'all')"
    )

    def costs(*flags):
        files = {f"test_{number}.py": "pass\n" for number in range(1000)}
        with Stage(HAMES, flags=flags, files=files) as stage:
            turn_gap(stage, 5)
            turn = turn_gap(stage, 30)
            said = stage.run(cell(code), "in all").raw
        return float(said.rpartition(b"took ")[2].split()[0]), turn

    (write, turn), (free_write, free_turn) = costs("--protect", "test_*.py"), costs()
    yield Row("making and removing a file under `--protect`", "µs", write, free_write, "without")
    yield Row("a turn with 1,000 protected files", "ms", turn, free_turn, "unprotected")


def git(project, words):
    command = f"git -c gc.auto=0 -c user.name=b -c user.email=b@example.com {words}"
    env = {"HOME": str(project.parent), "PATH": os.environ["PATH"]}
    subprocess.run(command.split(), cwd=project, env=env, check=True, capture_output=True)


def make_repository(project, files):
    """Twenty files a folder, a tenth of them under `tests`, and 80 ignore rules."""
    for n in range(files // 20):
        package = project / ("tests" if n % 10 == 9 else "src") / f"part{n % 30}/package{n}"
        package.mkdir(parents=True)
        for m in range(20 if n else 19):
            (package / f"module{m}.py").write_text(f"value = {n}, {m}\n" * 50)
    (project / ".gitignore").write_text("".join(f"*.x{n}\nbuild{n}/\n" for n in range(40)))
    (project / "build0").mkdir()
    for words in ("init", "-c core.bigFileThreshold=1 add -A", "commit -qm first"):
        git(project, words)  # that threshold writes one pack, in place of a file for each blob


def edits(project, *, guarded):
    """The first cell's wait in seconds, and the median turn in ms. Each turn edits one file."""
    module = "src/part0/package0/module0.py"
    (project / module).write_text("count = 0\n")
    flags = ["--cwd", str(project)]
    if guarded:
        hook = '{on = "after_change", command = "cat; exit 2"}'  # so the model reads its input
        flags += ["--protect", "tests/**", "--set", f"hooks=[{hook}]"]
    else:
        flags += ["--set", "checkpoints=false"]
    with Stage(HAMES, flags=[*flags, "--mode", "json"]) as stage:
        start = stage.echo().time - stage.began
        gaps = []
        for n in range(EDITS):
            code = f"await edit({module!r}, 'count = {n}', 'count = {n + 1}')"
            request = stage.run(cell(f"{code}; print({n} + 7000000)"), str(7_000_000 + n))
            if guarded and f'"paths":["{module}"]' not in request.last:
                raise Failed(f"The hook was not told of the edit: {request!r}")
            gaps.append(request.gap)
        stage.finish()
        result = json.loads((stage.folder / "output").read_text().splitlines()[-1])
    if guarded and result["changed"] != {module: "edited"}:
        raise Failed(f"The edit was not tracked: {result}")
    return start, statistics.median(gaps) * 1000


def large_repository():
    """The next cell waits for what a turn leaves to the background, so the gaps include it."""
    with tempfile.TemporaryDirectory() as name:
        make_repository(project := Path(name, "project"), 100_000)
        os.sync()
        plain_start, plain = edits(project, guarded=False)
        start, turn = edits(project, guarded=True)
    off = "tracking, protection and hooks off"
    yield Row("a turn that edits one of 100,000 files", "ms", turn, plain, off)
    yield Row("start to a first cell there, the first time", "s", start, plain_start, off)


def checkpoint():
    with tempfile.TemporaryDirectory() as name:
        make_repository(project := Path(name, "project"), 20_000)
        checkpoints = Checkpoints(Home(Path(name, "h"), Path(name, "h")), project, Settings())
        tracker = Tracker("session", Path(name, "h", "marker"))

        def take():
            tracker.take(checkpoints, None, "")

        take()

        def after_a_change(action):
            def both():
                (project / "src/part0/package0/module0.py").write_text(str(time.time()))
                action()

            return timed(both, 7)

        ours = after_a_change(take)
        tracker.close()
        theirs = after_a_change(lambda: git(project, "status -s"))
    yield Row("incremental checkpoint of 20,000 files", "ms", ours, theirs, "`git status`", 300)


def large_variables():
    """Cells 0.1 s apart, then a pause in which a snapshot starts, and more cells during it."""
    code = "text = 'x' * 100_000_000; rows = [f'{n:043}' for n in range(1_000_000)]; print(4 * 1e9)"

    def gaps(stage):
        for pause in [0.1] * 10 + [1.05] + [0.02] * 20:
            time.sleep(pause)
            yield stage.echo().gap * 1000

    with Stage(HAMES) as stage:
        stage.echo()
        before = list(gaps(stage))
        stage.run(cell(code), "4000000000.0")
        after = list(gaps(stage))
    for label, pick in (("median", statistics.median), ("slowest", max)):
        label = f"a turn with 200 MB of variables, {label}"
        yield Row(label, "ms", pick(after), pick(before), "with none")


# Those that average over many operations, or take long, run once.
REPEATED = (long_session, piped_input, protection)
MEASURES = (*REPEATED, swarms, streams, large_variables, sandbox, checkpoint, large_repository)


def middle(rows):
    """The median of each number of a row that was measured several times."""
    names = [name for name in ("value", "baseline", "most") if getattr(rows[0], name) is not None]
    return replace(rows[0], **measure.medians([{n: getattr(r, n) for n in names} for r in rows]))


def cells_of(row):
    baseline = f"{figure(row.baseline, row.unit)} ({row.baseline_label})" if row.baseline else "–"
    target = f"{figure(row.most, row.unit)}: {verdict(row.value <= row.most)}" if row.most else "–"
    return [row.label, figure(row.value, row.unit), baseline, target]


def main():
    known = {each.__name__: each for each in MEASURES}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="MEASURE", help=f"of: {', '.join(known)}")
    parser.add_argument("--repeats", type=int, default=3, help="runs of the short measures")
    args, rows = parser.parse_args(), []
    if args.repeats < 1:
        parser.error("--repeats takes a number above 0")
    if unknown := set(args.names) - set(known):
        parser.error(f"no measure is named {min(unknown)}; there are {', '.join(known)}")
    for name in args.names or known:
        measure.progress(name)
        runs = [list(known[name]()) for _ in range(args.repeats if known[name] in REPEATED else 1)]
        rows += map(middle, zip(*runs, strict=True))
    measure.table(["measure", "hames", "baseline", "at most"], map(cells_of, rows))


if __name__ == "__main__":
    try:
        main()
    except Failed as error:
        sys.exit(str(error))
