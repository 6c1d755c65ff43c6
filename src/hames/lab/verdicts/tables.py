"""A report as rows of text, for the terminal and the page, and as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from hames.lab.ledger import Run
from hames.lab.verdicts.report import OWN, Interval, Report, Section, VariantResult
from hames.wire.text import dollars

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
    clusters = f" in {section.clusters:,} clusters" if section.clusters < section.tasks else ""
    return (
        f"{name}: {section.tasks:,}{clusters}, run {'once' if repeats == 1 else f'{repeats} times'}"
    )


def variants_table(section: Section, report: Report) -> Table:
    thresholds, repeated = report.thresholds, report.repeats > 1
    level = 1 - (thresholds.at_look(report.look) if report.look else thresholds.alpha)
    header = ["variant", "best@1", *[f"best@{report.repeats}", "sd"] * repeated, "delta"]
    header += [
        f"{level * 100:.4g}% interval",
        "detects",
        "tokens/trial",
        "cost",
        "failed",
        "verdict",
    ]
    rows = [
        [
            name,
            number(each.score),
            *[number(each.best_at_k), number(each.repeat_sd)] * repeated,
            signed(each.delta),
            bracketed(each.interval),
            number(each.detectable) or ("nothing" if each.verdict else ""),
            _tokens(each),
            dollars(each.cost),
            str(sum(each.failures.values())),
            each.verdict or "",
        ]
        for name, each in section.variants.items()
    ]
    return header, rows


def remarks(section: Section) -> list[str]:
    found = []
    for name, each in section.variants.items():
        counts = {f"ended as {key}": n for key, n in each.statuses.items() if key != "done"}
        counts |= {f"failed through the {kind}": n for kind, n in each.failures.items()}
        counts |= {"failed and ran again": each.retried, "showed tampering": each.tampered}
        said = [each.summary, each.reason]
        said += [f"{n} trial{'s' * (n > 1)} {what}" for what, n in counts.items() if n]
        found.append(f"{name}: {'; '.join(filter(None, said))}.")
    return found


def groups_table(section: Section) -> Table:
    rows = []
    for group, base in next(iter(section.variants.values())).groups.items():
        cells = [each.groups[group] for each in section.variants.values()][1:]
        shown = (
            f"{number(c.score)} ({signed(c.delta)}){' fell' * c.dropped}" * (c.delta is not None)
            for c in cells
        )
        rows.append([group, str(base.tasks), number(base.score), *shown])
    return ["group", "tasks", *section.variants], rows


def grid_table(section: Section) -> Table:
    rows = []
    for split in section.grid:
        effects = (split.total, split.by_model, split.by_harness, split.interaction)
        rows.append(
            [
                split.model,
                split.harness,
                *(f"{signed(e.delta)} {bracketed(e.interval)}" for e in effects),
            ]
        )
    return ["model", "harness", "together", "= model", "+ harness", "+ interaction"], rows


def variants_csv(report: Report) -> str:
    return _csv(
        [
            "set",
            "variant",
            *_VARIANT_COLUMNS,
            "low",
            "high",
            "provider_failures",
            "machine_failures",
        ],
        (
            [
                *(section.set, name, *(getattr(each, column) for column in _VARIANT_COLUMNS)),
                *(*(each.interval or (None, None)), *each.failures.values()),
            ]
            for section in report.sections
            for name, each in section.variants.items()
        ),
    )


def trials_csv(run: Run) -> str:
    """Every try, the failed ones too."""
    tasks = {task.id: task for task in run.plan.tasks}
    return _csv(
        [*_TRIAL_COLUMNS, "set", "group", "cluster", "tokens", "cost", "tampering"],
        (
            [
                *(getattr(trial, column) for column in _TRIAL_COLUMNS),
                *((task := tasks[trial.task]).public or OWN, task.group, task.cluster),
                *(trial.usage.tokens if trial.metered else None, trial.usage.cost),
                "; ".join(trial.tampering),
            ]
            for trial in sorted([*run.retried, *run.trials.values()], key=lambda each: each.key)
        ),
    )


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def signed(value: float | None) -> str:
    return "" if value is None else f"{round(value, 3) + 0.0:+.3f}"


def bracketed(interval: Interval | None) -> str:
    return f"[{signed(interval[0])}, {signed(interval[1])}]" if interval else ""


def _tokens(result: VariantResult) -> str:
    if result.tokens_per_trial is None:
        return "unknown"
    change = "" if result.token_change is None else f" ({round(result.token_change * 100):+}%)"
    return f"{result.tokens_per_trial:,.0f}{change}"


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A spreadsheet would run a text that starts like a formula, so it gets an apostrophe."""
    writer = csv.writer(out := io.StringIO())
    for row in (header, *rows):
        risky = (isinstance(c, str) and c.lstrip().startswith(("=", "+", "-", "@")) for c in row)
        writer.writerow(
            f"'{cell}" if guard else cell for cell, guard in zip(row, risky, strict=True)
        )
    return out.getvalue()
