"""Stand in for `cargo` or `go` on PATH, and keep a copy of what `test` prints.

A script: toolchain.py NAME ARGUMENT... The host reads the copy (see `reports`).
"""

import json
import os
import shutil
import signal
import subprocess
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_BUSY = "HAMES_WITNESS_BUSY"


def _for_cargo(arguments: list[str]) -> list[str] | None:
    words = [word for word in arguments if not word.startswith(("-", "+"))]
    if words[:1] not in (["test"], ["t"]):
        return None
    return [word for word in arguments if word not in ("-q", "--quiet")]


def _for_go(arguments: list[str]) -> list[str] | None:
    at = 2 if arguments[:1] == ["-C"] else 0
    if arguments[at : at + 1] != ["test"] or "-c" in arguments:
        return None
    at += 3 if arguments[at + 1 : at + 2] == ["-C"] else 1
    return [*arguments[:at], "-json", *arguments[at:]]


def _as_text(line: bytes) -> bytes:
    try:
        return str(json.loads(line).get("Output", "")).encode(errors="replace")
    except (ValueError, AttributeError):
        return line


def main() -> None:
    name, *arguments = sys.argv[1:]
    others = [entry for entry in os.get_exec_path() if entry != f"{_HERE}/bin"]
    os.environ["PATH"] = os.pathsep.join(others)
    if not (program := shutil.which(name)):
        print(f"{name}: command not found", file=sys.stderr)
        sys.exit(127)
    verbose = (_for_cargo if name == "cargo" else _for_go)(arguments)
    if verbose is None or _BUSY in os.environ:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(program, [program, *arguments])
    os.environ[_BUSY] = "1"
    process = subprocess.Popen(
        [program, *verbose],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if name == "cargo" else None,
    )
    with open(f"{_HERE}/../records/{name}-{os.getpid()}", "ab", buffering=0) as copy:
        for line in process.stdout or ():
            copy.write(line)
            os.write(1, _as_text(line) if name == "go" and "-json" not in arguments else line)
    sys.exit(process.wait())


if __name__ == "__main__":
    main()
