"""Long journals, written directly: quicker than having a scripted model talk that long."""

import time

import msgspec

from hames.journal import events as e
from hames.models import Assistant, Call, Usage


def exchange(number):
    """Four messages: a request, a call, its output and an answer."""
    call = Call(f"call{number}", "ipython", f'{{"code": "print({number})"}}')
    answer = f"Answer {number} is **ready**:\n\n- see `file{number}.py`\n- and the notes"
    return [
        e.Received(f"m{number}", "user", f"Question {number}.", wakes_stopped=True),
        e.Delivered((f"m{number}",), 1000),
        e.Replied(Assistant(calls=(call,)), Usage(100, 10)),
        e.CellStarted(number + 1, call.id, f"print({number})"),
        e.CellEnded(call.id, "ok", str(number), number + 1),
        e.Replied(Assistant(answer), Usage(100, 10)),
        e.Ended("done", answer),
    ]


def write_journal(world, id, events, *, root=None, parent=None, name=""):
    start = e.Started(e.VERSION, id, str(world.project), name=name, parent=parent or root)
    events = [start, *events]
    path = world.home / "sessions" / (root or id) / f"{id}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    began = time.time() - len(events)
    stamped = (
        msgspec.structs.replace(event, seq=seq, time=event.time or began + seq)
        for seq, event in enumerate(events)
    )
    path.write_bytes(msgspec.json.Encoder().encode_lines(stamped))
    return id
