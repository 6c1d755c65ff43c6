"""Run a command with an overlay on the workspace, which no other process sees. Linux only.

A script, so it imports nothing of hames's: overlay.py WORKSPACE UPPER WORK COMMAND...
"""

import ctypes
import os
import signal
import sys

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_RECURSIVELY_PRIVATE = 0x4000 | 0x40000


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(workspace: str, upper: str, work: str) -> None:
    user = os.geteuid()
    group = os.getegid()
    # Root needs no user namespace, and would lose its access to other users' files in one.
    _call("unshare", _NEW_MOUNTS | (_NEW_USER if user else 0))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if user else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _call("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVELY_PRIVATE), None)
    # By descriptor, because a comma or a colon in a path would end its option.
    layers = {"lowerdir": workspace, "upperdir": upper, "workdir": work}
    options = [f"{key}=/proc/self/fd/{os.open(path, os.O_RDONLY)}" for key, path in layers.items()]
    encoded = ",".join([*options, "userxattr"]).encode()
    _call("mount", b"overlay", os.fsencode(workspace), b"overlay", ctypes.c_ulong(0), encoded)
    os.chdir(workspace)


def main() -> None:
    try:
        _mount(*sys.argv[1:4])
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvp(sys.argv[4], sys.argv[4:])
    except OSError as error:
        sys.exit(f"Cannot make a private view of the workspace: {error}")


if __name__ == "__main__":
    main()
