"""The `hames` command. It imports only what the chosen subcommand needs."""

import gc
import importlib
import os
import sys

from hames.version import __version__

# name: the module in `ui.commands` that has a function of that name, and a line of help
COMMANDS = {
    "demo": ("demo", "a whole task on a bundled project, no key needed"),
    "agents": ("agents", "every session and its descendants, live"),
    "list": ("sessions", "sessions, newest first"),
    "attach": ("attach", "join a session"),
    "send": ("send", "send a session a message"),
    "stop": ("sessions", "stop a session and its descendants"),
    "rename": ("sessions", "name a session"),
    "search": ("sessions", "search the text of all sessions"),
    "delete": ("delete", "delete old sessions"),
    "usage": ("usage", "a tree's tokens, cost and time"),
    "rewind": ("rewind", "list, compare and restore checkpoints"),
    "export": ("export", "a session as HTML, Markdown or training data"),
    "import": ("imports", "bring in Prime Agent's sessions"),
    "schedule": ("schedule", "prompts for later, once or repeatedly"),
    "status": ("hosts", "the hosts and the keeper"),
    "doctor": ("doctor", "what is enforced on this machine, and what needs mending"),
    "revive": ("hosts", "take up unfinished work, as after a reboot"),
    "shutdown": ("hosts", "end all background hosts"),
    "login": ("providers", "save a provider's key"),
    "logout": ("providers", "forget it"),
    "models": ("providers", "providers and models"),
    "settings": ("settings", "every setting, with its value"),
    "trust": ("settings", "vouch for this project's settings and MCP servers"),
    "harness": ("harness", "review and undo what agents have learned"),
    "mcp": ("mcp", "MCP servers"),
    "lab": ("lab", "experiments"),
    "improve": ("lab", "learn from tasks, and prove it on held-out ones"),
    "completion": ("completion", "a shell's completion script"),
}


def main() -> None:
    gc.set_threshold(20_000)  # imports and listings make many objects, and little garbage
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller; this takes its descriptor too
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
    gc.freeze()  # spares the collection at exit
    sys.exit(code)


def run_command(name: str, argv: list[str]) -> int:
    module = importlib.import_module(f"hames.ui.commands.{COMMANDS[name][0]}")
    # `list` and `import` are taken in Python, so such a function ends in an underscore.
    command = getattr(module, f"{name}_", None) or getattr(module, name)
    return int(command(argv))


def _run(argv: list[str]) -> int:
    if argv in (["--version"], ["-V"], ["version"]):
        print(f"hames {__version__}")
        return 0
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    from hames.config import HamesError
    from hames.ui.terminal import complain
    from hames.wire.encodings import hear_of_guesses

    hear_of_guesses(complain)
    try:
        if argv and argv[0] in COMMANDS:
            return run_command(argv[0], argv[1:])
        from hames.ui.launch import launch

        return launch(["--help"] if argv == ["help"] else argv)
    except HamesError as error:
        complain(str(error))
        return error.exit_code
    except BrokenPipeError:
        raise
    except OSError as error:
        complain(f"{error.filename or 'A system call failed'}: {error.strerror or error}.")
        return 1
