"""Notes on a run from the ledger: how it ended, earlier runs of it, and its baseline's drift."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from hames.config import HamesError
from hames.lab.experiment import BASELINE
from hames.lab.ledger import Ledger, LedgerRecord, Run
from hames.lab.verdicts.estimate import by_task, estimate, mean_of
from hames.lab.verdicts.report import Report, arm_of, layout_of, report_of
from hames.wire.text import counted, one_line

_OF_JUDGING = ("repeats", "thresholds", "look")  # these cannot move a score


def reported(ledger: Ledger, run: Run, notes: Sequence[str] = ()) -> Report:
    """Return the report with all its notes. If the run is unfinished, the last note says why."""
    last = ledger.last(run.id, "begun", "ended")
    status, reason = (last.ending, last.reason) if last and last.ending else ("unfinished", "")
    said = [*notes, *precedents(ledger, run), *drift(ledger, run), *_doubts(run)]
    if status != "finished":
        more = " with a higher budget" if status == "budget" else ""
        more += ", without --again," if run.id != run.plan.id else ""
        said.append(f"{reason or 'It has not ended.'} Run it again{more} to continue.")
    elif failed := [trial for trial in run.trials.values() if trial.failure]:
        some = counted(len(failed), "trial")
        said.append(f"{some} failed; a rerun tries them again. The first: {failed[0].detail}")
    return report_of(run, status, said)


def precedents(ledger: Ledger, run: Run) -> list[str]:
    """Return notes on earlier runs of the same experiment or task files."""
    plan = run.plan
    before = _earlier(ledger, run)
    notes = []
    if same := [line for line in before if line.question == plan.question]:
        notes.append(_run_before(ledger, run, same))
    kin = next((line for line in before if line.sources == plan.sources), None)
    if kin and not any(line.task_set == plan.task_set for line in before):
        notes.append(f"The tasks have changed since {_named(kin)}, so no results are compared.")
    return notes


def drift(ledger: Ledger, run: Run) -> list[str]:
    """Compare the baseline with its last run on the same tasks, and return a note if it moved."""
    plan = run.plan
    baseline = plan.variants[BASELINE]
    for line in _earlier(ledger, run):
        if line.task_set != plan.task_set:
            continue
        try:
            old = ledger.open(line.run)
        except HamesError:
            continue
        then = old.plan.variants[BASELINE]
        alike = (then.material, then.agent) == (baseline.material, baseline.agent)
        if alike and any(map(old.has_score, old.trials)):
            return _drifted(run, old, line)
    return []


def _doubts(run: Run) -> Iterator[str]:
    if any(each.settings.get("sandbox") == "off" for each in run.plan.variants.values()):
        yield "The sandbox was off, so answers and graders were in the agent's reach."
    trials = run.trials.values()
    printed = [each.detail for each in trials if each.status == "done" and each.score == 0]
    if (first := next(filter(None, printed), None)) and not any(each.score for each in trials):
        last_line = one_line(first.rpartition("\n")[2], 200)
        yield f"No trial scored above 0, so check that the grader can run. It said: {last_line}"


def _earlier(ledger: Ledger, run: Run) -> list[LedgerRecord]:
    """List the runs started before this one, newest first."""
    before = takewhile(lambda line: line.run != run.id, ledger.begun().values())
    return list(before)[::-1]


def _run_before(ledger: Ledger, run: Run, same: Sequence[LedgerRecord]) -> str:
    latest = same[0]
    more = f", and {counted(len(same) - 1, 'time')} before that" if same[1:] else ""
    said = [f"This was run before, as {_named(latest)}{more}."]
    if (ended := ledger.last(latest.run, "ended")) and ended.verdicts:
        said.append(", ".join(f"{name}: {word}" for name, word in ended.verdicts.items()) + ".")
    with suppress(HamesError):  # its record may have been deleted
        if changed := run.plan.differences(ledger.plan_of(latest.run)):
            said.append(f"Changed since: {', '.join(changed)}.")
    return " ".join(said)


def _drifted(run: Run, old: Run, line: LedgerRecord) -> list[str]:
    plan, limits = run.plan, run.plan.thresholds
    now, then = (arm_of(each, BASELINE, plan.tasks) for each in (run, old))
    clusters = layout_of(plan.tasks).clusters
    found = []
    score = estimate(by_task(now.scores) - by_task(then.scores), clusters)
    if score.p <= limits.alpha:
        found.append(f"its score moved by {score.mean:+.3f}")
    usual = mean_of(by_task(then.tokens))
    tokens = estimate(by_task(now.tokens) - by_task(then.tokens), clusters, -math.inf, math.inf)
    if usual and tokens.p <= limits.alpha and abs(tokens.mean) > limits.tokens * usual:
        found.append(f"its tokens moved by {tokens.mean / usual:+.0%}")
    if not found:
        return []
    changed = [key for key in plan.differences(old.plan) if key not in _OF_JUDGING]
    cause = "Nothing changed here, so the provider may have."
    cause = f"Changed since: {', '.join(changed)}." if changed else cause
    return [f"The baseline has drifted since {_named(line)}: {' and '.join(found)}. {cause}"]


def _named(line: LedgerRecord) -> str:
    return f"{line.run} ({time.strftime('%Y-%m-%d', time.localtime(line.time))})"
