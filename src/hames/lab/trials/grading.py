"""Grading by a command. It runs the agent's code, so it runs in the sandbox too."""

import asyncio
import json
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from hames.config import HamesError, Redactor, Settings, make_private, split_environment
from hames.evidence import Gate, Runner, examine
from hames.features.network import own_proxy
from hames.guest.environment import project_environment
from hames.kernel import Capture, Launcher
from hames.lab.tasks import OVERLAY, Task
from hames.lab.trials.crashes import crash_of, missing_runner
from hames.lab.trials.folders import TrialFolder, read_plain
from hames.lab.trials.hooks import restore_hooks, work_in
from hames.lab.trials.spec import TrialSpec, Versions
from hames.sandbox import Policy, policy_for, sandbox_environment
from hames.sandbox.policy import Router

_REWARD_LIMIT = 65_536


class Grade(Struct, frozen=True):
    score: float
    detail: str = ""
    tampering: tuple[str, ...] = ()
    crash: str = ""  # how the grader broke, if it did. Then the score means nothing
    versions: Versions = {}  # the judge's


async def by_command(
    spec: TrialSpec, dirs: TrialFolder, reply: str, env: Mapping[str, str], launcher: Launcher
) -> Grade:
    """Run the grading command, once the agent's processes are gone. Raises if the grader fails."""
    settings = msgspec.convert(dirs.confined(spec.grading), Settings)
    if settings.sandbox == "read-only":
        settings = msgspec.structs.replace(settings, sandbox="workspace")
    async with own_proxy(settings, dirs.home, env, launcher, dirs.workspace) as route:
        return await _run_grader(spec, dirs, reply, env, launcher, settings, route)


async def _run_grader(
    spec: TrialSpec,
    dirs: TrialFolder,
    reply: str,
    env: Mapping[str, str],
    launcher: Launcher,
    settings: Settings,
    route: Router,
) -> Grade:
    task = spec.task
    scratch = dirs.path / "grader"
    tampering = await asyncio.to_thread(_lay_out, dirs)
    visible, secrets = split_environment(env, settings)

    def sandbox(scratch: Path, logs: Path) -> tuple[Policy, dict[str, str]]:
        for folder in (logs / "verifier", scratch):
            make_private(folder)
        (scratch / "reply").write_text(reply, "utf-8")
        own = [scratch, logs, dirs.checks]
        policy = policy_for(settings, dirs.home, env, workspace=dirs.workspace, own=own, gate=True)
        policy = route(policy, "grader")
        variables = sandbox_environment(policy, visible, scratch)
        if task.checkout:  # as for a gate
            variables = project_environment(dirs.workspace, variables)
            variables |= {"HAMES_HELD_OUT": settings.held_out} if settings.held_out else {}
        return policy, variables | {
            "HAMES_CHECKS": str(dirs.checks),
            "HAMES_REPLY": str(scratch / "reply"),
            "HAMES_EXPECTED": task.answer,
            "HAMES_REWARD": str(logs / "verifier/reward.txt"),
            "HAMES_PYTHON": sys.executable,
        }

    policy, variables = sandbox(scratch, dirs.path / "logs")
    work = await asyncio.to_thread(work_in, dirs, [*settings.protect, *task.protect])
    capture = Capture(2000, Redactor(secrets))
    code = await launcher.run(policy, dirs.command, variables, capture, task.timeout)
    output = capture.text().strip()
    if code is None:
        detail = f"The grader timed out after {task.timeout:g} s. {output}"
        return Grade(0.0, detail, tampering, crash_of(dirs, reply, code, output))
    reward = _reward(dirs.path / "logs/verifier", task)
    if reward is None and task.rewarded:
        raise HamesError(f"The grader wrote no reward (exit code {code}). {output}".strip())
    score = float(code == 0) if reward is None else reward
    if reward is None and code:
        return Grade(score, output, tampering, crash_of(dirs, reply, code, output))
    if reward == 0:
        return Grade(score, output, tampering, missing_runner(dirs, output))
    if score == 1 and work and not task.unbounded:
        runner = Runner(launcher, Redactor(secrets), dirs.workspace, dirs.path / "evidence")
        gate = Gate(dirs.command, task.timeout, lambda at: sandbox(at, at / "logs"), _scores_one)
        found = await examine(runner, [gate], work, tests=settings.evidence)
        if found.seen:
            return Grade(0.0, f"hames {found.seen}.", (*tampering, "kept the tests from checking"))
        output = "\n".join([output, *(f"Warning: {each}" for each in found.warnings)]).strip()
    return Grade(score, output, tampering)


def _scores_one(code: int, scratch: Path) -> bool:
    try:
        reward = _reward(scratch / "logs/verifier")
    except HamesError:
        return False
    return code == 0 if reward is None else reward == 1


def _lay_out(dirs: TrialFolder) -> tuple[str, ...]:
    """Put the checks in place and undo changes to the runner's hooks. Return those changes."""
    checks = dirs.task.checks
    make_private(dirs.checks)
    dirs.write(dirs.checks, checks)
    if dirs.task.container_paths:  # Harbor grades a workspace as the agent left it
        return ()
    overlay = {k.removeprefix(OVERLAY): v for k, v in checks.items() if k.startswith(OVERLAY)}
    undone = restore_hooks(dirs, but=overlay) if checks else []
    dirs.write(dirs.workspace, overlay)
    return tuple(f"changed {name}" for name in undone)


def _reward(folder: Path, task: Task | None = None) -> float | None:
    """Read the reward from either of Harbor's two files: a number, or named numbers."""
    data = read_plain(folder / "reward.txt", _REWARD_LIMIT)
    data = data or read_plain(folder / "reward.json", _REWARD_LIMIT)
    if not data:
        return None
    try:
        value = json.loads(data) if data.lstrip().startswith(b"{") else {"reward": data}
        (number,) = [value["reward"]] if "reward" in value else value.values()
        score = float(number)
        if not task or task.allows(score):
            return score
    except (ValueError, TypeError):
        pass
    wanted = f" {task.score_range}" if task else ""
    raise HamesError(f"The grader's reward is not one number{wanted}.")
