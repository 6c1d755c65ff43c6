"""A search's report as a page, with the candidates' tree and the learning curve."""

from collections.abc import Iterator
from html import escape
from itertools import accumulate
from pathlib import Path
from typing import Any

from matplotlib.ticker import EngFormatter

from hames.lab.search.candidates import assignments
from hames.lab.search.result import Improvement
from hames.lab.verdicts import tables
from hames.lab.verdicts.page import figure_html, page_head, table_html
from hames.lab.verdicts.plots import Drawing, as_svg, save
from hames.wire.text import dollars, one_line

_KEPT, _DROPPED, _WINNER = "#0969da", "#8c959f", "#1a7f37"


def write_page(path: Path, made: Improvement) -> None:
    """The figures also go into `NAME-figures/`, as SVG files."""
    figures = [
        Drawing(
            "learning-curve",
            "The learning curve",
            "Each point is a candidate that gained on training tasks. The best was chosen by these "
            "scores, so they flatter it; only the held-out score is fair.",
            as_svg(lambda axes: _curve(axes, made), 2.6),
        ),
        Drawing(
            "candidates",
            "The candidates",
            "Each hangs from the one that it changes. Filled ones were kept.",
            as_svg(lambda axes: _tree(axes, made), 0.42 * len(made.candidates)),
        ),
    ]
    save(path.with_name(f"{path.stem}-figures"), figures)
    path.write_text("\n".join(_page(made, figures)), "utf-8")


def _page(made: Improvement, figures: list[Drawing]) -> Iterator[str]:
    yield page_head(f"Search {made.search}")
    spent = f"{made.usage.tokens:,} tokens; cost: {dollars(made.usage.cost)}."
    yield f'<h1>Search {made.search}</h1><p class="quiet">{made.split} {spent}</p>'
    outcome = (
        f"Candidate #{made.winner} is proposed." if made.experiment else "Nothing is proposed."
    )
    for line in (f"{outcome} {made.reason}", *made.worth()):
        yield f'<p class="answer">{escape(line)}</p>'
    yield from (f'<p class="note">{escape(note)}</p>' for note in made.notes)
    if report := made.report:
        yield f"<h2>The final test, on held-out tasks</h2><p>Experiment {report.id}.</p>"
        for section in report.sections:
            yield table_html(tables.verdicts_table(section), wraps=True)
            yield table_html(tables.variants_table(section, report))
        changes = "\n".join([made.diff, *assignments(made.settings)]).strip()
        yield f'<h3>What #{made.winner} changes</h3><pre class="wide">{escape(changes)}</pre>'
    yield "<h2>The search</h2>"
    yield from map(figure_html, figures)
    yield "</html>"


def _curve(axes: Any, made: Improvement) -> None:
    kept = [each for each in made.candidates if each.kept]
    spent = [each.spent for each in kept]
    scores = [each.selection_score or 0 for each in kept]
    end = max(made.search_usage.tokens, 1)
    best = list(accumulate(scores, max))
    if kept:
        axes.step([*spent, end], [*best, best[-1]], where="post", color=_KEPT, label="best so far")
    axes.plot(spent, scores, "o", color=_KEPT, label="on the selection tasks", clip_on=False)
    for each, score in zip(kept, scores, strict=True):
        place = {"xytext": (-4, 6), "textcoords": "offset points", "ha": "right", "size": 9}
        axes.annotate(f"#{each.number}", (each.spent, score), **place)
    if report := made.report:
        base, winner = (each.score or 0 for each in report.variants.values())
        axes.plot(0, base, "D", color=_DROPPED, clip_on=False, label="current, held out")
        axes.plot(end, winner, "D", color=_WINNER, clip_on=False, label="winner, held out")
    if again := made.resampling:
        label = "current with retries, held out"
        axes.plot(end, again.score, "s", color=_DROPPED, clip_on=False, label=label)
    axes.set(xlabel="tokens spent on the search", ylabel="score", xlim=(0, end * 1.03))
    axes.set_ylim(0, max(1.05, axes.get_ylim()[1]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize=9)


def _tree(axes: Any, made: Improvement) -> None:
    rows = list(made.tree())
    places = {each.number: (depth, row) for row, (depth, each) in enumerate(rows)}
    for _, each in rows:
        x, y = places[each.number]
        if each.parents:
            left, top = places[each.parents[0]]
            axes.plot([left, left, x], [top, y, y], color=_DROPPED, linewidth=0.8, zorder=1)
        won = each.number == made.winner
        colour = _WINNER if won else _KEPT if each.kept else _DROPPED
        axes.plot(x, y, "o", color=colour, markerfacecolor=colour if each.kept else "white")
        title = f"#{each.number}  {one_line(each.change, 90)}"
        axes.text(x + 0.5, y, title, size=9, va="center", weight="bold" if won else "normal")
        axes.text(x + 0.5, y + 0.42, each.outcome, size=8, va="center", color="#59636e")
    axes.set(xlim=(-0.5, 25), ylim=(len(rows), -0.5))
    axes.axis("off")
