"""The desktop's clipboard. Both functions block."""

import io
import shutil
import subprocess
import sys
from collections.abc import Mapping

from hames.config import UsageError

_TOOLS = {"WAYLAND_DISPLAY": ["wl-copy"], "DISPLAY": ["xclip", "-selection", "clipboard"]}
_INSTEAD = "Drop the image's file on the terminal, or paste its path."


def copy(text: str, env: Mapping[str, str]) -> None:
    tools = [["pbcopy"]] if sys.platform == "darwin" else []
    tools += [tool for variable, tool in _TOOLS.items() if env.get(variable)]
    if tool := next((tool for tool in tools if shutil.which(tool[0])), None):
        quiet = subprocess.DEVNULL
        subprocess.run(tool, input=text.encode(), stdout=quiet, stderr=quiet, check=False)


def image(env: Mapping[str, str]) -> tuple[bytes, str]:
    """Return the clipboard's image as PNG, and its size in words."""
    from PIL import Image, ImageGrab

    if sys.platform != "darwin" and not any(map(env.get, _TOOLS)):
        raise UsageError(f"There is no clipboard here, as over ssh. {_INSTEAD}")
    try:
        found = ImageGrab.grabclipboard()
        if not isinstance(found, Image.Image):
            raise UsageError("The clipboard holds no image. Your terminal's own key pastes text.")
        found.convert("RGBA").save(png := io.BytesIO(), "PNG", compress_level=1)
    except NotImplementedError:
        raise UsageError(f"Reading the clipboard needs wl-paste or xclip. {_INSTEAD}") from None
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"Cannot read an image from the clipboard ({error}). {_INSTEAD}") from None
    return png.getvalue(), f"{found.width}x{found.height}"
