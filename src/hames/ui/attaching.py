"""Read the attachments of a command-line prompt: @files and piped input."""

import contextlib
import os
import select
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from hames.agent import Attachment, Opening
from hames.config import Home, UsageError, load_settings, make_private
from hames.journal import new_id
from hames.ui.terminal import warn
from hames.wire.encodings import decode
from hames.wire.text import encodable, size, user_path

_PROMPT_LIMIT = 1_000_000


def split_words(given: list[str]) -> tuple[list[str], list[str]]:
    """Split arguments into prompt words and @files.

    A lone sentence that starts with @ is a prompt.
    """
    marked = [word for word in given if word.startswith("@") and len(word) > 1]
    if len(marked) == len(given):
        marked = [word for word in marked if " " not in word or os.path.exists(word[1:])]
    return [word for word in given if word not in marked], [word[1:] for word in marked]


@contextlib.contextmanager
def attached_file(home: Home, opening: Opening, name: str) -> Iterator[Attachment]:
    places = [user_path(name), Path(opening.cwd or ".", name)]
    path = next((place for place in places if place.exists()), None)
    if path is None:
        raise UsageError(f"@{name}: there is no such file.")
    if path.is_dir():
        raise UsageError(f"@{name} is a folder. Attach files, or name the folder in the prompt.")
    if path.is_file():
        yield Attachment(encodable(name), str(path.absolute()))
    else:  # as in @<(command)
        with path.open("rb") as stream, _spooled(home, opening, name, stream) as attachment:
            yield attachment or Attachment(name, text="")


@contextlib.contextmanager
def piped_input(home: Home, opening: Opening) -> Iterator[Attachment | None]:
    if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode):  # a terminal, or /dev/null
        yield None
        return
    if not select.select([0], [], [], 3)[0]:
        warn("Waiting for piped input. If there is none, add </dev/null.")
    with _spooled(home, opening, "stdin", sys.stdin.buffer) as attachment:
        yield attachment


@contextlib.contextmanager
def _spooled(
    home: Home, opening: Opening, name: str, stream: IO[bytes]
) -> Iterator[Attachment | None]:
    """Copy a stream to a file for the host to move.

    Remove the file if the host does not take it.
    """
    if not (chunk := stream.read(1 << 20)):
        yield None
        return
    cwd = Path(opening.cwd or ".")
    limit = load_settings(home, cwd, opening.settings)[0].input_limit
    path = make_private(home.cache) / f"input-{new_id()}"
    try:
        with path.open("wb") as file:
            while chunk:
                if file.tell() + len(chunk) > limit:
                    raise UsageError(f"{name} is over input_limit ({size(limit)}). Raise it.")
                file.write(chunk)
                chunk = stream.read(1 << 20)
        yield Attachment(name, str(path), move=True)
    finally:
        path.unlink(missing_ok=True)


def prompt_from(piped: Attachment) -> str:
    path = Path(piped.path or "")
    if path.stat().st_size > _PROMPT_LIMIT:
        raise UsageError('This input is too large to be the prompt. Add one: hames -p "PROMPT"')
    return decode(path.read_bytes(), "The prompt").strip()
