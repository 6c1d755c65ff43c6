"""The Markdown export. A reply that a viewer could treat as HTML is put in a code fence."""

import re
from functools import cache
from typing import TYPE_CHECKING

from hames.ui.html.record import SPEND, Agent, Axis, facts, moment
from hames.ui.markup import literal, table
from hames.ui.story import Block, failure_reason
from hames.ui.terminal import escape_controls, span
from hames.wire.text import fenced, one_line

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_TRACK = 60  # characters
_MARKS = {"run": "·", "model": "▒", "cell": "█"}


def document(agents: list[Agent]) -> str:
    top = agents[0]
    rows = [("· " * each.depth + each.name, each.status, *each.spend) for each in agents]
    parts = [
        f"# {literal(top.title)}",
        "\n".join(f"- {name}: {literal(value)}" for name, value in facts(agents).items()),
        "## Agents and spend",
        table(("Agent", "Status", *SPEND), rows, numbers=len(SPEND)),
        "## Timeline",
        _timeline(agents),
    ]
    for agent in agents:
        parts.append("## Transcript" if agent is top else f"## Sub-agent {literal(agent.name)}")
        parts += [part for block in agent.blocks for part in _block(block) if part]
    return "\n\n".join(parts) + "\n"


def _timeline(agents: list[Agent]) -> str:
    axis = Axis(agents)
    lines = []
    if not axis.starts:
        return "Nobody has worked yet."
    for agent in agents:
        track = [" "] * _TRACK
        for kind, start, end in sorted(agent.time_spans, key=lambda each: each.kind != "run"):
            left = min(int(axis.at(start) * _TRACK), _TRACK - 1)
            for place in range(left, max(int(axis.at(end) * _TRACK), left + 1)):
                track[place] = _MARKS[kind]
        lines.append(f"|{''.join(track)}| {'  ' * agent.depth}{one_line(agent.name, 30)}")
    legend = f"▒ model, █ cell, · waiting. {span(axis.worked)} of work; pauses are cut short."
    return _fenced("\n".join([*lines, legend]))


def _block(block: Block) -> list[str]:
    match block.kind:
        case "user":
            who = f"### {literal(block.title or 'User')}, {moment(block.time, '%H:%M')}"
            return [who, _quoted(_prose(block.text)), literal(block.detail)]
        case "cell":
            outcome = literal(one_line(failure_reason(block))) or "ok"
            parts = [f"**Cell** ({outcome}, {span(block.seconds)})"]
            parts += [_fenced(block.text, "python"), *(_fenced(d, "diff") for d in block.diffs)]
            return parts if block.repeats_diff else [*parts, _fenced(block.detail)]
        case "thought" | "message":
            title = literal(block.title or "Reasoning")
            return [_quoted(f"**{title}**\n\n{_prose(block.text)}")]
        case "aside":
            return [f"**{literal(block.title)}**", _prose(block.text)]
        case "note":
            return [f"*{literal(block.text)}*", block.detail and _fenced(block.detail)]
    return [_prose(block.text)]


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.expandtabs(4).split("\n"))


def _fenced(text: str, language: str = "text") -> str:
    return fenced(escape_controls(text).rstrip(), language)


def _prose(text: str) -> str:
    """Return `text`, fenced if it has HTML, an image, an unusual link or an unclosed fence."""
    text = escape_controls(text).strip()
    found = dict[str, object]()
    blocks = _parser().parse(f"{text}\n\nend", found)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    links = (str(token.attrs["href"]) for token in tokens if token.type == "link_open")
    harmless = (
        blocks[-1].type == "paragraph_close"
        and not found.get("references")
        and not any(token.type in ("html_block", "html_inline", "image") for token in tokens)
        and all(re.match(r"https?://|[\w./#-]*$", link) for link in links)
    )
    return text if harmless else _fenced(text)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable("table")
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # so that we see them all
    return parser
