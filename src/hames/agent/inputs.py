"""Copy piped input and @files beside the journal, and describe them without loading them."""

import re
import warnings
from pathlib import Path

from msgspec import Struct

from hames.agent.policy import message_limit
from hames.agent.prompt_style import style_of
from hames.agent.session import Session
from hames.base.parsing import regex
from hames.config import UsageError, make_private
from hames.journal import new_id
from hames.models import Image
from hames.wire.encodings import SAMPLE, Reading, read
from hames.wire.messages import Input
from hames.wire.text import encodable, size

_SHOWN_WHOLE, _SHOWN_WHOLE_IF_LEAN = 8000, 3000
_IMAGE = regex(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.S)


class Attachment(Struct, frozen=True, omit_defaults=True):
    """A file by its absolute path, or some text. With `move`, the file is moved, not copied.

    A `pickled` file holds a value of the embedding program's, which only the kernel loads; its
    `text` then describes the value.
    """

    name: str
    path: str | None = None
    text: str | None = None
    move: bool = False
    pickled: bool = False


class Attached(Struct):
    inputs: tuple[Input, ...]
    images: tuple[Image, ...]
    description: str


def store(session: Session, attachments: list[Attachment]) -> Attached:
    """Copy and describe the attachments. It blocks, so call it in a thread."""
    from hames.models import prepare_image

    inputs, images, notes = list[Input](), list[Image](), list[str]()
    names = {part.name for part in session.state.all_inputs}
    about = dict[str, str]()
    starts: dict[str, Reading] = {}
    for attachment in attachments:
        path = _copy_in(session, attachment)
        with path.open("rb") as file:
            start = file.read(12)
        if _IMAGE.match(start) and path.stat().st_size < 50_000_000:
            image, notice = prepare_image(path.read_bytes())
            images.append(image)
            notes.append(f"[The image {attachment.name} is attached. {notice}".strip() + "]")
            continue
        choices = (f"{attachment.name}-{n}" if n > 1 else attachment.name for n in range(1, 10**6))
        names.add(name := next(encodable(choice) for choice in choices if choice not in names))
        relative = str(path.relative_to(session.tree.folder.path))
        if attachment.pickled:
            inputs.append(Input(name, relative, "pickle"))
            about[name] = attachment.text or "a Python value"
            continue
        starts[name] = reading = _read_start(path)
        inputs.append(Input(name, relative, "bytes" if reading.is_binary else "text"))
        if reading.is_guess and not reading.is_binary:
            notes.append(f"[{reading.note(name)} If it is garbled, decode {path} yourself.]")
            warnings.warn(reading.note(name), UnicodeWarning, stacklevel=1)
    room = message_limit(session.settings, session.window) // max(len(inputs), 1)
    if inputs and len(names) > 1 and _as_variable(session):
        notes.append(f"[`context` is a dict with the keys {sorted(names)}.]")
    for part in inputs:
        what = f"`context[{part.name!r}]`" if len(names) > 1 else f"`context` ({part.name})"
        if part.name in about:
            notes.append(f"[{what} is {about[part.name]}]")
        else:
            notes.append(_describe(session, part, starts[part.name], what, room))
    return Attached(tuple(inputs), tuple(images), "\n".join(notes))


def _copy_in(session: Session, attachment: Attachment) -> Path:
    import shutil

    target = make_private(session.tree.folder.files(session.id)) / f"input-{new_id()}"
    try:
        if attachment.path is None:
            target.write_bytes((attachment.text or "").encode(errors="replace"))
            return target
        source = Path(attachment.path)
        limit = session.settings.input_limit
        if source.is_dir():
            raise UsageError(
                f"{source} is a folder. Attach files, or name the folder in the prompt."
            )
        if source.stat().st_size > limit:
            raise UsageError(f"{attachment.name} is over input_limit ({size(limit)}). Raise it.")
        (shutil.move if attachment.move else shutil.copyfile)(source, target)
    except OSError as error:
        target.unlink(missing_ok=True)
        raise UsageError(f"Cannot attach {attachment.name}: {error.strerror or error}.") from None
    return target


def _as_variable(session: Session) -> bool:
    return session.settings.context_variable and session.settings.tools == "ipython"


def _describe(session: Session, part: Input, start: Reading, what: str, room: int) -> str:
    from hames.agent import samples

    path = session.tree.folder.path / part.file
    length = path.stat().st_size
    # The plain tools see as much of their file as the kernel sees of its variable.
    is_preview = session.settings.context_variable
    lean = style_of(session).lean
    room = min(room, _SHOWN_WHOLE_IF_LEAN if lean else _SHOWN_WHOLE) if is_preview else room
    if _as_variable(session):
        kind = "bytes" if part.kind == "bytes" else "a str"
    else:
        what = f"The file {path} ({part.name})"
        kind = "binary" if part.kind == "bytes" else "text"
    if part.kind == "bytes":
        return f"[{what} is {kind}, {size(length)}.]"
    if length <= min(room, SAMPLE):
        text = start.with_plain_line_ends.rstrip("\n")
        return f"[{what} is {kind}. Here is all of it:]\n{text}\n[end of input]"
    if is_preview and lean:
        text = start.with_plain_line_ends
        shown = f"[{what} is {kind} of {size(length)}. It starts:]\n{samples.first_lines(text)}"
        if not _as_variable(session):
            return f"{shown}\n[and goes on]"
        code = samples.code_to_read(text, what.split("`")[1])
        return f"{shown}\n[It goes on. To read all of it, begin your code with:\n{code}]"
    sample = min(room // 3, 1000) if is_preview else room // 2
    head, tail, lines = _head_and_tail(path, start, sample)
    return (
        f"[{what} is {kind} of {size(length)} in {lines:,} lines: too long to show. It starts:]\n"
        f"{head}\n[… and ends:]\n{tail}\n[end of input]"
    )


def _read_start(path: Path) -> Reading:
    with path.open("rb") as file:
        start = file.read(SAMPLE + 1)
    if len(start) > SAMPLE:
        # Stop after a space or the like, which no encoding has in the middle of a character.
        ends = (end for end in range(SAMPLE, 0, -4) if start[end - 1] <= ord(","))
        start = start[: next(ends, SAMPLE)]
    return read(start)


def _head_and_tail(path: Path, start: Reading, sample: int) -> tuple[str, str, int]:
    """The first and last lines, and the number of lines."""
    head = tail = start.with_plain_line_ends
    lines = head.count("\n")
    if path.stat().st_size > SAMPLE:
        with path.open("rb") as file:
            mark = file.read(4) if start.encoding in ("utf_16", "utf_32") else b""
            lines = sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1 << 20), b""))
            file.seek(max(file.tell() - sample * 4, 0) // 4 * 4)
            tail = (mark + file.read()).decode(start.encoding, "replace").replace("\r\n", "\n")
    lines += not tail.endswith("\n")
    head = head[:sample]
    tail = tail[-sample // 2 :].rstrip("\n")
    return head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail, lines  # whole lines
