"""The user's files in a prompt: completing @names, attaching them, and prompt templates."""

import contextlib
import heapq
import itertools
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hames.agent import Attachment
from hames.config import Home, UsageError, project_root, read_small
from hames.ui.tui.editor import PASTE
from hames.wire.text import decode, one_line

_LISTED = 50_000  # files that completion knows of; any other can be typed in full
_SKIPPED = {"node_modules", "__pycache__", "target", "venv"}
_PATH = re.compile(r"""(?<![^\s(])(?!\()(@?)(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |\S)+))""")
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def project_files(cwd: Path) -> list[str]:
    """What git would list, or else what is not hidden."""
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
    """Best first: by the start of a file's name, by a part of its path, by letters in order."""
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
    """The prompt's pastes, its @files, and the images that it names. Other words are words."""
    found: dict[str, Attachment] = {}
    for name in PASTE.findall(text):
        if name not in pastes:
            raise UsageError(f"{name} was pasted in an earlier run, and is gone. Paste it again.")
        found[name] = Attachment(name, text=pastes[name])
    for marked, *spellings in _PATH.findall(text):
        word = spellings[0] or spellings[1] or spellings[2].replace("\\ ", " ")
        for name in (word, word.rstrip(".,;:!?)")):
            if marked or name.lower().endswith(_IMAGES):
                path = os.path.join(cwd, os.path.expanduser(name))
                if os.path.isfile(path):
                    found[name] = Attachment(name, path)
                    break
    return list(found.values())


class Template(NamedTuple):
    """A Markdown file, which `/NAME` sends as a prompt."""

    path: Path

    def read(self) -> tuple[str, str]:
        """Its description, and its text without the front matter."""
        text = decode(read_small(self.path)).strip()
        front = re.match(r"---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", text, re.S)
        body = text[front.end() :].strip() if front else text
        stated = front and re.search(r"(?im)^[ \t]*description[ \t]*:(.*)", front[1])
        return one_line(stated[1].strip(" \t\"'") if stated else body.partition("\n")[0]), body

    def fill(self, arguments: str) -> str:
        """With $ARGUMENTS and $1 to $9 filled in. Without a place for them, they go last."""
        try:
            words = shlex.split(arguments)
        except ValueError:  # an apostrophe
            words = arguments.split()

        def value(found: re.Match[str]) -> str:
            return "".join(words[int(found[1]) - 1 :][:1]) if found[1] else arguments

        text, places = re.subn(r"\$(?:ARGUMENTS\b|([1-9])(?!\d))", value, self.read()[1])
        return text if places else f"{text}\n\n{arguments}".strip()


def templates(home: Home, cwd: Path) -> dict[str, Template]:
    """The user's own win: a repository, or an agent at work in it, cannot replace one."""
    found, root = {}, project_root(cwd).resolve()
    for folder in (root / ".hames" / "prompts", home.config / "prompts"):
        with contextlib.suppress(OSError):
            for path in sorted(folder.iterdir()):
                own = folder.parent == home.config
                # A link out of the project could send any file of the user's to the model.
                inside = own or Path(os.path.realpath(path)).is_relative_to(root)
                if path.suffix.lower() == ".md" and path.is_file() and inside:
                    found[re.sub(r"[^\w.:-]+", "-", path.stem.lower())] = Template(path)
    return found
