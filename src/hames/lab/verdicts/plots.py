"""The report's two figures, as SVG."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from hames.lab.verdicts.report import Section

COLOURS = {"better": "#1a7f37", "regression": "#cf222e", "equivalent": "#0969da"}
_GREY = "#59636e"
_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text, in the reader's fonts
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def forest(section: Section, margin: float) -> str:
    compared = [(name, each) for name, each in section.variants.items() if each.delta is not None]

    def draw(axes: Any) -> None:
        axes.axvspan(-margin, margin, color="#eef1f4", linewidth=0)
        axes.axvline(0, color=_GREY, linewidth=0.8)
        for row, (_, each) in enumerate(compared):
            colour = COLOURS.get(each.verdict or "", _GREY)
            axes.plot(each.interval, (row, row), color=colour, linewidth=2)
            axes.plot(each.delta, row, "s", color=colour)
            place = axes.get_yaxis_transform()
            axes.text(1.02, row, each.verdict, color=colour, va="center", transform=place)
        axes.set_yticks(range(len(compared)), [name for name, _ in compared])
        axes.set_ylim(len(compared) - 0.4, -0.6)
        axes.set_xlabel("score minus the baseline's (shaded: equivalent)")

    return _svg(draw, 1.0 + 0.35 * len(compared)) if compared else ""


def score_against_cost(section: Section) -> str:
    """Plot score against cost: in dollars if all variants are priced, or else in tokens."""
    shown = {n: each for n, each in section.variants.items() if each.score is not None}
    priced = all(each.cost for each in shown.values())
    shown = {n: each for n, each in shown.items() if priced or each.tokens_per_trial is not None}

    def draw(axes: Any) -> None:
        for index, (name, each) in enumerate(shown.items()):
            cost = (each.cost or 0) / each.scored if priced else each.tokens_per_trial
            colour = f"C{index % 10}"
            marker = "os^Dv"[index % 5 if index < 10 else (index + 2) % 5]
            axes.plot((cost, cost), each.score_interval, color=colour, alpha=0.35)
            axes.plot(cost, each.score, marker, color=colour, label=f" {name}", clip_on=False)
        axes.set_xlim(0, axes.get_xlim()[1] * 1.05 or 1)
        axes.set_ylim(0, 1)
        axes.set_xlabel("US dollars a trial" if priced else "tokens a trial")
        axes.set_ylabel("score")
        axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)

    return _svg(draw, max(3.2, 0.25 * len(shown))) if shown else ""


def _svg(draw: Callable[[Any], None], height: float) -> str:
    # It warns of each glyph that its own font lacks, though the browser draws them.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(7, height))
        draw(figure.add_subplot())
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(out := io.StringIO(), format="svg", bbox_inches="tight", metadata=blank)
    return out.getvalue()[out.getvalue().index("<svg") :]
