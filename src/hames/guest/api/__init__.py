"""The names that are ready in every kernel. `help(name)` teaches each.

A skill's module gets them with `from hames.guest.api import bash, llm`.
"""

from hames.guest.api.agents import agent_message, agent_observe, rlm
from hames.guest.api.asking import ask as ask
from hames.guest.api.asking import permit as permit
from hames.guest.api.fetch import fetch as fetch
from hames.guest.api.files import attach_image, edit
from hames.guest.api.harness import refine
from hames.guest.api.heartbeat import rlm_heartbeat
from hames.guest.api.history import history
from hames.guest.api.jobs import bash, jobs
from hames.guest.api.llm import llm
from hames.guest.api.mcp import mcp
from hames.guest.api.skills import skills
from hames.guest.api.steering import compact, goal
from hames.guest.api.stored import stored
from hames.guest.api.tasks import todo as todo
from hames.guest.api.text_files import read as read
from hames.guest.api.text_files import write as write

# These are ready too, but give way to any variable, skill or host function of the same name.
COMMON_WORDS = ("read", "write", "ask", "permit", "todo", "fetch")

__all__ = [
    "agent_message",
    "agent_observe",
    "attach_image",
    "bash",
    "compact",
    "edit",
    "goal",
    "history",
    "jobs",
    "llm",
    "mcp",
    "refine",
    "rlm",
    "rlm_heartbeat",
    "skills",
    "stored",
]
