"""Have the user edit a text in their own editor."""

import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from hames.config import HamesError, Home, make_private
from hames.wire.encodings import decode

_CANNOT_RUN = (126, 127)  # the shell's exit statuses


def edited(home: Home, env: Mapping[str, str], text: str, name: str) -> str:
    """Open `text` as a file called `name`, and return what is saved."""
    editor = env.get("VISUAL") or env.get("EDITOR") or "vi"
    try:
        # Cells can write to the system's temporary folder.
        with tempfile.TemporaryDirectory(dir=make_private(home.cache)) as folder:
            path = Path(folder, name)
            path.write_text(text, "utf-8")
            code = subprocess.call(["/bin/sh", "-c", f'{editor} "$1"', "sh", path], env=env)
            if not code:
                return decode(path.read_bytes(), path).rstrip("\n")
    except OSError as error:
        raise HamesError(f"Cannot edit the text in {home.cache}: {error.strerror}.") from None
    if code in _CANNOT_RUN:
        raise HamesError(f"Cannot run the editor `{editor}`. Set $VISUAL or $EDITOR.")
    raise HamesError(f"The editor `{editor}` ended with status {code}, so the edit is not used.")
