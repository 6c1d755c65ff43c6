"""What the model is told beside a traceback, and by help()."""

import inspect
import os
import re
import sys
import traceback
from typing import Any

from hames.guest import api, packages
from hames.guest.link import link
from hames.wire.text import one_line

_NAMES = sorted([*api.__all__, *api.COMMON_WORDS])
_UNAWAITED = r"'coroutine'|(not|found) coroutine"


def hint(error: BaseException) -> str | None:
    match error:
        case ImportError():
            return packages.advice(error)
        case NameError(name=name) if name in api.stored.list():
            return f"{name} was moved to disk. stored.load({name!r}) brings it back."
        case NameError(name=name) if name in link.setup.without:
            return f"{name} is switched off in this session."
        case NameError(name=name) if statement := packages.import_for(name):
            return f"If you mean the package, start the cell with `{statement}`."
        case NameError(name=name) if name in sys.stdlib_module_names:
            return f"If you mean the module, start the cell with `import {name}`."
        case SyntaxError() if "'await' outside" in str(error):
            return "Only a cell's top level and `async def` can await; %time and its like cannot."
        case RuntimeError() if re.search("loop is (already )?running", str(error)):
            return "A cell is inside an event loop already. Use `await` at its top level."
        case FileNotFoundError() if not os.stat(".").st_nlink:
            return f"The current folder was deleted. Go back with os.chdir({link.setup.cwd!r})."
        case OSError() if advice := _about_input(error):
            return advice
        case KeyError() if columns := _columns(error):
            return f"The table's columns are: {one_line(columns, 500)}"
        case MemoryError():
            return "Memory ran out. The user's kernel_memory setting may cap it: work in pieces."
        case TypeError() | AttributeError() if re.search(_UNAWAITED, str(error)):
            return "A call lacks its `await`."
    return None


def _about_input(error: OSError) -> str | None:
    if not (link.setup.inputs and isinstance(error.filename, str)):
        return None
    if "\n" in error.filename:
        return "That is the text itself, not a path. To use it as a file: io.StringIO(text)."
    if isinstance(error, FileNotFoundError) and link.lean:
        return "The attached input is no file. It is in the variable `context`."
    return None


def _columns(error: KeyError) -> str:
    """List the columns of the data frame that raised `error`."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        table = frame.f_locals.get("self")
        if type(table).__name__ == "DataFrame":
            return ", ".join(map(repr, list(getattr(table, "columns", ()))[:100]))
    return ""


def help(thing: Any = None) -> None:
    """help(x) explains x. help() lists the names that are ready in this kernel."""
    if thing is None:
        names = [name for name in _NAMES if name not in link.setup.without]
        print("Ready here: context, " + ", ".join([*names, *link.setup.functions]) + ".")
        print("help(name) explains each.")
        return
    if isinstance(thing, str) and thing in _NAMES:
        thing = getattr(api, thing)
    if isinstance(thing, str) and not thing.replace(".", "").isidentifier():
        print(f"A str of {len(thing):,} characters. Slice it, or search it with re.")
    elif (getattr(thing, "__module__", None) or "").startswith("hames."):
        if inspect.isroutine(thing):
            kind = "async " if inspect.iscoroutinefunction(thing) else ""
            print(f"{kind}{thing.__name__}{_signature(thing)}")
        print(inspect.getdoc(thing) or inspect.getdoc(getattr(thing, "__self__", thing)))
    else:
        import pydoc

        print(pydoc.plain(pydoc.render_doc(thing, "%s")))


def _signature(function: Any) -> inspect.Signature:
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return signature.replace(parameters=bare, return_annotation=signature.empty)
