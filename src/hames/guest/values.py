"""Values that travel between kernels, as files that the host names but never opens."""

import hashlib
import io
import json
import os
import pickle
from pathlib import Path
from typing import Any

from hames.guest.link import HostError, link
from hames.guest.pickling import Portable
from hames.wire.encodings import SAMPLE, read
from hames.wire.messages import Answer, Input
from hames.wire.text import one_line


def export(value: Any, *, as_json: bool = False) -> str:
    """Write `value` where the tree can read it. Equal values share one file."""
    try:
        data = json.dumps(value).encode() if as_json else _pickled(value)
    except Exception as error:
        raise ValueError(
            f"This value cannot be {'JSON' if as_json else 'pickled'}: {one_line(str(error), 200)}."
            " Pass plain data: read a file or a generator into a str or a list first."
        ) from None
    name = f"{hashlib.sha256(data).hexdigest()[:24]}.{'json' if as_json else 'pickle'}"
    path = Path(link.setup.scratch, "values", name)
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        draft.write_bytes(data)
        draft.replace(path)
    return str(path.relative_to(link.setup.tree))


def _pickled(value: Any) -> bytes:
    Portable(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def describe(value: Any) -> str:
    """Describe a value's type, size and beginning, for a prompt."""
    import reprlib

    short = reprlib.Repr()
    short.maxstring, short.maxother, short.maxlevel = 300, 300, 3
    sized = isinstance(value, str | bytes | list | tuple | dict | set)
    length = f" of length {len(value):,}" if sized else ""
    return f"a {type(value).__name__}{length}: {one_line(short.repr(value), 600)}"


def load_answer(answer: Answer, *, may_run_code: bool) -> Any:
    if not answer.file:
        return answer.data
    data = Path(link.setup.tree, answer.file).read_bytes()
    if answer.file.endswith(".json"):
        return json.loads(data)
    if not may_run_code:  # unpickling would give a read-only child this kernel's rights
        raise HostError("A read-only child can answer only with JSON data.")
    return pickle.loads(data)


def load_context(inputs: list[Input]) -> Any:
    values = {part.name: _load(part) for part in inputs}
    return values if len(values) > 1 else next(iter(values.values()), "")


def _load(part: Input) -> Any:
    data = Path(link.setup.tree, part.file).read_bytes()
    if part.kind == "pickle":
        return pickle.loads(data)
    if part.kind == "bytes":
        return data
    reading = read(data)
    if reading.is_guess and len(data) > SAMPLE:  # the host saw only its start
        link.notes.append(reading.note(part.name))
    return reading.with_plain_line_ends
