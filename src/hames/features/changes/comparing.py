"""One changed file's counts and diff: for a person to read, or for `git apply`."""

import codecs
import re
import stat
from functools import cached_property

from hames.features.changes.listing import FileChange
from hames.journal.changes import DOUBTS
from hames.wire import encodings
from hames.workspace.changes import NetChange, content_of
from hames.workspace.diff import binary_lines, patch_lines
from hames.workspace.folder import CHUNK, SafeFolder
from hames.workspace.store import Entry, Store, raw, text

_LARGEST_BINARY = 2_000_000  # bytes of a binary file that a patch holds
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class Comparison:
    def __init__(self, store: Store, folder: SafeFolder, change: NetChange) -> None:
        self._store, self._folder, self._change = store, folder, change

    @cached_property
    def _contents(self) -> tuple[bytes, bytes] | None:
        path = self._change.path
        old, new = (content_of(self._store, self._folder, path, each) for each in self._entries)
        return None if old is None or new is None else (old, new)

    @cached_property
    def _hunks(self) -> list[str] | None:
        """The diff's lines, in which wide text is decoded. None if there is no text to compare."""
        from hames.workspace.hunks import hunks

        old, new = map(_as_text, self._contents) if self._contents else (None, None)
        return None if old is None or new is None else hunks(old, new)

    @property
    def _is_too_large(self) -> bool:
        return any(entry and not entry.is_file for entry in self._entries)

    @property
    def _entries(self) -> tuple[Entry | None, Entry | None]:
        return self._change.before, self._change.after

    def row(self, *, quick: bool = False) -> FileChange:
        """The file's line in a list. With `quick`, a file of several megabytes is not read."""
        change = self._change
        row = FileChange(change.name, change.kind)
        notes = [DOUBTS[change.doubt]] if change.doubt and change.doubt != "large" else []
        if self._is_too_large:
            notes.append(DOUBTS["large"])
        elif quick and any(entry and entry.most_bytes > CHUNK for entry in self._entries):
            notes.append("large")
        elif self._hunks is None:
            notes.append("binary" if self._contents else "its content is no longer kept")
        else:
            row.added, row.removed = (sum(line[0] == sign for line in self._hunks) for sign in "+-")
        row.note = "; ".join(notes)
        return row

    def readable(self) -> str:
        """The diff in Unicode, whatever the file's encoding. Control characters are kept."""
        path, before, after, _ = self._change
        if not self._contents:
            header = next(patch_lines(path, before, after, []))
            return (
                f"{header}This file was {self._change.kind}. It is not shown: {self.row().note}.\n"
            )
        lines = list(patch_lines(path, before, after, self._hunks))
        if odd := {place: raw(line) for place, line in enumerate(lines) if _NOT_UTF8.search(line)}:
            encoding = encodings.read(b"".join(odd.values())[:100_000]).encoding
            for place, line in odd.items():
                lines[place] = line.decode(encoding, "replace")
        return "".join(lines)

    def patch(self) -> bytes | None:
        """The exact change, or None if it cannot be given."""
        if not self._contents:
            return None
        path, before, after, _ = self._change
        old, new = self._contents
        if b"\0" in old + new and old != new and max(len(old), len(new)) > _LARGEST_BINARY:
            return None
        if before and after and stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
            return _patch(path, before, old, None, b"") + _patch(path, None, b"", after, new)
        return _patch(path, before, old, after, new)


def _patch(path: str, before: Entry | None, old: bytes, after: Entry | None, new: bytes) -> bytes:
    from hames.workspace.hunks import hunks

    if old == new:
        lines = [*patch_lines(path, before, after, [])]
    elif b"\0" in old or b"\0" in new:
        body = binary_lines(old if before else None, new if after else None)
        lines = [*patch_lines(path, before, after, []), *body]
    else:
        lines = [*patch_lines(path, before, after, hunks(text(old), text(new)))]
    return raw("".join(lines))


def _as_text(data: bytes) -> str | None:
    """None for a binary file. Guessing the encoding of each image would take too long."""
    if data.startswith(_WIDE_MARKS) and not (reading := encodings.read(data)).is_binary:
        return reading.text
    return None if b"\0" in data else text(data)
