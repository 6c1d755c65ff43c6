"""A report as rows of text, for the terminal and the page, and as CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence

from hames.lab.ledger import Run
from hames.lab.verdicts.report import OWN, GroupResult, Interval, Report, Section, VariantResult
from hames.wire.text import counted, dollars

Table = tuple[list[str], list[list[str]]]  # the header, and the rows
_VARIANT_COLUMNS = (
    *("score", "best_at_k", "repeat_sd", "delta", "p", "p_adjusted", "detectable", "verdict"),
    *("reason", "tokens", "token_change", "cost", "trials", "scored", "tampered"),
)
_TRIAL_COLUMNS = (
    *("variant", "task", "repeat", "score", "status", "failure", "turns", "actions", "seconds"),
    *("session", "reply", "detail"),
)


def heading(section: Section, repeats: int) -> str:
    name = "Own tasks" if section.set == OWN else f"Public set {section.set}"
    shared = (
        f" in {counted(section.clusters, 'cluster')}" if section.clusters < section.tasks else ""
    )
    times = "once" if repeats == 1 else f"{repeats} times"
    return f"{name}: {section.tasks:,}{shared}, run {times}"


def variants_table(section: Section, report: Report) -> Table:
    thresholds = report.thresholds
    level = 1 - (thresholds.at_look(report.look) if report.look else thresholds.alpha)
    columns: dict[str, Callable[[VariantResult], str]] = {"best@1": lambda v: number(v.score)}
    if report.repeats > 1:
        columns[f"best@{report.repeats}"] = lambda v: number(v.best_at_k)
        columns["sd"] = lambda v: number(v.repeat_sd)
    columns |= {
        "delta": lambda v: signed(v.delta),
        f"{level * 100:.4g}% interval": lambda v: "" if v.delta is None else bracketed(v.interval),
        "detects": lambda v: "" if v.delta is None else number(v.detectable) or "nothing",
        "tokens/trial": _tokens,
        "cost": lambda v: dollars(v.cost),
        "failed": lambda v: str(sum(v.failures.values())),
        "verdict": lambda v: v.verdict or "",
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
        counts["still to run"] = each.trials - each.scored - sum(each.failures.values())
        said = [each.summary, each.reason]
        said += [f"{counted(n, 'trial')} {what}" for what, n in counts.items() if n]
        found.append(f"{name}: {'; '.join(filter(None, said))}.")
    return found


def groups_table(section: Section) -> Table:
    rows = []
    for group, base in next(iter(section.variants.values())).groups.items():
        _, *others = (each.groups[group] for each in section.variants.values())
        rows.append([group, str(base.tasks), number(base.score), *map(_group_change, others)])
    return ["group", "tasks", *section.variants], rows


def grid_table(section: Section) -> Table:
    rows = []
    for split in section.grid:
        effects = (split.total, split.by_model, split.by_harness, split.interaction)
        cells = (f"{signed(each.delta)} {bracketed(each.interval)}" for each in effects)
        rows.append([split.model, split.harness, *cells])
    return ["model", "harness", "together", "= model", "+ harness", "+ interaction"], rows


def variants_csv(report: Report) -> str:
    rows = []
    for section in report.sections:
        for name, each in section.variants.items():
            plain = (getattr(each, column) for column in _VARIANT_COLUMNS)
            low, high = each.interval or (None, None)
            failures = each.failures["provider"], each.failures["machine"]
            rows.append([section.set, name, *plain, low, high, *failures])
    derived = ("low", "high", "provider_failures", "machine_failures")
    return _csv(["set", "variant", *_VARIANT_COLUMNS, *derived], rows)


def trials_csv(run: Run) -> str:
    """Return a CSV row for every try, including the failed ones."""
    tasks = {task.id: task for task in run.plan.tasks}
    rows = []
    for trial in sorted([*run.retried, *run.trials.values()], key=lambda each: each.key):
        task = tasks[trial.task]
        plain = (getattr(trial, column) for column in _TRIAL_COLUMNS)
        spent = trial.usage.tokens if trial.metered else None, trial.usage.cost
        tampering = "; ".join(trial.tampering)
        rows.append([*plain, task.public or OWN, task.group, task.cluster, *spent, tampering])
    return _csv([*_TRIAL_COLUMNS, "set", "group", "cluster", "tokens", "cost", "tampering"], rows)


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def signed(value: float | None) -> str:
    return "" if value is None else f"{round(value, 3) + 0.0:+.3f}"


def bracketed(interval: Interval | None) -> str:
    return f"[{signed(interval[0])}, {signed(interval[1])}]" if interval else ""


def _tokens(result: VariantResult) -> str:
    if result.tokens_per_trial is None:
        return "unknown"
    change = "" if result.token_change is None else f" ({_token_change(result.token_change)})"
    return f"{result.tokens_per_trial:,.0f}{change}"


def _token_change(share: float) -> str:
    """Format a change in tokens. A large rise is a multiple, since "+798%" is easily misread."""
    return f"{round(share * 100):+}%" if share < 1 else f"×{1 + share:.1f}"


def _group_change(result: GroupResult) -> str:
    if result.delta is None:
        return ""
    return f"{number(result.score)} ({signed(result.delta)}){' fell' if result.dropped else ''}"


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    writer = csv.writer(out := io.StringIO())
    writer.writerows(map(_as_data, row) for row in (header, *rows))
    return out.getvalue()


def _as_data(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
