"""A report as rows of text, for the terminal and the page."""

import math
from collections.abc import Callable

from hames.lab.experiment import BASELINE
from hames.lab.plan import OWN
from hames.lab.trials.tally import FEATURES
from hames.lab.verdicts.judge import Comparison
from hames.lab.verdicts.report import Interval, Report, Section, Use, VariantResult
from hames.wire.text import counted, dollars

Table = tuple[list[str], list[list[str]]]  # the header, and the rows


def heading(section: Section, repeats: int) -> str:
    public = section.set.removesuffix(", unbounded")
    name = "Own tasks" if public == OWN else f"Public set {public}"
    name += " with unbounded scores" if section.unbounded else ""
    shared = f" in {counted(section.clusters, 'cluster')}" if section.unit == "cluster" else ""
    times = "once" if repeats == 1 else f"{repeats} times"
    scope = {
        "trial": "; judged over trials, so for these tasks only",
        "task": "; judged by task, so for these contexts only" * (section.clusters < section.tasks),
    }
    return f"{name}: {section.tasks:,}{shared}, run {times}{scope.get(section.unit, '')}"


def verdicts_table(section: Section) -> Table:
    rows = [[name, each.word, each.reason] for name, each in section.variants.items() if each.word]
    return ["variant", "verdict", "why"], rows


def variants_table(section: Section, report: Report) -> Table:
    """Differences are from the variant that decides the verdict."""
    level = 1 - report.thresholds.at_look(report.look)
    columns: dict[str, Callable[[VariantResult], str]] = {"best@1": lambda v: number(v.score)}
    if report.repeats > 1:
        columns[f"best@{report.repeats}"] = lambda v: number(v.best_at_k)
        columns["sd"] = lambda v: number(v.repeat_sd)
    if section.grid:
        columns["against"] = lambda v: v.against

    def compared(show: Callable[[Comparison], str]) -> Callable[[VariantResult], str]:
        return lambda v: (
            show(v.comparison) if v.comparison and v.comparison.delta is not None else ""
        )

    columns |= {
        "delta": compared(lambda c: signed(c.delta)),
        f"{level * 100:.4g}% interval": compared(lambda c: bracketed(c.interval)),
        "detects": compared(lambda c: number(c.detectable) or "nothing"),
        "tokens/trial": _tokens,
        "cost": lambda v: dollars(v.cost),
        "failed": lambda v: str(sum(v.failures.values())),
        "verdict": lambda v: v.word,
    }
    rows = [
        [name, *(cell(each) for cell in columns.values())]
        for name, each in section.variants.items()
    ]
    return ["variant", *columns], rows


def remarks(section: Section) -> list[str]:
    found = []
    for name, each in section.variants.items():
        counts = {f"ended as {key}": n for key, n in each.statuses.items() if key != "done"}
        counts |= {f"failed through the {kind}": n for kind, n in each.failures.items()}
        counts |= {"failed and ran again": each.retried, "showed tampering": each.tampered}
        counts |= {f"came from {id}": n for id, n in each.reused.items()}
        counts["still to run"] = each.trials - each.scored - sum(each.failures.values())
        said = [each.summary, *(f"{counted(n, 'trial')} {what}" for what, n in counts.items() if n)]
        found.append(f"{name}: {'; '.join(filter(None, said))}.")
    return found


def groups_table(section: Section) -> Table:
    rows = [
        [
            group,
            str(base.tasks),
            *(_group_change(each, group) for each in section.variants.values()),
        ]
        for group, base in section.variants[BASELINE].groups.items()
    ]
    return ["group", "tasks", *section.variants], rows


def measures_table(section: Section) -> Table:
    """An environment's figures besides the score. No verdict uses them."""
    variants = section.variants.values()
    names = dict.fromkeys(name for each in variants for name in each.measures)
    rows = [[name, *(number(each.measures.get(name)) for each in variants)] for name in names]
    return ["mean of a trial", *section.variants], rows


def features_table(section: Section) -> Table:
    """How many trials used each feature and, in brackets, how often it was used in all."""
    rows = [
        [name, str(each.scored), *(_use(each.features[feature]) for feature in FEATURES)]
        for name, each in section.variants.items()
        if each.features
    ]
    return ["used by", "trials", *FEATURES], rows


def grid_table(section: Section) -> Table:
    rows = []
    for split in section.grid:
        effects = (split.total, split.by_model, split.by_harness, split.interaction)
        cells = (f"{signed(each.delta)} {bracketed(each.interval)}" for each in effects)
        rows.append([split.model, split.harness, *cells])
    return ["model", "harness", "together", "= model", "+ harness", "+ interaction"], rows


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}" if abs(value) < 1000 else f"{value:,.0f}"


def signed(value: float | None) -> str:
    if value is None:
        return ""
    if math.isinf(value):
        return "+∞" if value > 0 else "-∞"
    return f"{round(value, 3) + 0.0:+.3f}" if abs(value) < 1000 else f"{value:+,.0f}"


def bracketed(interval: Interval | None) -> str:
    return f"[{signed(interval[0])}, {signed(interval[1])}]" if interval else ""


def _use(use: Use) -> str:
    return f"{use.trials:,} ({use.times:,})" if use.trials else "never"


def _tokens(result: VariantResult) -> str:
    if result.tokens_per_trial is None:
        return "unknown"
    share = result.comparison.token_change if result.comparison else None
    change = "" if share is None else f" ({_token_change(share)})"
    return f"{result.tokens_per_trial:,.0f}{change}"


def _token_change(share: float) -> str:
    """Format a change in tokens. A large rise is a multiple, since "+798%" is easily misread."""
    return f"{round(share * 100):+}%" if share < 1 else f"×{1 + share:.1f}"


def _group_change(result: VariantResult, group: str) -> str:
    score = number(result.groups[group].score)
    if not result.comparison or (change := result.comparison.groups[group]).delta is None:
        return score
    return f"{score} ({signed(change.delta)}){' fell' if change.dropped else ''}"
