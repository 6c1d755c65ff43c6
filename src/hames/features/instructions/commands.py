"""The user's own /commands: prompt templates, skills, and the command files of other agents."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from hames.agent.prompt import template
from hames.config import UsageError
from hames.harness.arguments import fill
from hames.harness.entries import Scope
from hames.harness.places import Places
from hames.harness.skill_file import front_matter, items_of
from hames.harness.skills import all_skills
from hames.wire.text import encodable, one_line

_ANY_TEXT = "[TEXT]"


class Prompt(NamedTuple):
    about: str
    usage: str
    fill: Callable[[str], str]  # from the text after the name to the message
    path: Path | None
    is_skill: bool = False


def find_prompts(places: Places) -> dict[str, Prompt]:
    """Find the commands by name. The user's come first, so a repository cannot replace one."""
    templates: dict[Path, Scope] = {
        places.home.config / "prompts": "user",
        places.root / ".hames/prompts": "project",
    }
    users = places.of_other_agents(places.claude / "commands", places.codex / "prompts")
    project = places.in_project(".claude/commands")
    found: dict[str, Prompt] = {}
    for name, prompt in (
        *_files(places, templates),
        *_skills(places),
        *_files(places, users),
        *_files(places, project),
    ):
        first = found.setdefault(name, prompt)
        if prompt.path and first.path:
            places.note_hidden(prompt.path, first.path)
    return found


def all_prompts(places: Places) -> dict[str, Prompt]:
    """These, and hames's own /init unless one of them has that name."""
    about = "Have the agent write or improve AGENTS.md"
    init = Prompt(about, _ANY_TEXT, lambda text: fill(template("init", __file__), text), None)
    return {"init": init} | find_prompts(places)


def _skills(places: Places) -> Iterator[tuple[str, Prompt]]:
    for skill in all_skills(places):
        if skill.fields.get("user-invocable", "").lower() not in ("false", "no"):
            about = f"skill: {skill.description}"
            yield skill.name, Prompt(about, _usage(skill.fields), skill.prompt, skill.file, True)


def _files(places: Places, folders: Mapping[Path, Scope]) -> Iterator[tuple[str, Prompt]]:
    for folder, scope in folders.items():
        for path in places.markdown_files(folder, scope):
            name = ":".join(path.relative_to(folder).with_suffix("").parts).lower()
            with places.skipping(f"the command {path}"):
                places.check(path, scope)
                yield re.sub(r"[^\w.:-]+", "-", name), _read(places, path, scope)


def _read(places: Places, path: Path, scope: Scope) -> Prompt:
    """If the file is unreadable, the cause is the command's description, and its error."""
    problem = ""
    try:
        fields, body = front_matter(places.read(path, scope))
    except (ValueError, OSError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        fields, body, problem = {}, "", encodable(f"Cannot read {path}: {why}.")
        places.problems.append(problem)
    places.note_ignored(path, fields, "allowed-tools", "model", "context", "hooks")
    body = body.replace("${CLAUDE_PROJECT_DIR}", str(places.root))

    def message(arguments: str) -> str:
        if problem or not (body or arguments):
            raise UsageError(problem or f"The template {path} is empty. Write its prompt there.")
        return fill(body, arguments, items_of(fields.get("arguments", "")))

    about = fields.get("description") or body.partition("\n")[0].strip("# ")
    return Prompt(problem or one_line(about), _usage(fields), message, path)


def _usage(fields: Mapping[str, str]) -> str:
    return one_line(fields.get("argument-hint", "")) or _ANY_TEXT
