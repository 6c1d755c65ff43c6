"""Asking the user: for an answer, or for what the sandbox refuses."""

import os
from collections.abc import Iterable

from hames.guest.link import link
from hames.wire.text import clip

_Path = str | os.PathLike[str]


async def ask(question: str, options: Iterable[object] = ()) -> str:
    """Put a question to the user, and wait for the answer. No time limit runs meanwhile.

        choice = await ask("Which database?", options=["sqlite", "postgres"])

    The answer is one of the options, or the user's own words. Ask only what you cannot find out or
    sensibly decide, and make the question whole in itself: the user may see nothing else.
    It raises NoAnswer at once where nobody can answer.
    """
    if not isinstance(question, str):
        raise TypeError(f"ask() takes one question as a str, not {type(question).__name__}.")
    if isinstance(options, str):
        raise TypeError('options= takes a list, such as ["yes", "no"].')
    answer: str = await link.ask("ask", text=question, options=[*map(str, options)])
    link.notes.append(f"The user answered: {clip(answer, 2000)}")
    return answer


async def permit(
    *,
    write: _Path | None = None,
    read: _Path | None = None,
    host: str | None = None,
    reason: str = "",
) -> None:
    """Ask the user for what the sandbox has refused. Raises PermissionError if they say no.

        await permit(write="../other", reason="the fix is in that library")
        await permit(read="~/.aws/config", reason="to find the region")
        await permit(host="docs.python.org", reason="to read the manual")

    A folder includes all beneath it. Ask for the least that will do, and then try again: variables
    and running jobs stay. For one command that needs the user's credentials, such as `git push`:

        r = await bash("git push", outside=True, reason="to publish the branch")
    """
    wanted = {"write": write, "read": read, "host": host}
    if not (given := {kind: target for kind, target in wanted.items() if target is not None}):
        raise TypeError("permit() needs write=, read= or host=.")
    for kind, target in given.items():
        if not isinstance(target, str | os.PathLike):
            raise TypeError(f"{kind}= takes one name, not {type(target).__name__}. Ask for each.")
        if not target:
            raise ValueError(f"{kind}= is empty. Name what you need.")
        if kind != "host":
            target = os.path.join(os.getcwd(), os.path.expanduser(target))
        link.notes.append(await link.ask("permit", kind=kind, target=target, reason=reason))
