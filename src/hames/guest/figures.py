"""Sending the model the figures and images that a cell shows."""

import functools
import io
import sys
from collections.abc import Callable
from typing import Any

from hames.guest.link import HostError, link

# By module and class. None of them is imported for this.
_PICTURES = (
    ("matplotlib.figure", "Figure"),
    ("PIL.Image", "Image"),
    ("IPython.core.display", "Image"),
)
_LARGEST = 30_000_000
_sent: set[tuple[int, int]] = set()  # the cell, and the hash of an image that it showed


def show(picture: Any) -> None:
    """Send a picture to the model. A failure adds a note and does not stop the cell."""
    try:
        data = _encoded(picture)
        if (link.cell, hash(data)) in _sent:
            return
        if len(data) > _LARGEST:
            raise ValueError("It is too large. Scale it down.")
        notice = link.ask_now("attach_image", data=data)
    except (HostError, ValueError, OSError) as error:
        note = f"A picture is not shown to you. {error}"
    else:
        _sent.add((link.cell, hash(data)))
        note = f"What this cell showed is attached. {notice}".strip()
    link.note_once(note)


def register(shell: Any) -> None:
    """Have display() show pictures."""
    for module, name in _PICTURES:
        shell.display_formatter.ipython_display_formatter.for_type_by_name(module, name, show)


def show_last_value(value: Any) -> None:
    """Show a cell's last value if it is a picture, or the axes or grid of a plot."""
    if _is_a(value, "matplotlib.axes", "Axes") or _is_a(value, "seaborn.axisgrid", "_BaseGrid"):
        value = value.figure.figure  # the top figure, even for a subfigure
    if any(_is_a(value, *kind) for kind in _PICTURES):
        show(value)
        if _is_a(value, *_PICTURES[0]) and "matplotlib.pyplot" in sys.modules:
            _close(value)


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _encoded(picture: Any) -> bytes:
    if isinstance(picture, bytes):
        return picture
    buffer = io.BytesIO()
    if _is_a(picture, "matplotlib.figure", "Figure"):
        picture.savefig(buffer, format="png", dpi=100, bbox_inches="tight")
    elif _is_a(picture, "PIL.Image", "Image"):
        is_plain = picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        if is_plain:
            picture = picture.copy()
            picture.thumbnail((2000, 2000))
        picture.save(buffer, "PNG" if is_plain else "TIFF")
    elif isinstance(picture.data, bytes):
        return picture.data
    else:
        raise ValueError("Save it to a file, and use await attach_image(path).")
    return buffer.getvalue()


_last_closed: list[Any] = []


def _close(figure: Any) -> None:
    """Close a figure, so that the next plot starts on a new one."""
    sys.modules["matplotlib.pyplot"].close(figure)
    _last_closed[:] = [figure]


def _patch_pyplot(pyplot: Any) -> None:
    """Make pyplot's `show` send figures. A backend would be lost at matplotlib.use("Agg")."""
    plain_savefig = pyplot.savefig

    def show_all(*args: Any, **options: Any) -> None:
        for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
            show(figure)
            _close(figure)

    def savefig(*args: Any, **options: Any) -> Any:
        if _last_closed and not pyplot.get_fignums():  # after show(), it would save a blank
            return _last_closed[0].savefig(*args, **options)
        return plain_savefig(*args, **options)

    pyplot.show = functools.wraps(pyplot.show)(show_all)
    pyplot.savefig = functools.wraps(plain_savefig)(savefig)
    pyplot.Figure.show = _show_method


def _patch_pillow(module: Any) -> None:
    module.Image.show = _show_method


def _show_method(self: Any, *args: Any, **options: Any) -> None:
    show(self)


PATCHES: dict[str, Callable[[Any], None]] = {
    "matplotlib.pyplot": _patch_pyplot,
    "PIL.Image": _patch_pillow,
}
