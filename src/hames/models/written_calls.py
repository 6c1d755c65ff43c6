"""Tool calls that arrive as text, in the forms that open models are trained on.

A server that lacks the model's parser, or a model that misses its own syntax, sends these. One is
taken for a call only where it starts a line outside any quotation, and nothing follows it.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from hames.base.parsing import regex
from hames.models.types import Tool

Parsed = list[tuple[str, dict[str, Any]]]  # each call's tool and arguments

# What models call the tool when they misremember its name, or know it from another harness.
KERNEL_NAMES = ("ipython", "python_repl", "python", "code_interpreter", "execute_python")
_LONGEST = 200_000  # characters that are parsed; a longer call is only recognised
_MOST_CALLS = 20

_OPENING = (
    r"<tool_call>|<tool_calls>|<TOOLCALL>|<function_calls>|<function[=_ ]|<invoke |\[TOOL_CALLS\]"
    r"|\[TOOL_REQUEST\]|<\|python_tag\|>|<\|python_start\|>|<[|｜]tool.calls?|<\|start\|>assistant"
    r"|<\|channel\|>|<\w+:tool_call>|functools\[|<ipython"
)
_MARKED = regex(rf"{_OPENING}|to=functions\.")
_WRAPPING = regex(
    r"\s+|</?(?:\w+:)?(?:tool_calls?|TOOLCALL|function_calls?)>"
    r"|<[|｜][^<>\n]{1,40}>|<[^<>\n]{1,20}\|>"
    r"|\[(?:TOOL_CALLS|TOOL_REQUEST|END_TOOL_REQUEST)\]|functools(?=\[)|```\w*|</function>|;"
    r"|assistant(?=<\|)"
)
_NAME_THEN_JSON = regex(
    r"(?:<function=|(?:commentary |analysis )?to=|function<｜tool▁sep｜>|call:)?(?:functions\.)?"
    r"(\w+)(?::\d+)?(?:>|\[ARGS\]|<[|｜][^<>\n]{1,40}>|```json|json|code|\s)*(?=\{)"
)
_ELEMENT = regex(r'<(?:function=|invoke name=")(\w+)"?>(.*?)</(?:function|invoke)>', re.S)
_PARAMETER = regex(r'<parameter(?:=| name=")(\w+)[^>]*>\n?(.*?)\n?</parameter>', re.S)
_KEYED = regex(r"(\w+)((?:\s*<arg_key>\w+</arg_key>\s*<arg_value>.*?</arg_value>)+)", re.S)
_KEY = regex(r"<arg_key>(\w+)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.S)
_FENCE = regex(r"^ {0,3}(`{3,}|~{3,})[ \t]*([^\s`]*)[^\n]*\n(.*?)(?:^ {0,3}\1|\Z)", re.S | re.M)
_INLINE = regex(r"(?<!`)`[^`\n]+`|^ {0,3}>.*", re.M)


class WrittenCall(NamedTuple):
    start: int
    end: int  # what follows is the model's guess at a result, or nothing
    calls: Parsed  # empty if it cannot be read, or if more follows


def find_written_call(text: str, tools: Sequence[Tool]) -> WrittenCall | None:
    """Find the first call that `text` makes, ignoring any that it only quotes."""
    names = {tool.name for tool in tools}
    names |= set(KERNEL_NAMES) if "ipython" in names else set()
    name = "|".join(map(re.escape, sorted(names)))
    keys = "|".join({key for tool in tools for key in tool.parameters["properties"]})
    named = rf"""["'](?:name|tool|action)["']\s*:\s*["'](?:{name})["']"""
    as_object = rf"""[\[{{](?=[\s{{]*["'])(?=.{{0,300}}?{named})(?=.{{0,300}}?(?:{keys})\\?["'])"""
    as_python, as_action = rf"\[?(?:{name})\((?:{keys})\s*=", rf"Action:\s*(?:{name})\s+Action"
    bare = re.compile(rf"^[ \t]*(?:{as_object}|{as_python}|{as_action})", re.M | re.S)
    whole_block = _FENCE.fullmatch(text.strip())
    if whole_block and whole_block[2].lower() in ("", "json", "xml", "tool_call", "tool_code"):
        open_text = text
    else:
        open_text = _FENCE.sub(_blank_unless_call, text)
    open_text = _INLINE.sub(lambda match: " " * len(match[0]), open_text)
    mentions = re.compile(rf"(?<![a-z])(?:(?:{name})\b|(?:{keys})[\\\"'=>])|<\|python_")
    starts = [match.start() for match in [bare.search(open_text)] if match]
    marks = (match.start() for match in _MARKED.finditer(open_text))
    starts += [next((at for at in marks if mentions.search(text, at, at + 300)), len(text))]
    if (start := min(starts)) == len(text):
        return None
    calls, end = _parse(text[: start + _LONGEST], start, tools[0])
    before = text[:start].rpartition("\n")[2].strip()
    starts_line = not before or before[-1] in ".!:>"
    if not calls:
        return WrittenCall(start, _end_of_attempt(text, start), [])
    is_clear = starts_line and not text[end:].strip() and all(each in names for each, _ in calls)
    opening = re.search(r"(?:```\w*|\[\w+\])\s*\Z", text[:start])
    return WrittenCall(opening.start() if opening else start, end, calls if is_clear else [])


def _blank_unless_call(block: re.Match[str]) -> str:
    return block[0] if block[2] in ("tool_call", "tool_code") else re.sub(".", " ", block[0])


def _end_of_attempt(text: str, start: int) -> int:
    ending = re.compile(
        r"</tool_call>|</function_calls>|(?=\n\W*(?:output|result|observation)\b)", re.I
    )
    found = ending.search(text, start)
    return found.end() if found else len(text)


def _parse(text: str, start: int, first: Tool) -> tuple[Parsed, int]:
    """Parse consecutive calls from `start`. Return them, and where they end."""
    calls: Parsed = []
    at = start
    readers: tuple[Callable[[str, int], tuple[Parsed, int] | None], ...]
    readers = (_elements, _keyed, _objects, _named_object, _python_calls)
    while len(calls) < _MOST_CALLS:
        while wrapping := _WRAPPING.match(text, at):
            at = wrapping.end()
        if not (found := next(filter(None, (read(text, at) for read in readers)), None)):
            break
        calls += found[0]
        at = found[1]
    if not calls and text.startswith("<|python_tag|>", start) and first.name == "ipython":
        code = text[start + len("<|python_tag|>") :].partition("<|eo")[0]
        if not code.lstrip().startswith("{"):  # Llama sends plain code to its own `ipython`
            return [("ipython", {"code": code})], len(text)
    return calls, at


def _elements(text: str, at: int) -> tuple[Parsed, int] | None:
    """Qwen's `<function=NAME><parameter=KEY>`, and `<invoke name="NAME">`."""
    if not ((match := _ELEMENT.match(text, at)) and (pairs := _PARAMETER.findall(match[2]))):
        return None
    return [(match[1], dict(pairs))], match.end()


def _keyed(text: str, at: int) -> tuple[Parsed, int] | None:
    """GLM's `NAME<arg_key>KEY</arg_key><arg_value>`."""
    match = _KEYED.match(text, at)
    return ([(match[1], dict(_KEY.findall(match[2])))], match.end()) if match else None


def _objects(text: str, at: int) -> tuple[Parsed, int] | None:
    """An object with a name and arguments, or a list of them."""
    if not (found := _literal(text, at)):
        return None
    calls: Parsed = []
    for each in found[0] if isinstance(found[0], list) else [found[0]]:
        call = each.get("function", each) if isinstance(each, dict) else None
        if not isinstance(call, dict):
            return None
        name = _first(call, "name", "tool", "action")
        arguments = _first(call, "arguments", "parameters", "args", "input", "action_input")
        if isinstance(arguments, str):
            arguments = (_literal(arguments, 0) or (None,))[0]
        if not (isinstance(name, str) and isinstance(arguments, dict)):
            return None
        calls.append((name, arguments))
    return (calls, found[1]) if calls else None


def _named_object(text: str, at: int) -> tuple[Parsed, int] | None:
    """The tool's name, a separator, then its arguments: Mistral, DeepSeek, Kimi, gpt-oss, ReAct."""
    react = re.compile(r"Action:\s*(\w+)\s+Action Input:\s*")
    match = react.match(text, at) or _NAME_THEN_JSON.match(text, at)
    if match and (found := _literal(text, match.end())) and isinstance(found[0], dict):
        return [(match[1], found[0])], found[1]
    return None


def _python_calls(text: str, at: int) -> tuple[Parsed, int] | None:
    """`NAME(KEY="…")`, alone or in a list."""
    if not (re.compile(r"\[?\w+\(\w+\s*=").match(text, at) and (found := _expression(text, at))):
        return None
    calls: Parsed = []
    for node in found[0].elts if isinstance(found[0], ast.List) else [found[0]]:
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)) or node.args:
            return None
        values = {str(word.arg): word.value for word in node.keywords}
        given = {key: each.value for key, each in values.items() if isinstance(each, ast.Constant)}
        if given.keys() != values.keys():
            return None
        calls.append((node.func.id, given))
    return calls, found[1]


def _literal(text: str, at: int) -> tuple[Any, int] | None:
    if not text.startswith(("{", "["), at):
        return None
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, at)
    except (ValueError, RecursionError):
        found = _expression(text, at)
    try:
        return (ast.literal_eval(found[0]), found[1]) if found else None
    except (ValueError, TypeError):
        return None


def _expression(text: str, at: int) -> tuple[ast.expr, int] | None:
    for end in _closings(text, at):
        try:
            with warnings.catch_warnings(action="ignore"):  # of escapes such as \d
                return ast.parse(text[at:end], mode="eval").body, end
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


def _closings(text: str, at: int) -> Iterator[int]:
    """Yield the first few positions where a bracket ends a line or precedes a tag."""
    found = re.compile(r"[)\]}](?=[ \t]*(?:\n|<|```|\Z))").finditer(text, at)
    return (match.end() for match in islice(found, 20))


def _first(table: dict[str, Any], *keys: str) -> Any:
    return next((table[key] for key in keys if key in table), None)
