"""For `hames doctor`: the instructions, skills, commands and specs that a session would find."""

import json
import os
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from hames.config import HamesError, Home, load_settings, read_small, working_folder
from hames.features.instructions.commands import find_prompts
from hames.features.instructions.files import Rules, Search
from hames.harness.places import Places
from hames.harness.skills import find_skills
from hames.harness.spec_files import find_specs
from hames.host.registry import built_in
from hames.ui.tui.slash import COMMANDS
from hames.wire.encodings import decode
from hames.wire.text import first_few

Row = tuple[str, Literal["ok", "note"], str]

_UNREAD_IN_PROJECT = (
    *("GEMINI.md", ".cursorrules", ".cursor/rules", ".windsurfrules", ".clinerules"),
    *(".github/copilot-instructions.md", ".github/instructions", "AGENTS.local.md"),
)
_UNREAD_OF_CLAUDE = {
    "hooks": "hames has its own setting hooks",
    "env": "export these before you start hames",
    "sandbox": "hames has its own sandbox",
    "enabledPlugins": "their skills, commands and agents are not read",
    "claudeMdExcludes": "hames reads those files",
}
_UNREAD_OF_CODEX = {
    "developer_instructions": "hames has the setting instructions",
    "model_instructions_file": "hames has the setting instructions",
    "mcp_servers": "add them with `hames mcp add`",
    "sandbox_mode": "hames has its own sandbox",
    "permissions": "hames has the settings deny_read and protect",
    "skills": "a skill that is disabled there is still read",
}
_INSTEAD = "deny_read hides a path, protect guards one, and a before_cell hook refuses a command"


def check_instructions(home: Home) -> Iterator[Row]:
    try:
        cwd = working_folder(".")
        places = Places(home, cwd, os.environ, load_settings(home, cwd, {})[0])
        found = list(_found(places))
    except HamesError:  # the check of the settings says why
        return
    yield from found
    yield from (("Not honoured", "note", text) for text in _unread(places))
    yield from (("Skipped", "note", text) for text in dict.fromkeys(places.problems))
    yield from (("Unused", "note", text) for text in dict.fromkeys(places.remarks))


def _found(places: Places) -> Iterator[Row]:
    settings = places.settings
    switches = ("instruction_files", "other_agents_files", "skills", "subagent_specs")
    if off := [name for name in switches if not getattr(settings, name)]:
        yield "Instructions", "note", f"switched off: {', '.join(off)}"
    for rules in Search(places).whole_project() if settings.instruction_files else ():
        yield "Instructions", "ok", _describe(rules, places)
    for skill in find_skills(places) if settings.skills else ():
        yield "Skill", "ok", f"{skill.name}: {skill.file}"
    for entry, file in find_specs(places) if settings.subagent_specs else ():
        mode = f" ({entry.workspace})" if entry.workspace else ""
        yield "Sub-agent", "ok", f"{entry.name}{mode}: {file}"
    for name, prompt in find_prompts(places).items():
        if name in COMMANDS and not COMMANDS[name].gives_way:
            where = "every front end" if name in built_in().commands else "the terminal UI"
            places.remarks.append(f"/{name} of {prompt.path} is hidden by hames's own in {where}.")
        elif not prompt.is_skill:
            yield "Command", "ok", f"/{name}: {prompt.path}"


def _describe(rules: Rules, places: Places) -> str:
    facts = [f"{len(rules.text):,} characters"]
    if rules.importer:
        facts.append(f"imported by {rules.importer}")
    if rules.globs:
        facts.append(f"when work reaches {', '.join(rules.globs)}")
    elif rules.folder not in places.up_to_root:
        facts.append(f"when work reaches {rules.folder}")
    return f"{rules.path} ({'; '.join(facts)})"


def _unread(places: Places) -> Iterator[str]:
    """What is set up for other agents, and has no effect here."""
    claude = dict.fromkeys([places.claude, *places.in_project(".claude")])
    codex = dict.fromkeys([places.codex, *places.in_project(".codex")])
    paths = [*places.in_project(*_UNREAD_IN_PROJECT), Path("/etc/claude-code/CLAUDE.md")]
    paths += [Path("/Library/Application Support/ClaudeCode/CLAUDE.md")]
    paths += [folder / name for folder in codex for name in ("rules", "agents", "hooks.json")]
    yield from (f"{path} is not read." for path in paths if os.path.exists(path))
    for path in (f / name for f in claude for name in ("settings.json", "settings.local.json")):
        table = _table(places, path, json.loads)
        permissions = table.get("permissions")
        permissions = permissions if isinstance(permissions, dict) else {}
        for kind in ("deny", "ask"):
            if rules := permissions.get(kind):
                listed = first_few(list(map(str, rules if isinstance(rules, list) else [rules])), 5)
                yield f"The {kind} rules in {path}: {listed}. In hames, {_INSTEAD}."
        yield from _unread_keys(path, table, _UNREAD_OF_CLAUDE)
    for path in (folder / "config.toml" for folder in codex):
        yield from _unread_keys(path, _table(places, path, tomllib.loads), _UNREAD_OF_CODEX)


def _unread_keys(path: Path, table: dict[str, Any], advice: dict[str, str]) -> Iterator[str]:
    """Name the keys only: their values may be secrets."""
    return (f"{key} in {path}: {text}." for key, text in advice.items() if table.get(key))


def _table(places: Places, path: Path, parse: Callable[[str], object]) -> dict[str, Any]:
    try:
        text = decode(read_small(path))
        table = parse(text) if text.strip() else {}
    except (HamesError, ValueError, RecursionError) as error:
        places.problems.append(f"Cannot tell what {path} sets: {error}")
        return {}
    return table if isinstance(table, dict) else {}
