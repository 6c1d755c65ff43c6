"""Commands on the hosts of this home as a whole: status, doctor, revive and shutdown."""

import asyncio
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from hames.config import HamesError, Home, Settings, duration, load_settings, saved_keys
from hames.host import fleet
from hames.host.cards import live_roots, run_folder
from hames.journal import catalog
from hames.ui.terminal import Parser, complain, inert, print_json, print_table, span
from hames.version import __version__
from hames.wire.text import encodable, size

_LOW_SPACE = 200_000_000


def status(argv: list[str]) -> int:
    parser = Parser(prog="hames status", description="The hosts of this home, and the keeper.")
    parser.add_argument("--json", action="store_true")
    args, found = parser.parse_args(argv), asyncio.run(fleet.survey(Home.find(os.environ)))
    if args.json:
        print_json(found | {"home": encodable(found["home"])})
        return 0
    keeper = found["keeper"]
    print(inert(f"Home: {found['home']}"))
    print(f"Keeper: {', '.join(map(str, keeper['processes'])) if keeper else 'not running'}")
    if found["hosts"]:
        header = ("SESSION", "KIND", "PID", "HAMES", "UP", "CLIENTS", "AT WORK", "ITS PROCESSES")
        print_table(header, list(map(_host_row, found["hosts"])))
    else:
        print("No host is running.")
    for line in _remarks(found):
        print(inert(line))
    return 0


def _host_row(host: dict[str, Any]) -> tuple[object, ...]:
    others = " ".join(str(pid) for pid in host["processes"] if pid != host["pid"])
    counts = (host["clients"], len(host["working"])) if host["answers"] else ("?", "no answer")
    age = span(max(time.time() - host["started"], 0))
    return host["root"], host["kind"], host["pid"], host["hames"], age, *counts, others


def _remarks(found: dict[str, Any]) -> Iterator[str]:
    yield from (
        f"{host['root']}: {host['broken']}" for host in found["hosts"] if host.get("broken")
    )
    yield from (f"{root}: open in a program that takes no clients." for root in found["embedded"])
    yield from (f"{tree['root']}: {_waiting(tree)}" for tree in found["waiting"])


def _waiting(tree: dict[str, Any]) -> str:
    if tree["state"] == "failed":
        return f"failed. {tree['why']}"
    if not tree["kept"]:
        how = "shut down" if tree["state"] == "halted" else "left without a host"
        return f"{how}, with work or schedules to come. `hames revive` takes it up."
    if tree["state"] == "asleep":
        return f"asleep; wakes in {span(max(tree['wake'] - time.time(), 0))}."
    return "its host is being started again."


def shutdown(argv: list[str]) -> int:
    parser = Parser(
        prog="hames shutdown",
        description="End this home's background hosts and keeper. Unfinished work and schedules "
        "wait for `hames revive`, or for a message.",
    )
    parser.add_argument("--timeout", default="30s", help="then hosts are killed (default 30s)")
    parser.add_argument("--force", action="store_true", help="the same as --timeout 1s")
    parser.add_argument("--json", action="store_true")
    args, home = parser.parse_args(argv), Home.find(os.environ)
    ended = asyncio.run(fleet.shut_down(home, 1 if args.force else duration(args.timeout)))
    waiting = [root for root, ticket in catalog.tickets(home).items() if ticket.state == "halted"]
    headless = live_roots(home)
    if args.json:
        print_json({"ended": ended, "waiting": waiting, "headless": headless})
        return 0
    print(f"Ended the hosts of {', '.join(ended)}." if ended else "No background host was running.")
    if waiting:
        print(f"Work or schedules of {', '.join(waiting)} wait for `hames revive`.")
    if headless:
        print(f"Headless runs go on: {', '.join(headless)}. `hames stop` ends one.")
    return 0


def revive(argv: list[str]) -> int:
    parser = Parser(
        prog="hames revive",
        description="Take up the unfinished work and the schedules of background sessions, with "
        "the keys of this environment. What was stopped stays stopped.",
    )
    parser.add_argument("sessions", nargs="*", metavar="SESSION", help="these, headless ones too")
    parser.add_argument(
        "--boot", action="store_true", help="leave out what was shut down, or has failed"
    )
    parser.add_argument("--json", action="store_true")
    args, home = parser.parse_args(argv), Home.find(os.environ)
    roots = [catalog.find(home, name).root for name in args.sessions] or [
        root
        for root, ticket in catalog.tickets(home).items()
        if (ticket.valid or not args.boot) and (home.sessions / root).is_dir()
    ]
    failures = asyncio.run(_revive(home, list(dict.fromkeys(roots))))
    revived = [root for root in dict.fromkeys(roots) if root not in failures]
    if args.json:
        print_json({"revived": revived, "failed": failures})
    elif revived or not failures:
        print(f"Took up {', '.join(revived)}." if revived else "There is nothing to take up.")
    for root, why in failures.items():
        complain(f"{root}: {why}")
    return int(bool(failures))


async def _revive(home: Home, roots: list[str]) -> dict[str, str]:
    from hames.agent import Opening
    from hames.host import connect

    failures = {}
    for root in roots:
        ticket = catalog.ticket_of(home, root)
        env = dict(os.environ) | (ticket.env if ticket else {})
        try:
            async with await connect(home, env, Opening(resume=root)) as client:
                await client.call("take_up")
        except HamesError as error:
            failures[root] = str(error)
    return failures


class _Finding(msgspec.Struct):
    check: str
    state: Literal["ok", "note", "problem", "fixed"]
    detail: str


def doctor(argv: list[str]) -> int:
    parser = Parser(
        prog="hames doctor",
        description="What this machine enforces, and what needs mending. It calls no model.",
    )
    parser.add_argument(
        "--fix", action="store_true", help="remove leftovers and rebuild the catalog"
    )
    parser.add_argument("--json", action="store_true")
    args, home = parser.parse_args(argv), Home.find(os.environ)
    findings = [*_check_machine(home), *_check_home(home, args.fix)]
    for finding in findings:
        finding.detail = encodable(finding.detail)
    if args.json:
        print_json(findings)
    else:
        print_table(("", "CHECK", ""), [(each.state, each.check, each.detail) for each in findings])
    return int(any(each.state == "problem" for each in findings))


def _check_machine(home: Home) -> Iterator[_Finding]:
    from hames import sandbox
    from hames.models import default_model, find_key, providers

    yield _Finding("Version", "ok", f"hames {__version__}, Python {sys.version.split()[0]}")
    settings, saved = Settings(), {}
    try:
        settings, warnings = load_settings(home, Path.cwd(), {})
        yield from (_Finding("Settings", "note", warning) for warning in warnings)
        saved = saved_keys(home)
    except HamesError as error:
        yield _Finding("Settings", "problem", str(error))
    known = providers(settings).items()
    keys = {name: find_key(name, preset, os.environ, saved)[1] for name, preset in known}
    found = ", ".join(f"{name} ({source})" for name, source in keys.items() if source)
    yield _Finding("Keys", "ok" if found else "note", found or "none; `hames login` saves one")
    model = settings.model or default_model(settings, os.environ, saved)
    yield _Finding(
        "Model", "ok" if model else "note", model or "none; `hames models` shows the choices"
    )
    git = shutil.which("git")
    yield _Finding("git", "ok" if git else "note", git or "not found; worktrees need it")
    for guard, holds, how in sandbox.report(settings):
        yield _Finding(guard, "ok" if holds else "note", how if holds else f"not enforced: {how}")


def _check_home(home: Home, fix: bool) -> Iterator[_Finding]:
    nearest = next(path for path in (home.data, *home.data.parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield _Finding("Home", "problem", f"{home.data} cannot be written. Set HAMES_HOME.")
        return
    hint = "; `hames delete --older-than 30d` makes room" * (free < _LOW_SPACE)
    yield _Finding("Home", "problem" if hint else "ok", f"{home.data}, {size(free)} free{hint}")
    for path in (home.sessions, run_folder(home), home.config / "credentials.json"):
        if path.exists() and (mode := path.stat().st_mode) & 0o077:
            if fix:
                path.chmod(mode & 0o700)
            yield _Finding("Privacy", "fixed" if fix else "problem", f"{path} was open to others")
    if fix:
        catalog.discard(catalog.catalog_path(home))
        catalog.discard(catalog.index_path(home))
    rows = catalog.sessions(home)
    yield _Finding("Catalog", "ok", f"sessions: {len(rows):,}{', indexed anew' * fix}")
    for row in rows:
        if row.status == "unreadable":
            yield _Finding("Journal", "problem", row.detail)
    lost = [root for root in catalog.tickets(home) if not (home.sessions / root).is_dir()]
    if stale := [*fleet.stale_files(home), *(str(catalog.ticket_path(home, r)) for r in lost)]:
        for leftover in stale if fix else ():
            Path(leftover).unlink(missing_ok=True)
        detail = (
            f"{len(stale)} files of processes that are gone{'; --fix removes them' * (not fix)}"
        )
        yield _Finding("Leftovers", "fixed" if fix else "note", detail)
    found = asyncio.run(fleet.survey(home))
    for host in found["hosts"]:
        if trouble := host.get("broken") or (not host["answers"] and "does not answer"):
            yield _Finding(f"Host {host['root']}", "problem", f"pid {host['pid']}: {trouble}")
        elif host["hames"] != __version__:
            yield _Finding(f"Host {host['root']}", "note", f"runs hames {host['hames']}")
    for tree in found["waiting"]:
        if not tree["kept"] and tree["root"] not in lost:
            state: Any = "note" if tree["state"] == "halted" else "problem"
            yield _Finding(f"Session {tree['root']}", state, _waiting(tree))
