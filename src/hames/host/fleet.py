"""All the hosts of one home, and their keeper: how they stand, and ending them."""

import asyncio
import contextlib
import os
import signal
import time
from pathlib import Path
from typing import Any

from hames.config import HamesError, Home
from hames.guest import processes
from hames.host.cards import (
    KEEPER,
    Card,
    ask,
    card_of,
    has_keeper,
    live_roots,
    run_folder,
    silent,
    socket_of,
)
from hames.journal import catalog

_MENDING = 2.5  # a host puts its deleted card back within this


async def infos(home: Home, roots: list[str], timeout: float) -> dict[str, dict[str, Any]]:
    """What those hosts say of themselves that answer in time."""
    answers = await asyncio.gather(*(ask(home, root, "info", timeout) for root in roots))
    return {root: answer for root, answer in zip(roots, answers, strict=True) if answer}


async def survey(home: Home) -> dict[str, Any]:
    """Every live process of this home, and the trees that wait for one."""
    embedded = await _uncarded(home)
    cards = live_roots(home)
    said = await infos(home, [*cards, KEEPER], 2)
    hosts = [
        {"root": root, "answers": root in said} | _described(card) | said.get(root, {})
        for root, card in cards.items()
    ]
    keeper, wards = card_of(home, KEEPER), said.get(KEEPER, {}).get("wards", [])
    waiting = [
        {"root": root, "state": ticket.state, "wake": ticket.wake, "why": ticket.why}
        | {"kept": ticket.valid and root in wards}
        for root, ticket in tickets(home).items()
        if root not in cards
    ]
    return {
        "home": str(home.data),
        "keeper": keeper and _described(keeper) | said.get(KEEPER, {}),
        "hosts": hosts,
        "embedded": embedded,
        "waiting": waiting,
    }


async def shut_down(home: Home, patience: float) -> list[str]:
    """End the background hosts and the keeper. Returns the roots whose hosts were ended."""
    _halt_tickets(home)
    await _uncarded(home)
    ended: dict[str, None] = {}
    pids: set[int] = set()
    deadline = time.monotonic() + patience
    # The keeper may have been starting a host, so this goes round until none is left.
    while (cards := _background(home)) or has_keeper(home):
        ended |= dict.fromkeys(cards)
        here = filter(None, [*cards.values(), card_of(home, KEEPER)])
        pids |= {card.pid for card in here if card.local}
        _halt_tickets(home)
        await asyncio.gather(*(ask(home, name, "shutdown", 1) for name in (*cards, KEEPER)))
        if time.monotonic() > deadline:
            for name in cards or [KEEPER]:
                if (card := card_of(home, name)) and card.local:
                    with contextlib.suppress(OSError):
                        os.kill(card.pid, signal.SIGKILL)
        if time.monotonic() > deadline + 20:
            raise HamesError(
                f"{', '.join(cards) or 'The keeper'} would not end, or runs on another machine. "
                "`hames status` shows the processes."
            )
        await asyncio.sleep(0.05)
    deadline = time.monotonic() + 5  # a process lets go of its lock a moment before it exits
    while any(map(_is_running, pids)) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    _halt_tickets(home)
    for path in leftovers(home):
        with contextlib.suppress(OSError):
            path.unlink()
    return list(ended)


async def release(home: Home, roots: list[str], *, halt: bool) -> None:
    """End the hosts that only linger, or none if one is in use. `halt` calls off their ticks."""
    roots = [root for root in roots if catalog.is_open(home, root)]
    said = await infos(home, roots, 5)
    for root in roots:
        if root not in said and card_of(home, root) and socket_of(home, root).exists():
            raise silent(root)
    for root, info in said.items():
        if info["working"] or info.get("jobs"):
            raise HamesError(f"Session {root} is at work. First run `hames stop {root}`.")
        if info["clients"]:
            raise HamesError(f"Session {root} is open in a terminal or a program. Leave it first.")
    await asyncio.gather(*(ask(home, root, "shutdown", 5, halt=halt) for root in said))
    deadline = time.monotonic() + 60
    for root in roots:  # one that gave no answer may be on its way out
        while catalog.is_open(home, root) and card_of(home, root) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)


def tickets(home: Home) -> dict[str, catalog.Ticket]:
    """Without those whose tree was deleted by hand."""
    found = catalog.tickets(home).items()
    return {root: ticket for root, ticket in found if (home.sessions / root).is_dir()}


def leftovers(home: Home) -> list[Path]:
    """What killed processes left in `run/`, and the tickets of trees that are gone."""

    def owned(name: str) -> bool:
        return has_keeper(home) if name == KEEPER else catalog.is_open(home, name)

    stale = [path for path in run_folder(home).glob("*") if not (owned(path.stem) or path.is_dir())]
    lost = catalog.tickets(home).keys() - tickets(home).keys()
    return stale + [catalog.ticket_path(home, root) for root in lost]


def _is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
        with contextlib.suppress(FileNotFoundError), open(f"/proc/{pid}/cmdline", "rb") as file:
            return bool(file.read(1))  # one that has ended unreaped has no command line
    except OSError:
        return False
    return True


def _background(home: Home) -> dict[str, Card]:
    return {root: card for root, card in live_roots(home).items() if card.kind == "background"}


def _halt_tickets(home: Home) -> None:
    for root, ticket in catalog.tickets(home).items():
        if ticket.valid:
            catalog.amend_ticket(home, root, state="halted")


async def _uncarded(home: Home) -> list[str]:
    """The trees that are open and still have no card, once a host would have mended its own."""
    rows = catalog.sessions(home, children=False)
    roots = [row.id for row in rows if row.state != "inactive"]
    deadline = time.monotonic() + _MENDING
    while roots := [r for r in roots if catalog.is_open(home, r) and not card_of(home, r)]:
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05)
    return roots


def _described(card: Card) -> dict[str, Any]:
    family = set()
    if card.local:
        family = processes.descendants([card.pid], processes.children_lookup())
    fields = {name: getattr(card, name) for name in ("kind", "pid", "hames", "protocol", "started")}
    return fields | {"processes": sorted(family)}
