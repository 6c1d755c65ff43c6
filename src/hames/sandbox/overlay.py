"""Mount overlays in a mount namespace that no other process sees. Linux only.

A script, so it imports nothing of hames's:

    overlay.py run WORKSPACE UPPER WORK COMMAND...
        runs the command with an overlay on the workspace.
    overlay.py hold (TARGET MASKS LOWER UPPER WORK)...
        prints 1 or 0 for each mount, and keeps the namespace until its input ends.
"""

import ctypes
import os
import sys

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_RECURSIVELY_SLAVE = 0x4000 | 0x80000  # the system's later mounts come in, and ours don't go out


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def _unshare() -> None:
    user = os.geteuid()
    group = os.getegid()
    # Root needs no user namespace, and would lose its access to other users' files in one.
    _call("unshare", _NEW_MOUNTS | (_NEW_USER if user else 0))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if user else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _call("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVELY_SLAVE), None)


def _by_descriptor(path: str) -> str:
    """Return a name that no cell can redirect, and that has no comma or colon to end an option."""
    name = f"/proc/self/fd/{os.open(path, os.O_RDONLY | os.O_DIRECTORY)}"
    if os.readlink(name) != path:
        raise OSError(f"{path} leads through a link")
    return name


def _mount(target: str, lower: list[str], upper: str, work: str, *more: str) -> None:
    options = [
        f"lowerdir={':'.join(map(_by_descriptor, lower))}",
        f"upperdir={_by_descriptor(upper)}",
        f"workdir={_by_descriptor(work)}",
        "userxattr",
        *more,
    ]
    place = _by_descriptor(target).encode()
    _call("mount", b"overlay", place, b"overlay", ctypes.c_ulong(0), ",".join(options).encode())


def _run(workspace: str, upper: str, work: str, *command: str) -> None:
    import signal

    _mount(workspace, [workspace], upper, work)
    os.chdir(workspace)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], command)


def _hold(*paths: str) -> None:
    report = ""
    for start in range(0, len(paths), 5):
        target, masks, lower, upper, work = paths[start : start + 5]
        try:
            # Without "volatile", unmounting would wait for the whole disk to be flushed.
            _mount(target, [masks, lower], upper, work, "volatile")
            report += "1"
        except OSError:
            report += "0"
    print(report, flush=True)
    os.read(0, 1)


def main() -> None:
    try:
        _unshare()
        (_run if sys.argv[1] == "run" else _hold)(*sys.argv[2:])
    except OSError as error:
        sys.exit(f"Cannot make a private view: {error}")


if __name__ == "__main__":
    main()
