"""Strict mode: read-only mounts and namespaces from bubblewrap, with Landlock inside them."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hames.sandbox import landlock
from hames.sandbox.paths import within_any
from hames.sandbox.policy import Policy

_PRIVATE = tuple(map(Path, ("/tmp", "/var/tmp", "/dev/shm")))
# A read-only mount does not stop a connection, and older Landlock doesn't either.
_SERVICES = ("user", "dbus", "docker.sock", "docker", "podman", "containerd", "systemd/private")
_RESOLVERS = ("systemd/resolve", "nscd", "avahi-daemon")  # a look-up would carry a name out
_ISOLATE = ("--die-with-parent", "--unshare-pid", "--unshare-ipc", "--ro-bind", "/", "/")
_FRESH = ("--dev", "/dev", "--proc", "/proc")
# Isolated from PYTHONPATH and the current folder, which may be the workspace.
_ENTER = (
    "import sys; sys.path += sys.argv[1:3]; from hames.sandbox.bubblewrap import enter; "
    "enter(sys.argv[3], sys.argv[4:])"
)


@cache
def failure(program: str) -> str | None:
    """Return why bubblewrap cannot run here, as in a container without user namespaces, or None."""
    import subprocess

    try:
        command = [program, *_ISOLATE, *_FRESH, "/bin/sh", "-c", ":"]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (
        (done.stderr.decode(errors="replace").strip() or "it failed") if done.returncode else None
    )


def prefix(program: str, policy: Policy) -> tuple[str, ...]:
    arguments = [program, *_ISOLATE, *_FRESH]
    if policy.has_own_network:
        arguments.append("--unshare-net")
    if policy.proxy and policy.proxy.socket:
        from hames.sandbox import bridge

        arguments += ["--ro-bind", str(policy.proxy.socket), bridge.SOCKET]
    for name in os.listdir("/dev"):
        if name.startswith(landlock.ACCELERATORS):
            arguments += ["--dev-bind-try", f"/dev/{name}", f"/dev/{name}"]
    private = [folder for folder in _PRIVATE if folder.resolve() == folder and folder.is_dir()]
    arguments += _mounts(policy, private)
    # A mount cannot cover what doesn't exist yet; Landlock can, outside the writable folders.
    missing = [
        path
        for path in policy.hidden
        if not os.path.lexists(path) and not within_any(path, policy.writable)
    ]
    inner = replace(policy, hidden=tuple(missing), temp=tuple(private), network=not policy.ports)
    return (*arguments, "--", *enter_command(inner))


def enter_command(policy: Policy) -> tuple[str, ...]:
    """The command prefix that calls `enter`."""
    packages = [str(Path(file).parents[up]) for file, up in ((__file__, 2), (msgspec.__file__, 1))]
    if policy.proxy:  # its token must not show in the list of processes
        policy = replace(policy, proxy=policy.proxy.without_token())
    encoded = msgspec.json.encode(policy, enc_hook=lambda path: bytes(path).hex()).decode()
    return (sys.executable, "-I", "-S", "-c", _ENTER, *packages, encoded)


def _mounts(policy: Policy, private: list[Path]) -> Iterator[str]:
    """Yield the mount arguments, outermost first so that the deepest rule wins."""
    services = [Path("/run", name) for name in _SERVICES]
    services += [Path("/run", name) for name in _RESOLVERS if policy.has_own_network]
    hidden = [path for path in (*policy.hidden, *services) if path.resolve() == path]
    kinds = dict.fromkeys(private, "private")
    kinds |= {path: "hidden" for path in hidden if os.path.exists(path)}
    covered = [path for path in policy.readable if within_any(path, kinds)]
    kinds |= dict.fromkeys(covered, "--ro-bind-try")
    # A mount point cannot be renamed: no cell carries a hidden path away from its name.
    ways = map(Path, landlock.ancestors_of(path for path in kinds if kinds[path] == "hidden"))
    owned = replace(policy, temp=())
    kinds |= {path: "--bind-try" for path in (*ways, *kinds) if owned.can_write(path)}
    kinds |= dict.fromkeys(policy.writable, "--bind-try")
    masks = []
    for path in sorted(kinds):
        if kinds[path] == "private":
            yield from ("--perms", "1777", "--tmpfs", str(path))
        elif kinds[path] != "hidden":
            yield from (kinds[path], str(path), str(path))
        elif os.path.isdir(path):
            masks.append(str(path))
            yield from ("--tmpfs", str(path))
        else:
            yield from ("--ro-bind", os.devnull, str(path))
    for mask in masks:
        yield from ("--remount-ro", mask)


def enter(encoded: str, command: list[str]) -> None:
    """Inside the namespaces: add Landlock, which must come after the mounts, and run `command`."""
    import signal

    from hames.guest.confine import drop_privileges, restrict

    policy = msgspec.json.decode(
        encoded, type=Policy, dec_hook=lambda _, text: Path(os.fsdecode(bytes.fromhex(text)))
    )
    if policy.proxy and policy.proxy.socket:
        from hames.sandbox import bridge

        bridge.start(policy.proxy)
    if policy.landlock and landlock.abi() >= landlock.RENAMES:
        restrict(landlock.ruleset(policy))
    else:
        drop_privileges()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
