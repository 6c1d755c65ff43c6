"""A candidate: how a harness differs from the current one."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hames.harness import Edit
from hames.lab.tasks import digest
from hames.wire.text import one_line


class Changes(Struct, frozen=True, omit_defaults=True):
    """Edits to entries, one for each, and new values of settings."""

    edits: tuple[Edit, ...] = ()
    settings: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.edits) + len(self.settings)

    def __add__(self, later: "Changes") -> "Changes":
        """Return both together. Where they change the same thing, the later wins."""
        edits = list(self.edits)
        for edit in later.edits:
            if old := next((each for each in edits if _same_entry(each, edit)), None):
                edits.remove(old)
                after = edit.after and replace(edit.after, id=old.entry.id)
                evidence = (*old.evidence, *edit.evidence)[-10:]
                edit = replace(edit, before=old.before, after=after, evidence=evidence)
            if edit.before != edit.after:  # or the two have cancelled out
                edits.append(edit)
        return Changes(tuple(edits), self.settings | later.settings)

    @property
    def key(self) -> str:
        """A digest of the effect, without the ids of new entries and the reasons."""
        effects = (
            (edit.before and edit.before.id, edit.after and edit.after.substance)
            for edit in self.edits
        )
        return digest((sorted(map(digest, effects)), self.settings))

    @property
    def summaries(self) -> list[str]:
        return [*(edit.summary for edit in self.edits), *assignments(self.settings)]

    def halves(self) -> tuple["Changes", "Changes"]:
        parts = [Changes((edit,)) for edit in self.edits]
        parts += [Changes((), {key: value}) for key, value in self.settings.items()]
        middle = len(parts) // 2
        return sum(parts[:middle], Changes()), sum(parts[middle:], Changes())


def assignments(settings: Mapping[str, Any], longest: int = 2000) -> list[str]:
    shown = {key: msgspec.json.encode(value).decode() for key, value in settings.items()}
    return [f"set {key} = {one_line(value, longest)}" for key, value in shown.items()]


def _same_entry(one: Edit, other: Edit) -> bool:
    """Two branches of a search may each create an entry of one title."""
    a, b = one.entry, other.entry
    return a.id == b.id or (a.kind, a.title.casefold()) == (b.kind, b.title.casefold())
