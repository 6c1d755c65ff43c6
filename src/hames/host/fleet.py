"""List and shut down the hosts of one home, and their keeper."""

import asyncio
import contextlib
import os
import signal
import time
from pathlib import Path
from typing import Any

from hames.config import HamesError, Home
from hames.guest import processes
from hames.host.discovery import (
    KEEPER,
    Registration,
    ask,
    has_keeper,
    live_roots,
    no_answer_error,
    registration_of,
    run_folder,
    socket_of,
)
from hames.journal import catalog

_REPAIR_SECONDS = 2.5  # a host puts its deleted registration back within this


async def infos(home: Home, roots: list[str], timeout: float) -> dict[str, dict[str, Any]]:
    """Ask each host about itself. Those that do not answer in time are left out."""
    answers = await asyncio.gather(*(ask(home, root, "info", timeout) for root in roots))
    return {root: answer for root, answer in zip(roots, answers, strict=True) if answer}


def watched_roots(home: Home) -> list[str]:
    """The trees that the keeper would wake. One that began after a reboot knows no older tree."""
    info = asyncio.run(ask(home, KEEPER, "info", 2))
    return list(info["wards"]) if info else []


async def survey(home: Home) -> dict[str, Any]:
    """Every live process of this home, and the trees that wait for one."""
    embedded = await _unregistered(home)
    registrations = live_roots(home)
    answered = await infos(home, [*registrations, KEEPER], 2)
    hosts = [
        {"root": root, "answers": root in answered}
        | _described(registration)
        | answered.get(root, {})
        for root, registration in registrations.items()
    ]
    keeper = registration_of(home, KEEPER)
    watched = answered.get(KEEPER, {}).get("wards", [])
    waiting = [
        {"root": root, "state": wake_record.state, "wake": wake_record.wake, "why": wake_record.why}
        | {"kept": wake_record.valid and root in watched}
        for root, wake_record in wake_records(home).items()
        if root not in registrations
    ]
    return {
        "home": str(home.data),
        "keeper": keeper and _described(keeper) | answered.get(KEEPER, {}),
        "hosts": hosts,
        "embedded": embedded,
        "waiting": waiting,
    }


async def shut_down(home: Home, timeout: float) -> list[str]:
    """End the background hosts and the keeper. Returns the roots whose hosts were ended."""
    _halt_wake_records(home)
    await _unregistered(home)
    ended: dict[str, None] = {}
    pids: set[int] = set()
    deadline = time.monotonic() + timeout
    # The keeper may have been starting a host, so this goes round until none is left.
    while (registrations := _background(home)) or has_keeper(home):
        ended |= dict.fromkeys(registrations)
        here = filter(None, [*registrations.values(), registration_of(home, KEEPER)])
        pids |= {registration.pid for registration in here if registration.local}
        _halt_wake_records(home)
        await asyncio.gather(*(ask(home, name, "shutdown", 1) for name in (*registrations, KEEPER)))
        if time.monotonic() > deadline:
            for name in registrations or [KEEPER]:
                if (registration := registration_of(home, name)) and registration.local:
                    with contextlib.suppress(OSError):
                        os.kill(registration.pid, signal.SIGKILL)
        if time.monotonic() > deadline + 20:
            raise HamesError(
                f"{', '.join(registrations) or 'The keeper'} would not end, or runs on another "
                "machine. `hames status` shows the processes."
            )
        await asyncio.sleep(0.05)
    deadline = time.monotonic() + 5  # a process lets go of its lock a moment before it exits
    while any(map(processes.is_running, pids)) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    _halt_wake_records(home)
    for path in leftovers(home):
        with contextlib.suppress(OSError):
            path.unlink()
    return list(ended)


async def release(home: Home, roots: list[str], *, halt: bool) -> None:
    """End the hosts that only linger, or none if one is in use. `halt` calls off their ticks."""
    roots = [root for root in roots if catalog.is_open(home, root)]
    answered = await infos(home, roots, 5)
    for root in roots:
        if root not in answered and registration_of(home, root) and socket_of(home, root).exists():
            raise no_answer_error(root)
    for root, info in answered.items():
        if info["working"] or info.get("jobs"):
            raise HamesError(f"Session {root} is at work. First run `hames stop {root}`.")
        if info["clients"]:
            raise HamesError(f"Session {root} is open in a terminal or a program. Leave it first.")
    await asyncio.gather(*(ask(home, root, "shutdown", 5, halt=halt) for root in answered))
    deadline = time.monotonic() + 60
    for root in roots:  # one that gave no answer may be on its way out
        while (
            catalog.is_open(home, root)
            and registration_of(home, root)
            and time.monotonic() < deadline
        ):
            await asyncio.sleep(0.05)


def wake_records(home: Home) -> dict[str, catalog.WakeRecord]:
    """The wake records, without those whose tree was deleted by hand."""
    found = catalog.wake_records(home).items()
    return {root: wake_record for root, wake_record in found if (home.sessions / root).is_dir()}


def leftovers(home: Home) -> list[Path]:
    """What killed processes left in `run/`, and the wake records of trees that are gone."""

    def owned(name: str) -> bool:
        return has_keeper(home) if name == KEEPER else catalog.is_open(home, name)

    stale = [path for path in run_folder(home).glob("*") if not (owned(path.stem) or path.is_dir())]
    lost = catalog.wake_records(home).keys() - wake_records(home).keys()
    return stale + [catalog.wake_record_path(home, root) for root in lost]


def _background(home: Home) -> dict[str, Registration]:
    return {
        root: registration
        for root, registration in live_roots(home).items()
        if registration.kind == "background"
    }


def _halt_wake_records(home: Home) -> None:
    for root, wake_record in catalog.wake_records(home).items():
        if wake_record.valid:
            catalog.amend_wake_record(home, root, state="halted")


async def _unregistered(home: Home) -> list[str]:
    """List the open trees that have no registration, after time for a host to restore it."""
    rows = catalog.sessions(home, children=False)
    roots = [row.id for row in rows if row.state != "inactive"]
    deadline = time.monotonic() + _REPAIR_SECONDS
    while roots := [r for r in roots if catalog.is_open(home, r) and not registration_of(home, r)]:
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05)
    return roots


def _described(registration: Registration) -> dict[str, Any]:
    family = set()
    if registration.local:
        family = processes.descendants([registration.pid], processes.children_lookup())
    fields = {
        name: getattr(registration, name)
        for name in ("kind", "pid", "hames", "protocol", "started")
    }
    return fields | {"processes": sorted(family)}
