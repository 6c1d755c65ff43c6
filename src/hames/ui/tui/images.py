"""The images in a prompt. Each stands there as a label: for a dropped file, or the clipboard's."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from hames.agent import Attachment
from hames.config import Home, UsageError, make_private
from hames.journal import new_id

LABEL = re.compile(r"\[(image-\d+): [^\]\n]+\]")
SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def dropped(text: str) -> list[str]:
    """The files that a paste names, if it is nothing but whole paths of images."""
    text = text.strip()
    if len(text) > 4000 or not text.rstrip("'\"").lower().endswith(SUFFIXES):
        return []
    readings = [text.splitlines()]
    with contextlib.suppress(ValueError):  # terminals quote a dropped path, each in its own way
        readings.append(shlex.split(text))
    for words in readings:
        paths = [_path(word) for word in words]
        if all(map(_is_image, paths)):
            return paths
    return []


def _path(word: str) -> str:
    is_url = word.startswith("file:///")
    return unquote(word.removeprefix("file://")) if is_url else os.path.expanduser(word)


def _is_image(path: str) -> bool:
    return os.path.isabs(path) and path.lower().endswith(SUFFIXES) and os.path.isfile(path)


@contextlib.contextmanager
def attached(
    text: str, images: Mapping[str, str | bytes], home: Home
) -> Iterator[list[Attachment]]:
    """Yield the attachments for the labels in `text`. `images` has a path or a PNG for each."""
    found = []
    with contextlib.ExitStack() as spooled:
        for label, name in {each[0]: each[1] for each in LABEL.finditer(text)}.items():
            if (image := images.get(label)) is None:
                raise UsageError(
                    f"{name} was pasted in an earlier run. To send it, paste it again."
                )
            if isinstance(image, str):
                found.append(Attachment(f"{name} ({image})", image))
                continue
            path = make_private(home.cache) / f"input-{new_id()}"  # cells can write /tmp
            spooled.callback(path.unlink, missing_ok=True)
            path.write_bytes(image)
            found.append(Attachment(name, str(path)))
        yield found
