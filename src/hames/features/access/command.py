"""`/allow`: list, add and revoke grants."""

import os
import re
from typing import Any

from hames.agent import Hames, Session
from hames.agent.operations import Trait
from hames.base.parsing import regex
from hames.config import UsageError
from hames.features.access.grants import Grants
from hames.features.access.outside import command_access
from hames.features.access.requests import access_to, grant
from hames.journal import events as e
from hames.journal.questions import SCOPES, described
from hames.wire.text import user_path

_ADD = regex(r"(?:(once|session|project|always) +)?(read|write|host|command) +(.+)", re.S)
_REVOKE = regex(r"(?:revoke|remove) +(.+)", re.S)
_HELP = (
    "/allow [once|project] write PATH, read PATH, host NAME or command COMMAND adds a grant, by "
    "default for this session. /allow revoke NUMBER, or all, takes it back."
)


def setup(hames: Hames) -> None:
    hames.command(_command, "allow", "[write|read|host|command …|revoke N]")
    hames.operations.add("grants", Trait.QUERY)(_grants)


async def _grants(session: Session) -> list[e.Granted]:
    return [e.Granted(*each) for each in session.tree.part(Grants).all().items()]


async def _command(session: Session, text: str) -> str:
    """What the agent may do beyond its sandbox"""
    if found := _ADD.fullmatch(text):
        scope: Any = {"always": "project", None: "session"}.get(found[1], found[1])
        return _add(session, found[2], found[3], scope)
    if found := _REVOKE.fullmatch(text):
        return _revoke(session, found[1])
    if text not in ("", "list"):
        raise UsageError(_HELP)
    lines = [
        f"{number}. {described(each.access)} ({SCOPES[each.scope]})"
        for number, each in enumerate(await _grants(session), 1)
    ]
    return "\n".join([*(lines or ["Nothing is allowed beyond your settings."]), _HELP])


def _add(session: Session, kind: Any, target: str, scope: e.Scope) -> str:
    if kind == "command":
        access = command_access(session, target, str(session.cwd))
    else:
        access = access_to(session.tree, kind, target if kind == "host" else _path(session, target))
    grant(session.tree, access, scope)
    session.tell(f"The user has allowed you to {described(access)}.", "passive")
    return f"The agent may {described(access)} ({SCOPES[scope]})."


def _revoke(session: Session, which: str) -> str:
    grants = session.tree.part(Grants)
    names = (which, os.path.realpath(_path(session, which)))
    chosen = [
        access
        for number, access in enumerate(grants.all(), 1)
        if which in ("all", str(number), f"{access.kind} {access.target}") or access.target in names
    ]
    if not chosen:
        raise UsageError(f"There is no grant {which!r}. /allow lists them.")
    for access in chosen:
        grants.revoke(access)
    listed = "; ".join(map(described, chosen))
    session.tell(f"The user no longer allows you to {listed}.", "passive")
    return f"The agent may no longer {listed}."


def _path(session: Session, text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return str(session.cwd / user_path(text[1:-1] if is_quoted else text))
