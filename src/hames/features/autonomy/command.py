"""`/autonomous`: switch unattended work on or off, and add gates and protected paths."""

from typing import Any

from hames.agent import Session
from hames.agent.configuring import configure
from hames.config import Settings, UsageError

USAGE = "[on|off|gate COMMAND|protect GLOB]"


async def autonomous(session: Session, text: str) -> str:
    """Work until the gates pass"""
    if changes := changes_for(text, session.settings):
        await configure(session.tree, changes)
    return described(session.settings)


def changes_for(text: str, now: Settings) -> dict[str, Any]:
    """The settings that the command changes."""
    word, _, rest = text.partition(" ")
    match word.lower(), rest.strip():
        case "gate", gate if gate:
            return {"autonomous": True, "gates": [*dict.fromkeys([*now.gates, gate])]}
        case "protect", globs if globs:
            return {"protect": [*dict.fromkeys([*now.protect, *_globs(globs)])]}
        case "unprotect", "all":
            return {"protect": []}
        case "unprotect", globs if globs:
            if unknown := [glob for glob in _globs(globs) if glob not in now.protect]:
                raise UsageError(f"{unknown[0]} is not among the protected globs. {described(now)}")
            return {"protect": [glob for glob in now.protect if glob not in _globs(globs)]}
        case "on", "":
            return {"autonomous": True}
        case "off", "":
            return {"autonomous": False, "gates": []}
        case "" | "status", "":
            return {}
    raise UsageError(
        "Write /autonomous on, off, gate COMMAND, protect GLOB, or unprotect GLOB or all."
    )


def _globs(text: str) -> list[str]:
    import shlex

    try:
        return shlex.split(text)
    except ValueError:
        raise UsageError(f"A quote is not closed in {text}.") from None


def described(settings: Settings) -> str:
    gates = "; ".join(settings.gates)
    listed = f"Gates: {gates}" if gates else "/autonomous gate COMMAND adds a gate."
    lines = [f"Autonomous mode is {'on' if settings.unattended else 'off'}. {listed}"]
    if settings.protect:
        lines.append(f"Protected: {', '.join(settings.protect)}")
    elif gates:
        lines.append("/autonomous protect GLOB keeps the agent from changing your tests.")
    return "\n".join(lines)
