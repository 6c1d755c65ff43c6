"""Show a small model the working folder, and the start of the files that a request names.

It would otherwise guess at names and columns, where a capable model looks first.
"""

import ast
import builtins
import contextlib
import os
import re
import symtable
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hames.agent import Session, samples
from hames.agent.prompt_style import style_of
from hames.base.parsing import regex
from hames.features.coaching import claims
from hames.wire.encodings import read
from hames.wire.text import encodable, size

_MOST_NAMES = 30
_MOST_FILES = 3
_START = 16_000  # bytes that are read of a file
_WHOLE = 3000  # characters of all the files that are shown whole
_NAME = regex(r"[\w./-]*\w\.\w+")
_IMPORT = regex(r"^(?:from|import) ([\w.]+)", re.M)
_TABLES = (".csv", ".tsv", ".jsonl", ".log")  # these are for code to read, whatever their size
_TEST = regex(r"(^|[/_.])tests?[/_.]")


class Previews(NamedTuple):
    before: str  # the request
    after: str  # a small model follows what it read last


def describe(session: Session, request: str, *, with_listing: bool) -> Previews:
    """Build the previews. It blocks while it reads."""
    parts, sources = [_listing(session)] if with_listing else [], []
    files = _named_files(session, request)
    for name in files:
        with contextlib.suppress(OSError):
            text, is_whole = _start_of(session.cwd / name, name, _WHOLE // len(files))
            parts.append(text)
            sources += [name] if is_whole and not _TEST.search(name) else []
    after = ""
    if len(sources) == 1 and claims.asks_for_a_change(request):
        after = _how_to_change(session, sources[0])
    return Previews(encodable("\n\n".join(filter(None, parts))), encodable(after))


def _named_files(session: Session, request: str) -> list[str]:
    """The files that the request names, and the project's modules that a named test imports."""
    found: dict[str, None] = {}
    for name in _NAME.findall(request[:5000]):
        if _may_show(session, session.cwd / name):
            found[name] = None
            found |= dict.fromkeys(_imported(session, name) if _TEST.search(name) else ())
    return list(found)[:_MOST_FILES]


def _imported(session: Session, name: str) -> Iterator[str]:
    with contextlib.suppress(OSError), (session.cwd / name).open("rb") as file:
        for module in _IMPORT.findall(read(file.read(_START)).text):
            path = module.strip(".").replace(".", "/") + ".py"
            places = (path, f"src/{path}", os.path.join(os.path.dirname(name), path))
            yield from (each for each in places if _may_show(session, session.cwd / each))


def _how_to_change(session: Session, name: str) -> str:
    is_kernel = session.settings.tools == "ipython"
    if not style_of(session).as_text:
        form = "a call"
    else:
        form = "a python block" if is_kernel else "a bash block"
    if is_kernel:
        return f'Reply with only {form}: edit("{name}", wrong line, right line)'
    return f"Reply with only {form} that replaces the wrong line of {name}."


def _may_show(session: Session, path: Path) -> bool:
    with contextlib.suppress(OSError, RuntimeError):
        hidden = any(
            part.startswith(".") and part != "." for part in path.parts[len(session.cwd.parts) :]
        )
        return not hidden and path.is_file() and session.tree.may_show(path, session.cwd)
    return False


def _listing(session: Session) -> str:
    with contextlib.suppress(OSError), os.scandir(session.cwd) as entries:
        names = sorted(
            entry.name + "/" * entry.is_dir(follow_symlinks=False)
            for entry in entries
            if not entry.name.startswith((".", "__"))
        )
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        return f"Files here: {', '.join(names[:_MOST_NAMES])}{more}" if names else ""
    return ""


def _start_of(path: Path, name: str, room: int) -> tuple[str, bool]:
    """The text to show, and whether it has the whole file."""
    length = path.stat().st_size
    with path.open("rb") as file:
        reading = read(file.read(_START))
    if reading.is_binary:
        return f"{name} is binary, {size(length)}.", False
    text = reading.with_plain_line_ends.rstrip()
    if length <= room and path.suffix.lower() not in _TABLES:
        fault = _fault_in(text) if path.suffix == ".py" else ""
        return f"{name} holds:\n{text}" + (f"\n\n{name} {fault}" if fault else ""), True
    shown = f"{name} ({size(length)}) starts:\n{samples.first_lines(text)}"
    if (separator := samples.separator_of(text)) not in (None, ","):
        shown += f"\nRead it with sep={separator!r}."
    return shown, False


def _fault_in(source: str) -> str:
    """Describe a syntax error or undefined names, without running the source."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = symtable.symtable(source, "", "exec")
            tree = ast.parse(source)
    except SyntaxError as error:
        return f"has a syntax error, {error.msg}, in this line:\n{(error.text or '').strip()}"
    except (ValueError, RecursionError, MemoryError):
        return ""
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree)):
        return ""
    names = list(_global_names(module))
    bound = {each.get_name() for each in names if each.is_assigned() or each.is_imported()}
    missing = {each.get_name() for each in names} - bound - set(dir(builtins))
    listed = ", ".join(sorted(name for name in missing if not name.startswith("__")))
    return f"uses {listed}, but never imports or defines it." if listed else ""


def _global_names(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from (each for each in table.get_symbols() if each.is_global())
    for child in table.get_children():
        yield from _global_names(child)
