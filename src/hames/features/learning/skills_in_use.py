"""Keep the skills that the model has read across a compaction.

The context itself says which those are, so that holds across restarts, forks and rewinds.
"""

import re
from collections.abc import Mapping

from hames.agent import Session
from hames.base.parsing import regex
from hames.harness import Skill
from hames.harness.skills import copy_of
from hames.journal import BYTES_PER_TOKEN
from hames.models import Assistant

_MOST_ROOM = 75_000
_IN_CALL = regex(r"""skills\.read\(\\?["']([\w-]{1,64})|/([\w-]{1,64})/SKILL\.md""")
_IN_TEXT = regex(r"^(?:# ([\w-]{1,64})\n(.{0,40})|Use the skill ([\w-]{1,64})\.)", re.M)


def carried_over(session: Session, skills: Mapping[str, Skill]) -> str:
    """The latest skills whole, as far as they fit, and the names of the others."""
    room = min(session.window * BYTES_PER_TOKEN // 12, _MOST_ROOM)
    parts, unshown = [], []
    for skill in _in_use(session, skills):
        folder = skill.file and skill.file.parent
        policy = session.kernel.policy
        if folder and policy and not policy.can_read(folder):
            folder = copy_of(folder, session.tree.folder.path / "skills")
        text = f"# {skill.name}\n{skill.instructions(folder)}"
        text += f"\n[Its files are in {folder}]" if folder else ""
        if len(text) <= room:
            room -= len(text)
            parts.append(text)
        else:
            unshown.append(f"skills.read({skill.name!r})")
    if unshown:
        parts.append(f"Read these again if you still need them: {', '.join(unshown[:20])}")
    return "\n\n".join(["# Skills in use", *parts]) if parts else ""


def _in_use(session: Session, skills: Mapping[str, Skill]) -> list[Skill]:
    """The skills that the context has read, latest first."""
    names: list[str] = []
    for message in reversed(session.view.messages) if skills else ():
        if isinstance(message, Assistant):
            written = " ".join(call.arguments for call in message.calls)
            names += [read or opened for read, opened in _IN_CALL.findall(written)]
            continue
        for shown, start, invoked in _IN_TEXT.findall(message.text):
            if invoked or (start and shown in skills and start in skills[shown].instructions()):
                names.append(invoked or shown)
    return [skills[name] for name in dict.fromkeys(names) if name in skills]
