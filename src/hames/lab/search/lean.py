"""Ask a small model for notes, in plain lines.

Given whole trials and the full choice of changes, such a model mends the first error that it
reads, overlooks the grader, and often writes invalid JSON.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hames.harness.entries import TITLE_LIMIT, Entry
from hames.lab.search.records import Record
from hames.wire.text import one_line

MOST_TOKENS = 500  # of the reply, since a small model may never end a list
_NOTE = re.compile(r"^ *(?:[-*•]|\d+[.)]) +(\S.*)$", re.M)
_NO_NOTE = re.compile(r"^Task:|:$")  # a task that it has copied, or a heading
_TITLE_WORDS = 8
_LONGEST_PART = 600  # characters


def prompt_for(failures: Sequence[Record], entries: Sequence[Entry]) -> str:
    notes = [f"- {one_line(each.content, _LONGEST_PART)}" for each in entries[-10:]]
    known = "\n".join(["\nIt had these notes already:", *notes, ""]) if notes else ""
    template = (Path(__file__).parent / "propose_lean.md").read_text("utf-8")
    return template.format(failures="\n\n".join(map(_described, failures)), notes=known)


def edits_in(reply: str) -> list[dict[str, Any]]:
    """Return a proposal for each item of the reply's list."""
    items = (item.strip() for item in _NOTE.findall(reply))
    notes = dict.fromkeys(item for item in items if not _NO_NOTE.search(item))
    return [{"kind": "prompt_note", "title": _title(note), "content": note} for note in notes]


def _title(note: str) -> str:
    return " ".join(note.split()[:_TITLE_WORDS])[:TITLE_LIMIT]


def _described(record: Record) -> str:
    task, trial = record.task, record.trial
    parts = {
        "Task": task.prompt,
        "Its answer": trial.reply,
        "The right answer": task.answer,
        "The grader said": trial.detail[-_LONGEST_PART:],  # after any word on how the run ended
    }
    shown = (f"{name}: {one_line(text, _LONGEST_PART)}" for name, text in parts.items() if text)
    return "\n".join(shown)
