"""Gives every kernel `await ticket(7)`, and every front end `/fix 7`."""

import os
from pathlib import Path

from hames.extending import Response, UsageError

FOLDER = Path(os.environ.get("TICKETS", "~/tickets")).expanduser()


def setup(hames):
    @hames.function
    def ticket(number: int) -> str:
        """A ticket's text."""
        return (FOLDER / f"{int(number)}.md").read_text()

    @hames.command
    def fix(session, text):
        """Work on a ticket"""
        if not text.isdigit():
            raise UsageError("Write /fix NUMBER.")
        return Response(prompt=f"Fix this ticket.\n\n{ticket(int(text))}")
