"""Records of a merge's conflicts, and the ways to resolve one."""

import re
import stat
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from hames.workspace.store import Entry, Store

PARENT, USER = "your parent", "the user"  # whose files a worktree is merged into
CHILD = "your version"
_MARK = re.compile(f"<<<<<<< ({PARENT}|{USER})'s version".encode())
_MARKED = re.compile(_MARK.pattern + f".*?>>>>>>> {CHILD}".encode(), re.S)


class Conflict(msgspec.Struct):
    ours: Entry | None  # the parent's version at that time
    handed_over: bool = False  # the child has been told to resolve it
    theirs: Entry | None = None  # the child's version before that
    left: Entry | None = None  # the child's version with conflict markers
    base: Entry | None = None  # what both started from

    def is_open(self, store: Store, now: Entry | None) -> bool:
        """Whether the child has yet to resolve the conflict that it was given."""
        return self.handed_over and (now == self.left or bool(_MARK.search(_text(store, now))))

    def is_dropped(self, store: Store, now: Entry | None) -> bool:
        """Whether the child went back to its old file, as with `git checkout`.

        Then `now` does not build on the parent's version, and must not replace it.
        """
        if not self.handed_over or self.is_open(store, now):
            return False
        ours, base, present = (
            set(_text(store, e).splitlines()) for e in (self.ours, self.base, now)
        )
        agreed = set(_MARKED.sub(b"", _text(store, self.left)).splitlines())
        added = (ours - base) & agreed
        return now == self.base or bool(added and added.isdisjoint(present))


class Choices(NamedTuple):
    """The paths at which the parent keeps its own file, and those where it takes the child's."""

    keep: Collection[str] = ()
    take: Collection[str] = ()


def is_merged_by_hand(
    store: Store, ours: Entry | None, base: Entry | None, new: Entry | None
) -> bool:
    """Whether `ours` has every line that the child added, and none that it removed."""
    if not all(entry and stat.S_ISREG(entry.mode) for entry in (ours, new)):
        return False
    mine, old, theirs = (Counter(_text(store, each).splitlines()) for each in (ours, base, new))
    added, removed = theirs - old, old - theirs
    return (
        bool(added or removed)
        and all(mine[line] >= theirs[line] for line in added)
        and all(mine[line] <= theirs[line] for line in removed)
    )


def _text(store: Store, entry: Entry | None) -> bytes:
    return store.read(entry.content) if entry else b""
