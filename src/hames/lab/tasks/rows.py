"""Tasks from rows in hames's own columns."""

import re
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace

from hames.config import UsageError, duration
from hames.lab.tasks.table import FILE_LIMIT, TRUTHS, Row
from hames.lab.tasks.task import File, Task, digest, files_in, text_files, typed_path
from hames.wire.encodings import decode
from hames.wire.text import did_you_mean

GRADERS = ("exact", "numeric", "regex", "command", "model", "environment")
PATH_COLUMNS = ("context_file", "workspace", "checks")
_COLUMNS = {"id", "prompt", "answer", "grader", "group", "cluster", "context", "public", "files"}
_COLUMNS |= {"command", "tolerance", "timeout", "protect", "environment", "options", *PATH_COLUMNS}
_COLUMNS |= {"rubric", "unbounded", "owner"}
_IMPLIED_BY = {"environment": "environment", "command": "command", "tolerance": "numeric"}


def own_task(row: Row) -> Task:
    # other columns are notes, unless they look like a typo
    for name in row.values.keys() - _COLUMNS:
        close = get_close_matches(name, _COLUMNS - {"rubric", "owner"}, 1, 0.8)
        if close and close[0] not in row.values:
            raise row.error(f"there is no column {name!r}. Did you mean {close[0]!r}?")
    prompt = row.text("prompt", needed=True).strip()
    grader = _grader(row)
    answer = _answer(row, grader)
    command = row.text("command").strip()
    if grader == "command" and not command:
        command = answer or row.text("command", needed=True)
        answer = ""
    context = _context(row)
    return Task(
        id=row.word("id", needed="id" in row.values) or digest((prompt, context))[:8],
        prompt=prompt,
        answer=answer,
        grader=grader,
        group=row.word("group"),
        cluster=context and digest(context),
        context=context,
        public=row.word("public"),
        files=_folder(row, "workspace") | _inline(row),
        checks=_folder(row, "checks"),
        command=command,
        tolerance=_tolerance(row),
        timeout=_timeout(row),
        protect=_globs(row),
        environment=row.word("environment", needed=grader == "environment"),
        options=_options(row),
        rubric=row.text("rubric").strip() if grader == "model" else "",
        unbounded=_is_unbounded(row, grader),
    )


def labelled(task: Task, row: Row) -> Task:
    """Apply the columns that hold for the rows of every reader."""
    stated = {column: word for column in ("cluster", "owner") if (word := row.word(column))}
    return replace(task, **stated)


def doubt_about(task: Task, row: Row) -> str:
    """Say why a right reply may miss an answer that JSON gave as a number or a list, or ""."""
    value = row.values.get("answer")
    if task.grader != "exact" or row.word("grader") or not isinstance(value, float | list):
        return ""
    other = "`regex`, to accept one of several" if isinstance(value, list) else "`numeric`"
    return f"only the very text {task.answer:.40} will count. You may want the grader {other}."


def place(row: Row, column: str) -> Path | None:
    """Return the path in a column, relative to the task file."""
    if not (name := row.text(column).strip()):
        return None
    return typed_path(row.path.parent, name).resolve()


def _grader(row: Row) -> str:
    implied = (grader for column, grader in _IMPLIED_BY.items() if row.word(column))
    grader = row.word("grader").lower() or next(implied, "exact")
    if grader not in GRADERS:
        hint = did_you_mean(grader, GRADERS) or f" Choose from {', '.join(GRADERS)}."
        raise row.error(f"there is no grader {grader!r}.{hint}")
    return grader


def _answer(row: Row, grader: str) -> str:
    optional = grader in ("command", "environment") or (grader == "model" and row.word("rubric"))
    answer = row.text("answer", needed=not optional).strip()
    if grader == "numeric":
        number, digits = row.number("answer"), re.sub(r"[ ,'’+]", "", answer).replace("−", "-")
        is_too_long = abs(number) >= 2**53 and re.fullmatch(r"-?\d+", digits)  # for a float
        return digits if is_too_long and float(digits) == number else repr(number)
    if grader == "regex":
        try:
            re.compile(answer)
        except (re.error, OverflowError, RecursionError) as error:
            raise row.error(f"`answer` is not a regular expression: {error}.") from None
    if grader == "exact" and re.fullmatch(r"#(REF!|NAME\?|VALUE!|DIV/0!|NUM!)", answer):
        raise row.error(f"`answer` is the spreadsheet error {answer}.")
    return answer


def _is_unbounded(row: Row, grader: str) -> bool:
    if not (word := row.word("unbounded").lower()):
        return False
    if word not in TRUTHS:
        raise row.error(f"`unbounded` is true or false, not {word!r:.40}.")
    if TRUTHS[word] and grader not in ("command", "environment"):
        raise row.error("only a `command` or an `environment` can give a score above 1.")
    return TRUTHS[word]


def _tolerance(row: Row) -> float:
    tolerance = row.number("tolerance") if row.word("tolerance") else 0.0
    if tolerance < 0:
        raise row.error("`tolerance` cannot be below 0.")
    return tolerance


def _options(row: Row) -> dict[str, Any]:
    options = row.nested("options") or {}
    if not isinstance(options, dict):
        raise row.error('`options` is a JSON object, as in {"max_actions": 100}.')
    return options


def _context(row: Row) -> str:
    if not (path := place(row, "context_file")):
        return text if (text := row.text("context")).strip() else ""
    if row.text("context").strip():
        raise row.error("give `context` or `context_file`, not both.")
    if not path.is_file() or path.stat().st_size > FILE_LIMIT:
        raise row.error(f"`context_file` {path} is not a file, or is over the limit of 4 GB.")
    return decode(path.read_bytes(), path)


def _folder(row: Row, column: str) -> dict[str, File]:
    if not (path := place(row, column)):
        return {}
    if not path.is_dir():
        raise row.error(f"`{column}` {path} is not a folder.")
    secrets = filter(None, (row.path.resolve(), place(row, "checks")))
    if column == "workspace" and (held := [s for s in secrets if s.is_relative_to(path)]):
        raise row.error(f"`workspace` holds {held[0].name}, so the agent would get the answers.")
    return files_in(path)


def _inline(row: Row) -> dict[str, File]:
    files = row.nested("files") or {}
    if not isinstance(files, dict) or not all(isinstance(text, str) for text in files.values()):
        raise row.error('`files` is a JSON object, as in {"main.py": "print(1)"}.')
    for name in files:
        parts = PurePosixPath(name).parts
        if not parts or parts[0].startswith("/") or ".." in parts or "\0" in name:
            raise row.error(f"the file {name!r} lies outside the workspace.")
    return text_files(files)


def _globs(row: Row) -> tuple[str, ...]:
    value = row.nested("protect")
    return tuple(map(str, value)) if isinstance(value, list) else tuple(row.word("protect").split())


def _timeout(row: Row) -> float:
    try:
        seconds = duration(row.word("timeout") or "120")
    except UsageError as error:
        raise row.error(f"`timeout`: {error}") from None
    if not seconds:
        raise row.error("`timeout` must be above 0.")
    return seconds
