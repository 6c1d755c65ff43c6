"""Parse source that may not be valid, and compile patterns only when they are needed."""

import ast
import re
import warnings
from typing import Any, AnyStr, cast


def parse_python(source: str | bytes) -> ast.Module | None:
    """Return None if this Python cannot parse it. It warns of nothing, such as a bad escape."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def all_nodes(tree: ast.AST) -> list[ast.AST]:
    """As `list(ast.walk(tree))`, in a third of the time. Every cell is walked."""
    nodes = [tree]
    for node in nodes:
        for name in node._fields:
            value = getattr(node, name, None)
            if isinstance(value, ast.AST):
                nodes.append(value)
            elif isinstance(value, list):
                nodes += [item for item in value if isinstance(item, ast.AST)]
    return nodes


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, on first use. A run needs few of its patterns, and they slow its start."""
    return cast(re.Pattern[AnyStr], _Uncompiled(pattern, flags))


class _Uncompiled:
    def __init__(self, pattern: Any, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)
        return value
