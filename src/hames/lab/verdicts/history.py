"""Notes on a run from the ledger: how it ended, earlier runs of it, and its baseline's drift."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hames.config import HamesError
from hames.lab.experiment import BASELINE
from hames.lab.ledger import Ledger, LedgerRecord, Run, verdict_words, verdicts_on_other_sets
from hames.lab.thresholds import stated
from hames.lab.verdicts.estimate import estimate, mean_of
from hames.lab.verdicts.report import Report, report_of
from hames.lab.verdicts.sample import arm_of, layout_of
from hames.lab.verdicts.versions import fallbacks, version_changes
from hames.wire.text import counted, one_line

_OF_JUDGING = ("repeats", "thresholds", "promotion", "look")  # these cannot move a score


def reported(ledger: Ledger, run: Run, notes: Sequence[str] = ()) -> Report:
    """Return the report with all its notes. If the run is unfinished, the last note says why."""
    last = ledger.last(run.id, "begun", "ended")
    status, reason = (last.ending or "unfinished", last.reason) if last else ("unfinished", "")
    said = [*notes, *run.plan.notes, *_regraded(ledger, run), *precedents(ledger, run)]
    said += [*drift(ledger, run), *version_changes(run), *fallbacks(run), *_doubts(run)]
    if status != "finished":
        said.append(f"{reason or 'It has not ended.'} {_how_to_continue(run, status)} to continue.")
    elif failed := [trial for trial in run.trials.values() if trial.failure]:
        some = counted(len(failed), "trial")
        retry = "they have no score." if run.plan.imported else "a rerun tries them again."
        said.append(f"{some} failed; {retry} The first: {failed[0].detail}")
    return report_of(run, status, said)


def _how_to_continue(run: Run, status: str) -> str:
    plan = run.plan
    more = " with a higher budget" if status == "budget" else ""
    if not plan.regrades:
        return f"Run it again{more}" + (", without --again," if run.id != plan.id else "")
    if all(run.has_score(key) or run.ungraded(key) for key in plan.schedule()):
        return f"Regrade {plan.regrades} again{more}"
    return f"Give its file to `hames lab run`{more}"


def precedents(ledger: Ledger, run: Run) -> list[str]:
    """Return notes on earlier runs of the same experiment or task files."""
    plan = run.plan
    before = [] if plan.regrades else ledger.before(run.id)[::-1]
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
    for line in [] if plan.regrades or plan.imported else ledger.before(run.id)[::-1]:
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


def _regraded(ledger: Ledger, run: Run) -> Iterator[str]:
    if not (id := run.plan.regrades):
        return
    with suppress(HamesError):  # its record may have been deleted
        first = ledger.open(id)
        while first.waiting and first.plan.regrades:  # a regrade that did not finish
            first = ledger.open(first.plan.regrades)
        then = first.trials
        scored = [trial for trial in run.trials.values() if trial.score is not None]
        both = [trial for trial in scored if trial.origin and trial.key in then]
        changed = counted(sum(then[each.key].score != each.score for each in both), "score")
        new = sum(not trial.origin for trial in scored)
        since = f" {counted(new, 'trial')} ran since." if new else ""
        yield f"These are the trials of {first.id}, graded again: {changed} changed.{since}"


def _doubts(run: Run) -> Iterator[str]:
    plan = run.plan
    if own := stated(plan.thresholds):
        listed = ", ".join(f"{key} = {value}" for key, value in own.items())
        yield f"The thresholds are not the defaults: {listed}."
    if older := sum(bool(trial.software) for trial in run.trials.values()):
        yield (
            f"{counted(older, 'trial')} ran before hames or the machine's software was changed. "
            "--again runs every trial afresh."
        )
    models = {each.settings.get("model") for each in plan.variants.values()}
    if plan.judge and len(models) > 1 and (judge := plan.judge.settings.get("model")) in models:
        yield f"The judge, {judge}, also grades its own replies. Name another under [judge]."
    if any(each.settings.get("sandbox") == "off" for each in run.plan.variants.values()):
        yield "The sandbox was off, so answers and graders were in the agent's reach."
    trials = run.trials.values()
    scored = [each for each in trials if each.score is not None]
    if 0 < (unknown := sum(not each.metered for each in scored)) < len(scored):
        yield f"The tokens of {counted(unknown, 'trial')} are unknown, and are in no figure."
    printed = [each.detail for each in trials if each.status == "done" and each.score == 0]
    if (first := next(filter(None, printed), None)) and not any(each.score for each in trials):
        last_line = one_line(first.rpartition("\n")[2], 200)
        yield (
            "No trial scored above 0, so check that the grader can run. Once it does, "
            f"`hames lab regrade` scores them again. It said: {last_line}"
        )


def _run_before(ledger: Ledger, run: Run, same: Sequence[LedgerRecord]) -> str:
    latest = same[0]
    more = f", and {counted(len(same) - 1, 'time')} before that" if same[1:] else ""
    said = [f"This was run before, as {_named(latest)}{more}."]
    if (ended := ledger.last(latest.run, "ended")) and ended.verdicts:
        words = verdict_words(ended.verdicts, ended.cheaper)
        first = (f"{name}: {word}" for name, word in words.items())
        said.append(", ".join([*first, *verdicts_on_other_sets(ended.other_sets)]) + ".")
    with suppress(HamesError):  # its record may have been deleted
        if changed := run.plan.differences(ledger.plan_of(latest.run)):
            said.append(f"Changed since: {', '.join(changed)}.")
    return " ".join(said)


def _drifted(run: Run, old: Run, line: LedgerRecord) -> list[str]:
    plan, limits = run.plan, run.plan.thresholds
    now, then = (arm_of(each, BASELINE, plan.tasks) for each in (run, old))
    layout = layout_of(plan.tasks, plan.repeats, limits.unit)
    if layout.per_trial and plan.repeats != old.plan.repeats:
        return []
    found = []
    score = layout.mean(layout.rows(now.scores) - layout.rows(then.scores))
    if score.p <= limits.alpha:
        found.append(f"its score moved by {score.mean:+.3f}")
    usual = mean_of(layout.rows(then.tokens))
    more = layout.rows(now.tokens) - layout.rows(then.tokens)
    tokens = estimate(more, layout.clusters, -math.inf, math.inf)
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
