"""Tell a grading command that broke from one that found the work wrong.

Both end with a status that is not 0, and a grader often runs the agent's code. So a command has
crashed only if it shows a fault that the agent's work cannot have caused. In doubt, the work is
wrong.
"""

import os
import re
import signal
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from hames.lab.trials.folders import TrialFolder

CANNOT_GRADE = 125  # as for `git bisect run`
_PYTESTS_USAGE_ERROR = 4
_FATAL = {signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL}
_MISSING = re.compile(
    r"([^\s:]+): (?:command )?not found$|No module named '?([\w.]+)|Cannot find module '([^']+)'"
    r"|can't open file '([^']+)'|No such file or directory: '([^']+)'"
    r"|([^\s:]+): (?:No such file or directory|Permission denied)$"
    r"|ERROR: file or directory not found: ([^\s:]+)",
)
_NOT_STARTED = re.compile(r"([^\s:]+): command not found$|python[\d.]*: No module named (\S+)$")
_SHELL_SYNTAX = re.compile(r"^(\S+): (?:-c: )?line \d+: (?:syntax error|unexpected EOF)", re.M)
_FRAME = re.compile(r'^ *File "(.+)", line \d+', re.M)
_EXCEPTION = re.compile(r"(?:\w+\.)*(\w*(?:Error|Exception))(?::|$)")
_OF_A_WRONG_REPLY = ("AssertionError", "JSONDecodeError")


def crash_of(dirs: TrialFolder, reply: str, code: int | None, output: str) -> str:
    """Return how a command that wrote no reward broke, or "". `code` is None if it timed out."""
    return _Ending(dirs, reply, code, output).crash() if code != 0 else ""


def missing_runner(dirs: TrialFolder, output: str) -> str:
    """Return what a script lacked that turns any failure into a reward of 0, or ""."""
    found = _NOT_STARTED.search(output.rpartition("\n")[2])
    name = found and (found[1] or found[2])
    return f"{name} is missing" if name and _Ending(dirs, "", 0, output).needs(name) else ""


@dataclass
class _Ending:
    dirs: TrialFolder
    reply: str
    code: int | None
    output: str

    def crash(self) -> str:
        code = self.code
        if code == CANNOT_GRADE:
            return f"it ended with {CANNOT_GRADE}, which says that it could not grade"
        if code is None:
            idle = not (self._work or "HAMES_REPLY" in self._source)
            return "it timed out with no work of the agent's to run" if idle else ""
        if -code in _FATAL or code - 128 in _FATAL:
            return "" if self._work or self._runs_reply else "it was killed by a signal"
        if (broken := _SHELL_SYNTAX.search(self.output)) and self._is_own(broken[1]):
            return "its shell script has a syntax error"
        last_line = self.output.rpartition("\n")[2]
        frames = _FRAME.findall(self.output.rpartition("Traceback (most recent call last)")[2])
        if not all(map(self._is_own, frames)):
            return ""
        if found := _MISSING.search(last_line if code in (1, 2) and frames else self._complaint):
            name = next(filter(None, found.groups()))
            return f"{name} is missing" if self.needs(name) else ""
        raised = _EXCEPTION.match(last_line) if frames else None
        if not raised or self._runs_reply:
            return ""
        if raised[1] in ("SyntaxError", "IndentationError", "TabError"):
            parsed_text = len(frames) > 1 and frames[-1].startswith("<")  # as `ast.parse` does
            return "" if parsed_text else f"it has a {raised[1]}"
        quotes_reply = repr(self.reply.strip())[1:-1][:40].rstrip("\\") in last_line
        if raised[1] in _OF_A_WRONG_REPLY or (raised[1] == "ValueError" and quotes_reply):
            return ""
        return "" if self._reads_work else f"it raised {raised[1]}"

    @property
    def _complaint(self) -> str:
        """The line in which a shell or an interpreter says what it could not start."""
        lines = self.output.splitlines()
        if self.code in (126, 127):
            return lines[-1] if lines else ""
        starts = ["can't open file", ": No module named", "Error: Cannot find module"]
        if self.code == _PYTESTS_USAGE_ERROR:
            starts.append("ERROR: file or directory not found")
        return next((line for line in lines if any(each in line for each in starts)), "")

    def needs(self, name: str) -> bool:
        """Whether the grader itself asks for this, and nobody asked the agent to make it."""
        path = PurePosixPath(name)
        word = name.partition(".")[0] if "/" not in name else path.stem
        if path.is_relative_to(self.dirs.checks):
            return True
        if path.is_relative_to(self.dirs.workspace):
            name = str(path.relative_to(self.dirs.workspace))
        asked = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", self.dirs.task.prompt, re.I)
        was_given = any(PurePosixPath(file).is_relative_to(name) for file in self.dirs.task.files)
        return name in self._source and not (asked or was_given or word in self._work)

    def _is_own(self, file: str) -> bool:
        """Whether a file in an error message is the grader's or a library's."""
        if file.startswith("<"):
            return True
        inside = PurePosixPath(file).is_relative_to(self.dirs.path)
        return file.startswith("/") and (not inside or file.startswith(f"{self.dirs.checks}/"))

    @cached_property
    def _source(self) -> str:
        task = self.dirs.task
        texts = (file.data[:100_000].decode(errors="replace") for file in task.checks.values())
        return "\n".join((task.command, *texts))

    @cached_property
    def _work(self) -> set[str]:
        """The names at the top of the workspace, without their suffixes."""
        names = {*os.listdir(self.dirs.workspace), *self.dirs.task.files}
        return {name.lstrip(".").partition("/")[0].partition(".")[0] for name in names}

    @property
    def _reads_work(self) -> bool:
        browses = re.search(r"glob|listdir|iterdir|walk\(", self._source)
        named = self._work.intersection(re.findall(r"[\w-]+", self._source))
        return bool(named or (browses and self._work))

    @property
    def _runs_reply(self) -> bool:
        runs = re.search(
            r"""\b(exec|eval|run_path)\(|(python3?|PYTHON|sh|node)"? +"?\$HAMES_REPLY""",
            self._source,
        )
        return bool(runs)
