"""Run one gate, in a sandbox of its own."""

import asyncio
import time
from pathlib import Path

from hames.agent import cuts, sandboxes
from hames.agent.session import Session
from hames.guest.environment import project_environment
from hames.journal import events as e
from hames.journal import new_id
from hames.kernel import Capture
from hames.sandbox import Policy


async def run_gate(root: Session, gate: str) -> e.GateRan:
    """Run a gate. The caller journals the result, if the user should see it."""
    import shutil

    tree, settings = root.tree, root.settings
    scratch = tree.folder.scratch(f"gate-{new_id()}")
    policy, env = gate_sandbox(root, scratch)
    file = tree.folder.files(root.id) / f"{scratch.name}.txt"
    spool = None if settings.held_out else file  # all of it could give held-out tests away
    capture = Capture(root.text_limit // 2, tree.redactor, spool, settings.output_spool)
    began = time.monotonic()
    try:
        code = await tree.launcher.run(policy, gate, env, capture, settings.gate_timeout, "gate")
    finally:
        await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
    seconds = round(time.monotonic() - began, 3)
    output = capture.text(cuts.from_file(root, file)).strip()
    output = sandboxes.explained(root, policy, output) if code else output
    return e.GateRan(gate, code == 0, output, code, seconds)


def gate_sandbox(root: Session, scratch: Path) -> tuple[Policy, dict[str, str]]:
    """The policy and the environment of a gate that has this scratch folder."""
    policy, env = root.tree.sandbox(root.cwd, scratch, gate=True)
    env = project_environment(root.cwd, env) | _gate_variables(scratch, root.settings.held_out)
    del env["PYTHONDONTWRITEBYTECODE"]
    return policy, env


def failure_of(ran: e.GateRan, timeout: float) -> str:
    """Describe a failure for the model; empty if the gate passed."""
    if ran.passed:
        return ""
    end = f"failed with exit code {ran.exit_code}"
    if ran.exit_code is None:
        end = f"timed out after {timeout:g} s"
    return f"The gate `{ran.command}` {end}.\n{ran.text}".strip()


def _gate_variables(scratch: Path, held_out: str | None) -> dict[str, str]:
    # Bytecode in the workspace could have been compiled from other source than stands there.
    fresh = {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode")}
    return fresh | ({"HAMES_HELD_OUT": held_out} if held_out else {})
