"""Unattended work: goals, gates, protected paths, and evidence that a pass is real."""

import os

from hames.agent import Hames, Session, Tree
from hames.agent.prompt_style import style_of
from hames.config import UsageError
from hames.features.autonomy import checks, command, gates, goals, protection, protection_texts


def setup(hames: Hames) -> None:
    hames.on_settings(_check_settings)
    hames.command(command.autonomous, usage=command.USAGE)
    goals.setup(hames)
    protection.setup(hames)
    hames.preface(_preface)
    hames.before_finish(checks.objection)
    hames.on_close(gates.warn_of_later_changes)


async def _check_settings(tree: Tree) -> None:
    settings = tree.settings
    if settings.held_out and not os.path.isdir(settings.held_out):
        raise UsageError(f"The held-out folder {settings.held_out} does not exist.")
    if any(not gate.strip() for gate in settings.gates):
        raise UsageError("A gate is empty, so it would always pass. Give it a command.")


def _preface(session: Session) -> list[str]:
    settings = session.settings
    lines = []
    if settings.protect and style_of(session).lean:
        lines.append(f"Do not change {', '.join(settings.protect)}.")
    elif settings.protect and session.cwd != session.tree.cwd:
        lines.append(
            f"Do not change the user's files in {', '.join(settings.protect)}: such changes are "
            "undone when your work is merged. You may add files there."
        )
    elif settings.protect:
        lines.append(protection_texts.preface(settings))
    if session.tree.unattended and not session.parent and session.tree.can_ask:
        lines.append("You work unattended, so decide and go on. An answer to `ask` may take hours.")
    elif session.tree.unattended and not session.parent:
        lines.append("You work unattended: nobody will answer a question, so decide and go on.")
    if settings.gates and not session.parent:
        listed = ", ".join(f"`{gate}`" for gate in settings.gates)
        lines.append(f"When you end your turn the host runs {listed}. Only a pass counts as done.")
    return lines
