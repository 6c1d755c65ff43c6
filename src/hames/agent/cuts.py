"""Give the model code that fetches the part of an output that was cut."""

import contextlib
import shlex
from collections.abc import Callable
from pathlib import Path

from hames.agent.session import Session
from hames.config import make_private
from hames.kernel.output import Cut
from hames.wire.text import clip


def from_file(session: Session, file: Path, whole: str = "") -> Callable[[Cut], str]:
    """Make the callback for `Capture.text`. `whole` is a short expression for the file's text."""

    def rest(cut: Cut) -> str:
        if session.settings.tools != "ipython":
            count = cut.end_byte - cut.start_byte
            return f"tail -c +{cut.start_byte + 1} {shlex.quote(str(file))} | head -c {count}"
        text = whole or f"Path({str(file)!r}).read_bytes().decode(errors='replace')"
        return f"{text}[{cut.start}:{cut.end}]"

    return rest


def clip_to_file(session: Session, text: str, limit: int, name: str) -> str:
    """Cut `text` to `limit`. If it is longer, save all of it in a file of the session."""
    if len(text) <= limit:
        return text
    text = session.tree.redactor.text(text)
    file = session.tree.folder.files(session.id) / name
    with contextlib.suppress(OSError):
        (make_private(file.parent) / name).write_bytes(text.encode(errors="replace"))
        if session.settings.tools != "ipython":
            return clip(text, limit, f"{file} has it whole")
        return clip(text, limit, whole=f"Path({str(file)!r}).read_bytes().decode()")
    return clip(text, limit)
