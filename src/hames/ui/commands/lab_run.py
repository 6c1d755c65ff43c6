"""`hames lab run` and `hames improve`: the two commands that spend money."""

import argparse
import asyncio
import os
import shutil
import sys
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from msgspec.structs import replace

from hames.config import UsageError
from hames.lab.bench import Bench
from hames.lab.cost import Forecast, forecast, require_runnable
from hames.lab.experiment import Budget, Experiment, read_experiment
from hames.lab.improve import Improvement, Improver, split
from hames.lab.ledger import Ledger
from hames.lab.plan import Prepared, prepare
from hames.lab.run import Runner
from hames.lab.tasks import load_tasks
from hames.lab.verdicts.history import precedents
from hames.ui import flags
from hames.ui.commands.lab import this_user
from hames.ui.commands.lab_results import add_outputs, check_outputs, print_report, show
from hames.ui.commands.lab_tasks import between, experiment_on
from hames.ui.terminal import (
    Parser,
    complain,
    count,
    inert,
    on_stop_signals,
    print_json,
    print_table,
    span,
)
from hames.wire.text import dollars, user_path

T = TypeVar("T")
_EXIT_CODES = {"finished": 0, "proposed": 0, "failed": 1, "interrupted": 130}  # any other is 3


def run(argv: list[str]) -> int:
    parser = Parser(prog="hames lab run", description="Run an experiment, or go on with it.")
    add = parser.add_argument
    add("file", help="the experiment, in TOML")
    add("--again", action="store_true", help="start afresh, though it was run before")
    add("--max-cost", metavar="USD", type=between(0.0, 1e9), help="for all trials together")
    add("--max-tokens", metavar="N", type=between(1, 10**15), help="likewise")
    _add_shared(parser)
    add_outputs(parser)
    args = parser.parse_args(argv)
    check_outputs(args)
    path = user_path(args.file)
    experiment = read_experiment(path)
    bench = _bench(args, experiment, args.max_cost, args.max_tokens)
    tasks = load_tasks(experiment.sources, path.resolve().parent)
    prepared = prepare(experiment, tasks, bench.user)
    if args.dry_run:
        return _dry_run(prepared, bench, args.json, again=args.again)
    done, report = _until_signalled(bench, bench.conduct(prepared, again=args.again))
    show(done, report, args)
    return _EXIT_CODES.get(report.status, 3)


def improve(argv: list[str]) -> int:
    parser = Parser(
        prog="hames improve",
        description="Learn from some of the tasks, and propose the result only if it does better "
        "on the others. Here --max-cost and --max-tokens are for the whole command.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("tasks", nargs="+", help="task files or folders, or an experiment, for its baseline too")
    add("--rounds", metavar="N", type=between(1, 1000), default=3, help="at most (default 3)")
    add("--repeats", metavar="N", type=between(1, 10_000), help="of each held-out task")
    add("--split", metavar="SHARE", type=between(0.05, 0.95), default=0.5, help="held out (0.5)")
    add("--lessons", metavar="N", type=between(1, 1000), default=8, help="trajectories a round (8)")
    add("--independent", action="store_true", help="someone else must approve the result")
    add("--json", action="store_true", help="print one object")
    _add_shared(parser)
    flags.add_settings(parser)
    args = parser.parse_intermixed_args(argv)
    settings = flags.settings_of(args)
    if settings.get("frozen"):
        raise UsageError("--frozen rules out any change to the harness, so nothing can improve.")
    limits = settings.pop("max_cost", None), settings.pop("max_tokens", None)
    experiment, tasks = experiment_on(args.tasks, settings, args.repeats)
    if (
        experiment.baseline.get("agent")
        or experiment.baseline.get("harness", "current") != "current"
    ):
        raise UsageError("This improves hames's current harness. Drop `agent` and `harness`.")
    bench, (training, held_out) = _bench(args, experiment, *limits), split(tasks, args.split)
    improver = Improver(bench, experiment, training, held_out, args.lessons, args.independent)
    if args.dry_run:
        return _dry_run(improver.like_a_round(), bench, args.json, again=True, rounds=args.rounds)
    made = _until_signalled(bench, improver.improve(args.rounds))
    print_json(made) if args.json else _print_improvement(made)
    return _EXIT_CODES.get(made.status, 3)


def _add_shared(parser: Parser) -> None:
    add = parser.add_argument
    add("--dry-run", action="store_true", help="check everything and estimate the cost")
    add("-j", "--jobs", metavar="N", type=between(1, 10_000), help="trials at once (default 8)")
    add("--ray", metavar="ADDRESS", help="run the trials on this Ray cluster")
    add("-q", "--quiet", action="store_true", help="no progress on stderr")


def _bench(
    args: argparse.Namespace, experiment: Experiment, cost: float | None, tokens: int | None
) -> Bench:
    given = {"max_cost": cost, "max_tokens": tokens}
    budget: Budget = replace(experiment.budget, **{k: v for k, v in given.items() if v is not None})
    user = this_user(getattr(args, "cwd", None))
    bench = Bench(user, budget, args.jobs or experiment.jobs, args.ray)
    if not args.quiet:
        meter = _Meter()
        bench.say, bench.on_progress = meter.say, meter.draw
    return bench


class _Meter:
    """One line that redraws itself on a terminal; elsewhere, a line now and then."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._runner: Runner | None = None
        self._began = self._drawn = 0.0
        self._before = 0

    def say(self, text: str) -> None:
        _clear_line()
        complain(text)

    def draw(self, runner: Runner) -> None:
        now, done, size = time.monotonic(), runner.scored + runner.failed, runner.run.plan.size
        if runner is not self._runner:
            self._runner, self._began, self._drawn, self._before = runner, now, now, done
        if now - self._drawn < (0.2 if self._live else 30) and done < size:
            return
        self._drawn, spent = now, runner.run.spent + runner.outside
        parts = [f"{done:,} of {size:,} trials", f"{count(spent.tokens)} tokens"]
        parts += [dollars(spent.cost)] * bool(spent.cost) + [f"{runner.failed} failed"] * bool(
            runner.failed
        )
        if self._before < done < size:
            parts.append(
                f"{span((now - self._began) / (done - self._before) * (size - done))} left"
            )
        if self._live:
            room = shutil.get_terminal_size().columns - 1
            print(f"\r\x1b[K{', '.join(parts)[:room]}", end="", file=sys.stderr, flush=True)
        else:
            complain(", ".join(parts))


def _clear_line() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _until_signalled(bench: Bench, work: Coroutine[Any, Any, T]) -> T:
    def on_signal() -> None:
        if bench.interrupted:
            os._exit(130)  # the workers see us go, and clean up
        bench.interrupt()

    async def watched() -> T:
        on_stop_signals(on_signal)
        return await work

    try:
        return asyncio.run(watched())
    finally:
        _clear_line()


def _dry_run(prepared: Prepared, bench: Bench, json: bool, *, again: bool, rounds: int = 1) -> int:
    ledger = Ledger(bench.user.home)
    planned = ledger.run_of(prepared.plan, again=again)
    if bench.ray is None:
        asyncio.run(require_runnable(prepared, bench.user, bench.budget))
    found = asyncio.run(forecast(prepared, planned, bench.user))
    total = Forecast(
        sum(each.trials for each in found.values()) * rounds,
        _summed([each.tokens for each in found.values()], rounds),
        _summed([each.cost for each in found.values()], rounds),
        f"{rounds} rounds, without the refiner's calls" if rounds > 1 else "",
    )
    notes = precedents(ledger, planned)
    if planned.trials:
        notes.append(f"This was run before, as {planned.id}. The figures are for what is left.")
    for name, limit, guess in (
        ("max_cost", bench.budget.max_cost, total.cost),
        ("max_tokens", bench.budget.max_tokens, total.tokens),
    ):
        if limit is not None and guess and guess[1] > limit:
            notes.append(f"The budget {name} = {limit:,} may end the run early.")
    if json:
        sums = {"trials": total.trials, "tokens": total.tokens, "cost": total.cost}
        print_json({"id": planned.id, "dry_run": True, **sums, "variants": found, "notes": notes})
        return 0
    rows = [
        [
            name,
            f"{each.trials:,}",
            _range(each.tokens, count),
            _range(each.cost, dollars),
            each.basis,
        ]
        for name, each in [*found.items(), ("in all", total)]
    ]
    print_table(["variant", "trials", "tokens", "cost", "estimated from"], rows)
    print(inert("\n".join(["", *notes, "Nothing was run."])))
    return 0


def _summed(ranges: list[Any], times: int) -> Any:
    return (
        None if None in ranges else tuple(sum(side) * times for side in zip(*ranges, strict=True))
    )


def _range(pair: Any, shown: Any) -> str:
    return " to ".join(dict.fromkeys(map(shown, pair))) if pair else "unknown"


def _print_improvement(made: Improvement) -> None:
    print(f"{made.training_tasks} tasks to learn from, {made.held_out_tasks} held out.")
    for number, each in enumerate(made.rounds, 1):
        score = "" if each.training_score is None else f", scoring {each.training_score:.3f}"
        print(f"\nRound {number}: trained in {each.training}{score}.")
        print(inert("".join(f"  {edit}\n" for edit in each.edits)), end="")
        if each.report:
            print_report(each.report)
        if each.objection:
            print(inert(f"Not proposed: {each.objection}."))
    print(f"\nSpent {count(made.usage.tokens)} tokens; cost: {dollars(made.usage.cost)}.")
    if made.experiment:
        print(
            "The candidate did better. Read it with `hames harness review`, then put it in force:"
        )
        print(f"  hames lab promote {made.experiment}")
    else:
        print(inert(f"Nothing is proposed, and the harness is as it was. {made.reason}".strip()))
