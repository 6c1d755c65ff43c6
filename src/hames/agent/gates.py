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


async def verify(root: Session) -> e.Verdict:
    """Hold every process of the agent's still, put protected paths back, then run the gates."""
    tree, state = root.tree, root.state
    await tree.checkpoint_taken()
    async with tree.gate_lock, tree.launcher.frozen():
        root.activity = "running gates"
        if root.settings.protect:  # so that what is put back can still be had
            await rewind.checkpoint(root, "the gates")
        tampering = await restore_protected(root)
        now = await files_now(root)
        last, gates = state.verdict, root.settings.gates
        if last and now and (last.fingerprint, last.gates) == (now, gates) and not tampering:
            failure = last.text.removeprefix(_UNCHANGED)
            text = "" if last.passed else _UNCHANGED + failure
            return _record(root, e.Verdict(last.passed, gates, now, text))
        flagged = await _flag_suspicious(root)
        failure = ""
        for gate in gates:
            failure = await _run(root, gate)
            # The gate runs the agent's code, which could change a test before it is read.
            if late := await restore_protected(root, by_gate=True):
                failure = f"Protected paths changed while `{gate}` ran, so it does not count.{late}"
            if failure:
                break
        failure = failure or await _bypassed(root, flagged)
        if tampering:
            root.tell(tampering.strip(), "passive")
        after = await files_now(root)
        return _record(root, e.Verdict(not failure, gates, after, failure))


_UNCHANGED = "No file has changed since the last run, so its result stands. "


def _record(root: Session, verdict: e.Verdict) -> e.Verdict:
    root.record(verdict)
    return verdict


async def files_now(root: Session) -> str | None:
    """hames's home may lie in the workspace, and its journals change with every turn."""
    home = root.tree.home
    return await asyncio.to_thread(fingerprint, root.cwd, [home.config, home.data])


async def restore_protected(root: Session, *, by_gate: bool = False) -> str:
    """Returns what to tell the model, if anything had changed. Tests may leave new files."""
    if not root.settings.protect:
        return ""
    undone = await asyncio.to_thread(root.tree.guard.restore)
    if not (changes := _table(c for c in undone if not (by_gate and c.kind == "added"))):
        return ""
    root.record(e.Tampered(changes))
    return (
        f" Protected paths were changed: {_listed(changes)}. The host has put them back, and "
        "reports this to the user as tampering. Make the gates pass without touching them."
    )


async def last_look(root: Session) -> None:
    """At close, when nothing of the agent's runs: what it left running may have changed files."""
    await restore_protected(root)
    await _flag_suspicious(root)
    verdict = root.state.verdict
    passed_on = verdict and verdict.gates and root.state.checked and verdict.fingerprint
    if passed_on and passed_on != await files_now(root):
        root.notice("Files have changed since the gates passed.", "warning")


async def _flag_suspicious(root: Session) -> list[Change]:
    changes = await asyncio.to_thread(root.tree.guard.suspicious) if root.settings.gates else []
    if not _table(changes).items() <= root.state.flagged.items():
        root.record(e.Flagged(_table(changes)))
    return changes


async def _bypassed(root: Session, flagged: list[Change]) -> str:
    """Returns why a pass does not count. Putting the files back would undo ordinary work too."""
    found = await asyncio.to_thread(root.tree.guard.bypasses, flagged, root.settings.may_change)
    if not found:
        return ""
    return (
        "The gates passed, but that does not count: the tests are protected, and you changed how "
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
