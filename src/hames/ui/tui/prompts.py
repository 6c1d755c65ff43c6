"""The user's own slash commands: prompt templates and skills."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hames.config import HamesError, Home, project_root, read_small
from hames.ui.tui.link import Link
from hames.wire.text import decode, one_line


class Prompt(NamedTuple):
    about: str
    fill: Callable[[str], str]


def prompts(link: Link) -> dict[str, Prompt]:
    """Blocks while it reads them. A template hides a skill of its name."""
    from hames.harness import visible_skills

    skills = visible_skills(link.home, link.cwd, link.env)
    found = {skill.name: Prompt(f"skill: {skill.description}", skill.prompt) for skill in skills}
    for name, template in _templates(link.home, link.cwd).items():
        try:
            found[name] = Prompt(template.read()[0], template.fill)
        except HamesError as error:
            found[name] = Prompt(str(error), template.fill)
    return found


class Template(NamedTuple):
    """A Markdown file, which `/NAME` sends as a prompt."""

    path: Path

    def read(self) -> tuple[str, str]:
        """Its description, and its text without the front matter."""
        text = decode(read_small(self.path)).strip()
        front = re.match(r"---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", text, re.S)
        body = text[front.end() :].strip() if front else text
        stated = front and re.search(r"(?im)^[ \t]*description[ \t]*:(.*)", front[1])
        return one_line(stated[1].strip(" \t\"'") if stated else body.partition("\n")[0]), body

    def fill(self, arguments: str) -> str:
        """With $ARGUMENTS and $1 to $9 filled in. Without a place for them, they go last."""
        try:
            words = shlex.split(arguments)
        except ValueError:  # an apostrophe
            words = arguments.split()

        def value(found: re.Match[str]) -> str:
            return "".join(words[int(found[1]) - 1 :][:1]) if found[1] else arguments

        text, places = re.subn(r"\$(?:ARGUMENTS\b|([1-9])(?!\d))", value, self.read()[1])
        return text if places else f"{text}\n\n{arguments}".strip()


def _templates(home: Home, cwd: Path) -> dict[str, Template]:
    """The user's own win: a repository, or an agent at work in it, cannot replace one."""
    found, root = {}, project_root(cwd).resolve()
    for folder in (root / ".hames" / "prompts", home.config / "prompts"):
        with contextlib.suppress(OSError):
            for path in sorted(folder.iterdir()):
                own = folder.parent == home.config
                # A link out of the project could send any file of the user's to the model.
                inside = own or Path(os.path.realpath(path)).is_relative_to(root)
                if path.suffix.lower() == ".md" and path.is_file() and inside:
                    found[re.sub(r"[^\w.:-]+", "-", path.stem.lower())] = Template(path)
    return found
