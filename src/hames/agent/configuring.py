"""Read a tree's settings, check them, and change them while it runs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hames.agent import budget, kernels
from hames.agent.hooks import texts
from hames.agent.session import Tree
from hames.agent.stored_flags import storable_flags
from hames.config import Home, Settings, UsageError, check, load_settings, override
from hames.config.credentials import REDACTED
from hames.config.settings import PATH_SETTINGS
from hames.journal import events as e
from hames.sandbox import available, caveats, policy_for, require_enforceable
from hames.wire.text import user_path

_NO_SANDBOX = "This machine has no sandbox that hames can use (`hames doctor` says why)."
# A kernel's sandbox is fixed when it starts.
_KERNEL_SETTINGS = {*PATH_SETTINGS, "sandbox", "network", "allow_ports", "pass_env", "held_out"}
_KERNEL_SETTINGS |= {"allow_hosts", "kernel_memory", "kernel_command", "cache_overlays"}


def read_settings(home: Home, cwd: Path, flags: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    settings, warnings = load_settings(home, cwd, flags)
    warnings += [
        f"The setting {name} held a secret, which journals do not keep, so it has {REDACTED} in "
        "its place now. Give it again, or put it in your config.toml for new sessions."
        for name, value in flags.items()
        if REDACTED in str(value)
    ]

    def absolute(path: str) -> str:
        return os.path.realpath(os.path.join(cwd, user_path(path)))

    paths: dict[str, Any] = {k: tuple(map(absolute, getattr(settings, k))) for k in PATH_SETTINGS}
    paths["held_out"] = settings.held_out and absolute(settings.held_out)
    return msgspec.structs.replace(settings, **paths), warnings


async def configure(tree: Tree, changes: Mapping[str, Any]) -> None:
    """Change settings under a live tree. If they are refused, the old ones stay."""
    flags = override(tree.flags, check(changes, "settings"))
    old = tree.settings
    settings, warnings = read_settings(tree.home, tree.project, flags)
    new_kernels = any(getattr(old, key) != getattr(settings, key) for key in _KERNEL_SETTINGS)
    if new_kernels and not tree.tasks.quiet.is_set():
        raise UsageError("The sandbox cannot change while agents work. Stop them first.")
    tree.apply(settings)
    try:
        warnings += await check_settings(tree)
    except BaseException:
        tree.apply(old)
        raise
    tree.flags = flags
    tree.root.record(e.Configured(storable_flags(tree)))
    for _ in range(settings.max_agents - old.max_agents):
        tree.slots.release()
    for _ in range(old.max_agents - settings.max_agents):  # taken for good, as they come free
        tree.tasks.start(tree.slots.acquire(), keeps_busy=False)
    for warning in warnings:
        tree.root.notice(warning, "warning", once=True)
    if new_kernels:
        await kernels.unload_all(tree)


async def check_settings(tree: Tree) -> list[str]:
    """Refuse settings that cannot be honoured. Returns warnings."""
    settings = tree.settings
    for model in {None, settings.side_model, settings.fallback_model, settings.refine_model}:
        await budget.require_price(tree.root, tree.endpoint(model))
    warnings = _check_sandbox(tree)
    for hook in tree.hooks.on_settings:
        warnings += texts(await hook(tree))
    return warnings


def _check_sandbox(tree: Tree) -> list[str]:
    settings = tree.settings
    if tree.unattended or settings.sandbox != "workspace":
        require_sandbox(tree)
    elif not available(settings):
        return [f"{_NO_SANDBOX} Cells run with all your rights."]
    policy = policy_for(settings, tree.home, tree.env, workspace=tree.cwd, own=[])
    require_enforceable(policy)
    return caveats(policy)


def require_sandbox(tree: Tree) -> None:
    """Refuse unattended work without a sandbox, unless the user has switched it off."""
    if tree.settings.sandbox not in ("off", "strict") and not available(tree.settings):
        raise UsageError(f"{_NO_SANDBOX} To run without one, pass --sandbox off.")
