"""Run the user's gates, and reach a verdict."""

import asyncio
import contextlib
from functools import partial
from typing import NamedTuple

from hames.agent import evidence, rewind
from hames.agent.gate_runs import failure_of, run_gate
from hames.agent.session import Session
from hames.config import HamesError, Settings
from hames.journal import events as e
from hames.workspace import Files, fingerprint

_UNCHANGED = "No file has changed and no cell has run since the last run, so its result stands. "
_MOST_ROUNDS = 3  # of the gates in one verdict, while the user keeps changing protected files


class LastRun(NamedTuple):
    """What held when this host last ran the gates."""

    settings: Settings
    cells: int


class Checked(NamedTuple):
    verdict: e.Verdict
    files_before: str | None  # the fingerprint before the gates, which may write files themselves


async def verify(root: Session) -> Checked:
    """The agent's processes go on meanwhile, so that a gate can reach a server among them."""
    tree, protection = root.tree, root.tree.protection
    await tree.checkpoint_taken()
    async with tree.gate_lock:
        root.activity = "running gates"
        before = await files_now(root)
        verdict = _standing_verdict(root, before)
        if verdict is None:
            failure = await _run_until_settled(root)
            verdict = e.Verdict(not failure, root.settings.gates, await files_now(root), failure)
            tree.last_gates = LastRun(root.settings, protection.cells)
        await protection.after_gates()
        root.record(verdict)
        return Checked(verdict, before)


def _standing_verdict(root: Session, files: str | None) -> e.Verdict | None:
    tree, verdict, last = root.tree, root.state.verdict, root.tree.last_gates
    if not (verdict and files and last and last.settings == root.settings):
        return None
    if verdict.fingerprint != files:
        return None
    if verdict.passed:
        return e.Verdict(True, verdict.gates, files)
    # A failure may have had a cause outside the files, such as a server that was not up yet.
    if tree.protection.has_jobs or last.cells != tree.protection.cells:
        return None
    text = _UNCHANGED + verdict.text.removeprefix(_UNCHANGED)
    return e.Verdict(False, verdict.gates, files, text)


async def _run_until_settled(root: Session) -> str:
    """Returns the failure, for the model. A test that the user adds meanwhile must count too."""
    protection = root.tree.protection
    for _ in range(_MOST_ROUNDS):
        await protection.before_gates()
        if notes := protection.take_notes(root):
            root.tell("\n".join(notes), "passive")
        changes = protection.changed_by_others
        failure = await _run_all(root)
        if failure or protection.changed_by_others == changes:
            return failure
    return (
        f"The gates passed, but protected files were changed from outside during each of "
        f"{_MOST_ROUNDS} runs, so no run covers them as they are. If a service that the gates "
        "use writes there, the user can list those files in .gitignore or in may_change."
    )


async def _run_all(root: Session) -> str:
    protection, settings = root.tree.protection, root.settings
    for gate in settings.gates:
        undone = protection.undone
        async with protection.acting("gate"):
            ran = await run_gate(root, gate)
            root.record(ran)
        # The gate runs the agent's code, which could change a test before it is read.
        if protection.undone != undone:
            notes = " ".join(protection.take_notes(root))
            return f"Protected files changed while `{gate}` ran, so it does not count. {notes}"
        if failure := failure_of(ran, settings.gate_timeout):
            return failure
    if not ((guard := protection.guard) and settings.gates):
        return ""
    replaced = await asyncio.to_thread(guard.trusted_versions)
    originals = partial(_originals, root)
    refusal = await evidence.examine(root, guard.users, guard.added, replaced, originals)
    await protection.look()
    return refusal


def _originals(root: Session) -> Files | None:
    with contextlib.suppress(HamesError):
        if taken := rewind.checkpoints(root.journal.path):
            return root.tree.checkpoints.originals(taken[0].id)
    return None


async def files_now(root: Session) -> str | None:
    """hames's home may lie in the workspace, and its journals change with every turn."""
    home = root.tree.home
    return await asyncio.to_thread(fingerprint, root.cwd, [home.config, home.data])


async def last_look(root: Session) -> None:
    """At close, when nothing of the agent's runs. It reports, and changes no file."""
    await root.tree.protection.last_look()
    verdict = root.state.verdict
    passed_on = verdict and verdict.gates and root.state.checked and verdict.fingerprint
    if passed_on and passed_on != await files_now(root):
        root.notice("Files have changed since the gates passed.", "warning")
