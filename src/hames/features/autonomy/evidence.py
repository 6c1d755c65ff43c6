"""Decide whether a pass of the gates counts, by running them again in private views."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial

from hames.agent import Session
from hames.features.autonomy.gate_runs import gate_sandbox
from hames.features.autonomy.protection import Protection
from hames.features.contracts import FileHistory
from hames.journal import new_id
from hames.workspace import Files


async def examine(
    root: Session,
    protected: Sequence[str],
    added: Sequence[str],
    replaced: Files,
) -> tuple[str, Sequence[str]]:
    """Return why the pass does not count, which is empty if it does, and warnings about it.

    `protected` are the user's files, and `added` the agent's among them. `replaced` has the last
    trusted version of each path whose author is unknown.
    """
    tree, settings = root.tree, root.settings
    flags = tree.part(Protection).flags
    history = tree.part(FileHistory)
    assert flags
    steering = await asyncio.to_thread(flags.bypasses, protected, settings.may_change)
    if not (steering or added or replaced or (settings.evidence and protected)):
        return "", ()
    from hames import evidence

    globs = [
        os.path.normpath(glob) if "/" in glob else f"**/{glob}" for glob in settings.may_change
    ]
    from hames.workspace.protected import Globs

    may_change = Globs(globs).match
    users = await history.changed_by_others()
    work = evidence.Work(
        protected,
        added,
        replaced,
        await asyncio.to_thread(history.originals),
        began=root.state.start.time,
        flagged=root.state.flagged,
        steering={change.path: change.kind for change in steering if change.path not in users},
        allowed=lambda path: bool(may_change(path)) or (path in users and path not in added),
    )
    runner = evidence.Runner(
        tree.launcher,
        tree.redactor,
        root.cwd,
        tree.folder.scratch(f"evidence-{new_id()}"),
        hidden=(tree.home.config, tree.home.data, *tree.hidden),
        around_a_copy=partial(tree.part(Protection).acting, "gate"),
    )
    sandbox = partial(gate_sandbox, root)
    gates = [evidence.Gate(gate, settings.gate_timeout, sandbox) for gate in settings.gates]
    root.runner.describe("checking that the tests ran")
    finding = await evidence.examine(runner, gates, work, tests=settings.evidence)
    for warning in finding.warnings:
        root.notice(warning, "warning", once=True)
    return finding.refusal, finding.warnings
