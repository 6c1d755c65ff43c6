"""The `hames` command. It imports only what the chosen subcommand needs."""

import gc
import os
import sys

from hames.ui.subcommands import COMMANDS, run_command
from hames.version import __version__


def main() -> None:
    if os.name == "nt":
        sys.exit(
            "hames runs on Linux and macOS. On Windows, install it inside WSL2: run "
            "`wsl --install`, open that Linux, and keep your project in its file system."
        )
    gc.set_threshold(20_000)  # imports and listings make many objects, and little garbage
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller; reopening fills its descriptor
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        code = _run(sys.argv[1:])
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:  # as in `hames list | head`
        code = 1
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            code = code or int(stream is sys.stdout)
    gc.freeze()  # skip the collection at exit
    sys.exit(code)


def _run(argv: list[str]) -> int:
    if argv in (["--version"], ["-V"], ["version"]):
        print(f"hames {__version__}")
        return 0
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    if _looks_headless(argv):
        from hames.kernel.starting import server_ahead

        with server_ahead(os.environ):
            return _dispatch(argv)
    return _dispatch(argv)


def _looks_headless(argv: list[str]) -> bool:
    """A guess, made before the flags are parsed. A wrong one costs only time."""
    words = set(argv)
    return bool(words & {"-p", "--print"}) and argv[0] not in COMMANDS and "--detach" not in words


def _dispatch(argv: list[str]) -> int:
    from hames.base.imports import loading

    with loading():
        from hames.config import HamesError
        from hames.ui.terminal import describe_os_error, warn
        from hames.wire.encodings import hear_of_guesses

    hear_of_guesses(warn)
    try:
        if os.environ.get("HAMES_LOG"):
            from hames.config import log

            log.start(os.environ)
        if argv and argv[0] in COMMANDS:
            return run_command(argv[0], argv[1:])
        with loading():
            from hames.ui.main_command import run_main

        return run_main(["--help"] if argv == ["help"] else argv)
    except HamesError as error:
        warn(str(error))
        return error.exit_code
    except BrokenPipeError:
        raise
    except OSError as error:
        warn(describe_os_error(error))
        return 1
