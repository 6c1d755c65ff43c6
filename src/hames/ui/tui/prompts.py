"""The user's own slash commands: templates, skills, other agents' commands and extensions'."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from hames.config import HamesError
from hames.ui.tui.link import Link
from hames.ui.tui.slash import COMMANDS

_SETTINGS = ("other_agents_files", "allow_read", "deny_read", "held_out")  # that decide on these


class Prompt(NamedTuple):
    about: str
    fill: Callable[[str], Awaitable[str]] | None = None  # None: the host runs it


async def prompts(link: Link) -> dict[str, Prompt]:
    """Find the commands. The desk reads the files, so that a new session needs no host yet."""
    if not link.is_new:
        await link.open()  # to learn its folder
    settings = {name: getattr(link.settings, name) for name in _SETTINGS}
    where = {"cwd": os.path.abspath(link.project), "settings": settings}

    async def fill(name: str, text: str) -> str:
        return await link.desk.get(str, "skills.prompt", name=name, request=text, **where)

    try:
        files = dict(await link.desk.all(list[tuple[str, str]], "skills", **where))
    except HamesError as error:
        files = {}
        link.show_error(error)
    found = {name: Prompt(about, partial(fill, name)) for name, about in files.items()}
    if link.has_host and link.client:
        shared = await link.client.get(dict[str, tuple[str, str]], "commands")
        for name, (_, about) in shared.items():
            if name not in COMMANDS and about != files.get(name):  # a host lists the files too
                found[name] = Prompt(about)
    return found
