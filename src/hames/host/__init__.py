"""A tree's host as its users see it: the commands, the client, and the result of a run."""

from hames.host import harness_commands  # noqa: F401 (registers its commands)
from hames.host.client import Client, Embedded, embed
from hames.host.result import EXIT_CODES, Result, Standing

__all__ = ["EXIT_CODES", "Client", "Embedded", "Result", "Standing", "embed"]
