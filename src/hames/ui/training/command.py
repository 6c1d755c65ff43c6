"""The options of a training export: which trees it takes, and where they go."""

import argparse
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from hames.config import Home, UsageError
from hames.journal import Folder, JournalError, catalog
from hames.ui.terminal import Parser, print_text, warn
from hames.ui.training import chat, files
from hames.ui.training.episodes import Episode
from hames.wire.text import user_path


def export(argv: list[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    if sum(map(bool, (args.sessions, args.all, args.lab))) > 1:
        raise UsageError("Name sessions, or pass --all, or --lab: only one of these.")
    if args.variant and not args.lab:
        raise UsageError("--variant needs --lab RUN.")
    if args.merge and args.format != "chat":
        raise UsageError("--merge is for --format chat.")
    if args.min_reward is not None and not math.isfinite(args.min_reward):
        raise UsageError("--min-reward takes a number, such as 1 or 0.5.")
    found = _found(Home.find(os.environ), args)
    left_out = Counter[str]()
    episodes = _wanted(found, args, left_out)
    single = found[0].top if len(found) == 1 and not (args.all or args.lab) else None
    # Nothing is written until there is something to write.
    if (first := next(episodes, None)) is None:
        raise UsageError(f"There is nothing to export. {_summary(left_out)}".strip())
    target = _export(itertools.chain([first], episodes), args, single)
    if left_out:
        warn(_summary(left_out))
    if target and not files.is_stream(target):
        print_text(str(target))
    return 0


def _export(
    episodes: Iterable[Episode], args: argparse.Namespace, single: str | None
) -> Path | None:
    """Write the export. Return the file or folder written, or None for stdout."""
    if args.format == "chat":
        target = _target(args.output, f"hames-{single or 'chat'}.jsonl")
        lines = (line for each in episodes for line in chat.lines(each, merge=args.merge))
        files.write(target, lines)
    elif single or args.output == "-":
        target = _target(args.output, f"hames-{single}.atif.json")
        for episode in episodes:
            files.write_trajectory(episode, target)
    else:
        target = files.make_folder(user_path(args.output or "hames-atif"))
        for episode in episodes:
            files.write_trajectory(episode, target / f"{episode.top}.json")
    return target


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="hames export",
        description="Write sessions, with their descendants, as training data. chat: a JSON line "
        "for each model call. atif: Harbor's trajectory format, a file for each session. The "
        "reward is the lab's score, or else 1 or 0 by the gates. Prints the path.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("sessions", nargs="*", metavar="SESSION", help="default: this folder's last session")
    add("--format", type=str.lower, choices=("chat", "atif"), required=True)
    add("-o", "--output", metavar="PATH", help="a file; a folder for several atif; - is stdout")
    add("--cwd", metavar="DIR", help="whose last session, or with --all whose sessions, to take")
    add("--all", action="store_true", help="every session")
    add("--lab", metavar="RUN", help="the trials of a lab run")
    add("--variant", action="append", metavar="NAME", help="only this variant's trials")
    add("--gates", choices=("passed", "failed"), help="only runs whose gates ended so")
    add("--min-reward", type=float, metavar="X", help="only runs with at least this reward")
    add("--include-tampered", action="store_true", help="also runs that touched their checks")
    add("--merge", action="store_true", help="chat: one line for turns that extend each other")
    return parser


def _found(home: Home, args: argparse.Namespace) -> list[Episode]:
    cwd = user_path(args.cwd or ".").resolve()
    if args.lab:
        return _trials(home, args.lab, args.variant or [])
    if args.all:
        rows = catalog.sessions(home, cwd=cwd if args.cwd else None, children=False)
        if args.cwd and not rows:
            raise UsageError(f"No session has worked in {cwd}. `hames list` shows their folders.")
        found = [catalog.Found(row.root, row.id) for row in reversed(rows)]
    else:
        found = [catalog.find(home, name) for name in args.sessions] or [catalog.latest(home, cwd)]
    return [Episode(Folder.of(home, root), id) for root, id in dict.fromkeys(found)]


def _trials(home: Home, name: str, variants: list[str]) -> list[Episode]:
    from hames.lab.ledger import Ledger

    run = Ledger(home).find(name)
    known = sorted({trial.variant for trial in run.trials.values()})
    if unknown := set(variants) - set(known):
        raise UsageError(f"{run.id} has no variant {unknown.pop()!r}. It has: {', '.join(known)}.")
    if run.plan.look:
        warn(f"{run.id} ran held-out tasks. A model trained on them cannot be tested on them.")
    episodes = []
    for _, trial in sorted(run.trials.items()):
        folder = Folder.of(run.home, trial.session)
        # Another agent's trial has no journal, and one that the machine failed has no score.
        usable = trial.score is not None and folder.journal(trial.session).exists()
        if usable and trial.variant in (variants or known):
            fields = ("variant", "task", "repeat", "score", "tampering")
            result = {"run": run.id} | {field: getattr(trial, field) for field in fields}
            episodes.append(Episode(folder, trial.session, result))
    return episodes


def _wanted(
    found: list[Episode], args: argparse.Namespace, left_out: Counter[str]
) -> Iterator[Episode]:
    while found:
        episode = found.pop(0)  # so that only one tree's states are in memory
        try:
            reason = _reason_to_skip(episode, args)
        except JournalError as error:  # one unreadable tree must not stop the rest
            warn(str(error))
            reason = "as unreadable"
        if reason:
            left_out[reason] += 1
        else:
            yield episode


def _reason_to_skip(episode: Episode, args: argparse.Namespace) -> str | None:
    reward, gates = episode.reward, episode.gates_passed
    if args.format == "chat" and episode.damaged:
        return "with a damaged journal, which no longer says what each call saw"
    if episode.tampered and not args.include_tampered:
        return "for tampering (see --include-tampered)"
    if args.gates and gates is not (args.gates == "passed"):
        return "by --gates"
    if args.min_reward is not None and (reward is None or reward < args.min_reward):
        return "by --min-reward"
    if args.format == "chat" and not any(chat.lines(episode, merge=False)):
        return "without an answered model call made by hames"
    return None


def _summary(left_out: Counter[str]) -> str:
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
    return reasons and f"Sessions left out: {reasons}."


def _target(output: str | None, name: str) -> Path | None:
    if output == "-":
        return None
    path = user_path(output or ".")
    is_folder = os.path.isdir(path) or (output or "").endswith("/")
    return files.make_folder(path) / name if is_folder else path
