"""Reading a file a page at a time, and writing one whole."""

import contextlib
import os
import re
from pathlib import Path

from hames.guest.api.files import (
    EDIT_LIMIT,
    Edited,
    diff_of,
    lines_of,
    overwrite,
    read_bytes,
    report_change,
)
from hames.guest.awaiting import Done, at_once
from hames.guest.link import HostError, link
from hames.guest.splicing import Source, confirmed_by, sample_lines, sources
from hames.wire import encodings
from hames.wire.text import size, user_path

_DEFAULT_OUTPUT_LIMIT = 8000  # characters, where there is no host to ask
_LONGEST_LINE = 2000
_NEW_LINES_SHOWN = 10
_NUMBERED = re.compile(r" {1,5}\d+\t")
_FOR_LOOKING = "read() gives numbered lines, a page at a time, to print and look at."
_MOST_NOTES = 2
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class Page(str, Done):
    """Numbered lines of a file, for looking at. `.text` has the same lines without numbers.

    Computing with a page gives a wrong result and no error. So `read` leaves a note for the
    cell's output, which is taken back if the page is shown.
    """

    _text = _note = ""

    @property
    def text(self) -> str:
        self._withdraw_note()
        return self._text

    def __str__(self) -> str:
        self._withdraw_note()
        return super().__str__()

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def _withdraw_note(self) -> None:
        link.notes[:] = [note for note in link.notes if note is not self._note]


@at_once
def read(
    path: str | os.PathLike[str],
    start: int = 1,
    lines: int | None = 400,
    *,
    encoding: str | None = None,
    **synonyms: int,
) -> str:
    """Look at a text file: numbered lines, and if there are more, how to go on.

        print(await read("src/app.py", start=120, lines=40))     # start=-20 gives the last 20

    The numbers are not in the file. To compute with its content, use Path(path).read_text().
    """
    start, lines = synonyms.pop("offset", start), synonyms.pop("limit", lines)
    if "end" in synonyms:
        lines = synonyms.pop("end") - max(start, 1) + 1
    if synonyms:
        raise TypeError(f"read() has no {next(iter(synonyms))}=. Use read(path, start=, lines=).")
    return _page(os.fspath(path), start, lines, encoding, as_tool=False)


def numbered(path: str, offset: int, limit: int) -> str:
    """Return a page for the `read` tool of the shell baseline."""
    return _page(path, offset, limit, None, as_tool=True)


def _page(path: str, start: int, count: int | None, encoding: str | None, *, as_tool: bool) -> Page:
    if not isinstance(start, int) or not isinstance(count, int | None) or (count or 1) < 0:
        raise TypeError("start= is a line's number, and lines= is how many to show from there.")
    lines = lines_of(_text_of(path, encoding))
    first = max(len(lines) + start + 1 if start < 0 else start, 1)
    given = f"{path!r}" + (f", encoding={encoding!r}" if encoding else "")
    room = _output_limit() - 2 * len(given) - 150
    shown = list[str]()
    longest = max(min(_LONGEST_LINE, room // 2), 100)
    for number, line in enumerate(lines[first - 1 :][: count or None], first):
        if (cut := len(line) - longest) > 200:
            rest = f": read({given}, start={number}, lines=1).text[{longest}:{len(line)}]"
            line = f"{line[:longest]}[… {cut:,} characters cut{'' if as_tool else rest}]"
        row = f"{number:>6}\t{line}"
        if (room := room - len(row.encode(errors="replace")) - 1) < 0 and shown:
            break
        shown.append(row)
    last = first + len(shown) - 1
    if not shown:
        shown.append(f"[{path} has only {len(lines)} lines.]" if lines else f"[{path} is empty.]")
    elif last < len(lines):
        go_on = f"offset={last + 1}" if as_tool else f"print(await read({given}, start={last + 1}))"
        shown.append(f"[Lines {first} to {last} of {len(lines)}. For more: {go_on}]")
    page = Page("\n".join(shown))
    page._text = "".join(f"{line}\n" for line in lines[first - 1 : last])
    page._note = f"{_FOR_LOOKING} To compute with the whole file, use Path({path!r}).read_text()."
    if sum(note.startswith(_FOR_LOOKING) for note in link.notes) < _MOST_NOTES:
        link.notes.append(page._note)
    return page


def _text_of(path: str, encoding: str | None) -> str:
    data = read_bytes(user_path(path), EDIT_LIMIT)
    if encoding:
        return data.decode(encoding, "replace").removeprefix("\ufeff")
    if (reading := encodings.read(data)).is_binary:
        how = "await attach_image(path)" if path.lower().endswith(_IMAGES) else "a library for it"
        raise ValueError(f"{path} is a binary file of {size(len(data))}, not text. Use {how}.")
    if reading.is_guess:
        link.notes.append(reading.note(path))
    return reading.text


def _output_limit() -> int:
    """Return how many characters a cell can print before its output is cut."""
    with contextlib.suppress(HostError, ValueError):
        return int(link.ask_now("output.limit"))
    return _DEFAULT_OUTPUT_LIMIT


@at_once
def write(
    path: str | os.PathLike[str],
    text: str | bytes | None = None,
    *,
    encoding: str | None = None,
    newline: str | None = None,
    content: str | bytes | None = None,
) -> str:
    """Create a file, with its folders, or replace all of one. Returns the diff.

        await write("notes/todo.md", "# To do\\n")

    A file that exists keeps its mode, encoding and line endings, unless you give encoding= or
    newline=. A new one is UTF-8. To change a part of a file, use edit().
    """
    text = content if text is None else text
    if not isinstance(text, str | bytes):
        kind = type(text).__name__
        raise TypeError(f"write(path, text) takes a str, not {kind}. Try str() or json.dumps().")
    if "\n" in os.fspath(path):
        raise ValueError("The path comes first, then the text: write(path, text).")
    file = user_path(path)
    old = read_bytes(file, EDIT_LIMIT) if file.exists() else None
    is_text = old is not None and not encodings.is_binary(old)
    before = sources(old) if old and is_text else [Source(b"", "utf-8")]
    if isinstance(text, bytes):
        new, after = text, encodings.read(text).text
    else:
        _refuse_a_page(text, before[0].text)
        before = [_reading_for(file, before, text, encoding)]
        new = _encoded(file, text, before[0], encoding, newline)
        after = text
    if old is None:
        file.resolve().parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(new)
    elif new == old:
        return Edited(f"{path} has this content already.")
    else:
        overwrite(file, old, new)
    if "\0" in after[:8192] or not (is_text or old is None):
        diff = f"--- {path}\n+++ {path}\n(binary; {size(len(new))} written)"
    elif old is None and not new:
        diff = f"--- {path}\n+++ {path}\n(a new, empty file)"
    else:
        diff = diff_of(str(path), before[0].text, after)
    report_change(file, diff)
    return Edited(_start_of(diff) if old is None else diff)


def _refuse_a_page(text: str, before: str) -> None:
    """Raise if `text` came from `read`: it has line numbers, and may be one page of many."""
    rows = text.split("\n", 2)[:2]
    if before and not _NUMBERED.match(before) and all(_NUMBERED.match(row) for row in rows):
        raise ValueError(
            "hames wrote nothing: the text has the line numbers that read() adds. Start from "
            "Path(path).read_text(), or use edit(). If the numbers belong there, use "
            "Path(path).write_text(text)."
        )


def _reading_for(file: Path, readings: list[Source], text: str, encoding: str | None) -> Source:
    """Choose the encoding to write in. A guess alone never decides which bytes are written."""
    first = readings[0]
    is_known = all(char in first.text for char in set(text) if not char.isascii())
    if encoding or first.is_unicode or is_known:
        return first
    if source := confirmed_by(readings, text):
        return source
    raise ValueError(
        f"hames did not write {file}: it is not Unicode, and its encoding is a guess. Pass "
        f"encoding={first.encoding!r} or the right one, or encoding='utf-8' to convert it. "
        f"It reads:\n{sample_lines(readings)}"
    )


def _encoded(
    file: Path, text: str, old: Source, encoding: str | None, newline: str | None
) -> bytes:
    if newline:
        text = text.replace("\r\n", "\n").replace("\n", newline)
    elif newline is None and "\r" not in text and old.text.count("\r\n") * 2 > old.text.count("\n"):
        text = text.replace("\n", "\r\n")
    if not encoding and old.text.startswith("\ufeff"):
        text = "\ufeff" + text.removeprefix("\ufeff")
    try:
        return text.encode(encoding or old.encoding)
    except UnicodeEncodeError as error:
        raise ValueError(
            f"Nothing was written: {file} is in {encoding or old.encoding}, which cannot hold "
            f"{text[error.start : error.end][:20]!r}. Use other characters, or another encoding=."
        ) from None


def _start_of(diff: str) -> str:
    """Shorten the diff of a new file, which the model need not read back."""
    lines = diff.split("\n")
    shown = _NEW_LINES_SHOWN + 3
    if len(lines) <= shown + 1:
        return diff
    return "\n".join([*lines[:shown], f"(and {len(lines) - shown} more lines, as you wrote them)"])
