"""Editing files and looking at images."""

import contextlib
import os
import re
from pathlib import Path

from hames.guest import forgiving
from hames.guest.awaiting import Done, at_once
from hames.guest.link import link
from hames.guest.splicing import Source, confirmed_by, sample_lines, sources
from hames.wire.encodings import is_binary
from hames.wire.text import clip, did_you_mean, encodable, first_few, size, user_path

_IMAGE_LIMIT = 50_000_000
_LISTED = 50
_WHOLE = "To make a file or replace all of it, use write(path, text)."
EDIT_LIMIT = 100_000_000


class Edited(str, Done):
    """A diff, which shows as itself."""

    __repr__ = str.__str__


@at_once
def edit(
    path: str | os.PathLike[str],
    old_str: str | None = None,
    new_str: str | None = None,
    *,
    replace_all: bool = False,
    encoding: str | None = None,
    **synonyms: str,
) -> str:
    """Replace the one exact occurrence of old_str in a file, and return the diff.

        await edit("src/app.py", "return a - b", "return a + b")

    With no match, or several, nothing changes and the error shows the near misses. The file's
    encoding and line endings are kept; `encoding` names the one that it has, if it is not Unicode.
    To make a new file, use write(path, text).
    """
    for suffix in ("", "_string", "_text"):  # as other harnesses name them
        old_str = synonyms.pop(f"old{suffix}", old_str)
        new_str = synonyms.pop(f"new{suffix}", new_str)
    if synonyms or not (isinstance(old_str, str) and isinstance(new_str, str)):
        fault = f"has no {next(iter(synonyms))}=" if synonyms else "takes a path and two texts"
        raise TypeError(f"edit() {fault}: edit(path, old_str, new_str). {_WHOLE}")
    if not old_str:
        raise ValueError(f"old_str must be some text of the file. {_WHOLE}")
    file = user_path(path)
    data = read_bytes(file, EDIT_LIMIT)
    if not encoding and is_binary(data):
        raise ValueError(f"{file} is a binary file. Change it with Path.read_bytes/write_bytes.")
    if old_str == new_str:
        raise ValueError("old_str must differ from new_str, or nothing would change.")
    source = Source(data, encoding) if encoding else _choose(file, data, old_str, new_str)
    before = source.text
    sought = _pattern(source.text, old_str)
    if not (encoding or source.is_unicode):
        link.notes.append(f"{file} is not Unicode, and was read as {source.encoding}.")
    if link.lean and not sought.search(before):
        old_str, new_str = forgiving.reindented(before, old_str, new_str)
        sought = _pattern(before, old_str)
    if not sought.search(before):
        raise ValueError(f"old_str is not in {file}. {_near_misses(before, old_str)}")
    if not replace_all and len(starts := _starts(sought, before)) > 1:
        lines = ", ".join(str(before.count("\n", 0, at) + 1) for at in starts[:10])
        raise ValueError(
            f"old_str is in {file} {len(starts)} times, at lines {lines}. "
            "Include more of the text around it, or pass replace_all=True."
        )
    crlf = before.count("\r\n") * 2 > before.count("\n")
    changes = [
        (*found.span(), _in_place_of(found[0], old_str, new_str, crlf))
        for found in sought.finditer(before)
    ]
    try:
        edited = source.spliced(changes)
    except ValueError as error:
        raise ValueError(f"{file} {error}. Nothing was changed. Use other characters.") from None
    overwrite(file, data, edited)
    diff = diff_of(str(path), before, Source(edited, source.encoding).text)
    report_change(file, diff)
    return Edited(diff)


def report_change(file: Path, diff: str) -> None:
    link.notify("edited", diff=clip(diff, 20_000))
    if link.lean:
        forgiving.after_change(file)


def _choose(file: Path, data: bytes, old: str, new: str) -> Source:
    """Choose the encoding to edit in. A guess alone never decides which bytes are written."""
    candidates = sources(data)
    first = candidates[0]
    if first.is_unicode:
        if not new.isascii() and b"\x1b$B" in data:  # ISO 2022 passes for ASCII
            raise ValueError(f"{file} may be in iso2022_jp. Say so with encoding=, or 'utf-8'.")
        return first
    holders = [each for each in candidates if _pattern(each.text, old).search(each.text)]
    if not holders:
        return first
    if not old.isascii():  # an encoding that yields the characters the model saw is right
        return holders[-1] if holders[-1].is_unicode else holders[0]
    if new.isascii() and holders[0] is first:
        return first
    if not new.isascii() and (source := confirmed_by(candidates, new)):
        return source
    raise ValueError(
        f"hames did not edit {file}: it is not Unicode, and this edit depends on its encoding. "
        f"Pass the right one, as in encoding={first.encoding!r}. "
        f"It reads:\n{sample_lines(candidates)}"
    )


async def attach_image(path: str | os.PathLike[str]) -> None:
    """Look at an image file (PNG, JPEG, GIF, WebP…). It comes with this cell's output.

    For a plot, save it first: plt.savefig("plot.png"); await attach_image("plot.png").
    """
    notice = await link.ask("attach_image", data=read_bytes(user_path(path), _IMAGE_LIMIT))
    link.notes.append(f"Attached {path}. {notice}".strip())


def read_bytes(file: Path, limit: int) -> bytes:
    if not file.is_file():
        raise FileNotFoundError(f"{file} is not a file. {_what_is_there(file)}")
    if (length := file.stat().st_size) > limit:
        raise ValueError(f"{file} has {size(length)}; the limit here is {size(limit)}.")
    return file.read_bytes()


def _what_is_there(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_dir():
            names = sorted(each.name + "/" * each.is_dir() for each in path.iterdir())
            return f"It is a folder with {first_few(names, _LISTED) or 'nothing'} in it."
        close = did_you_mean(path.name, os.listdir(path.parent))
        return f"The working folder is {os.getcwd()}.{close}"
    return f"The working folder is {os.getcwd()}."


def overwrite(file: Path, old: bytes, new: bytes) -> None:
    """Rewrite a file in place, keeping links and modes. A failed write restores `old`."""
    # Opened to read as well, a protected file would be let through, and undone only later.
    with open(os.open(file, os.O_WRONLY), "wb", buffering=0) as out:
        try:
            if out.write(new) != len(new):
                raise OSError(f"{file} could not be written whole. Is the disk full?")
        except BaseException:
            out.seek(0)
            out.write(old)
            out.truncate()
            raise
        out.truncate()


def _pattern(text: str, wanted: str) -> re.Pattern[str]:
    """Return a regex for `wanted` in which LF also matches CRLF, which a model cannot see."""
    pattern = re.escape(wanted)
    if "\r\n" in text:
        pattern = r"\r?\n".join(map(re.escape, wanted.split("\n")))
    return re.compile(pattern)


def _starts(sought: re.Pattern[str], text: str) -> list[int]:
    """Return the start of every match, including matches that overlap."""
    starts = []
    at = 0
    while found := sought.search(text, at):
        starts.append(at := found.start())
        at += 2 if text.startswith("\r\n", at) else 1
    return starts


def _in_place_of(found: str, old: str, new: str, mostly_crlf: bool) -> str:
    """Give `new` the line endings of the text it replaces, unless the edit changes them."""
    crlf = "\r\n" in found if "\n" in found else mostly_crlf
    if not crlf or new == old.replace("\r\n", "\n"):
        return new
    return new.replace("\r\n", "\n").replace("\n", "\r\n")


def lines_of(text: str) -> list[str]:
    """Split lines as editors and grep do. `splitlines` also breaks at form feeds and U+2028."""
    return re.split(r"\r\n?|\n", text.removesuffix("\n").removesuffix("\r")) if text else []


def _near_misses(text: str, wanted: str) -> str:
    from difflib import get_close_matches

    lines = lines_of(text)
    sought = lines_of(wanted.strip("\r\n")) or [wanted]
    anchor = max(range(len(sought)), key=lambda i: len(sought[i].strip()))
    stripped = [line.strip()[:300] for line in lines[:50_000]]
    close = get_close_matches(sought[anchor].strip()[:300], set(stripped), n=2, cutoff=0.5)
    blocks = []
    for line in close:
        first = max(stripped.index(line) - anchor, 0)
        block = enumerate(lines[first : first + len(sought)], first + 1)
        blocks.append(clip("\n".join(f"{number:>5}|{line}" for number, line in block), 2000))
    if not blocks:
        return "Nothing in it comes close. Read the file again."
    return "It must match exactly, spaces included. The closest text:\n" + "\n…\n".join(blocks)


def diff_of(name: str, before: str, after: str) -> str:
    from difflib import unified_diff

    if len(before) > 2_000_000:
        return f"--- {name}\n+++ {name}\n(edited; too large to compare)"
    old, new = (lines_of(encodable(text.removeprefix("\ufeff"))) for text in (before, after))
    lines = unified_diff(old, new, name, name, n=2, lineterm="")
    return (
        "\n".join(lines) or f"--- {name}\n+++ {name}\n(the lines are the same but for their ends)"
    )
