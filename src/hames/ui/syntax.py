"""Tokenise code for syntax highlighting, in the terminal and in HTML."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from pygments.lexers import get_lexer_by_name
from pygments.lexers._mapping import LEXERS

T = TypeVar("T")


def tokens(code: str, language: str, roles: Mapping[Any, T]) -> Iterator[tuple[T | None, str]]:
    """Split `code` into (role, text) pairs.

    `roles` maps Pygments token types and their subtypes.
    """
    if language == "python" and code.startswith("%%bash"):
        language = "bash"
    if not (lexer := _lexer(language.lower())):
        yield None, code
        return
    left = len(code)
    for _, kind, text in lexer.get_tokens_unprocessed(code + "\n"):  # many rules need the line end
        while kind is not None and kind not in roles:
            kind = kind.parent
        if left > 0:
            yield roles.get(kind), text[:left]
        left -= len(text)


@lru_cache(64)
def _lexer(language: str) -> Any:
    """Find a built-in Pygments lexer. An unknown name would search every installed package."""
    known = any(language in entry[2] for entry in LEXERS.values())
    return get_lexer_by_name(language) if known else None
