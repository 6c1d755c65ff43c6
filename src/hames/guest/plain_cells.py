"""Tell the cells that can run before IPython is loaded.

Such a cell cannot notice that IPython is missing. Nor can it change the interpreter in a way that
would disturb a later load, as a mock, a new import path or a busy thread would. In doubt, a cell is
not plain.
"""

import ast
import builtins
import keyword
import sys
from collections.abc import Container

from hames.base.parsing import all_nodes
from hames.guest import origins
from hames.guest.api.skills import bound

# Any other library may look for IPython as it is imported.
PLAIN_MODULES = sys.stdlib_module_names - {
    *("__future__", "bdb", "pdb"),  # IPython keeps such imports for later cells; it knows `quit`
    *("importlib", "logging"),  # it imports their submodules, which a cell then need not
    *("builtins", "ctypes", "gc", "resource", "site", "sys", "unittest"),  # they change Python
    *("_thread", "concurrent", "signal", "threading"),  # they could stall the load, or cut it off
    *("cProfile", "profile", "trace", "tracemalloc"),  # they would measure it
    *("code", "doctest", "runpy"),  # they run code that the cell does not show
}
# The same dangers, without an import.
_NAMES = {
    *("display", "get_ipython"),
    *("__builtins__", "delattr", "setattr", "sys"),
    *("run_in_executor", "to_thread"),
    *("__import__", "eval", "exec", "skills"),
}


def is_plain(code: str, cell: ast.Module, namespace: Container[str]) -> bool:
    if "import" in code and origins.imported_by(cell) - PLAIN_MODULES:
        return False
    return not (_may_be_magic(code, cell, namespace) or any(map(_is_doubtful, all_nodes(cell))))


def _may_be_magic(code: str, cell: ast.Module, namespace: Container[str]) -> bool:
    """A magic needs no `%`, and `ls -l` is valid Python."""
    word = "".join(code.split(maxsplit=1)[:1])
    is_known = word in namespace or word in vars(builtins) or keyword.iskeyword(word)
    return word.isidentifier() and not is_known and not isinstance(cell.body[0], ast.Assign)


def _is_doubtful(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _NAMES or node.id in bound()
    if isinstance(node, ast.Attribute):
        may_patch = not isinstance(node.ctx, ast.Load) and getattr(node.value, "id", "") != "self"
        return may_patch or node.attr in _NAMES
    return False
