"""Extra help that the kernel gives only to small models."""

import ast
import os
import re
import sys
import traceback
import warnings
from pathlib import Path

from hames.base.parsing import parse_python
from hames.guest.link import link

_LONGEST_MESSAGE = 300


def reindented(text: str, old: str, new: str) -> tuple[str, str]:
    """Correct an edit whose `old` matches one place except for indentation and quote style."""
    lines = [re.sub("['\"]", "['\"]", re.escape(line.strip())) for line in old.strip().split("\n")]
    found = list(re.finditer(r"[ \t]*\r?\n[ \t]*".join(lines), text)) if old.strip() else []
    if len(found) != 1:
        return old, new
    [match] = found
    margin = _indent(text[text.rfind("\n", 0, match.start()) + 1 :])
    theirs, given = match[0].replace("\r\n", "\n").split("\n"), old.strip().split("\n")
    # The later lines show how far the model's indents are off. The first is often left bare.
    later = [(a, b) for a, b in zip(theirs[1:], given[1:], strict=True) if b.strip()]
    have, want = (_indent(later[0][1]), _indent(later[0][0])) if later else (_indent(old), margin)
    first, *rest = new.strip().split("\n")
    shift = len(want) - len(have)
    rest = [(want[:shift] + line if shift >= 0 else line[-shift:]) if line else "" for line in rest]
    return "\n".join(theirs), "\n".join([first, *rest])


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def after_change(file: Path) -> None:
    """Make the next import reload the project's modules, and report any syntax error."""
    if file.suffix != ".py":
        return
    project = link.setup.cwd + os.sep
    for name, module in list(sys.modules.items()):
        path = str(getattr(module, "__dict__", {}).get("__file__"))
        is_runtime = name.partition(".")[0] in ("hames", "__main__") or "-packages/" in path
        if path.startswith(project) and path.endswith(".py") and not is_runtime:
            del sys.modules[name]
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(file.read_bytes())
    except SyntaxError as error:
        line = (error.text or "").strip()
        link.notes.append(f"{file} now has a syntax error, {error.msg}, in this line: {line}")
    except (OSError, ValueError, RecursionError):
        pass
    else:
        link.notes.append(f"{file} is changed. If that was all, give your final answer.")


def only_defined(code: str) -> str | None:
    """Return a note if the cell defines functions and does nothing else."""
    body = module.body if (module := parse_python(code)) else []
    names = [node.name for node in body if isinstance(node, ast.FunctionDef)]
    if not names or not all(
        isinstance(n, ast.FunctionDef | ast.Import | ast.ImportFrom) for n in body
    ):
        return None
    return (
        f"That only defined {names[0]} here. No file has changed, and nothing was printed. "
        "Call it in print(), or change a file with edit(path, old text, new text)."
    )


def short_traceback(error: BaseException) -> str:
    """Format an error with only the model's own frames, leaving out those of libraries."""
    frames = traceback.extract_tb(error.__traceback__)
    project = link.setup.cwd + os.sep
    own = [
        f"In {os.path.relpath(frame.filename)}: {frame.line}\n"
        if frame.filename.startswith(project)
        else f"In: {frame.line}\n"
        for frame in frames
        if frame.filename.startswith(("<cell", project)) and "-packages/" not in frame.filename
    ]
    text = "".join(traceback.format_exception_only(error)).strip()
    text = text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}…"
    return "".join([*own[-2:], text, "\n"])
