"""The base prompt, which is the same for every session, and each session's own preface."""

import datetime
import re
import sys
from functools import cache
from pathlib import Path

from hames.agent.hooks import texts
from hames.agent.prompt_style import PromptStyle, style_of
from hames.agent.session import Session
from hames.config import Settings
from hames.config.hosts import REGISTRIES
from hames.guest.environment import project_venv
from hames.journal import host_note
from hames.wire.text import first_few

_NEEDS = re.compile(r" ?<!-- (.*) -->$")


@cache
def template(name: str, beside: str = __file__) -> str:
    """A Markdown file next to the module at `beside`."""
    return (Path(beside).parent / f"{name}.md").read_text("utf-8")


def system_prompt(settings: Settings, style: PromptStyle | None = None) -> str:
    """The base prompt, less each line that ends in <!-- names --> of a disabled part."""
    lean, as_text = style or (settings.prompt == "lean", settings.tool_mode == "text")
    name = "prompts/base" if settings.tools == "ipython" else "prompts/shell"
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
    """Build the preface. Shared parts come first, so that siblings share a cached prefix."""
    hooks = session.tree.hooks
    parts = [text for hook in hooks.before_preface for text in texts(hook(session))]
    parts += [session.settings.instructions, _functions(session), _environment(session)]
    parts += [text for hook in hooks.preface for text in texts(hook(session))]
    text = "\n\n".join(filter(None, parts))
    return host_note(text)


def _functions(session: Session) -> str:
    functions = session.tree.hooks.functions
    lines = [(each.__doc__ or name).partition("\n")[0] for name, each in functions.items()]
    return "\n".join(["Also ready in the kernel, for this task:", *lines]) if lines else ""


def _network(session: Session) -> str:
    if session.settings.open_network:
        return "The network is open."
    if not (hosts := session.tree.allowed_hosts):
        return "There is no network."
    names = ["package registries" if name == REGISTRIES else name for name in hosts]
    return f"The network is closed, but for {first_few(names, 20)} through $HTTPS_PROXY."


def _environment(session: Session) -> str:
    settings = session.settings
    lines = [f"Working folder: {session.cwd} ({sys.platform}). Today is {datetime.date.today()}."]
    lean = style_of(session).lean  # then a limit is named when it is met
    if session.read_only or settings.sandbox == "read-only":
        lines.append("The sandbox lets you write only $TMPDIR.")
    elif settings.sandbox != "off" and not lean:
        lines.append("The sandbox lets you write the working folder and $TMPDIR.")
    if lean:
        return " ".join([f"Today is {datetime.date.today()}.", *lines[1:]])
    lines.append(_network(session))
    if session.tree.can_ask and settings.sandbox != "off" and settings.tools == "ipython":
        lines.append("For more, or to use the user's logins, see help(permit).")
    if venv := project_venv(session.cwd):
        lines.append(f"Commands run with {venv} active.")
    lines.append(
        f"A call may take {settings.cell_timeout:g} s (a longer command goes on as a job), and you "
        f"see {session.text_limit:,} characters of its output."
    )
    return " ".join(lines)
