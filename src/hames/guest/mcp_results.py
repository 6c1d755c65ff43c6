"""Turn an MCP tool's result into a value for the cell, and show the model what that leaves out.

A result is whatever JSON object the server sent. The tool has acted, so no part of it may be lost.
"""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from hames.guest import figures
from hames.guest.link import link
from hames.wire.text import clip, did_you_mean, one_line

_KNOWN_KEYS = ("content", "structuredContent", "isError", "resultType", "_meta")
_TEXT_LIMIT = 4000
_MOST_KEPT = 100
_MOST_NOTES = 5  # in one cell
_NOTE_START = "Beside the value that it returned,"
_MORE_NOTES = "More calls gave something beside their value. See mcp.results."


class Results(dict[int, dict[str, Any]]):
    """The latest results that held more than their value or error showed, whole and by number."""

    def __repr__(self) -> str:
        numbers = f"{min(self)} to {max(self)}" if self else "none yet"
        return f"<whole results of MCP calls, by number: {numbers}>"

    def value_of(self, result: dict[str, Any], tool: str) -> Any:
        """Return the structured data if there is any, and otherwise the content."""
        parts, data, others = _parts(result), result.get("structuredContent"), _others(result)
        if data is None and others and not parts:
            return others
        if data is None:
            value, rest = text_or_parts(parts), []
        else:
            value = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
            known = set(_leaves(data))
            rest = [_describe(part) for part in parts if not _repeats(part, known)]
        if rest := rest + ([_json(others)] if others else []):
            self._note(tool, "\n".join(rest), self._keep(result))
        return value

    def error_of(self, result: dict[str, Any]) -> str:
        parts = _parts(result)
        pieces = list(map(_describe, parts))
        said = {leaf for part in parts for leaf in _leaves_of_text(part)}
        for data in (result.get("structuredContent"), _others(result)):
            if not set(_leaves(data)) <= said:
                pieces.append(_json(data))
        text = "\n".join(pieces) or "(no reason given)"
        if len(text) <= _TEXT_LIMIT and all(map(_is_text, parts)):
            return text
        return f"{clip(text, _TEXT_LIMIT)}\nThe whole result is {self._keep(result)}."

    def _keep(self, result: dict[str, Any]) -> str:
        self[number := max(self, default=0) + 1] = result
        self.pop(number - _MOST_KEPT, None)
        return f"mcp.results[{number}]"

    def _note(self, tool: str, text: str, where: str) -> None:
        note = f"{_NOTE_START} {tool} gave this (whole in {where}): {clip(text, _TEXT_LIMIT)}"
        if sum(each.startswith(_NOTE_START) for each in link.notes) < _MOST_NOTES:
            link.notes.append(note)
        else:
            link.note_once(_MORE_NOTES)


def text_or_parts(parts: list[dict[str, Any]]) -> str | list[dict[str, Any]]:
    return "\n".join(part["text"] for part in parts) if all(map(_is_text, parts)) else parts


def show_images(result: dict[str, Any]) -> None:
    for part in _parts(result):
        inner = part["resource"] if isinstance(part.get("resource"), dict) else part
        if part.get("type") == "image" or str(inner.get("mimeType")).startswith("image/"):
            with contextlib.suppress(KeyError, TypeError, ValueError):  # a link has no data
                figures.show(base64.b64decode(inner.get("data") or inner["blob"]))


def hint(tool: str, arguments: dict[str, Any], tools: list[dict[str, Any]]) -> str:
    """Give a failed call the list of tools, or the tool's schema, if the call did not fit it."""
    schemas = {each["name"]: each["inputSchema"] for each in tools}
    if tool not in schemas:
        names = one_line(", ".join(schemas), 1000)
        return f"\nIts tools are: {names}.{did_you_mean(tool, list(schemas))}"
    schema = schemas[tool]
    with contextlib.suppress(AttributeError, TypeError):  # an odd schema is shown
        needed, known = (set(schema.get(key) or ()) for key in ("required", "properties"))
        if needed <= set(arguments) <= known:
            return ""
    return f"\nIts inputSchema: {clip(_json(schema), 2000)}"


def _parts(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the content as a list of dicts, also where the server sent a string or one dict."""
    content = result.get("content")
    return [
        {key: value for key, value in part.items() if value is not None}
        if isinstance(part, dict)
        else {"type": "text", "text": part if isinstance(part, str) else _json(part)}
        for part in (content if isinstance(content, list) else [content])
        if part is not None
    ]


def _others(result: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in result.items() if k not in _KNOWN_KEYS and v is not None}


def _is_text(part: dict[str, Any]) -> bool:
    return part.get("type", "text") == "text" and isinstance(part.get("text"), str)


def _describe(part: dict[str, Any]) -> str:
    return str(part["text"]) if _is_text(part) else _json(_without_binary(part))


def _without_binary(part: dict[str, Any]) -> dict[str, Any]:
    shown = dict(part)
    for key, value in part.items():
        if isinstance(value, dict):
            shown[key] = _without_binary(value)
        elif key in ("data", "blob") and isinstance(value, str) and "mimeType" in part:
            shown[key] = f"({len(value):,} characters of base64)"
    return shown


def _repeats(part: dict[str, Any], known: set[object]) -> bool:
    """Whether a part only repeats the structured data, as the specification asks servers to do."""
    if _is_text(part):
        return not part["text"].strip() or part["text"] in known or _leaves_of_text(part) <= known
    return set(_leaves(part)) <= known


def _leaves_of_text(part: dict[str, Any]) -> set[object]:
    if not _is_text(part):
        return set()
    with contextlib.suppress(ValueError, RecursionError):
        return set(_leaves(json.loads(part["text"])))
    return {part["text"]}


def _leaves(value: Any) -> Iterator[object]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
