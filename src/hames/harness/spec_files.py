"""Claude Code's sub-agents, in `.claude/agents`, as sub-agent specs."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, get_args

from hames.config import Thinking
from hames.harness.entries import Entry, Scope, slug
from hames.harness.places import Places
from hames.harness.skill_file import front_matter, items_of
from hames.journal.events import Workspace
from hames.wire.text import one_line

_EDITING = {"write", "edit"}
_MAY_WRITE = _EDITING | {"bash", "multiedit", "notebookedit", "powershell", "*", "all"}


class SpecFile(NamedTuple):
    entry: Entry
    file: Path


def find_specs(places: Places) -> list[SpecFile]:
    """Find the specs. The nearest wins a name, and a project's hides the user's."""
    folders = places.in_project(".claude/agents") | places.of_other_agents(places.claude / "agents")
    specs: dict[str, SpecFile] = {}
    for folder, scope in folders.items():
        for file in places.markdown_files(folder, scope):
            with places.skipping(f"the sub-agent {file}"):
                if entry := _read_spec(places, file, scope):
                    first = specs.setdefault(entry.name, SpecFile(entry, file))
                    places.note_hidden(file, first.file)
    return list(specs.values())


def _read_spec(places: Places, file: Path, scope: Scope) -> Entry | None:
    fields, body = front_matter(places.read(file, scope))
    if not (fields.get("name") or fields.get("description")):  # a README, as a rule
        places.remarks.append(f"{file} is not a sub-agent: it has no name or description.")
        return None
    if not (name := slug(fields.get("name", "")) or slug(file.stem)):
        raise ValueError("it needs a name with letters or digits")
    if not (body := body or fields.get("description", "")):
        raise ValueError("it has no instructions")
    if skills := items_of(fields.get("skills", "")):
        body += "\n\nFirst read: " + ", ".join(f"skills.read({each!r})" for each in skills)
    model = fields.get("model", "")
    workspace = _workspace(fields)
    ignored = ["maxTurns", "mcpServers", "hooks", "memory"]
    ignored += [] if "/" in model or model.lower() == "inherit" else ["model"]
    ignored += [] if workspace == "read-only" else ["tools", "disallowedTools", "permissionMode"]
    places.note_ignored(file, fields, *ignored)
    effort = fields.get("effort", "").lower()
    return Entry(
        "subagent",
        name,
        body,
        f"spec.{name}",  # a skill's id is its bare name
        scope,
        description=one_line(fields.get("description", ""), 1024),
        model=model if "/" in model else "",  # an alias, such as `sonnet`, names no provider
        thinking=next((level for level in get_args(Thinking) if level == effort), None),
        workspace=workspace,
    )


def _workspace(fields: Mapping[str, str]) -> Workspace | None:
    """hames has one tool, so a list of tools can only say whether the child may write."""
    allowed, denied = (
        {tool.partition("(")[0].lower() for tool in items_of(fields.get(key, ""))}
        for key in ("tools", "disallowedtools")
    )
    plans = fields.get("permissionmode", "").lower() == "plan"
    if plans or denied >= _EDITING or (allowed and not allowed & _MAY_WRITE):
        return "read-only"
    return "worktree" if fields.get("isolation", "").lower() == "worktree" else None
