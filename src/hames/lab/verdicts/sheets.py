"""A report as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from hames.lab.ledger import Run
from hames.lab.plan import OWN
from hames.lab.trials.tally import FEATURES
from hames.lab.verdicts.report import Report

_VARIANT_COLUMNS = (
    *("score", "best_at_k", "repeat_sd", "delta", "p", "p_adjusted", "detectable", "verdict"),
    *("reason", "tokens", "token_change", "cost", "trials", "scored", "tampered"),
)
_TRIAL_COLUMNS = (
    *("variant", "task", "repeat", "score", "status", "failure", "turns", "actions", "seconds"),
    *("session", "reply", "detail"),
)


def variants_csv(report: Report) -> str:
    rows = []
    for section in report.sections:
        for name, each in section.variants.items():
            plain = (getattr(each, column) for column in _VARIANT_COLUMNS)
            low, high = each.interval or (None, None)
            failures = each.failures["provider"], each.failures["machine"]
            own = each.comparison
            deciding = (own.delta, *own.interval, own.p_adjusted) if own else (None,) * 4
            judged = each.cheaper if own else None, each.against, *deciding
            rows.append([section.set, name, *plain, low, high, *failures, *judged])
    derived = ["low", "high", "provider_failures", "machine_failures", "cheaper"]
    derived += ["against", "against_delta", "against_low", "against_high", "against_p"]
    return _csv(["set", "variant", *_VARIANT_COLUMNS, *derived], rows)


def trials_csv(run: Run) -> str:
    """Return a CSV row for every try, including the failed ones."""
    tasks = {task.id: task for task in run.plan.tasks}
    tries = sorted([*run.retried, *run.trials.values()], key=lambda each: each.key)
    measures = dict.fromkeys(name for trial in tries for name in trial.measures)
    rows = []
    for trial in tries:
        task = tasks[trial.task]
        plain = (getattr(trial, column) for column in _TRIAL_COLUMNS)
        spent = trial.usage.tokens if trial.metered else None, trial.usage.cost
        tampering = "; ".join(trial.tampering)
        versions = "; ".join(name for each in trial.versions.values() for name in each)
        used = (None if trial.used is None else trial.used.get(name, 0) for name in FEATURES)
        labels = task.public or OWN, task.group, task.cluster
        measured = map(trial.measures.get, measures)
        rows.append([*plain, *labels, *spent, tampering, versions, trial.origin, *used, *measured])
    derived = ["set", "group", "cluster", "tokens", "cost", "tampering", "model_version", "origin"]
    derived += [f"used_{name}" for name in FEATURES]
    return _csv([*_TRIAL_COLUMNS, *derived, *(f"measure_{name}" for name in measures)], rows)


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    writer = csv.writer(out := io.StringIO())
    writer.writerows(map(_as_data, row) for row in (header, *rows))
    return out.getvalue()


def _as_data(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
