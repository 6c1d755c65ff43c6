"""The harness states that variants run with. Each trial gets a copy, and cannot change it."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from hames.config import UsageError
from hames.harness import Entry, version_of, visible_skills, with_edits
from hames.lab.user import User
from hames.wire.encodings import decode

CURRENT, NONE, PENDING = "current", "none", "pending"


class State(Struct, frozen=True):
    entries: tuple[Entry, ...] = ()
    changes: tuple[str, ...] = ()  # the waiting changes that it includes, by id

    @property
    def version(self) -> str:
        return version_of(self.entries)


def named_state(name: str, user: User) -> State:
    """Load a state: `current`, `none`, `pending`, or the id of a waiting change or batch."""
    if name == NONE:
        return State()
    harness = user.harness()
    if name == CURRENT:
        waiting = []
    elif name == PENDING:
        waiting = [c for c in harness.pending() if c.status == "pending" and c.scope != "session"]
        if not waiting:
            raise UsageError(
                f'harness = "pending", but no change is waiting in {user.cwd}. '
                "`hames harness review` lists those that are."
            )
    else:
        waiting = harness.changes(name, ["pending"])
    entries = with_skill_folders(with_edits(harness.state(), waiting), user)
    return State(entries, tuple(change.id for change in waiting))


def with_skill_folders(learned: Sequence[Entry], user: User) -> tuple[Entry, ...]:
    """Add skill folders as entries, since a trial runs elsewhere and cannot see the folders."""
    kept = []
    for skill in visible_skills(user.home, user.cwd, user.env):
        if skill.file and skill.listed:
            code = decode(skill.module.read_bytes()) if skill.module else ""
            kept.append(msgspec.structs.replace(skill.entry, code=code))
    names = {entry.name for entry in kept}
    return (*(e for e in learned if e.kind != "skill" or e.name not in names), *kept)
