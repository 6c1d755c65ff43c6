"""Put the files that a turn changed into words, for every front end."""

import json

from hames.journal.events import Changed, Doubt
from hames.wire.text import counted, first_few

DOUBTS: dict[Doubt, str] = {
    "both": "someone else changed it too",
    "unsure": "perhaps changed by someone else",
    "large": "too large to compare",
}


def printable(path: str) -> str:
    """The path on one line, with nothing in it that a terminal obeys."""
    if path.isprintable():
        return path
    spelled = (json.dumps(char, ensure_ascii=not char.isprintable())[1:-1] for char in path)
    return f'"{"".join(spelled)}"'


def summary(event: Changed, most: int = 20) -> str:
    """A heading and a line for each of the first files. Empty if it is known that none changed."""
    lines = []
    if total := len(event.files) + event.more:
        lines.append(f"Turn {event.turn} changed {counted(total, 'file')}:")
    for path, kind in list(event.files.items())[:most]:
        doubt = f" ({DOUBTS[event.doubts[path]]})" if path in event.doubts else ""
        lines.append(f"  {kind:<8}{printable(path)}{doubt}")
    if total > most:
        lines.append(f"  and {total - most:,} more")
    if event.unknown:
        which = "other files" if total else "files"
        lines.append(f"It is not known which {which} turn {event.turn} changed. {event.unknown}")
    return "\n".join(lines)


def caveats(event: Changed) -> list[str]:
    """What a plain table of the files leaves unsaid."""
    notes = [f"{counted(event.more, 'more file')} changed."] if event.more else []
    for doubt, words in DOUBTS.items():
        if paths := [printable(path) for path, each in event.doubts.items() if each == doubt]:
            notes.append(f"{words.capitalize()}: {first_few(paths, 10)}.")
    return notes
