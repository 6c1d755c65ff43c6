"""Run the user's gates, and reach a verdict."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from hames.agent import Session, Tree
from hames.config import Settings
from hames.features.autonomy import evidence, protection_texts
from hames.features.autonomy.edits import EditsDuringGates
from hames.features.autonomy.gate_runs import failure_of, run_gate
from hames.features.autonomy.protection import Protection
from hames.features.contracts import files_now
from hames.journal import events as e
from hames.kernel.launcher import was_killed
from hames.wire.text import one_line

_UNCHANGED = "\nNo file has changed and no cell has run since the last run, so its result stands."
_MOST_ROUNDS = 3  # of a gate in one verdict, while it is killed or the user changes files


class _LastRun:
    """The settings and the number of cells when this host last ran the gates, and the warnings."""

    def __init__(self, tree: Tree) -> None:
        self.settings: Settings | None = None
        self.cells = 0
        self.warnings: Sequence[str] = ()


class Checked(NamedTuple):
    verdict: e.Verdict
    files_before: str | None  # the fingerprint before the gates, which may write files themselves


async def verify(root: Session) -> Checked:
    """Run the gates. The agent's processes keep running, so a gate can reach its servers."""
    protection = root.tree.part(Protection)
    async with root.tree.hooks.working(root, "gates"), protection.gate_lock:
        root.runner.describe("running gates")
        while True:
            before = await files_now(root)
            verdict = _reusable_verdict(root, before) or await _new_verdict(root)
            await protection.after_gates()
            if verdict.gates == root.settings.gates:  # the user may have changed them meanwhile
                root.record(verdict)
                return Checked(verdict, before)


async def _new_verdict(root: Session) -> e.Verdict:
    settings, last = root.settings, root.tree.part(_LastRun)
    last.settings, last.warnings = None, ()
    failure = await _run_until_settled(root)
    files = await files_now(root)
    last.settings = settings
    last.cells = root.tree.part(Protection).cells
    return e.Verdict(not failure, settings.gates, files, failure, (*last.warnings,))


def _reusable_verdict(root: Session, files: str | None) -> e.Verdict | None:
    protection = root.tree.part(Protection)
    last = root.tree.part(_LastRun)
    verdict = root.state.verdict
    if not (verdict and files and last.settings == root.settings):
        return None
    if (verdict.fingerprint, verdict.gates) != (files, root.settings.gates):
        return None
    if verdict.passed:
        return e.Verdict(True, verdict.gates, files, warnings=verdict.warnings)
    # A failure may have had a cause outside the files, such as a server that was not up yet.
    if protection.has_jobs or last.cells != protection.cells:
        return None
    text = verdict.text.removesuffix(_UNCHANGED) + _UNCHANGED
    return e.Verdict(False, verdict.gates, files, text)


async def _run_until_settled(root: Session) -> str:
    """Run the gates, and again if the user changed a file meanwhile. Returns the failure."""
    protection = root.tree.part(Protection)
    edits = root.tree.part(EditsDuringGates)
    for _ in range(_MOST_ROUNDS):
        await protection.before_gates()
        if notes := protection.take_notes(root):
            root.tell("\n".join(notes), "passive")
        changes = protection.changed_by_others
        if has_gates := bool(root.settings.gates):
            await edits.begin()
        if failure := await _run_all(root):
            return failure
        edited = has_gates and await edits.found()
        if not edited and protection.changed_by_others == changes:
            return ""
        root.notice("Files changed while the gates ran, so that pass does not count yet.")
    return (
        f"The gates passed, but files were changed from outside during each of {_MOST_ROUNDS} "
        "runs, so no run covers them as they are. If a service that the gates use writes there, "
        "the user can list those files in .gitignore or in may_change."
    )


async def _run_all(root: Session) -> str:
    protection = root.tree.part(Protection)
    settings = root.settings
    for gate in settings.gates:
        undone = protection.undone
        root.show("progress", f"running the gate {one_line(gate, 60)}")
        async with protection.acting("gate"):
            for _ in range(_MOST_ROUNDS):
                root.record(ran := await run_gate(root, gate))
                if not was_killed(ran.exit_code):
                    break
        # The gate runs the agent's code, which could change a test before it is read.
        if protection.undone != undone:
            notes = " ".join(protection.take_notes(root))
            return f"Protected files changed while `{gate}` ran, so it does not count. {notes}"
        if failure := failure_of(ran, settings.gate_timeout):
            return failure
    if not ((guard := protection.guard) and settings.gates):
        return ""
    replaced = await asyncio.to_thread(guard.trusted_versions)
    refusal, warnings = await evidence.examine(root, guard.users, guard.added, replaced)
    if replaced:
        warnings = [*warnings, protection_texts.passed_in_doubt(sorted(replaced))]
    root.tree.part(_LastRun).warnings = warnings
    await protection.review()
    return refusal


async def warn_of_later_changes(tree: Tree) -> None:
    """At close, warn if files have changed since the gates passed."""
    if tree.lock is not None and await changed_since_pass(tree.root):
        tree.root.notice("Files have changed since the gates passed.", "warning")


async def changed_since_pass(root: Session) -> bool:
    verdict = root.state.verdict
    passed_on = verdict and verdict.gates and root.state.checked and verdict.fingerprint
    return bool(passed_on) and passed_on != await files_now(root)
