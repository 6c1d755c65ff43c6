"""Have the user edit a text in their own editor."""

import os
import subprocess
import tempfile
from pathlib import Path

from hames.config import HamesError, Home, make_private
from hames.wire.encodings import decode


def edited(home: Home, text: str, name: str) -> str:
    """Open `text` as a file called `name`, and return what is saved."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory(
        dir=make_private(home.cache)
    ) as folder:  # cells can write /tmp
        path = Path(folder, name)
        path.write_text(f"{text}\n", "utf-8")
        if code := subprocess.call(["/bin/sh", "-c", f'{editor} "$1"', "sh", path]):
            raise HamesError(
                f"The editor `{editor}` ended with status {code}, so nothing was sent."
            )
        return decode(path.read_bytes(), path).strip() if path.exists() else ""
