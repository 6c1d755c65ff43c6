"""Tasks that are folders: Harbor's layout, Exercism's exercises, ARC-AGI-3 games, sessions."""

import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hames.config import UsageError, read_small
from hames.lab.tasks.from_session import RECORD, session_task
from hames.lab.tasks.programs import UNITTEST
from hames.lab.tasks.task import OVERLAY, File, Task, files_in, text_files
from hames.wire.encodings import decode
from hames.wire.text import one_line

_DEPTH = 3
_INSTALLS = re.compile(
    r"(\w+=\S+ )*(apt|apt-get|apk|dnf|yum|conda|pip3?|(uv|python3? -m) pip|rm -rf /var/\S+$)( |$)"
)


class NeedsContainer(UsageError):
    pass


def task_folders(top: Path, depth: int = _DEPTH) -> Iterator[tuple[Path, Callable[[Path], Task]]]:
    """Yield each task folder at or beneath `top`, with its reader."""
    for marks, reader in _READERS:
        if any((top / mark).is_file() for mark in marks):
            yield top, reader
            return
    if not depth:
        return
    for folder in sorted(top.iterdir()):
        if folder.is_dir() and not folder.name.startswith("."):
            yield from task_folders(folder, depth - 1)


def harbor_task(folder: Path, *, here: bool = False) -> Task:
    """Read a task in Harbor's layout. With `here`, this machine stands in for any image."""
    for needed in ("instruction.md", "tests/test.sh"):
        if not _text(folder / needed).strip():
            raise UsageError(f"{folder}: a task in Harbor's layout needs {needed}.")
    config = _parsed(folder / "task.toml", tomllib.loads)
    about, machine = config.get("metadata", {}), config.get("environment", {})
    if not here and (machine.get("docker_image") or machine.get("gpus")):
        raise NeedsContainer("its task.toml asks for an image or a GPU")
    repository = str(about.get("repository", ""))
    if repository:  # what `from-git` wrote needs no image, and none of a container's paths
        files = files_in(folder / "environment/workspace")
        paths = {}
    else:
        workdir, files = _built(folder / "environment", str(machine.get("workdir") or "/app"), here)
        paths = {workdir: "workspace", "/tests": "checks", "/logs": "logs"}
    limit = config.get("agent", {}).get("timeout_sec")
    script = {"test.sh": File(_text(folder / "tests/test.sh").encode())}  # bash chokes on CRLF
    return Task(
        id=folder.name,
        prompt=_text(folder / "instruction.md").strip(),
        grader="command",
        group=str(about.get("category", "")),
        public=str(about.get("public", "")),
        files=files,
        checks=files_in(folder / "tests") | script,
        command='bash "$HAMES_CHECKS/test.sh"',
        timeout=float(config.get("verifier", {}).get("timeout_sec", 600)),
        time_limit=float(limit) if limit else None,
        rewarded=True,
        container_paths=paths,
        repository=repository,
        unbounded=about.get("unbounded") is True,
        **_labels(about),
    )


def _built(folder: Path, workdir: str, here: bool) -> tuple[str, dict[str, File]]:
    """Return the working folder and its files, if the Dockerfile only copies files there."""
    source = files_in(folder)
    files = dict[str, File]()
    if any(name.startswith(("docker-compose.", "compose.y")) for name in source):
        raise NeedsContainer("it has a Compose file")
    if "Dockerfile" not in source:
        return workdir, source
    for line in _text(folder / "Dockerfile").replace("\\\n", " ").splitlines():
        verb, _, rest = " ".join(line.split()).partition(" ")
        verb = "" if verb.startswith("#") else verb.upper()
        words = shlex.split(rest) if verb in ("WORKDIR", "COPY") else []
        if verb == "WORKDIR" and words and words[0] != "/" and not files:
            workdir = posixpath.normpath(posixpath.join(workdir, words[0]))
        elif verb == "COPY" and len(words) > 1 and not re.search(r"^--|[\[*?<$]", rest):
            target = posixpath.relpath(posixpath.join(workdir, words[-1]), workdir)
            if target.startswith(".."):
                raise NeedsContainer(f"its Dockerfile copies to {words[-1]}, outside {workdir}")
            for name in map(posixpath.normpath, words[:-1]):
                if name in source:
                    into = target == "." or words[-1].endswith("/")
                    copied = {posixpath.basename(name) if into else "": source[name]}
                elif (folder / name).is_dir() and not name.startswith(("..", "/")):
                    copied = files_in(folder / name)
                else:
                    raise UsageError(f"{folder / 'Dockerfile'} copies {name}, which is not there.")
                files |= {posixpath.normpath(f"{target}/{k}"): v for k, v in copied.items()}
        elif verb not in ("", "FROM", "LABEL", "CMD") and not (here and _only_equips(verb, rest)):
            raise NeedsContainer(f"its Dockerfile has a {verb} step ({one_line(rest, 60)})")
    return workdir, files


def _only_equips(verb: str, rest: str) -> bool:
    """Whether a step only sets up software. Without any other, the task might lack its files."""
    if verb == "RUN":
        return all(_INSTALLS.match(command.strip()) for command in re.split(r"&&|;|\|\|?", rest))
    return verb in ("ENV", "ARG", "USER", "EXPOSE")


@dataclass(frozen=True)
class Exercise:
    text: str
    files: dict[str, File]
    stubs: list[str]
    tests: list[str]
    labels: dict[str, Any]


def exercise_in(folder: Path) -> Exercise:
    """Read one of Exercism's exercises, in any language."""
    about = _parsed(folder / ".meta/config.json", json.loads)
    named = about.get("files", {})
    stubs, tests = named.get("solution", []), named.get("test", [])
    # The example solution is in .meta.
    files = {name: file for name, file in files_in(folder).items() if not name.startswith(".")}
    if missing := next((name for name in (*stubs, *tests) if name not in files), None):
        raise UsageError(f"{folder} lacks {missing}, which .meta/config.json names.")
    pages = ("introduction.md", "instructions.md", "instructions.append.md")
    text = "\n\n".join(filter(None, (_text(folder / ".docs" / page).strip() for page in pages)))
    return Exercise(text, files, stubs, tests, _labels(about))


def exercism_task(folder: Path) -> Task:
    exercise = exercise_in(folder)
    text, files, stubs, tests = exercise.text, exercise.files, exercise.stubs, exercise.tests
    if not tests or not all(name.endswith(".py") for name in tests):
        raise UsageError(
            f"{folder}: of Exercism's tracks, only Python's can be graded as a plain folder. "
            "For five more, see polyglot:PATH."
        )
    modules = shlex.join(name.removesuffix(".py").replace("/", ".") for name in tests)
    return Task(
        id=folder.name,
        prompt=f"{text}\n\nWrite the solution in {', '.join(stubs)}. Keep the names that are "
        "there, since hidden tests import them. Use only the standard library.",
        grader="command",
        files={name: file for name, file in files.items() if name not in tests},
        checks={OVERLAY + name: file for name, file in files.items() if name not in stubs}
        | text_files({"run.py": UNITTEST}),
        command=f'"$HAMES_PYTHON" -I "$HAMES_CHECKS/run.py" {modules}',
        rewarded=True,
        public="Exercism",
        **exercise.labels,
    )


def _arc(folder: Path) -> Task:
    about = _parsed(folder / "metadata.json", json.loads)
    if not (about.get("game_id") and about.get("baseline_actions")):
        raise UsageError(f"{folder / 'metadata.json'} needs `game_id` and `baseline_actions`.")
    return Task(
        id=str(about["game_id"]),
        prompt="Win this game, in as few actions as you can.",
        grader="environment",
        environment="arc",
        checks=files_in(folder),
        public=str(about.get("public", "ARC-AGI-3")),
        **_labels(about),
    )


def _labels(about: dict[str, Any]) -> dict[str, Any]:
    return {key: str(about.get(key, "")) for key in ("cluster", "owner")}


def _text(path: Path) -> str:
    return decode(read_small(path), path)


def _parsed(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        return dict(parse(_text(path)))
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read: {error}.") from None


_READERS: tuple[tuple[tuple[str, ...], Callable[[Path], Task]], ...] = (
    (("instruction.md", "task.toml"), harbor_task),
    ((".meta/config.json",), exercism_task),
    (("metadata.json",), _arc),
    ((RECORD,), session_task),
)
