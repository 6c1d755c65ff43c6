"""Show the difference between two records of files, in git's format."""

import hashlib
import re
import stat
import string
import zlib
from collections.abc import Iterator
from typing import Protocol

from hames.workspace.store import Entries, Entry, raw

_LONGEST = 50_000  # lines; beyond this, comparing takes too long
_LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # of a binary patch's lines
_AWKWARD = re.compile('["\\\\\x00-\x1f\x7f-\x9f\udc80-\udcff]')


class Contents(Protocol):
    def chunks(self, content: bytes) -> Iterator[bytes]: ...


def changed_files(old: Entries, new: Entries) -> list[str]:
    return sorted(path for path in old | new if file_at(old, path) != file_at(new, path))


def file_at(entries: Entries, path: str) -> Entry | None:
    entry = entries.get(path)
    return None if entry is None or entry.is_folder else entry


def render(store: Contents, old: Entries, new: Entries, *, summary: bool = False) -> str:
    """Return a patch, or with `summary` a line for each file. It is empty if no file differs."""
    patches = {
        path: _hunks(store, file_at(old, path), file_at(new, path))
        for path in changed_files(old, new)
    }
    if summary:
        return _summary(patches)
    return "".join(
        line
        for path, hunks in patches.items()
        for line in patch_lines(path, file_at(old, path), file_at(new, path), hunks)
    )


def _hunks(store: Contents, old: Entry | None, new: Entry | None) -> list[str] | None:
    """Return a file's diff lines, or None if it is binary or too long."""
    from hames.workspace.hunks import hunks

    if old and new and old.content == new.content:
        return []
    sides = []
    for entry in (old, new):
        data = b""
        for chunk in store.chunks(entry.content) if entry else ():
            data += chunk
            if b"\0" in chunk or data.count(b"\n") > _LONGEST:
                return None
        sides.append(data.decode(errors="backslashreplace"))
    return hunks(*sides)


def patch_lines(
    path: str, old: Entry | None, new: Entry | None, hunks: list[str] | None
) -> Iterator[str]:
    """Yield one file's part of a patch. `hunks` is None for a binary file."""
    before, after = quoted(f"a/{path}"), quoted(f"b/{path}")
    yield f"diff --git {before} {after}\n"
    if old and new and old.mode != new.mode:
        yield f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
    elif old and not new:
        after = "/dev/null"
        yield f"deleted file mode {_git_mode(old)}\n"
    elif new and not old:
        before = "/dev/null"
        yield f"new file mode {_git_mode(new)}\n"
    if hunks is None:
        yield f"Binary files {before} and {after} differ\n"
    elif hunks:
        before, after = (f"{name}\t" if " " in name else name for name in (before, after))
        yield f"--- {before}\n+++ {after}\n"
        yield from hunks


def binary_lines(old: bytes | None, new: bytes | None) -> Iterator[str]:
    """Yield what follows the header of a binary file, in the form that `git apply` takes."""
    from base64 import b85encode

    yield f"index {_blob_id(old)}..{_blob_id(new)}\nGIT binary patch\n"
    for data in (new or b"", old or b""):
        yield f"literal {len(data)}\n"
        packed = zlib.compress(data, 1)
        for at in range(0, len(packed), len(_LENGTHS)):
            part = packed[at : at + len(_LENGTHS)]
            yield f"{_LENGTHS[len(part) - 1]}{b85encode(part, pad=True).decode()}\n"
        yield "\n"


def _blob_id(data: bytes | None) -> str:
    if data is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _git_mode(entry: Entry) -> str:
    return "120000" if stat.S_ISLNK(entry.mode) else "100755" if entry.mode & 0o100 else "100644"


def _summary(patches: dict[str, list[str] | None]) -> str:
    if not patches:
        return ""
    width = min(max(len(quoted(path)) for path in patches), 60)
    rows = []
    added = 0
    removed = 0
    for path, hunks in patches.items():
        plus, minus = (sum(line[0] == sign for line in hunks or ()) for sign in "+-")
        added, removed = added + plus, removed + minus
        counts = "binary or very long" if hunks is None else f"+{plus} -{minus}"
        rows.append(f" {quoted(path):{width}} | {counts}\n")
    files = f"{len(rows)} file{'s' * (len(rows) != 1)}"
    return f"{''.join(rows)} {files} changed, +{added} -{removed}\n"


def quoted(path: str) -> str:
    """Quote a file name as git does, if it has special characters."""
    safe = _AWKWARD.sub(lambda match: "".join(f"\\{byte:03o}" for byte in raw(match[0])), path)
    return path if safe == path else f'"{safe}"'
