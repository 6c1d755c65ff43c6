"""Show a cell's error as a plain traceback, without the kernel's own frames."""

import asyncio
import contextlib
import os
import sys
import traceback

from hames.guest import forgiving
from hames.guest.link import link

_RUNTIME = (
    os.path.dirname(os.path.dirname(__file__)),
    os.path.dirname(asyncio.__file__),
    os.path.join(os.path.dirname(os.__file__), "codeop.py"),  # IPython compiles through it
    "<decorator-gen",
)


def show_error(error: BaseException) -> None:
    """Print an error straight to descriptor 1, since the cell may be capturing sys.stdout."""
    if isinstance(error, getattr(sys.modules.get("IPython.core.error"), "UsageError", ())):
        text = f"UsageError: {error}\n"
    elif link.lean:
        text = forgiving.short_traceback(error)
    else:
        report = traceback.TracebackException.from_exception(error)
        _hide_frames(report, (*_RUNTIME, *getattr(sys.modules.get("IPython"), "__path__", ())))
        text = "".join(report.format())
        text = text.replace("asyncio.exceptions.", "").replace("hames.guest.link.", "")
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    with contextlib.suppress(OSError), open(1, "wb", closefd=False) as out:
        out.write(text.encode(errors="backslashreplace"))


def _hide_frames(report: traceback.TracebackException, paths: tuple[str, ...]) -> None:
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(paths)]
    for linked in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if linked:
            _hide_frames(linked, paths)
