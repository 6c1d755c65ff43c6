"""Rewrite a cell's needless and missing `await`s into calls of `awaiting`.

Correct code means what it did. An `await` that would raise TypeError gives the value instead. A
call that lacks its `await` is finished on the spot if its value is dropped or plainly used, and is
otherwise watched until the cell ends.
"""

import ast
import inspect
from collections.abc import Container, Mapping
from typing import Any

from hames.base.parsing import all_nodes

HELPERS = "__awaiting__"  # the name under which a cell finds `awaiting`

_METHODS = {"result", "send", "status", "stop", "diff", "merge"}  # of a child's handle
_TAKES_ONE = {"create_task", "ensure_future", "wait_for", "shield"}
_SCHEDULES = _TAKES_ONE | {"gather", "wait", "as_completed", "TaskGroup", "run_until_complete"}
_SCHEDULES |= {"run_coroutine_threadsafe"}
_READS = {"print", "len", "str", "int", "float", "repr", "sorted", "sum", "loads", "join", "write"}
_READS |= {"findall", "search", "match", "sub", "write_text", "enumerate", "display", "pprint"}
_USES = (ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Compare, ast.FormattedValue)
_USES_TOO = (ast.If, ast.While, ast.Assert, ast.For, ast.comprehension)
_HOLDS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp)
_STORES = (ast.Assign, ast.AnnAssign, ast.NamedExpr, ast.AugAssign)
_CANNOT_AWAIT = (ast.FunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp, ast.arguments)

_async_names: set[str] = set()  # of the functions and methods that cells have defined


def adapt(
    cell: ast.Module, api: Container[str], namespace: Mapping[str, Any], *, is_module: bool = False
) -> bool:
    """Rewrite `cell` in place. Returns whether it awaits anything later than it calls it.

    A module's top level cannot await, as a cell's can.
    """
    nodes = all_nodes(cell)
    _async_names.update(node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    awaits = [node for node in nodes if isinstance(node, ast.Await)]
    schedules = any(_name(call.func) in _SCHEDULES for call in calls)
    schedules |= any(not isinstance(each.value, ast.Call) for each in awaits)
    awaited = {each.value for each in awaits}
    if suspects := [c for c in calls if c not in awaited and _may_be_async(c, api, namespace)]:
        parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        plans = [
            (call, _use(call, parents, schedules), _can_await(call, parents, not is_module))
            for call in suspects
            if not isinstance(parents[call], ast.withitem)
        ]
        for call, use, can_await in plans:
            _replace(parents[call], call, _settled(call, use, can_await))
    allow_needless_awaits(nodes)
    return schedules


def allow_needless_awaits(nodes: list[ast.AST]) -> None:
    for node in nodes:
        if isinstance(node, ast.Await):
            helper = "awaitable" if isinstance(node.value, ast.Call) else "again"
            node.value = _helper(helper, node.value)
    for node in nodes:
        if isinstance(node, ast.Call):
            _accept_values(node)


def _name(function: ast.expr) -> str:
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _may_be_async(call: ast.Call, api: Container[str], namespace: Mapping[str, Any]) -> bool:
    root = call.func
    while isinstance(root, ast.Attribute):
        root = root.value
    name = _name(call.func)
    first = getattr(root, "id", "")
    if first in api or name in _async_names or (first, name) == ("asyncio", "sleep"):
        return True
    if isinstance(call.func, ast.Attribute):
        return name in _METHODS
    value = namespace.get(name)
    return inspect.isfunction(value) and inspect.iscoroutinefunction(value)


def _use(call: ast.Call, parents: dict[ast.AST, ast.AST], schedules: bool) -> str:
    """Classify the call's value as "dropped", "used" or "stored", or "" if that is unknown."""
    parent = parents[call]
    if isinstance(parent, ast.Attribute) and parent.attr in ("close", "send", "__await__"):
        return "" if parent.attr != "send" else "stored"  # it may mean the coroutine's own
    if isinstance(parent, _USES + _USES_TOO):
        return "used"
    node: ast.AST = call
    while isinstance(parent, (*_HOLDS, ast.IfExp, ast.BoolOp, ast.keyword)):
        node = parent
        parent = parents[parent]
    if isinstance(parent, ast.Expr):
        is_shown = parents[parent].body[-1] is parent and parents[parent] not in parents  # type: ignore[attr-defined]
        return "used" if is_shown and node is call else "dropped"
    taker = _name(parent.func) if isinstance(parent, ast.Call) else ""
    if taker in _READS and not (schedules and node is not call):
        return "used"
    if not schedules and (isinstance(parent, _STORES) or taker == "append"):
        return "stored"
    return ""


def _can_await(node: ast.AST, parents: dict[ast.AST, ast.AST], at_top: bool) -> bool:
    while parent := parents.get(node):
        if isinstance(parent, ast.AsyncFunctionDef):
            return node in parent.body
        if isinstance(parent, _CANNOT_AWAIT):
            return False
        node = parent
    return at_top


def _settled(call: ast.Call, use: str, can_await: bool) -> ast.expr:
    if not use:
        return _helper("later", call)
    how = ast.copy_location(ast.Constant(use), call)
    if can_await:
        return ast.copy_location(ast.Await(_helper("settle", call, how)), call)
    return _helper("settle_now", call, how)


def _accept_values(call: ast.Call) -> None:
    """Let asyncio's functions take finished values too."""
    if getattr(getattr(call.func, "value", None), "id", "") != "asyncio":
        return
    if _name(call.func) == "gather":
        for index, each in enumerate(call.args):
            if isinstance(each, ast.Starred):
                each.value = _helper("all_for_gather", each.value)
            else:
                call.args[index] = _helper("for_gather", each)
    elif _name(call.func) in _TAKES_ONE and call.args and not isinstance(call.args[0], ast.Starred):
        call.args[0] = _helper("for_asyncio", call.args[0])


def _helper(name: str, value: ast.expr, *more: ast.expr) -> ast.expr:
    module = ast.copy_location(ast.Name(HELPERS, ast.Load()), value)
    function = ast.copy_location(ast.Attribute(module, name, ast.Load()), value)
    return ast.copy_location(ast.Call(function, [value, *more], []), value)


def _replace(parent: ast.AST, old: ast.AST, new: ast.AST) -> None:
    for field, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, field, new)
        elif isinstance(value, list) and old in value:
            value[value.index(old)] = new
