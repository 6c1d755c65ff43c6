"""Choose this machine's mechanism for a policy, and say what it does and does not enforce."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from hames.base.paths import within
from hames.config import Settings, UsageError, make_private
from hames.sandbox import landlock
from hames.sandbox.paths import find_program, installation, within_any
from hames.sandbox.policy import Confinement, Policy
from hames.sandbox.trial import landlock_works

_CLOSING = "--no-network or --allow-host"
_INSTALL = "Install the system's bubblewrap package, or use --sandbox workspace."
_PERMIT = (
    "It needs user namespaces, which containers often lack, and which Ubuntu grants only to "
    "programs with an AppArmor profile. Allow them, or use --sandbox workspace."
)


def confine(policy: Policy) -> Confinement:
    """Return the confinement for a policy.

    It is empty if the sandbox is off, or is the default and unavailable.
    """
    if policy.before:
        return _after_mounts(policy.before, replace(policy, before=()))
    return _without_landlock(policy) or Confinement(ruleset=landlock.ruleset(policy))


def require_enforceable(policy: Policy) -> None:
    """Raise what `confine` would, without the work of making Landlock's rules."""
    _without_landlock(policy)


def _without_landlock(policy: Policy) -> Confinement | None:
    """Return the confinement, or None if it is Landlock's."""
    if policy.mode == "off":
        if not policy.network:
            raise UsageError(f"{_CLOSING} needs a sandbox. Drop it, or drop --sandbox off.")
        return Confinement()
    if policy.cache:
        make_private(policy.cache)
    if policy.mode == "strict":
        return _strict(policy)
    if _has_seatbelt():
        from hames.sandbox import seatbelt

        return Confinement(prefix=seatbelt.prefix(policy))
    if not policy.network and landlock.abi() < landlock.TCP:
        raise UsageError(
            f"{_CLOSING} cannot be enforced here: it needs Landlock in Linux 6.7 or later. "
            "Use --sandbox strict, or drop it."
        )
    if _has_landlock() and not policy.landlock:
        raise UsageError(
            f"Landlock does not work in {policy.workspace}, as in Docker Desktop's shared folders, "
            f"and bubblewrap cannot stand in: {_bubblewrap()[1]}. Install bubblewrap, work on "
            "another file system, or pass --sandbox off."
        )
    if _has_landlock():
        return None
    if policy.mode == "read-only":
        raise UsageError(
            "Read-only cannot be enforced here: it needs Landlock in Linux 5.19 or later. "
            "Use --sandbox strict, or work on a copy."
        )
    return Confinement()


def _after_mounts(mounting: tuple[str, ...], policy: Policy) -> Confinement:
    """Confine after a mounting prefix.

    Landlock's rules hold inodes, so they are made afterwards.
    """
    from hames.sandbox import bubblewrap

    usual = confine(policy)
    if usual.ruleset is None:
        return Confinement(prefix=(*mounting, *usual.prefix))
    os.close(usual.ruleset)
    return Confinement(prefix=(*mounting, *bubblewrap.enter_command(policy)))


def _strict(policy: Policy) -> Confinement:
    from hames.sandbox import bubblewrap

    program, problem = _bubblewrap([policy.workspace, *policy.writable])
    if problem:
        remedy = _PERMIT if "cannot run" in problem else _INSTALL
        raise UsageError(f"--sandbox strict needs bubblewrap, but {problem}. {remedy}")
    if policy.ports and (landlock.abi() < landlock.TCP or not policy.landlock):
        raise UsageError("allow_ports needs Landlock in Linux 6.7 or later. Drop the setting.")
    return Confinement(prefix=bubblewrap.prefix(program, policy))


def _bubblewrap(distrusted: Iterable[Path] = ()) -> tuple[str, str | None]:
    """Find bubblewrap, preferring the system's. Return its path and any problem with it."""
    from hames.sandbox import bubblewrap

    if sys.platform != "linux":
        return "", "it exists only on Linux"
    if not (program := find_program("bwrap", distrusted, first=["/usr/bin"])):
        return "", "bwrap is not on PATH"
    failure = bubblewrap.failure(program)
    return program, failure and f"it cannot run here ({failure})"


def _has_seatbelt() -> bool:
    return sys.platform == "darwin" and os.path.exists("/usr/bin/sandbox-exec")


def _has_landlock() -> bool:
    """Whether Landlock is usable. Its first version forbids moving a file between folders."""
    return landlock.abi() >= landlock.RENAMES


def needs_bubblewrap(workspace: Path) -> bool:
    """Whether it is the only sandbox that works there. Then every mode is enforced as `strict`."""
    return not (landlock_works(workspace) or _has_seatbelt()) and _bubblewrap()[1] is None


def available(settings: Settings) -> bool:
    """Whether this machine has the mechanism for the chosen mode (the default one, if off)."""
    if settings.sandbox == "strict":
        return _bubblewrap()[1] is None
    return _has_seatbelt() or _has_landlock() or _bubblewrap()[1] is None


def caveats(policy: Policy) -> list[str]:
    """List warnings about effects of this policy that the user would not expect."""
    if policy.mode == "off":
        return []
    notes = [
        f"Not opening {path} to cells: it is hames's own, held out, or behind a link that a cell "
        "could change. If it is a link, name its target instead."
        for path in policy.refused
    ]
    notes += [
        f"Cells cannot create {path}, which they may write. Create it before the run."
        for path in policy.writable
        if not os.path.lexists(path) and not within_any(path, policy.sealed)
    ]
    if exposed := next((path for path in installation() if policy.can_write(path)), None):
        notes.append(
            f"hames runs from {exposed}, which cells can write: what they change there runs "
            "outside the sandbox. Install hames elsewhere, for example with `uv tool install`."
        )
    notes += [
        f"{path} is hidden but lies in the workspace: if it was ever committed, cells can read it "
        "from git. Keep it outside the repository."
        for path in policy.hidden
        if within(path, policy.workspace)
        and os.path.lexists(path)
        and os.path.lexists(policy.workspace / ".git")
    ][:1]
    notes += [
        f"Gradle runs without {path}, which sets a secret. To open it, add it to allow_read."
        for path in policy.hidden
        if path.name == "gradle.properties" and any(policy.workspace.glob("*.gradle*"))
    ]
    if policy.mode == "strict" or not _has_landlock():
        return notes
    for folder in policy.writable:
        inside = [path for path in policy.hidden if path != folder and within(path, folder)]
        if inside:
            example = next(filter(os.path.lexists, inside), inside[0])
            notes.append(
                f"{folder} contains the hidden path {example}, so cells cannot create, rename or "
                "delete entries in the folders that lead to it. Work in a subfolder, move that "
                "path out, or use --sandbox strict."
            )
    if not policy.network and landlock.abi() < landlock.UDP:
        notes.append("This Linux blocks TCP but not UDP. --sandbox strict blocks both.")
    return notes


def report(settings: Settings) -> list[tuple[str, bool, str]]:
    """List each guard for `hames doctor`: its name, whether it is enforced here, and how."""
    if settings.sandbox == "off":
        return [("Sandbox", False, "turned off: cells can do all that you can")]
    problem = _bubblewrap()[1]
    try:
        here = Path.cwd()
    except OSError:  # it has been deleted, which the doctor reports by itself
        here = Path("/")
    strict = settings.sandbox == "strict" or needs_bubblewrap(here)
    if strict and problem:
        return [("Sandbox", False, f"strict mode needs bubblewrap, but {problem}")]
    version = landlock.abi()
    if _has_landlock() and not landlock_works(here):
        if not strict:
            return [("Sandbox", False, f"Landlock does not work here; for bubblewrap, {problem}")]
        version = 0

    def row(what: str, since: int | None, linux: str, mounts: bool = True) -> tuple[str, bool, str]:
        if _has_seatbelt():
            return what, True, "sandbox-exec; this profile is untested"
        if strict and mounts:
            return what, True, "bubblewrap"
        if since is None:
            return what, False, "needs --sandbox strict" + (f", but {problem}" if problem else "")
        if version >= since:
            return what, True, f"Landlock ABI {version}"
        found = f"this is ABI {version}" if version else "this machine has none"
        return what, False, f"needs Landlock ABI {since} (Linux {linux}); {found}"

    rows = [
        row("Writes stay in the workspace", landlock.RENAMES, "5.19"),
        row("Credentials and hames's state are unreadable", landlock.RENAMES, "5.19"),
        row("Files elsewhere cannot be truncated", landlock.TRUNCATION, "6.2"),
        row("Other processes cannot be signalled", landlock.SCOPES, "6.12"),
        row("Abstract sockets are unreachable", landlock.SCOPES, "6.12", mounts=False),
        row("Docker, ssh-agent and D-Bus sockets are unreachable", landlock.SOCKETS, "7.1"),
        row("File modes and times elsewhere cannot be changed", None, ""),
    ]
    if not settings.open_network:
        own_network = not settings.allow_ports
        tcp = "TCP is blocked" + (", but for the proxy" if settings.allow_hosts else "")
        rows.append(row(tcp, landlock.TCP, "6.7", own_network))
        rows.append(row("UDP is blocked", landlock.UDP, "7.2", own_network))
    if settings.allow_hosts:
        only = "Only allowed hosts can be reached"
        if settings.allow_ports:
            rows.append((only, False, "allow_ports opens its ports to every host"))
        elif strict or _has_seatbelt():
            rows.append(row(only, None, ""))
        else:
            hole = "Landlock opens the proxy's port on every address; --sandbox strict does not"
            rows.append((only, False, hole))
    return rows
