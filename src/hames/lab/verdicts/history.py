"""What the ledger has to say about a run: that it was run before, or that its baseline drifted."""

import time

from hames.config import HamesError
from hames.lab.experiment import BASELINE
from hames.lab.ledger import Ledger, Line, Run
from hames.lab.verdicts.estimate import by_task, estimate, mean_of
from hames.lab.verdicts.report import arm_of, layout_of


def earlier(ledger: Ledger, run: Run) -> list[Line]:
    """Newest first."""
    begun = list(ledger.begun().values())
    ids = [line.run for line in begun]
    return begun[: ids.index(run.id) if run.id in ids else None][::-1]


def precedents(ledger: Ledger, run: Run) -> list[str]:
    """What can be said before the first trial."""
    plan, before, notes = run.plan, earlier(ledger, run), []
    if same := [line for line in before if line.question == plan.question]:
        ended = [*ledger.lines(same[0].run, "ended")][-1:]
        verdicts = ", ".join(f"{k}: {v}" for line in ended for k, v in line.verdicts.items())
        more = f", and {len(same) - 1} times before that" if len(same) > 1 else ""
        notes.append(f"This was run before, as {_named(same[0])}{more}. {verdicts}".strip())
    kin = next((line for line in before if line.sources == plan.sources), None)
    if kin and not any(line.task_set == plan.task_set for line in before):
        notes.append(f"The tasks have changed since {_named(kin)}, so no results are compared.")
    return notes


def drift(ledger: Ledger, run: Run) -> list[str]:
    """Against the last run of the same baseline on the same version of the tasks."""
    plan = run.plan
    baseline = plan.variants[BASELINE]
    for line in earlier(ledger, run):
        if line.task_set != plan.task_set:
            continue
        try:
            old = ledger.open(line.run)
        except HamesError:
            continue
        then = old.plan.variants[BASELINE]
        if (then.material, then.agent) == (baseline.material, baseline.agent) and any(
            map(old.has_score, old.trials)
        ):
            return _drifted(run, old, line)
    return []


def _drifted(run: Run, old: Run, line: Line) -> list[str]:
    plan, limits = run.plan, run.plan.thresholds
    now, then = (arm_of(each, BASELINE, plan.tasks) for each in (run, old))
    clusters, found = layout_of(plan.tasks).clusters, []
    score = estimate(by_task(now.scores) - by_task(then.scores), clusters)
    if score.p <= limits.alpha:
        found.append(f"its score moved by {score.mean:+.3f}")
    usual = mean_of(by_task(then.tokens))
    tokens = estimate(
        by_task(now.tokens) - by_task(then.tokens), clusters, -float("inf"), float("inf")
    )
    if usual and tokens.p <= limits.alpha and abs(tokens.mean) > limits.tokens * usual:
        found.append(f"its tokens moved by {tokens.mean / usual:+.0%}")
    if not found:
        return []
    facts = [
        each.surroundings | {"harness": each.variants[BASELINE].harness}
        for each in (old.plan, plan)
    ]
    changed = [key for key in facts[1] if facts[0].get(key) != facts[1][key]]
    cause = "Nothing changed on this side, so look to the provider."
    cause = f"Changed since: {', '.join(changed)}." if changed else cause
    return [f"The baseline has drifted since {_named(line)}: {' and '.join(found)}. {cause}"]


def _named(line: Line) -> str:
    return f"{line.run} ({time.strftime('%Y-%m-%d', time.localtime(line.time))})"
