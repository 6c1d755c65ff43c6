"""`hames lab ledger`."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from hames.config import HamesError
from hames.lab.ledger import Ledger, LedgerRecord, verdict_words, verdicts_on_other_sets
from hames.models import Usage
from hames.ui.commands.lab import this_user
from hames.ui.terminal import Parser, count, print_json, print_table


class _Entry(Struct, kw_only=True):
    """One experiment, as `--json` prints it."""

    id: str
    name: str
    time: float
    task_set: str
    repeats_run: str | None  # the previous run of the same experiment
    status: str = "unfinished"
    reason: str = ""
    verdicts: dict[str, str] = {}
    other_sets: dict[str, dict[str, str]] = {}
    cheaper: tuple[str, ...] = ()
    usage: Usage | None = None
    drift: str = ""
    promotion: list[dict[str, Any]] = []


def ledger(argv: list[str]) -> int:
    parser = Parser(prog="hames lab ledger", description="Every experiment so far, newest first.")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    records = Ledger(this_user().home)
    entries = _entries(records.lines())[::-1]
    for entry in entries:
        if entry.status == "unfinished":  # it may have been killed, which leaves no line
            with suppress(HamesError):
                entry.usage = records.open(entry.id).spent
    if args.json:
        print_json(entries)
    elif entries:
        header = ["id", "begun", "name", "tasks", "status", "tokens", "result"]
        print_table(header, [_row(entry) for entry in entries])
    else:
        print("There is no experiment yet. See `hames lab --help`.")
    return 0


def _entries(lines: Sequence[LedgerRecord]) -> list[_Entry]:
    entries: dict[str, _Entry] = {}
    asked: dict[str, str] = {}
    for line in lines:
        if line.run not in entries:
            entries[line.run] = _Entry(
                id=line.run,
                name=line.name,
                time=line.time,
                task_set=line.task_set,
                repeats_run=asked.get(line.question),
            )
            asked[line.question] = line.run
        entry = entries[line.run]
        if line.event in ("begun", "ended"):
            entry.status = line.ending or "unfinished"
        if line.event == "ended":
            entry.verdicts, entry.usage = line.verdicts, line.usage
            entry.reason, entry.drift = line.reason, line.drift
            entry.cheaper, entry.other_sets = line.cheaper, line.other_sets
        elif line.by:
            keys = ("event", "by", "time", "variant", "changes", "changed", "reason")
            entry.promotion.append({key: getattr(line, key) for key in keys})
    return list(entries.values())


def _row(entry: _Entry) -> list[str]:
    words = verdict_words(entry.verdicts, entry.cheaper)
    said = [f"{name}: {word}" for name, word in words.items()]
    if len(said) > 3:
        said = [f"{n} {word}" for word, n in sorted(Counter(words.values()).items())]
    said += verdicts_on_other_sets(entry.other_sets)
    if entry.repeats_run:
        said.append(f"run before as {entry.repeats_run}")
    if entry.drift:
        said.append("the baseline has drifted")
    for step in entry.promotion:
        what = f" ({'; '.join(step['changed'])})" if step["changed"] else ""
        said.append(f"{step['event'].replace('_', ' ')} by {step['by']}{what}")
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.time))
    tokens = count(entry.usage.tokens) if entry.usage else ""
    return [entry.id, when, entry.name, entry.task_set[:8], entry.status, tokens, ", ".join(said)]
