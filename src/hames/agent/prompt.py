"""The base prompt, which is the same for every session, and each session's own preface."""

import datetime
import os
import re
import sys
from functools import cache
from pathlib import Path

from hames.agent import secrets
from hames.agent.manner import Manner, manner_of
from hames.agent.session import Session
from hames.config import Settings, project_root
from hames.guest.environment import project_venv
from hames.journal import BYTES_PER_TOKEN, host_note
from hames.wire.text import clip, decode

_RULE_FILES = ("agents.md", "claude.md")
_RULES_LIMIT = 40_000
_NEEDS = re.compile(r" ?<!-- (.*) -->$")


@cache
def template(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.md").read_text("utf-8")


def system_prompt(settings: Settings, manner: Manner | None = None) -> str:
    """A line that ends in <!-- names --> is left out if one of those parts is switched off."""
    lean, as_text = manner or (settings.prompt == "lean", settings.tool_mode == "text")
    name = "base" if settings.tools == "ipython" else "shell"
    name = f"{name}_lean" if lean else name
    off = {part for part in _parts(name) if not getattr(settings, part, True)}
    off.add("native" if as_text else "as_text")
    off.update(["learning"] if settings.frozen else [])
    return _without(name, frozenset(off).union(settings.prompt_without))


@cache
def _parts(name: str) -> set[str]:
    found = map(_NEEDS.search, template(name).splitlines())
    return {part for match in found if match for part in match[1].split()}


@cache
def _without(name: str, off: frozenset[str]) -> str:
    kept = []
    for line in template(name).splitlines():
        needs = _NEEDS.search(line)
        if not (needs and off.intersection(needs[1].split())):
            kept.append(_NEEDS.sub("", line))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()


def preface(session: Session) -> str:
    """What is common to the tree comes first, so that siblings share a cached prefix."""
    settings = session.settings
    rules = _rules(session) if settings.instruction_files else ""
    parts = [rules, settings.instructions, _functions(session), _setting(session), _role(session)]
    text = "\n\n".join(filter(None, parts))
    return host_note(text)


def _functions(session: Session) -> str:
    lines = [
        (each.__doc__ or name).partition("\n")[0] for name, each in session.tree.functions.items()
    ]
    return "\n".join(["Also ready in the kernel, for this task:", *lines]) if lines else ""


def _setting(session: Session) -> str:
    settings = session.settings
    lines = [f"Working folder: {session.cwd} ({sys.platform}). Today is {datetime.date.today()}."]
    lean = manner_of(session).lean  # then a limit is named when it is met
    if session.read_only or settings.sandbox == "read-only":
        lines.append("The sandbox lets you write only $TMPDIR.")
    elif settings.sandbox != "off" and not lean:
        lines.append("The sandbox lets you write the working folder and $TMPDIR.")
    if lean:
        protected = f"Do not change {', '.join(settings.protect)}." if settings.protect else ""
        return " ".join([f"Today is {datetime.date.today()}.", *lines[1:], protected]).strip()
    lines.append("The network is open." if settings.network else "There is no network.")
    lines += secrets.preface_lines(session)
    if venv := project_venv(session.cwd):
        lines.append(f"Commands run with {venv} active.")
    lines.append(
        f"A call may take {settings.cell_timeout:g} s (a longer command goes on as a job), and you "
        f"see {session.text_limit:,} characters of its output."
    )
    if settings.protect:
        lines.append(
            f"Protected paths: {', '.join(settings.protect)}. The files there are the user's: "
            "hames refuses or undoes your changes to them, and reports them. You may add new "
            "files there, such as tests."
        )
    if settings.protect and settings.gates:
        allowed = f", other than {', '.join(settings.may_change)}" if settings.may_change else ""
        rule = (
            "A pass counts only if the protected tests really ran, and pass without your new files "
            "under the protected paths and without your changes to test settings"
            if settings.evidence
            else "Protected tests do not count as passed if you add or change a conftest.py, test "
            "settings (as in pytest.ini) or the script that runs them"
        )
        lines.append(
            f"{rule}{allowed}. If the task needs more, leave them failing and say so in your "
            "answer: only the user can allow it, with --set may_change=FILE."
        )
    return " ".join(lines)


def _role(session: Session) -> str:
    settings, lines = session.settings, []
    if session.parent:
        lines.append(
            f"You are the sub-agent {session.name!r}. Your final text goes to your parent as your "
            "answer. To answer with a variable instead, call `await rlm.answer(value)`; your "
            "final text is then only a note."
        )
        if session.state.start.workspace == "worktree":
            lines.append(
                "This folder is your own git worktree. Your parent reviews and merges your "
                "changes, committed or not, but not those to files that git ignores."
            )
        if session.depth >= settings.max_depth:
            lines.append("You cannot start sub-agents of your own.")
    elif session.tree.autonomous:
        lines.append("You work unattended: nobody will answer a question, so decide and go on.")
    if settings.gates and not session.parent:
        gates = ", ".join(f"`{gate}`" for gate in settings.gates)
        lines.append(f"When you end your turn the host runs {gates}. Only a pass counts as done.")
    return " ".join(lines)


def _rules(session: Session) -> str:
    """The user's instruction files, then the project's from its root down to the working folder."""
    root, cwd = project_root(session.cwd), session.cwd
    folders = [folder for folder in (*reversed(cwd.parents), cwd) if folder.is_relative_to(root)]
    found: dict[str, Path] = {}
    for folder in (session.tree.home.config, *folders):
        for path in _rule_files(folder):
            # The host reads these for the model, so a link must not lead out of the project.
            if folder in folders and not session.tree.may_show(path, root):
                session.notice(f"Ignoring {path}: it leads out of the project.", once=True)
                continue
            try:
                with path.open("rb") as file:
                    found.setdefault(decode(file.read(1_000_000)).strip(), path)
            except OSError as error:
                session.notice(f"Cannot read {path}: {error.strerror}.", "warning", once=True)
    found.pop("", None)
    room = min(_RULES_LIMIT, session.window * BYTES_PER_TOKEN // 5)
    limit = room if sum(map(len, found)) <= room else room // len(found)
    sections = []
    for text, path in found.items():
        if len(text) > limit and not session.parent:
            session.notice(f"{path} is cut to {limit:,} characters to fit.", "warning", once=True)
        sections.append(f"Instructions from {path}:\n{clip(text, limit, 'read the file')}")
    return "\n\n".join(sections)


def _rule_files(folder: Path) -> list[Path]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower() in _RULE_FILES)
    except OSError:
        return []
    return [folder / name for name in names if (folder / name).is_file()]
