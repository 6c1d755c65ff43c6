"""The user's own slash commands: prompt templates, skills, and those of extensions."""

import asyncio
import contextlib
import os
import re
import shlex
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hames.config import HamesError, Home, UsageError, project_root, read_small
from hames.ui.tui.link import Link
from hames.ui.tui.slash import COMMANDS
from hames.wire.encodings import read
from hames.wire.text import one_line


class Prompt(NamedTuple):
    about: str
    fill: Callable[[str], Awaitable[str]] | None = None  # None: the host runs it


async def prompts(link: Link) -> dict[str, Prompt]:
    """Find the user's templates and skills. A template hides a skill of the same name."""
    if not link.is_new:
        await link.open()  # to learn its folder
    desk = link.desk
    cwd = os.path.abspath(link.cwd)

    async def call_up(name: str, request: str) -> str:
        return await desk.get(str, "skills.prompt", cwd=cwd, name=name, request=request)

    try:
        skills = await desk.all(list[tuple[str, str]], "skills", cwd=cwd)
    except HamesError as error:
        skills = []
        link.show_error(error)
    found = {name: Prompt(f"skill: {about}", partial(call_up, name)) for name, about in skills}
    found |= await asyncio.to_thread(_templates, link.home, link.cwd)
    if link.has_host and link.client:
        shared = await link.client.get(dict[str, tuple[str, str]], "commands")
        found |= {
            name: Prompt(about) for name, (_, about) in shared.items() if name not in COMMANDS
        }
    return found


class Template(NamedTuple):
    """A Markdown file, which `/NAME` sends as a prompt."""

    path: Path

    def read(self) -> tuple[str, str]:
        """Return the description, and the text without its front matter."""
        reading = read(read_small(self.path))
        text = reading.with_plain_line_ends.strip()
        front = re.match(r"---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", text, re.S)
        body = text[front.end() :].strip() if front else text
        stated = front and re.search(r"(?im)^[ \t]*description[ \t]*:(.*)", front[1])
        about = stated[1].strip(" \t\"'") if stated else body.partition("\n")[0]
        guess = f"(read as {reading.encoding}) " if reading.is_guess else ""
        return one_line(guess + about), body

    def prompt(self) -> Prompt:
        """Make the slash command. If the file is unreadable, the error is its description."""

        async def fill(arguments: str) -> str:
            return await asyncio.to_thread(self.fill, arguments)

        try:
            return Prompt(self.read()[0], fill)
        except HamesError as error:
            return Prompt(str(error), fill)

    def fill(self, arguments: str) -> str:
        """Fill in $ARGUMENTS and $1 to $9. If there are no placeholders, append the arguments."""
        try:
            words = shlex.split(arguments)
        except ValueError:  # an apostrophe
            words = arguments.split()

        def value(found: re.Match[str]) -> str:
            return "".join(words[int(found[1]) - 1 :][:1]) if found[1] else arguments

        if not (body := self.read()[1]) and not arguments:
            raise UsageError(f"The template {self.path} is empty. Write its prompt there.")
        text, places = re.subn(r"\$(?:ARGUMENTS\b|([1-9])(?!\d))", value, body)
        return text if places else f"{text}\n\n{arguments}".strip()


def _templates(home: Home, cwd: Path) -> dict[str, Prompt]:
    """Find the templates. The user's own take priority, so a repository cannot replace one."""
    found = {}
    root = project_root(cwd).resolve()
    for folder in (root / ".hames" / "prompts", home.config / "prompts"):
        with contextlib.suppress(OSError):
            for path in sorted(folder.iterdir()):
                own = folder.parent == home.config
                # A link out of the project could send any file of the user's to the model.
                inside = own or Path(os.path.realpath(path)).is_relative_to(root)
                if path.suffix.lower() == ".md" and path.is_file() and inside:
                    found[re.sub(r"[^\w.:-]+", "-", path.stem.lower())] = Template(path).prompt()
    return found
