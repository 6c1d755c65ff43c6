"""The table of slash commands."""

import re
from typing import NamedTuple


class Command(NamedTuple):
    module: str  # in `commands`; it has a function of the command's name
    arguments: str
    about: str
    needs_session: bool = False


COMMANDS = {
    "help": Command("session", "[WORD]", "keys and commands"),
    "model": Command("setup", "[PROVIDER/NAME]", "choose the model"),
    "effort": Command("setup", "[LEVEL]", "how hard the model reasons"),
    "login": Command("setup", "[PROVIDER]", "save a key, or pick a local model"),
    "new": Command("switching", "", "start a new session"),
    "resume": Command("switching", "[SESSION]", "go to another session"),
    "agents": Command("switching", "", "all sessions and their agents"),
    "name": Command("session", "NAME", "name this session"),
    "usage": Command("session", "", "tokens and cost of each agent", True),
    "compact": Command("session", "[WHAT TO KEEP]", "summarise the context", True),
    "tree": Command("branches", "", "continue from any point of this session", True),
    "fork": Command("branches", "", "a new session from an earlier point", True),
    "clone": Command("branches", "", "a new session from this point", True),
    "rewind": Command("branches", "[force|all]", "put the files or the conversation back", True),
    "refine": Command("review", "[WHAT TO LEARN]", "learn from this session", True),
    "harness": Command("review", "", "review what agents have learned"),
    "goal": Command("autonomy", "[TEXT|pause|resume|clear]", "work until it is achieved"),
    "autonomous": Command("autonomy", "[on|off|gate COMMAND]", "work until the gates pass"),
    "heartbeat": Command("autonomy", "[INTERVAL TEXT]", "send a prompt regularly"),
    "btw": Command("session", "QUESTION", "a side question that the agent never sees", True),
    "vars": Command("session", "", "the kernel's variables and their sizes", True),
    "queue": Command("session", "", "edit or drop queued messages", True),
    "continue": Command("session", "", "resume interrupted work", True),
    "stop": Command("session", "", "end its work, its agents and its jobs", True),
    "copy": Command("session", "", "copy the last answer", True),
    "export": Command("session", "[FILE]", "write this session as HTML, or FILE.md", True),
    "quit": Command("switching", "", "leave; the work goes on"),
}
ALIASES = {  # what other agents call them
    "branch": "fork",
    "clear": "new",
    "context": "usage",
    "cost": "usage",
    "exit": "quit",
    "models": "model",
    "q": "quit",
    "rename": "name",
    "sessions": "resume",
    "status": "usage",
    "thinking": "effort",
    "undo": "rewind",
}
TYPED = re.compile(r"/([\w.:-]+)(?:\s+(.*))?", re.S)


def needs_more(name: str) -> bool:
    """Whether choosing it from the menu should wait for arguments."""
    return name not in COMMANDS or COMMANDS[name].arguments[:1].isalpha()
