"""A context's messages as plain text, for summaries and for other agents."""

from collections.abc import Sequence

from hames.models import Assistant, Message, User
from hames.wire.text import clip, code_in


def entry(message: Message) -> tuple[str, str]:
    """A message's role and text."""
    if isinstance(message, Assistant):
        cells = (f"<cell>\n{code_in(call.arguments)}\n</cell>" for call in message.calls)
        return "assistant", "\n".join([message.text, *cells]).strip()
    return ("user" if isinstance(message, User) else "output"), message.text


def transcript(messages: Sequence[Message], limit: int, *, floor: int = 400) -> str:
    """Render about `limit` bytes: cut long messages down to `floor`, then drop the oldest."""
    entries = [entry(message) for message in messages]
    sizes = sorted(len(text.encode()) + 20 for _, text in entries)
    room, each = limit, limit
    for index, size in enumerate(sizes):
        if size * (len(sizes) - index) > room:
            each = max(room // (len(sizes) - index), min(floor, limit // 2))
            break
        room -= size
    kept: list[str] = []
    for role, text in reversed(entries):
        share = max(each - 70, 40) * len(text) // max(len(text.encode()), 1)
        line = f"{role}: {text if len(text.encode()) + 20 <= each else clip(text, share)}"
        limit -= len(line.encode()) + 2
        if limit < 0 and kept:
            kept.append(f"[{len(entries) - len(kept)} earlier messages are left out]")
            break
        kept.append(line)
    return "\n\n".join(reversed(kept))
