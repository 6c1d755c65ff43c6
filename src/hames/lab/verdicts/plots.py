"""The report's figures, as SVG."""

import io
import math
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hames.lab.experiment import BASELINE
from hames.lab.thresholds import Thresholds
from hames.lab.verdicts import labels
from hames.lab.verdicts.answer import families
from hames.lab.verdicts.judge import Comparison
from hames.lab.verdicts.report import Interval, Report, Section, VariantResult
from hames.lab.verdicts.tables import signed
from hames.wire.text import one_line

_GREY, _INK = "#59636e", "#1f2328"
_COLOURS = {"better": "#1a7f37", "cheaper": "#1a7f37", "regression": "#cf222e", "": _INK}
_COLOURS |= {"equivalent": "#0969da", "inconclusive": _GREY}
_MARKERS = {"better": "^", "cheaper": "<", "regression": "v", "equivalent": "s", "": "D"}
_PARTS = {"the model's": "#0072b2", "the harness's": "#e69f00", "only from both": "#cc79a7"}
_WIDTH = 6.4  # inches, of the axes
_LABEL = 9  # points
_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text, in the reader's fonts
    "svg.hashsalt": "hames",  # the same result gives the same file
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Drawing(NamedTuple):
    name: str  # of its file
    title: str
    caption: str
    svg: str


def drawings(section: Section, report: Report) -> list[Drawing]:
    """Draw a section's figures, leaving out those with nothing to show."""
    limits = report.thresholds
    level = f"{100 * (1 - limits.at_look(report.look)):.4g}%"
    prefix = re.sub(r"\W+", "-", section.set).strip("-").lower() + "-" if report.other_sets else ""
    found = [
        Drawing(
            f"{prefix}model-or-harness",
            "Model or harness?",
            "Each row splits what another model and a harness variant gain together. A part starts "
            "where the one above ends. Pale parts are within chance.",
            _split(section, limits.alpha),
        ),
        Drawing(
            f"{prefix}verdicts",
            "Each change, against its baseline",
            f"Lines are {level} intervals, each for one variant alone; verdicts also allow for "
            "the number of variants. The shaded band is the margin of equivalence.",
            _forest(section, limits),
        ),
        Drawing(
            f"{prefix}score-against-tokens",
            "Score against tokens",
            "Up and to the left is better. Lines are intervals of each score alone.",
            _scatter(section, "tokens a trial", lambda each: each.tokens_per_trial),
        ),
    ]
    if all(each.cost for each in section.variants.values()):
        figure = _scatter(section, "US dollars a trial", lambda v: (v.cost or 0) / (v.scored or 1))
        found.append(Drawing(f"{prefix}score-against-cost", "Score against cost", "", figure))
    return [each for each in found if each.svg]


def save(folder: Path, figures: list[Drawing]) -> None:
    for figure in figures:
        folder.mkdir(exist_ok=True)
        (folder / f"{figure.name}.svg").write_text(figure.svg, "utf-8")


def _split(section: Section, alpha: float) -> str:
    splits = [split for split in section.grid if split.total.delta is not None]

    def draw(axes: Any) -> None:
        beside = axes.get_yaxis_transform()
        axes.axvline(0, color=_GREY, linewidth=0.8)
        for row, split in enumerate(splits):
            start = 0.0
            parts = zip(
                (split.by_model, split.by_harness, split.interaction), _PARTS.values(), strict=True
            )
            for lane, (part, colour) in enumerate(parts):
                y, length = row + 0.2 * lane - 0.3, part.delta or 0
                shade = 1 if part.p_adjusted <= alpha else 0.35
                axes.barh(y, length, 0.17, start, color=colour, alpha=shade, edgecolor=colour)
                said = _with_interval(length, part.interval)
                axes.text(1.02, y, said, va="center", size=8, transform=beside)
                start += length
                if part.p_adjusted <= alpha:  # which way it goes
                    way = ">" if length > 0 else "<"
                    axes.plot(
                        start - length / 2, y, way, color="white", markersize=5, markeredgewidth=0
                    )
            axes.plot(
                _drawable(split.total.interval, start), (row + 0.3,) * 2, color=_INK, linewidth=1
            )
            axes.plot(start, row + 0.3, "D", color=_INK, markersize=5)
            total = _with_interval(start, split.total.interval)
            axes.text(1.02, row + 0.3, total, va="center", size=8, weight="bold", transform=beside)
        names = [f"{_short(split.model)}\n+ {_short(split.harness)}" for split in splits]
        _name_rows(axes, names)
        axes.set_ylim(len(splits) - 0.5, -0.5)
        axes.set_xlabel("score minus the baseline's")
        keys = [Patch(color=colour, label=name) for name, colour in _PARTS.items()]
        keys += axes.plot([], [], "D-", color=_INK, markersize=5, linewidth=1, label="together")
        axes.legend(
            handles=keys, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False
        )

    return as_svg(draw, 0.85 * len(splits)) if splits else ""


def _forest(section: Section, limits: Thresholds) -> str:
    rows: list[tuple[str, VariantResult | None]] = []
    for title, members in families(section).items():
        if judged := [(name, each) for name, each in members.items() if each.delta is not None]:
            rows += [(title, None), *judged]
    scale = abs(section.variants[BASELINE].score or 0) if section.unbounded else 1

    def draw(axes: Any) -> None:
        axes.axvspan(-limits.margin * scale, limits.margin * scale, color="#eef1f4", linewidth=0)
        axes.axvline(0, color=_GREY, linewidth=0.8)
        beside = axes.get_yaxis_transform()
        for row, (_, each) in enumerate(rows):
            if each and (found := each.comparison) and found.delta is not None:
                colour = _COLOURS[each.word]
                axes.plot(
                    _drawable(found.interval, found.delta), (row, row), color=colour, linewidth=2
                )
                axes.plot(found.delta, row, _MARKERS.get(each.word, "o"), color=colour)
                word = each.word + _cause(found)
                axes.text(1.02, row, word, color=colour, va="center", transform=beside)
        _name_rows(axes, [_short(name) for name, _ in rows])
        for label, (_, each) in zip(axes.get_yticklabels(), rows, strict=True):
            label.set_weight("normal" if each else "bold")
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_xlabel("difference in score")

    return as_svg(draw, 0.27 * len(rows) + 0.1, 5.2) if rows else ""


def _name_rows(axes: Any, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.use_sticky_edges = False


def _cause(found: Comparison) -> str:
    """Explain a verdict that the difference in score alone does not."""
    if found.word in ("better", "cheaper"):
        return ""
    return " (a group)" if " in '" in found.reason else " (tokens)" * (" tokens" in found.reason)


def _scatter(section: Section, unit: str, spend: Callable[[VariantResult], float | None]) -> str:
    shown = {
        _short(name): (x, each.score, each)
        for name, each in section.variants.items()
        if each.score is not None and (x := spend(each))
    }
    height = min(3.2 + 0.08 * len(shown), 8)

    def draw(axes: Any) -> None:
        for x, score, each in shown.values():
            colour = _COLOURS[each.word]
            axes.plot((x, x), _drawable(each.score_interval, score), color=colour, alpha=0.2)
            axes.plot(x, score, _MARKERS.get(each.word, "o"), color=colour, clip_on=False, zorder=3)
        least, most = (pick(x for x, _, _ in shown.values()) for pick in (min, max))
        if most > 8 * least:
            axes.set_xscale("log")
            axes.set_xlim(least / 2, most * 2)
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 300 * least else (1,)))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_xlim(0, most * 1.25)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.10g}"))
        low, high = axes.get_ylim()
        axes.set_ylim(
            *((low, high) if section.unbounded else (max(low - 0.1, -0.04), min(high + 0.1, 1.04)))
        )
        axes.set_xlabel(unit + (" (log scale)" if most > 8 * least else ""))
        axes.set_ylabel("score")
        _label_points(axes, shown)

    return as_svg(draw, height) if shown else ""


def _label_points(axes: Any, points: dict[str, tuple[float, float, VariantResult]]) -> None:
    """The figure has 72 dots to the inch, so its pixels are points."""
    to_page, to_data = axes.transData.transform, axes.transData.inverted().transform
    font = FontProperties(size=_LABEL)
    names = list(points)
    spots, widths, intervals = [], [], []
    for name, (x, y, each) in points.items():
        spots.append(tuple(to_page((x, y))))
        widths.append(text_to_path.get_text_width_height_descent(name, font, False)[0])
        low, high = _drawable(each.score_interval, y)
        intervals.append(labels.Box(*to_page((x, low)), *to_page((x, high))))
    for label in labels.place(spots, widths, labels.Box(*axes.bbox.extents), intervals):
        # The reader's font may be narrower, so the end next to the point is the fixed one.
        box = label.box
        align, edge = ("left", box.left) if box.left > label.anchor[0] else ("right", box.right)
        for line, index in enumerate(label.members):
            place = to_data((edge, box.top - (line + 0.5) * labels.LINE))
            colour = _COLOURS[points[names[index]][2].word]
            axes.text(
                *place, names[index], color=colour, size=_LABEL, ha=align, va="center_baseline"
            )
        if label.adjacent:
            continue
        edge += -3 if align == "left" else 3
        strokes = [(label.anchor, (edge, box.nearest(label.anchor)[1]))]
        strokes += [((edge, box.bottom), (edge, box.top))] * (len(label.members) > 1)
        for stroke in strokes:
            axes.plot(*to_data(stroke).T, color=_GREY, linewidth=0.5, clip_on=False)


def _short(name: str) -> str:
    return one_line(name, 44) if len(name) < 45 else f"{name[:18]}…{name[-25:]}"


def _with_interval(value: float, interval: Interval) -> str:
    return f"{signed(value)}  [{signed(interval[0])}, {signed(interval[1])}]"


def _drawable(interval: Interval, middle: float) -> Interval:
    return interval if math.isfinite(interval[1] - interval[0]) else (middle, middle)


def as_svg(draw: Callable[[Any], None], height: float, width: float = _WIDTH) -> str:
    # It warns of each glyph that its own font lacks, though the browser draws them.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(width, height), dpi=72)
        draw(figure.add_axes((0, 0, 1, 1)))
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(out := io.StringIO(), format="svg", bbox_inches="tight", metadata=blank)
    return out.getvalue()[out.getvalue().index("<svg") :]
