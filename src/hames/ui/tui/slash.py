"""The table of slash commands."""

import re
from typing import NamedTuple


class Command(NamedTuple):
    module: str  # in `commands`; it has a function of the command's name. Empty: the host runs it
    arguments: str
    about: str
    needs_session: bool = False
    gives_way: bool = False  # to a command of the user's own that has its name


COMMANDS = {
    "help": Command("session", "[WORD]", "keys and commands"),
    "model": Command("setup", "[PROVIDER/NAME]", "choose the model"),
    "effort": Command("setup", "[LEVEL]", "how hard the model reasons"),
    "login": Command("setup", "[PROVIDER]", "save a key, or pick a local model"),
    "new": Command("switching", "", "start a new session"),
    "resume": Command("switching", "[SESSION]", "go to another session"),
    "agents": Command("switching", "", "all sessions and their agents"),
    "name": Command("session", "NAME", "name this session"),
    "plan": Command("control", "[TASK|accept|reject|off]", "plan first, and change nothing"),
    "diff": Command("changes", "[turn [N]] [PATH]", "what the agents changed, file by file", True),
    "review": Command("", "[WHAT TO LOOK FOR]", "have the changes reviewed", True, True),
    "answer": Command("control", "", "answer an open question", True),
    "allow": Command("control", "[write|read|host|command …]", "list, add or revoke grants"),
    "tasks": Command("control", "", "the agent's task list", True),
    "jobs": Command("jobs", "[NUMBER|stop NUMBER]", "background jobs and their logs", True),
    "merge": Command("control", "[resolve|keep PATH|take PATH]", "bring its worktree back", True),
    "usage": Command("session", "", "tokens and cost of each agent", True),
    "compact": Command("", "[WHAT TO KEEP]", "summarise the context", True),
    "tree": Command("branches", "", "continue from any point of this session", True),
    "fork": Command("branches", "", "a new session from an earlier point", True),
    "clone": Command("branches", "", "a new session from this point", True),
    "rewind": Command("branches", "[N|force|all]", "put the files or the conversation back", True),
    "refine": Command("", "[WHAT TO LEARN]", "learn from this session", True),
    "harness": Command("review", "", "review what agents have learned"),
    "goal": Command("autonomy", "[TEXT|pause|resume|clear]", "work until it is achieved"),
    "autonomous": Command(
        "autonomy", "[on|off|gate COMMAND|protect GLOB]", "work until gates pass; protect paths"
    ),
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
    "permissions": "allow",
    "q": "quit",
    "rename": "name",
    "sessions": "resume",
    "status": "usage",
    "thinking": "effort",
    "todos": "tasks",
    "undo": "rewind",
}
TYPED = re.compile(r"/([\w.:-]+)(?:\s+(.*))?", re.S)


def needs_more(name: str) -> bool:
    """Whether choosing it from the menu should wait for arguments."""
    return name not in COMMANDS or COMMANDS[name].arguments[:1].isalpha()
