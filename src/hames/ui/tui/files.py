"""The user's files in a prompt: completing @names, and attaching them."""

import contextlib
import heapq
import itertools
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from hames.agent import Attachment
from hames.config import UsageError
from hames.ui.tui import images
from hames.ui.tui.editor import PASTE

_LISTED = 50_000  # files that completion knows of; any other can be typed in full
_SKIPPED = {"node_modules", "__pycache__", "target", "venv"}
_PATH = re.compile(r"""(?<![^\s(])(?!\()(@?)(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |\S)+))""")


def project_files(cwd: Path) -> list[str]:
    """List the project's files as git does or, outside git, all that are not hidden."""
    # The repository's own configuration must not get to run a program.
    git = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zco", "--exclude-standard"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.check_output(
            git, cwd=cwd, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=10
        )
        if listed:
            return os.fsdecode(listed).split("\0")[:-1][:_LISTED]
    return list(itertools.islice(_walk(cwd), _LISTED))


def _walk(top: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(top):
        inner[:] = sorted(name for name in inner if name[0] != "." and name not in _SKIPPED)
        start = os.path.relpath(folder, top)
        yield from (name if start == "." else f"{start}/{name}" for name in sorted(names))


def matches(typed: str, files: list[str], cwd: Path, limit: int) -> list[str]:
    """Return the best paths for `typed`: by name prefix, then substring, then letters in order."""
    if typed.startswith(("/", "~/", "./", "../")):
        folder, _, start = typed.rpartition("/")
        with contextlib.suppress(OSError, ValueError):
            entries = os.scandir(cwd / os.path.expanduser(f"{folder}/"))
            found = (e.name + "/" * e.is_dir() for e in entries if e.name.startswith(start))
            return [f"{folder}/{name}" for name in heapq.nsmallest(limit, found)]
        return []
    wanted = typed.lower()
    hits = [path for path in files if wanted in path.lower()]
    if not hits:
        letters = re.compile("".join(f"[^{c}]*+{c}" for c in map(re.escape, wanted)))
        hits = [path for path in files if letters.match(path.lower())]
    return heapq.nsmallest(
        limit,
        hits[:5000],
        key=lambda path: (not path.rpartition("/")[2].lower().startswith(wanted), len(path)),
    )


def attachments(text: str, cwd: Path, pastes: dict[str, str]) -> list[Attachment]:
    """Collect a prompt's attachments: its pastes, its @files and the images that it names."""
    found: dict[str, Attachment] = {}
    for paste in PASTE.finditer(text):
        label, name = paste[0], paste[1]
        if label not in pastes:
            raise UsageError(f"{name} was pasted in an earlier run. To send it, paste it again.")
        found[name] = Attachment(name, text=pastes[label])
    for marked, *spellings in _PATH.findall(images.LABEL.sub("", text)):
        word = spellings[0] or spellings[1] or spellings[2].replace("\\ ", " ")
        if word.startswith("file:///"):  # as some terminals drop a file
            word = unquote(word.removeprefix("file://"))
        for name in (word, word.rstrip(".,;:!?)")):
            if marked or name.lower().endswith(images.SUFFIXES):
                path = os.path.join(cwd, os.path.expanduser(name))
                if os.path.isfile(path):
                    found[name] = Attachment(name, path)
                    break
    return list(found.values())
