"""Apply the changes that an experiment has shown to help, and roll them back."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hames.config import HamesError, UsageError, project_root
from hames.config.fitted import Fit, read_fits, write_fits
from hames.harness import Change
from hames.lab.experiment import BASELINE
from hames.lab.ledger import Ledger, Run
from hames.lab.states import CURRENT, named_state
from hames.lab.terms import Review, review
from hames.lab.user import User
from hames.lab.verdicts.history import reported
from hames.lab.verdicts.report import Report


def objection(report: Report, variant: str) -> str:
    """Return why this variant cannot be promoted, or ""."""
    for section in report.sections:
        result = section.variants[variant]
        if result.tampered:
            return f"{result.tampered} of its trials show tampering"
        gains = result.verdict == "better" or result.cheaper
        if result.verdict == "regression" or (section is report and not gains):
            return f"its verdict is {result.verdict} ({result.reason})"
    return ""


def promote(
    user: User, run: Run, variant: str | None, by: str, *, independent: bool, force: bool
) -> tuple[list[Change], dict[str, Any], Review]:
    """Apply a variant's changes to entries, and the settings that a search proposed with them.

    `force` allows a changed harness; nothing overrides the verdict or the terms.
    """
    ledger = Ledger(user.home)
    plan = run.plan
    user = _in_project(user, run)
    proposals = {line.variant: line for line in ledger.lines(run.id, "proposed")}
    base = plan.variants[BASELINE]
    name = _candidate(run, variant, list(proposals))
    proposal = proposals.get(name)
    chosen = plan.variants[name]
    if cause := objection(reported(ledger, run), name):
        raise HamesError(f"{name} cannot be promoted: {cause}.")
    settings = proposal.settings if proposal else {}
    if chosen.factors != ("harness",) and not settings:
        raise HamesError(
            f"{name} changed more than the harness state, so that is not shown to help."
        )
    ids = proposal.changes if proposal else chosen.changes
    fits = read_fits(user.home)
    if not (ids or settings) or any(fit.experiment == run.id for fit in fits):
        raise UsageError(f"{name} has no waiting change to apply.")
    harness = user.harness()
    # `hames harness approve` may have applied a proposal's entries, which leaves its settings.
    approved = [c.id for c in harness.log() if settings and c.id in ids and c.status == "applied"]
    ids = tuple(id for id in ids if id not in approved)
    changes = [change for id in ids for change in harness.changes(id, ["pending"])]
    found = review(ledger, run)
    if independent or found.independent or (proposal and proposal.independent):
        authors = {change.author for change in changes} | ({proposal.by} if proposal else set())
        _require_apart(authors, plan.owners, by)
    _require_terms(run, found, changes)
    expected = chosen.harness if approved and not ids else base.harness
    if named_state(CURRENT, user).version != expected and not force:
        raise HamesError(
            f"The harness is no longer the one that experiment {run.id} had as its baseline. "
            "Measure again, or pass --force."
        )
    done: list[Change] = []
    fitted = {}
    try:
        for id in ids:
            done += harness.approve(id, by, experiment=run.id, force=force)
        if settings:
            write_fits(user.home, [*fits, _fit(user, run, settings)])
            fitted = settings
    finally:  # so that a part of it can be rolled back too
        if done or fitted:
            applied = (*approved, *(change.id for change in done))
            facts = {"project": plan.project, "terms": found.terms, "settings": fitted}
            ledger.note(run.id, "promoted", variant=name, by=by, changes=applied, **facts)
    return done, fitted, found


def _in_project(user: User, run: Run) -> User:
    return replace(user, cwd=Path(run.plan.project))


def _fit(user: User, run: Run, settings: dict[Any, Any]) -> Fit:
    model = run.plan.variants[BASELINE].settings["model"]
    project = str(project_root(user.cwd))
    return Fit(run.id, project, model, model == user.settings({})["model"], settings)


def proposers(user: User, run: Run) -> set[str]:
    """Name, in lower case, the authors of the changes that a run tried."""
    proposals = Ledger(user.home).lines(run.id, "proposed")
    tried = {id for variant in run.plan.variants.values() for id in variant.changes}
    harness = _in_project(user, run).harness()
    authors = [change.author for change in harness.pending() if change.id in tried]
    return {name.casefold() for name in (*authors, *(line.by for line in proposals))}


def _require_apart(authors: set[str], owners: Sequence[str], by: str) -> None:
    proposed = {name.casefold() for name in authors}
    if by.casefold() in proposed:
        raise HamesError(f"{by} proposed this, so someone else must approve it.")
    for owner in owners:
        if owner.casefold() in proposed:
            raise HamesError(
                f"{owner} proposed this and owns the tasks. Test it on someone else's."
            )
        if owner.casefold() == by.casefold():
            raise HamesError(f"{by} owns the tasks, so someone else must approve this.")


def _require_terms(run: Run, found: Review, changes: Sequence[Change]) -> None:
    for change in changes:
        if change.entry.kind not in run.plan.promotion.changeable:
            raise HamesError(
                f"It would {change.summary}, but `changeable` under [promotion] has no "
                f"{change.entry.kind}."
            )
    if found.changed:
        raise HamesError(
            f"Experiment {run.id} was judged on other terms than those of {run.plan.project}: "
            f"{'; '.join(found.changed)}. Someone must approve that by name first: "
            f"hames lab approve {run.id} --approver NAME --reason TEXT"
        )


def roll_back(user: User, run: Run, by: str, *, force: bool) -> tuple[list[Change], dict[str, Any]]:
    ledger = Ledger(user.home)
    last = ledger.last(run.id, "promoted", "rolled_back")
    if not last or last.event != "promoted":
        raise UsageError(f"No change from experiment {run.id} is applied.")
    harness = _in_project(user, run).harness()
    applied = {change.id for change in harness.log() if change.status == "applied"}
    ids = [id for id in reversed(last.changes) if id in applied]
    undone = [change for id in ids for change in harness.rollback(id, by, force=force)]
    if last.settings:
        write_fits(user.home, [fit for fit in read_fits(user.home) if fit.experiment != run.id])
    ledger.note(run.id, "rolled_back", variant=last.variant, by=by, changes=last.changes)
    return undone, last.settings


def _candidate(run: Run, variant: str | None, proposed: Sequence[str]) -> str:
    variants = run.plan.variants.items()
    tried = [name for name, each in variants if "harness" in each.factors or name in proposed]
    if not tried:
        raise UsageError(f"Experiment {run.id} tried no change to the harness state.")
    if variant not in tried and (variant or len(tried) > 1):
        raise UsageError(f"Say with --variant which to promote: {', '.join(tried)}.")
    return variant or tried[0]
