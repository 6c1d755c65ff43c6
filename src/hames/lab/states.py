"""The harness states that variants run with. Each trial gets a copy, and cannot change it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from hames.config import Home, UsageError
from hames.harness import Entry, Harness, version_of, visible_skills, with_edits
from hames.wire.encodings import decode

CURRENT, NONE, PENDING = "current", "none", "pending"


class State(Struct, frozen=True):
    entries: tuple[Entry, ...] = ()
    changes: tuple[str, ...] = ()  # the waiting changes that it includes, by id

    @property
    def version(self) -> str:
        return version_of(self.entries)


def named_state(name: str, home: Home, cwd: Path, env: Mapping[str, str]) -> State:
    """Load a state: `current`, `none`, `pending`, or the id of a waiting change or batch."""
    if name == NONE:
        return State()
    harness = Harness(home, cwd, env=env)
    if name == CURRENT:
        waiting = []
    elif name == PENDING:
        waiting = [c for c in harness.pending() if c.status == "pending" and c.scope != "session"]
        if not waiting:
            raise UsageError(
                f'harness = "pending", but no change is waiting in {cwd}. '
                "`hames harness review` lists those that are."
            )
    else:
        waiting = harness.changes(name, ["pending"])
    entries = with_skill_folders(with_edits(harness.state(), waiting), home, cwd, env)
    return State(entries, tuple(change.id for change in waiting))


def with_skill_folders(
    learned: Sequence[Entry], home: Home, cwd: Path, env: Mapping[str, str]
) -> tuple[Entry, ...]:
    """Add skill folders as entries, since a trial runs elsewhere and cannot see the folders."""
    kept = []
    for skill in visible_skills(home, cwd, env):
        if skill.file and skill.listed:
            code = decode(skill.module.read_bytes()) if skill.module else ""
            kept.append(msgspec.structs.replace(skill.entry, code=code))
    names = {entry.name for entry in kept}
    return (*(e for e in learned if e.kind != "skill" or e.name not in names), *kept)
