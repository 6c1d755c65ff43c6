"""Access beyond the sandbox, which only the user can grant: a path, a host, or one command."""

from hames.agent import Hames
from hames.features.access import command, git_review, outside, requests


def setup(hames: Hames) -> None:
    for part in (git_review, requests, outside, command):
        part.setup(hames)
