"""Tell an import that a cell needs from a library's probe for an optional package."""

import ast
import functools
import linecache
from collections.abc import Iterator
from types import FrameType

_CAUGHT = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


def is_needed(frame: FrameType) -> bool:
    """Whether the import would fail the cell, or the loading of a value, if it found nothing.

    `frame` called the finder. A `try` in the cell itself does not count: the model wants the
    package, and only doubts that it is there.
    """
    if frame.f_back and frame.f_back.f_code.co_name != "_find_and_load_unlocked":
        return False
    for caller in callers(frame):
        module = caller.f_globals.get("__name__") or ""
        function = caller.f_code.co_name
        if module == "__main__" or module.startswith("hames.guest."):
            return True
        if (module, function) == ("importlib.util", "find_spec"):  # it imports a module's parents
            return False
        if function == "import_optional_dependency":  # pandas uses it for required imports too
            return bool(caller.f_locals.get("errors") == "raise")
        if any(caller.f_lineno in lines for lines in _guarded_lines(caller.f_code.co_filename)):
            return False
    return True


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@functools.lru_cache(maxsize=256)
def _guarded_lines(filename: str) -> list[range]:
    """Return the lines of a file on which a failed import is caught and not re-raised."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return []
    return [
        range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
        for node in ast.walk(tree)
        if isinstance(node, ast.Try | ast.With) and _swallows_import_error(node)
    ]


def _swallows_import_error(node: ast.Try | ast.With) -> bool:
    if isinstance(node, ast.With):
        return any({"suppress"} & (n := _names(item)) and n & _CAUGHT for item in node.items)
    handler = next((h for h in node.handlers if not h.type or _names(h.type) & _CAUGHT), None)
    return bool(handler and not isinstance(handler.body[-1], ast.Raise))


def _names(node: ast.AST) -> set[str]:
    return {getattr(each, "id", "") or getattr(each, "attr", "") for each in ast.walk(node)}
