"""A tree's settings: reading them, refusing what cannot be honoured, and changing them live."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hames.agent import budget, kernels, secrets
from hames.agent.tree import Tree
from hames.config import Home, Settings, UsageError, check, load_settings, override
from hames.config.credentials import REDACTED
from hames.config.settings import PATH_SETTINGS
from hames.journal import events as e
from hames.sandbox import available, caveats, confine, policy_for
from hames.wire.text import user_path

_NO_SANDBOX = "This machine has no sandbox that hames can use (`hames doctor` says why)."
# A kernel's sandbox is fixed when it starts.
_KERNEL_SETTINGS = {*PATH_SETTINGS, "sandbox", "network", "allow_ports", "pass_env", "held_out"}
_KERNEL_SETTINGS |= {"kernel_memory", "kernel_command"}


def read_settings(home: Home, cwd: Path, flags: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    settings, warnings = load_settings(home, cwd, flags)
    warnings += [
        f"The setting {name} held a secret, which journals do not keep, so it has {REDACTED} in "
        "its place now. Give it again, or put it in your config.toml for new sessions."
        for name, value in flags.items()
        if REDACTED in str(value)
    ]

    def absolute(path: str) -> str:
        return str((cwd / user_path(path)).resolve())

    paths: dict[str, Any] = {k: tuple(map(absolute, getattr(settings, k))) for k in PATH_SETTINGS}
    paths["held_out"] = settings.held_out and absolute(settings.held_out)
    return msgspec.structs.replace(settings, **paths), warnings


async def configure(tree: Tree, changes: Mapping[str, Any]) -> None:
    """Change settings under a live tree. If they are refused, the old ones stay."""
    flags, old = override(tree.flags, check(changes, "settings")), tree.settings
    settings, warnings = read_settings(tree.home, tree.cwd, flags)
    new_kernels = any(getattr(old, key) != getattr(settings, key) for key in _KERNEL_SETTINGS)
    if new_kernels and not tree.quiet.is_set():
        raise UsageError("The sandbox cannot change while agents work. Stop them first.")
    # Only a new kernel's writes can be watched. One that is at work or has jobs is left as it is.
    newly_protected = bool(settings.protect and not old.protect)
    new_kernels |= newly_protected and tree.quiet.is_set() and not tree.protection.has_jobs
    tree.apply(settings)
    try:
        warnings += await vet(tree) + await tree.protection.arm()
    except BaseException:
        tree.apply(old)
        raise
    tree.flags = flags
    tree.root.record(e.Configured(secrets.storable_flags(tree)))
    for _ in range(settings.max_agents - old.max_agents):
        tree.slots.release()
    for _ in range(old.max_agents - settings.max_agents):  # taken for good, as they come free
        tree.own(tree.slots.acquire(), keeps_busy=False)
    for warning in warnings:
        tree.root.notice(warning, "warning", once=True)
    if new_kernels:
        await asyncio.gather(*map(kernels.unload, list(tree.loaded)))


async def vet(tree: Tree) -> list[str]:
    """Refuse settings that cannot be honoured. Returns warnings."""
    settings = tree.settings
    for model in {None, settings.side_model, settings.fallback_model, settings.refine_model}:
        await budget.require_price(tree.root, tree.endpoint(model))
    if settings.held_out and not os.path.isdir(settings.held_out):
        raise UsageError(f"The held-out folder {settings.held_out} does not exist.")
    if any(not gate.strip() for gate in settings.gates):
        raise UsageError("A gate is empty, so it would always pass. Give it a command.")
    withheld = secrets.withheld_warnings(tree.env, settings)
    if tree.autonomous or settings.sandbox != "workspace":
        require_sandbox(tree)
    elif not available(settings):
        return [*withheld, f"{_NO_SANDBOX} Cells run with all your rights."]
    policy = policy_for(settings, tree.home, tree.env, workspace=tree.cwd, own=[])
    if (ruleset := confine(policy).ruleset) is not None:
        os.close(ruleset)
    return withheld + caveats(policy)


def require_sandbox(tree: Tree) -> None:
    """Unattended work without a sandbox must be asked for by name."""
    if tree.settings.sandbox not in ("off", "strict") and not available(tree.settings):
        raise UsageError(f"{_NO_SANDBOX} To run without one, pass --sandbox off.")
