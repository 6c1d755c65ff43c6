"""The terms of a promotion: its thresholds, its task set, and what may change.

Whoever can change these can make any change pass. So terms that differ from a project's standing
ones need an approval, by name, in the ledger.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from hames.config import HamesError, UsageError
from hames.lab.ledger import Ledger, LedgerRecord, Run, Terms
from hames.lab.plan import Plan
from hames.lab.thresholds import Promotion, Thresholds, stated


class Review(Struct, frozen=True):
    """A run's terms, set against the project's."""

    terms: Terms
    changed: tuple[str, ...]  # what needs an approval, in words
    approval: LedgerRecord | None  # the one that covers these terms, if they needed any
    independent: bool  # these terms or the standing ones ask for it


def terms_of(plan: Plan) -> Terms:
    tables = (stated(plan.thresholds), stated(plan.promotion))
    thresholds, promotion = msgspec.json.decode(msgspec.json.encode(tables))
    return Terms(thresholds, promotion, plan.whole_set or plan.task_set)


def review(ledger: Ledger, run: Run) -> Review:
    """The standing terms are those last approved or promoted under, and at first the defaults."""
    plan, terms = run.plan, terms_of(run.plan)
    settled = [line for line in ledger.lines() if line.terms and line.project == plan.project]
    standing = (settled[-1].terms if settled else None) or Terms({}, {}, "")
    independent = plan.promotion.independent or bool(standing.promotion.get("independent"))
    approvals = [line for line in settled if line.event == "approved" and line.terms == terms]
    if own := [line for line in approvals if line.run == run.id]:
        return Review(terms, (), own[-1], independent)
    changed = [
        *_differences(Thresholds(), standing.thresholds, terms.thresholds),
        *_differences(Promotion(), standing.promotion, terms.promotion),
    ]
    accepted = [line.terms.task_set for line in settled if line.terms] or _first_set(ledger, run)
    if accepted and terms.task_set not in accepted:
        changed.append(f"the task set: {accepted[-1][:8]} → {terms.task_set[:8]}")
    approval = approvals[-1] if approvals and not changed else None
    return Review(terms, tuple(changed), approval, independent)


def approve(ledger: Ledger, run: Run, by: str, reason: str, proposers: set[str]) -> Review:
    found = review(ledger, run)
    if not found.changed:
        raise UsageError(f"The terms of experiment {run.id} need no approval.")
    if found.independent and by.casefold() in proposers:
        raise HamesError(f"{by} proposed this, so someone else must approve its terms.")
    facts = {"project": run.plan.project, "terms": found.terms, "changed": found.changed}
    ledger.note(run.id, "approved", by=by, reason=reason, **facts)
    return found


def _differences(
    usual: Struct, before: dict[str, object], after: dict[str, object]
) -> Iterator[str]:
    for key, default in msgspec.to_builtins(usual).items():
        old, new = (
            msgspec.json.encode(each.get(key, default)).decode() for each in (before, after)
        )
        if old != new and (key, new) != ("independent", "true"):  # anyone may ask for that
            yield f"{key}: {old} → {new}"


def _first_set(ledger: Ledger, run: Run) -> list[str]:
    """Return the first set that the project tried a harness change on, or had in these files."""
    for line in ledger.before(run.id):
        with suppress(HamesError):  # its record may have been deleted
            plan = ledger.plan_of(line.run)
            tried = any("harness" in variant.factors for variant in plan.variants.values())
            if plan.project == run.plan.project and (tried or plan.sources == run.plan.sources):
                return [plan.whole_set or plan.task_set]
    return []
