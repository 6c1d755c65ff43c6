"""Refuses cells that mention `git push`, and journals each refusal and each slow cell."""

import re


def setup(hames):
    @hames.before_cell
    def refuse_a_push(session, code):
        if re.search(r"\bgit\W+push\b", code):
            session.emit("push_refused", code=code)
            return "Commit your work, and leave pushing to the user."
        return None

    @hames.on_event
    def note_slow_cells(session, event):
        if event.type == "output" and event.seconds > 60:
            session.emit("slow_cell", cell=event.cell, seconds=event.seconds)
