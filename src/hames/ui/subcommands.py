"""The table of subcommands. Each is imported only when it runs."""

import importlib

# name: the module in `ui.commands` that has a function of that name, and a line of help
COMMANDS = {
    "demo": ("demo", "a whole task on a bundled project, no key needed"),
    "agents": ("agents", "every session and its descendants, live"),
    "list": ("sessions", "sessions, newest first"),
    "news": ("news", "what has happened since you last looked"),
    "attach": ("attach", "join a session"),
    "send": ("send", "send a session a message"),
    "answer": ("answer", "answer a session's question"),
    "allow": ("answer", "allow what a session asks for"),
    "deny": ("answer", "refuse it"),
    "command": ("command", "run a session's /command, such as an extension's"),
    "merge": ("merge", "bring a session's worktree into your files"),
    "stop": ("sessions", "stop a session and its descendants"),
    "rename": ("sessions", "name a session"),
    "search": ("sessions", "search the text of all sessions"),
    "delete": ("delete", "delete old sessions"),
    "usage": ("usage", "a tree's tokens, cost and time"),
    "diff": ("diff", "what a session has changed"),
    "review": ("diff", "have a read-only agent review those changes"),
    "rewind": ("rewind", "list, compare and restore checkpoints"),
    "export": ("export", "a session as HTML, Markdown or training data"),
    "import": ("imports", "import Prime Agent's sessions"),
    "schedule": ("schedule", "prompts for later, once or repeatedly"),
    "status": ("hosts", "the hosts and the keeper"),
    "doctor": ("doctor", "what is enforced on this machine, and what needs fixing"),
    "revive": ("hosts", "resume unfinished work, as after a reboot"),
    "shutdown": ("hosts", "end all background hosts"),
    "login": ("providers", "save a provider's key, or sign in with ChatGPT"),
    "logout": ("providers", "forget it"),
    "models": ("providers", "providers and models"),
    "settings": ("settings", "every setting, with its value"),
    "trust": ("settings", "trust this project's settings and MCP servers"),
    "harness": ("harness", "review and undo what agents have learned"),
    "mcp": ("mcp", "MCP servers"),
    "lab": ("lab", "experiments"),
    "improve": ("lab", "learn from tasks, and prove it on held-out ones"),
    "completion": ("completion", "a shell's completion script"),
}


def run_command(name: str, argv: list[str]) -> int:
    module = importlib.import_module(f"hames.ui.commands.{COMMANDS[name][0]}")
    # `list` and `import` are taken in Python, so such a function ends in an underscore.
    command = getattr(module, f"{name}_", None) or getattr(module, name)
    return int(command(argv))
