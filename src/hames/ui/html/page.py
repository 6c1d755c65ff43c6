"""The HTML export. It has no script, and its content policy forbids scripts and fetches."""

import html
import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from hames.ui.html.record import SPEND, Agent, Axis, facts, moment
from hames.ui.markup import reply_parser
from hames.ui.story import Block, diff_lines, diffstat, failure_reason, gist
from hames.ui.terminal import escape_controls, span
from hames.version import __version__
from hames.wire.text import one_line

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"
_HIGHLIGHT_LIMIT = 50_000  # characters
_TRACK = 1000  # the timeline's width, in its own units


class Outcome(NamedTuple):
    """How the work was graded. It heads the page, in place of the status."""

    title: str
    score: str
    tone: str  # a class of page.css
    texts: dict[str, str]


def page(agents: list[Agent], outcome: Outcome | None = None) -> str:
    top = agents[0]
    title = _text(outcome.title if outcome else top.title)
    style = files("hames.ui.html").joinpath("page.css").read_text("utf-8")
    summary = "".join(
        f"<div><dt>{name}</dt><dd>{_text(value)}</dd></div>"
        for name, value in facts(agents).items()
        if not (outcome and name == "Status")
    )
    graded = ""
    if outcome:
        score = f'<dd class="{outcome.tone}">{_text(outcome.score)}</dd>'
        summary = f"<div><dt>Score</dt>{score}</div>{summary}"
        texts = (f"<h3>{name}</h3><pre>{_text(text)}</pre>" for name, text in outcome.texts.items())
        graded = f'<section id="outcome">{"".join(texts)}</section>'
    children = "".join(map(_child, agents[1:]))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>{title}</title><style>{style}</style></head>
<body><header><h1>{title}</h1><dl>{summary}</dl></header>{graded}
<section id="agents"><h2>Agents and spend</h2><div class="wide">{_spend(agents)}</div></section>
<section id="timeline"><h2>Timeline</h2>{_timeline(agents)}</section>
<section id="transcript"><h2>Transcript</h2>{_story(top)}</section>
{children and f'<section id="children"><h2>Sub-agents</h2>{children}</section>'}
<footer>Session {_text(top.id)}, exported by hames {__version__}.</footer></body></html>
"""


def _text(text: str) -> str:
    return html.escape(escape_controls(text))


def _link(agent: Agent) -> str:
    indent = f"padding-left:{agent.depth * 1.1:.1f}em"
    return f'<a style="{indent}" href="#s-{_text(agent.id)}">{_text(agent.name)}</a>'


def _status(agent: Agent) -> str:
    tone = {"done": "good", "new": "", "deleted": "", "error": "bad"}.get(agent.status, "warning")
    return f'<span class="{tone}">{agent.status}</span>'


def _spend(agents: list[Agent]) -> str:
    most = max(agent.state.usage.tokens for agent in agents) or 1
    head = "".join(f"<th>{name}</th>" for name in ("Agent", "Status", *SPEND, "Tokens"))
    rows = []
    for agent in agents:
        bar = f'<div class="bar" style="width:{agent.state.usage.tokens / most:.1%}"></div>'
        cells = (_link(agent), _status(agent), *agent.spend, bar)
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def _timeline(agents: list[Agent]) -> str:
    axis = Axis(agents)
    rows = []
    if not axis.starts:
        return "<p>Nobody has worked yet.</p>"
    for agent in agents:
        marks = []
        drawn = set()
        for kind, start, end in sorted(agent.time_spans, key=lambda each: each.kind != "run"):
            left = min(round(axis.at(start) * _TRACK), _TRACK - 1)
            length = max(round(axis.at(end) * _TRACK) - left, 1)
            if (kind, left, length) not in drawn:  # a long run has many turns to a pixel
                drawn.add((kind, left, length))
                marks.append(
                    f'<rect class="{kind}" x="{left}" width="{length}" height="1"><title>{kind}, '
                    f"{span(end - start)} from {moment(start, '%H:%M:%S')}</title></rect>"
                )
        box = f'viewBox="0 0 {_TRACK} 1" preserveAspectRatio="none"'
        rows.append(f"{_link(agent)}<svg {box}>{''.join(marks)}</svg>")
    last = max(each.end for agent in agents for each in agent.time_spans)
    ends = [moment(time, "%b %d %H:%M:%S") for time in (axis.starts[0], last)]
    legend = '<i class="model"></i>model <i class="cell"></i>cell <i class="run"></i>waiting'
    return (
        f'<div class="lanes">{"".join(rows)}<span></span><div class="axis"><span>{ends[0]}</span>'
        f"<span>{legend} · {span(axis.worked)} of work; pauses are cut short</span>"
        f"<span>{ends[1]} UTC</span></div></div>"
    )


def _child(agent: Agent) -> str:
    return (
        f'<details class="agent" style="margin-left:{(agent.depth - 1) * 1.1:.1f}em"><summary>'
        f'<b>{_text(agent.name)}</b><span class="gist">{_text(one_line(agent.state.title, 200))}'
        f"</span>{_status(agent)}</summary>{_story(agent)}</details>"
    )


def _story(agent: Agent) -> str:
    blocks = "\n".join(map(_block, agent.blocks))
    return f'<div class="story" id="s-{_text(agent.id)}">{blocks}</div>'


def _block(block: Block) -> str:
    match block.kind:
        case "user":
            who = f"{_text(block.title or 'User')} · {moment(block.time, '%H:%M')}"
            extra = f"<small>{_text(block.detail)}</small>{_images(block)}"
            return f'<div class="user"><small>{who}</small><p>{_text(block.text)}</p>{extra}</div>'
        case "cell":
            return _cell(block)
        case "thought" | "message":
            title, start = _text(block.title or "Reasoning"), _text(one_line(block.text, 200))
            summary = f'<span>{title}</span><span class="gist">{start}</span>'
            return _folded(block.kind, summary, f"<pre>{_text(block.text)}</pre>")
        case "note" if block.detail:
            body = f"<pre>{_text(block.detail)}</pre>"
            return _folded(f"note {block.status}", _text(block.text), body)
        case "note":
            return f'<p class="note {block.status}">{_text(block.text)}</p>'
    title = f'<p class="note">{_text(block.title)}</p>' if block.title else ""
    return f'{title}<div class="reply">{_markdown().render(escape_controls(block.text))}</div>'


def _folded(kind: str, summary: str, body: str) -> str:
    return f'<details class="{kind}"><summary>{summary}</summary>{body}</details>'


def _cell(cell: Block) -> str:
    parts = [f'<code class="gist">{_text(gist(cell))}</code>']
    if cell.diffs:
        added, removed = diffstat(cell.diffs)
        parts.append(f'<span class="good">+{added}</span><span class="bad">−{removed}</span>')
    if why := failure_reason(cell):
        parts.append(f'<span class="bad">{_text(one_line(why, 40))}</span>')
    body = f"<pre>{_highlighted(escape_controls(cell.text), 'python')}</pre>"
    for diff in cell.diffs:
        lines = (f'<span class="{role}">{_text(line)}\n</span>' for role, line in diff_lines(diff))
        body += f'<pre class="diff">{"".join(lines)}</pre>'
    for failed in cell.failed:
        body += f'<pre class="bad">exit {failed.exit_code}: {_text(failed.command)}</pre>'
    if not cell.repeats_diff:
        body += f'<pre class="output">{_text(cell.detail)}</pre>'
    summary = f"{''.join(parts)}<span>{span(cell.seconds)}</span>"
    return _folded("cell", summary, body + _images(cell))


def _images(block: Block) -> str:
    return "".join(
        f'<img alt="An attached image" src="data:{image.media_type};base64,{_text(image.data)}">'
        for image in block.images
        if re.fullmatch(r"image/(png|jpeg|gif|webp)", image.media_type)
    )


def _highlighted(code: str, language: str, _attributes: str = "") -> str:
    from pygments.token import Token

    from hames.ui.syntax import tokens

    if len(code) > _HIGHLIGHT_LIMIT:
        return html.escape(code)
    classes = {Token.Keyword: "k", Token.String: "s", Token.Comment: "c", Token.Number: "n"}
    classes |= {Token.Name.Function: "f", Token.Name.Builtin: "n"}
    return "".join(
        f'<span class="{name}">{html.escape(text)}</span>' if name else html.escape(text)
        for name, text in tokens(code, language, classes)
    )


@cache
def _markdown() -> "MarkdownIt":
    parser = reply_parser(breaks=True, highlight=_highlighted)
    parser.validateLink = _is_web  # type: ignore[method-assign]
    return parser


def _is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://", "mailto:"))
