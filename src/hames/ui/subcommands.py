"""The table of subcommands. Each is imported only when it runs."""

import importlib

# By heading in --help, then by name: the module in `ui.commands` that has a function of that name,
# and a line of help.
GROUPS = {
    "Set up": {
        "demo": ("demo", "run a whole task on a bundled project; needs no key"),
        "login": ("providers", "save a provider's key, or sign in with ChatGPT"),
        "logout": ("providers", "forget a key or a sign-in"),
        "models": ("providers", "list providers and models"),
        "settings": ("settings", "list every setting, with its value"),
        "trust": ("settings", "trust this project's settings and MCP servers"),
        "mcp": ("mcp", "add, list and remove MCP servers"),
        "doctor": ("doctor", "check the sandbox, the keys and the model"),
        "completion": ("completion", "print a shell's completion script"),
    },
    "Follow sessions": {
        "list": ("sessions", "list sessions, newest first"),
        "agents": ("agents", "watch every session and its sub-agents"),
        "news": ("news", "show what has happened since you last looked"),
        "attach": ("attach", "join a session"),
        "usage": ("usage", "show a session's tokens, cost and time"),
        "search": ("sessions", "search the text of all sessions"),
    },
    "Steer a session": {
        "send": ("send", "send it a message"),
        "answer": ("answer", "answer its question"),
        "allow": ("answer", "allow the access that it asks for"),
        "deny": ("answer", "refuse that access"),
        "command": ("command", "run one of its /commands"),
        "schedule": ("schedule", "send it a prompt later, once or repeatedly"),
        "stop": ("sessions", "stop it and its sub-agents"),
    },
    "Review the work": {
        "diff": ("diff", "show what a session has changed"),
        "review": ("diff", "have a read-only agent review those changes"),
        "merge": ("merge", "bring a session's worktree into your files"),
        "rewind": ("rewind", "undo a session's work, back to a checkpoint"),
    },
    "Manage sessions and hosts": {
        "rename": ("sessions", "name a session"),
        "export": ("export", "write a session as HTML, Markdown or training data"),
        "import": ("imports", "import Prime Agent's sessions"),
        "delete": ("delete", "delete old sessions"),
        "status": ("hosts", "list the background processes"),
        "shutdown": ("hosts", "end them all"),
        "revive": ("hosts", "resume unfinished work, as after a reboot"),
    },
    "Learn and measure": {
        "harness": ("harness", "review and undo what agents have learned"),
        "lab": ("lab", "run experiments that compare models and settings"),
        "improve": ("lab", "learn from tasks, and prove it on held-out ones"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}


def run_command(name: str, argv: list[str]) -> int:
    module = importlib.import_module(f"hames.ui.commands.{COMMANDS[name][0]}")
    # `list` and `import` are taken in Python, so such a function ends in an underscore.
    command = getattr(module, f"{name}_", None) or getattr(module, name)
    return int(command(argv))
