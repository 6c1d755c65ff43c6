"""Full-text search. The index holds words and offsets, and catches up when it is asked.

Text is folded before it is indexed: no case, no accents. In scripts that are written without
spaces, or glue particles to words, each character is a word, and a query is a phrase of them.
"""

from __future__ import annotations

import re
import unicodedata
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hames.config import Home, UsageError
from hames.journal import events as e
from hames.journal.catalog.database import using
from hames.journal.catalog.rows import select
from hames.journal.reading import JournalError, lines
from hames.wire.text import encodable, one_line

if TYPE_CHECKING:
    from sqlite3 import Connection

_SCHEMA = """
CREATE TABLE IF NOT EXISTS journals (
    key INTEGER PRIMARY KEY AUTOINCREMENT, root TEXT, id TEXT, stamp TEXT,
    size INTEGER DEFAULT 0, lines INTEGER DEFAULT 0, seal INTEGER DEFAULT 0, UNIQUE (root, id)
);
CREATE TABLE IF NOT EXISTS places (
    key INTEGER PRIMARY KEY AUTOINCREMENT, journal INTEGER, seq INTEGER, start INTEGER, time REAL
);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
    text, content='', columnsize=0,
    tokenize="unicode61 remove_diacritics 0 categories 'L* N* M* So Co'"
)
"""
_QUERY_LIMIT = 1000
# Latin, Greek and Cyrillic accents; Hebrew and Arabic vowel points; variation selectors
_MARKS = "[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\ufe00-\ufe0f]"
# Thai, Lao, Tibetan, Myanmar, Khmer, symbols, kana, Han, Hangul, emoji
_UNSPACED = (
    "([\u0e00-\u109f\u1780-\u17ff\u2190-\u2bff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\U0001f000-\U0003ffff])"
)
_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"}


class Hit(msgspec.Struct, frozen=True):
    session: str
    root: str
    seq: int
    time: float
    kind: str  # the event's type
    snippet: str
    matches: int  # the lines that this hit stands for


def search(home: Home, text: str, *, session: str | None = None, limit: int = 50) -> list[Hit]:
    """Find lines with all these words or prefixes, newest first. Quotes make a phrase.

    One hit for each session, or within one `session` every line. This blocks.
    """
    if len(text) > _QUERY_LIMIT:
        raise UsageError(f"A search takes at most {_QUERY_LIMIT:,} characters.")
    parts = re.findall(r'"([^"]*)"|([^\s"]+)', encodable(text).replace("\0", " "))
    terms = [
        (term, bool(bare)) for quoted, bare in parts if _has_word(term := _fold(quoted + bare))
    ]
    if not terms:
        raise UsageError("Give at least one word to search for.")
    match = " ".join(
        '"{}"{}'.format(_spaced(term).replace('"', " "), "*" * open_end) for term, open_end in terms
    )
    stamps = select(home, "SELECT root, id, stamp FROM sessions")

    def look(database: Connection) -> list[tuple[str, str, int, int, float, int]]:
        _catch_up(home, database, stamps)
        return database.execute(
            "SELECT root, id, seq, start, max(time), count(*) FROM words "
            "CROSS JOIN places ON places.key = words.rowid "
            "CROSS JOIN journals ON journals.key = places.journal "
            "WHERE words MATCH ?1 AND (?2 IS NULL OR id = ?2) "
            f"GROUP BY {'places.key' if session else 'journal'} ORDER BY 5 DESC, 3 DESC LIMIT ?3",
            (match, session, limit),
        ).fetchall()

    hits = []
    found = using(index_path(home) if stamps else None, _SCHEMA, look, wait=600)
    for root, id, seq, start, time, count in found:
        _, event, _ = next(lines(home.sessions / root / f"{id}.jsonl", start, seq), (0, None, 0))
        if event:
            snippet = _snippet(_text(event), terms[0][0])
            hits.append(Hit(id, root, seq, time, event.type, snippet, count))
    return hits


def index_path(home: Home) -> Path:
    return home.cache / "search-1.db"


def _catch_up(home: Home, database: Connection, stamps: list[tuple[str, str, str]]) -> None:
    """Index new journal lines. A deleted journal's words stay in the index, but match nothing."""
    known = {row[:2]: row[2] for row in database.execute("SELECT root, id, stamp FROM journals")}
    changed = [row for row in stamps if known.pop(row[:2], None) != row[2]]
    with database:
        database.executemany("DELETE FROM journals WHERE root = ? AND id = ?", known)
    for at in range(0, len(changed), 200):  # an interrupted search keeps its progress
        with database:
            database.execute("BEGIN IMMEDIATE")
            for root, id, stamp in changed[at : at + 200]:
                with suppress(JournalError, OSError):
                    _index(database, home.sessions / root / f"{id}.jsonl", stamp)


def _index(database: Connection, path: Path, stamp: str) -> None:
    run = database.execute
    name = (path.parent.name, path.stem)
    old = run("SELECT key, size, lines, seal FROM journals WHERE root = ? AND id = ?", name)
    key, size, count, checksum = old.fetchone() or (None, 0, 0, 0)
    if key is None or checksum != _checksum(path, size):  # new, or not the file that was indexed
        key = run("REPLACE INTO journals (root, id) VALUES (?, ?)", name).lastrowid
        size = 0
        count = 0
    for seq, event, end in lines(path, size, count):
        if event and (text := _text(event)):
            place = run(
                "INSERT INTO places VALUES (NULL, ?, ?, ?, ?)", (key, seq, size, event.time)
            )
            words = _spaced(_fold(text))
            run("INSERT INTO words (rowid, text) VALUES (?, ?)", (place.lastrowid, words))
        size = end
        count = seq + 1
    run(
        "UPDATE journals SET stamp = ?, size = ?, lines = ?, seal = ? WHERE key = ?",
        (stamp, size, count, _checksum(path, size), key),
    )


def _checksum(path: Path, size: int) -> int:
    with path.open("rb") as file:
        return zlib.crc32(file.read(size - file.seek(max(size - 256, 0))))


def _text(event: e.Event) -> str:
    match event:
        case e.Received() if event.source not in ("host", "answer"):
            return event.text
        case e.Replied():
            return event.message.text
        case e.CellStarted():
            return event.code
        case e.CellEnded() | e.Goal() | e.Scheduled():
            return event.text
        case e.Compacted():
            return event.summary
        case e.Started() | e.Renamed():
            return event.name
    return ""


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = re.sub(_MARKS, "", unicodedata.normalize("NFKD", text).casefold())
    for letter, plain in _LETTERS.items():
        text = text.replace(letter, plain)
    return unicodedata.normalize("NFC", text)


def _spaced(text: str) -> str:
    return text if text.isascii() else " ".join(re.split(_UNSPACED, text))


def _has_word(term: str) -> bool:
    return any(char.isalnum() or unicodedata.category(char) == "So" for char in term)


def _snippet(text: str, term: str) -> str:
    """Return the text around a match. Folding changes lengths, so the position is bisected."""
    folded = _fold(text)
    at = max(folded.find(term), 0) or max(folded.find(max(re.split(r"\W", term), key=len)), 0)
    low = 0
    high = len(text)
    while high - low > 8:
        middle = (low + high) // 2
        low, high = (middle, high) if len(_fold(text[:middle])) <= at else (low, middle)
    start = max(low - 25, 0)
    return ("…" if start else "") + one_line(text[start:], 110)
