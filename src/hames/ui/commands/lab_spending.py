"""Shared code of `hames lab run`, `regrade` and `hames improve`, the commands that spend money."""

import argparse
import asyncio
import os
import shutil
import sys
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from hames.lab.bench import Bench
from hames.lab.cost import Forecast, forecast, require_runnable, total_of
from hames.lab.experiment import Experiment
from hames.lab.ledger import Ledger
from hames.lab.plan import Plan
from hames.lab.prepare import Prepared
from hames.lab.reuse import Reusable, reusable
from hames.lab.run import Runner
from hames.lab.verdicts.history import precedents
from hames.lab.verdicts.power import reach_of
from hames.ui.commands.lab import add_pool_flags, between, this_user
from hames.ui.terminal import (
    Parser,
    count,
    on_stop_signals,
    print_json,
    print_table,
    print_text,
    span,
    warn,
)
from hames.wire.text import dollars

T = TypeVar("T")
_EXIT_CODES = {"finished": 0, "proposed": 0, "failed": 1, "interrupted": 130}


def exit_code(status: str) -> int:
    return _EXIT_CODES.get(status, 3)


def add_bench_flags(parser: Parser) -> None:
    about = "check everything, estimate the cost, and say what the sample could detect"
    parser.add_argument("--dry-run", action="store_true", help=about)
    add_pool_flags(parser)


def add_budget_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--max-cost", metavar="USD", type=between(0.0, 1e9), help="for all trials together")
    add("--max-tokens", metavar="N", type=between(1, 10**15), help="for all trials together")


def bench_for(args: argparse.Namespace, experiment: Experiment, cwd: str | None = None) -> Bench:
    bench = Bench(this_user(cwd), experiment.budget, args.jobs or experiment.jobs, args.ray)
    if not args.quiet:
        meter = _ProgressLine()
        bench.say, bench.on_progress = meter.say, meter.draw
    return bench


def until_signalled(bench: Bench, work: Coroutine[Any, Any, T]) -> T:
    def on_signal() -> None:
        if bench.interrupted:
            os._exit(130)  # the workers notice our exit and clean up
        bench.interrupt()

    async def watched() -> T:
        on_stop_signals(on_signal)
        return await work

    try:
        return asyncio.run(watched())
    finally:
        _clear_line()


def dry_run(
    prepared: Prepared,
    bench: Bench,
    *,
    json: bool,
    again: bool,
    basis: str = "",
    judged: Plan | None = None,
    beside: Mapping[str, Any] = {},
) -> None:
    """`judged` is the plan that gives the verdicts, if `prepared` only stands for the cost.

    `beside` has more fields for the JSON object.
    """
    ledger = Ledger(bench.user.home)
    planned = ledger.run_of(prepared.plan, again=again)
    was_run = bool(planned.trials)
    earlier = (
        Reusable() if again else reusable(ledger, planned, prepared.tasks, older=bench.reuse_older)
    )
    for _, trial in earlier.trials.values():
        planned.fold(trial)
    reach = reach_of(judged or prepared.plan)
    if bench.ray is None:
        asyncio.run(require_runnable(prepared, bench.user, bench.budget))
    found = asyncio.run(forecast(prepared, planned, bench.user))
    total = total_of(found.values(), basis)
    notes = [*precedents(ledger, planned), *earlier.notes()]
    if prepared.judge:
        notes.append("The figures leave out the judge's calls, one for each trial.")
    if was_run:
        notes.append(f"This was run before, as {planned.id}. The figures are for what is left.")
    for name, limit, spent, guess in (
        ("max_cost", bench.budget.max_cost, planned.spent.cost or 0, total.cost),
        ("max_tokens", bench.budget.max_tokens, planned.spent.tokens, total.tokens),
    ):
        if limit is not None and total.trials and guess and spent + guess[1] > limit:
            notes.append(f"The budget {name} = {limit:,} may end the run early.")
    notes += [each.summary for each in reach]
    if json:
        sums = {"trials": total.trials, "tokens": total.tokens, "cost": total.cost}
        more = {"reused": len(earlier.trials), "variants": found, "detects": reach, "notes": notes}
        print_json({"id": planned.id, "dry_run": True, **sums, **more, **beside})
        return
    rows = [[name, *_cells(each)] for name, each in [*found.items(), ("in all", total)]]
    print_table(["variant", "trials", "tokens", "cost", "estimated from"], rows)
    print_text("\n".join(["", *notes, "Nothing was run."]))


def _cells(guess: Forecast) -> list[str]:
    def shown(pair: Any, form: Callable[[Any], str]) -> str:
        return " to ".join(dict.fromkeys(map(form, pair))) if pair else "unknown"

    tokens, cost = shown(guess.tokens, count), shown(guess.cost, dollars)
    return [f"{guess.trials:,}", tokens, cost, guess.basis]


class _ProgressLine:
    """Shows progress: one live line on a terminal, otherwise a line every 30 seconds."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._runner: Runner | None = None
        self._began = self._drawn = 0.0
        self._before = 0

    def say(self, text: str) -> None:
        _clear_line()
        warn(text)

    def draw(self, runner: Runner) -> None:
        now = time.monotonic()
        done = runner.scored + runner.failed
        size = runner.run.plan.size
        if runner is not self._runner:
            self._runner, self._began, self._drawn, self._before = runner, now, now, done
        if now - self._drawn < (0.2 if self._live else 30) and done < size:
            return
        self._drawn = now
        spent = runner.run.spent + runner.outside
        parts = [f"{done:,} of {size:,} trials", f"{count(spent.tokens)} tokens"]
        if spent.cost:
            parts.append(dollars(spent.cost))
        if runner.failed:
            parts.append(f"{runner.failed} failed")
        if self._before < done < size:
            pace = (now - self._began) / (done - self._before)
            parts.append(f"{span(pace * (size - done))} left")
        if self._live:
            room = shutil.get_terminal_size().columns - 1
            print(f"\r\x1b[K{', '.join(parts)[:room]}", end="", file=sys.stderr, flush=True)
        else:
            warn(", ".join(parts))


def _clear_line() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
