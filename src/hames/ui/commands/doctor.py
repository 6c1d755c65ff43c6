"""`hames doctor`: what this machine enforces, and what needs fixing."""

import asyncio
import os
import shutil
import sys
from collections.abc import Iterator
from typing import Literal

import msgspec

from hames.config import HamesError, Home, Settings, load_settings, saved_keys, working_folder
from hames.config.credentials import credentials_file
from hames.config.secrets import HOW_TO_PASS, withheld_variables
from hames.host import fleet
from hames.host.discovery import run_folder
from hames.host.extensions import try_extensions
from hames.journal import catalog
from hames.ui.commands.doctor_instructions import check_instructions
from hames.ui.commands.hosts import why_waiting
from hames.ui.terminal import Parser, print_json, print_table
from hames.version import __version__
from hames.wire.text import encodable, size

_LOW_SPACE = 200_000_000
_State = Literal["ok", "note", "problem", "fixed"]


class _Finding(msgspec.Struct):
    check: str
    state: _State
    detail: str


def doctor(argv: list[str]) -> int:
    parser = Parser(
        prog="hames doctor",
        description="What this machine enforces, and what needs fixing. Only --live calls a model.",
    )
    parser.add_argument(
        "--fix", action="store_true", help="remove leftovers and rebuild the catalog"
    )
    parser.add_argument(
        "--live",
        action="store_true",
        help="make a few cheap calls to the model; takes a run's flags, such as -m and --set",
    )
    parser.add_argument("--json", action="store_true")
    args, rest = parser.parse_known_args(argv)
    if rest and not args.live:
        parser.parse_args(argv)  # it names the unknown flags
    home = Home.find(os.environ)
    findings = [*_check_machine(home), *_check_home(home, args.fix)]
    findings += [_Finding(*row) for row in check_instructions(home)]
    if args.live:
        from hames.ui.commands.live_check import check_live, parse_flags

        findings += [_Finding(*each) for each in check_live(home, *parse_flags(rest))]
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
    settings = Settings()
    saved = {}
    try:
        settings, warnings = load_settings(home, working_folder("."), {})
        yield from (_Finding("Settings", "note", warning) for warning in warnings)
        saved = saved_keys(home)
    except HamesError as error:
        yield _Finding("Settings", "problem", str(error))
    if problems := try_extensions(home, settings)[1]:
        yield from (_Finding("Extensions", "problem", problem) for problem in problems)
    elif settings.extensions:
        yield _Finding("Extensions", "ok", ", ".join(settings.extensions))
    known = providers(settings).items()
    keys = {name: find_key(name, preset, os.environ, saved)[1] for name, preset in known}
    found = ", ".join(f"{name} ({source})" for name, source in keys.items() if source)
    yield _Finding("Keys", "ok" if found else "note", found or "none; `hames login` saves one")
    if withheld := ", ".join(withheld_variables(os.environ, settings)):
        yield _Finding("Withheld", "note", f"{withheld}. Give cells one with {HOW_TO_PASS}")
    model = default_model(settings, os.environ, saved)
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
    hint = "; `hames delete --older-than 30d` makes room" if free < _LOW_SPACE else ""
    yield _Finding("Home", "problem" if hint else "ok", f"{home.data}, {size(free)} free{hint}")
    for path in (home.sessions, run_folder(home), credentials_file(home), home.chatgpt_login):
        if path.exists() and (mode := path.stat().st_mode) & 0o077:
            if fix:
                path.chmod(mode & 0o700)
            yield _Finding("Privacy", "fixed" if fix else "problem", f"{path} was open to others")
    if fix:
        catalog.discard(catalog.catalog_path(home))
        catalog.discard(catalog.index_path(home))
    rows = catalog.sessions(home)
    yield _Finding("Catalog", "ok", f"sessions: {len(rows):,}{', indexed anew' if fix else ''}")
    for row in rows:
        if row.status == "unreadable":
            yield _Finding("Journal", "problem", row.detail)
    if leftovers := fleet.leftovers(home):
        for path in leftovers if fix else ():
            path.unlink(missing_ok=True)
        detail = f"files of processes or sessions that are gone: {len(leftovers)}"
        if fix:
            yield _Finding("Leftovers", "fixed", detail)
        else:
            yield _Finding("Leftovers", "note", f"{detail}; --fix removes them")
    yield from _check_hosts(home)


def _check_hosts(home: Home) -> Iterator[_Finding]:
    found = asyncio.run(fleet.survey(home))
    for host in found["hosts"]:
        if trouble := host.get("broken") or (not host["answers"] and "does not answer"):
            yield _Finding(f"Host {host['root']}", "problem", f"pid {host['pid']}: {trouble}")
        elif host["hames"] != __version__:
            yield _Finding(f"Host {host['root']}", "note", f"runs hames {host['hames']}")
    for tree in found["waiting"]:
        if not tree["kept"]:
            state: _State = "note" if tree["state"] == "halted" else "problem"
            yield _Finding(f"Session {tree['root']}", state, why_waiting(tree))
