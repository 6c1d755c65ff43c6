"""What the continual harness costs a session, with 5,000 entries of about 250 characters.

Run: python benchmarks/harness.py
The baseline for choosing is SQLite's FTS5, indexing the same entries in memory and ranking them.
"""

import random
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

from measure import figure, table

from hames.config import Home, Settings
from hames.harness import Entry, Harness, install
from hames.harness.visible import VisibleEntries
from hames.journal import BYTES_PER_TOKEN

COUNT = 5000
TARGET = "20 ms"
ROOM = Settings().harness_tokens * BYTES_PER_TOKEN


def milliseconds(work, repeats=15):
    """The median CPU time."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return statistics.median(times) * 1000


def sentences():
    """Made-up words, as unevenly frequent as real ones."""
    chance = random.Random(1)
    words = [
        "".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(4, 9))) for _ in range(8000)
    ]
    weights = [1 / rank for rank in range(20, len(words) + 20)]
    drawn = iter(chance.choices(words, weights, k=COUNT * 40))
    return lambda length: " ".join(next(drawn) for _ in range(length))


def choose(entries, request):
    return VisibleEntries([entries]).briefing(request, ROOM)


def full_text(entries, request):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE entries USING fts5(title, content)")
    database.executemany(
        "INSERT INTO entries VALUES (?, ?)", [(e.title, e.content) for e in entries]
    )
    query = "SELECT rowid FROM entries WHERE entries MATCH ? ORDER BY rank LIMIT 100"
    database.execute(query, [" OR ".join(request.split())]).fetchall()
    database.close()


def main():
    sentence = sentences()
    entries = [Entry("memory", f"{sentence(3)} {n}", sentence(30), f"m{n}") for n in range(COUNT)]
    request, long_request = sentence(12), sentence(500)
    with tempfile.TemporaryDirectory() as folder:
        full = Home.find({"HAMES_HOME": f"{folder}/home"})
        install(full, entries)
        warm = VisibleEntries([entries])
        choices = {
            "choosing what to show, a session's first time": lambda: choose(entries, request),
            "the same for a 500-word request": lambda: choose(entries, long_request),
            "the same for each child after that": lambda: warm.briefing(sentence(12), ROOM),
        }
        others = {
            "baseline: SQLite's FTS5 indexes and ranks them": lambda: full_text(entries, request),
            "reading the ledger, once for a host": lambda: Harness(full, Path(folder)).state(),
            "hashing the version, once for a change": lambda: VisibleEntries([entries]).version,
        }
        rows = [
            (name, figure(milliseconds(work), "ms"), TARGET if name in choices else "")
            for name, work in (choices | others).items()
        ]
    table((f"with {COUNT:,} entries, median CPU time", "hames", "target"), rows)


if __name__ == "__main__":
    main()
