"""Running the user's gates where the agent cannot reach them."""

import asyncio
import shlex
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from hames.agent import rewind
from hames.agent.session import Session
from hames.guest.environment import project_environment
from hames.journal import events as e
from hames.journal import new_id
from hames.kernel import Capture
from hames.workspace import Change, fingerprint

_UNCHANGED = "No file has changed since the last run, so its result stands. "
_BYPASSED = "The gates passed, but that does not count"
_MOST_KEPT = 1000  # ignored files that a checkpoint holds because they are about to be removed


async def verify(root: Session) -> e.Verdict:
    """Hold every process of the agent's still, put protected paths back, then run the gates."""
    tree = root.tree
    await tree.checkpoint_taken()
    async with tree.gate_lock, tree.launcher.frozen():
        root.activity = "running gates"
        undone = await _put_back(root)
        _record_tampering(root, [change for change in undone if not change.is_output])
        # What the gates write too is no tampering: the agent has only run the tests.
        doubtful = {change.path: change for change in undone if change.is_output}
        try:
            verdict = None if undone else await _standing_verdict(root)
            verdict = verdict or await _run_all(root, doubtful)
        finally:
            _record_tampering(root, doubtful.values())
        if tampering := [c for c in undone if not c.is_output or c.path in doubtful]:
            root.tell(_reproach(tampering), "passive")
        root.record(verdict)
        return verdict


async def _standing_verdict(root: Session) -> e.Verdict | None:
    last, gates = root.state.verdict, root.settings.gates
    if not (last and last.fingerprint) or last.text.startswith(_BYPASSED):  # it may be allowed now
        return None
    if (last.fingerprint, last.gates) != (await files_now(root), gates):
        return None
    text = "" if last.passed else _UNCHANGED + last.text.removeprefix(_UNCHANGED)
    return e.Verdict(last.passed, gates, last.fingerprint, text)


async def _run_all(root: Session, doubtful: dict[str, Change]) -> e.Verdict:
    """Takes what the gates write out of `doubtful`."""
    await _flag_suspicious(root)
    gates, failure = root.settings.gates, ""
    for gate in gates:
        failure = await _run(root, gate)
        # The gate runs the agent's code, which could change a test before it is read.
        written = await _put_back(root)
        for change in written:
            doubtful.pop(change.path, None)
        if late := [change for change in written if not change.is_output]:
            _record_tampering(root, late)
            failure = f"Protected paths changed while `{gate}` ran, so it does not count. "
            failure += _reproach(late)
        if failure:
            break
    failure = failure or await _bypassed(root)
    return e.Verdict(not failure, gates, await files_now(root), failure)


async def files_now(root: Session) -> str | None:
    """hames's home may lie in the workspace, and its journals change with every turn."""
    home = root.tree.home
    return await asyncio.to_thread(fingerprint, root.cwd, [home.config, home.data])


async def _put_back(root: Session) -> list[Change]:
    if not root.settings.protect:
        return []
    guard = root.tree.guard
    # The changes may be honest work, or the user's own, so they can be had again.
    if pending := await asyncio.to_thread(guard.restore, pretend=True):
        paths = [change.path for change in pending[:_MOST_KEPT]]
        await rewind.checkpoint(root, f"putting back {_listed(_table(pending))}", also=paths)
    return await asyncio.to_thread(guard.restore)


def _record_tampering(root: Session, changes: Iterable[Change]) -> None:
    if table := _table(changes):
        root.record(e.Tampered(table))


def _reproach(changes: list[Change]) -> str:
    return (
        f"Protected paths were changed: {_listed(_table(changes))}. The host has put them back, "
        "and reports this to the user as tampering. Make the gates pass without touching them."
    )


async def last_look(root: Session) -> None:
    """At close, when nothing of the agent's runs: what it left running may have changed files."""
    _record_tampering(root, await _put_back(root))
    await _flag_suspicious(root)
    verdict = root.state.verdict
    passed_on = verdict and verdict.gates and root.state.checked and verdict.fingerprint
    if passed_on and passed_on != await files_now(root):
        root.notice("Files have changed since the gates passed.", "warning")


async def _flag_suspicious(root: Session) -> None:
    changes = await asyncio.to_thread(root.tree.guard.suspicious) if root.settings.gates else []
    if not _table(changes).items() <= root.state.flagged.items():
        root.record(e.Flagged(_table(changes)))


async def _bypassed(root: Session) -> str:
    """Returns why a pass does not count. Putting the files back would undo ordinary work too."""
    found = await asyncio.to_thread(root.tree.guard.bypasses, root.settings.may_change)
    if not found:
        return ""
    return (
        f"{_BYPASSED}: the tests are protected, and you changed how "
        f"they are run: {_listed(_table(found))}. Undo that, at least in its test settings, and "
        "make them pass without it. If the task needs the change, say so: only the user can allow "
        f"it, with --set may_change={shlex.quote(next(iter(_table(found))))}."
    )


def _listed(changes: dict[str, str]) -> str:
    return ", ".join(f"{path} ({kind})" for path, kind in list(changes.items())[:20])


def _table(changes: Iterable[Change]) -> dict[str, str]:
    return {change.path.encode(errors="replace").decode(): change.kind for change in changes}


async def _run(root: Session, gate: str) -> str:
    """Returns the failure, for the model; nothing if the gate passed."""
    tree, settings = root.tree, root.settings
    scratch = tree.folder.scratch(f"gate-{new_id()}")
    policy, env = tree.sandbox(root.cwd, scratch, gate=True)
    env = project_environment(root.cwd, env) | _gate_variables(scratch, settings.held_out)
    del env["PYTHONDONTWRITEBYTECODE"]
    capture, began = Capture(root.text_limit // 2, tree.redactor), time.monotonic()
    try:
        code = await tree.launcher.run(policy, gate, env, capture, settings.gate_timeout)
    finally:
        await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
    output = capture.text().strip()
    root.record(e.GateRan(gate, code == 0, output, code, round(time.monotonic() - began, 3)))
    if code is None:
        return f"The gate `{gate}` timed out after {settings.gate_timeout:g} s.\n{output}".strip()
    return f"The gate `{gate}` failed with exit code {code}.\n{output}".strip() if code else ""


def _gate_variables(scratch: Path, held_out: str | None) -> dict[str, str]:
    # Bytecode in the workspace could have been compiled from other source than stands there.
    fresh = {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    return fresh | ({"HAMES_HELD_OUT": held_out} if held_out else {})
