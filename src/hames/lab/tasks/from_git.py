"""Fail-to-pass tasks from a repository's own history, written in Harbor's layout."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hames.config import UsageError
from hames.lab.tasks.task import OVERLAY

DEFAULT_TEST = "PYTHONPATH=src:. python3 -m pytest -q -p no:cacheprovider {tests}"
MOST_FILES = 30  # a commit that changes more is no single fix

_TEST = re.compile(r"(?:^|/)(?:test_[^/]*|tests?\.\w+|[^/]*(?:[._](?:test|spec)|Tests?)\.\w+)$")
_SUPPORT = re.compile(r"(?:^|/)(?:tests?|__tests__|specs?|testdata|fixtures)/|(?:^|/)conftest\.py$")
_CODE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|php|sh|c|cc|cpp|swift|exs?)$")
_TRAILER = re.compile(r"^(?:[\w-]+-by|Change-Id): .*\n?|^\(cherry picked from .*\n?", re.M | re.I)


@dataclass(frozen=True)
class Commit:
    id: str
    message: str
    tests: list[str]  # the files to run
    support: list[str]  # those, and what else of the tests it adds or changes
    fix: list[str]


class History:
    def __init__(self, folder: Path) -> None:
        self.root = folder
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Name a git repository.")
        self.root = Path(os.fsdecode(self.git("rev-parse", "--show-toplevel")).rstrip("\n"))

    def git(self, *arguments: str, index: str = "") -> bytes:
        env = os.environ | {"GIT_LITERAL_PATHSPECS": "1"}
        if index:
            env["GIT_INDEX_FILE"] = index
        done = subprocess.run(["git", *arguments], cwd=self.root, env=env, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise UsageError(f"git {arguments[0]} failed in {self.root}: {said}")
        return done.stdout

    def candidates(self, revision: str, depth: int) -> Iterator[Commit]:
        """Yield the commits that change both tests and code, newest first."""
        only = ("--min-parents=1", "--max-parents=1", f"-n{depth}")
        for id in self.git("rev-list", *only, "--end-of-options", revision, "--").decode().split():
            listing = self.git("diff-tree", "-r", "-z", "--name-status", f"{id}^", id)
            words = os.fsdecode(listing).split("\0")
            changed = dict(zip(words[1::2], words[::2], strict=False))
            of_tests = [name for name in changed if _TEST.search(name) or _SUPPORT.search(name)]
            support = [name for name in of_tests if changed[name] != "D"]
            tests = [name for name in support if _TEST.search(name) and _CODE.search(name)]
            tests = tests or [name for name in support if _CODE.search(name)]
            fix = [name for name in changed if name not in of_tests]
            if tests and any(map(_CODE.search, fix)) and len(changed) <= MOST_FILES:
                logged = self.git("log", "-1", "--no-show-signature", "--format=%B", id)
                message = _TRAILER.sub("", logged.decode(errors="replace")).strip()
                yield Commit(id, message, tests, support, fix)

    def check_out(self, revision: str, target: Path, only: list[str] | None = None) -> None:
        """Write a revision's files to `target`, leaving the repository's index and working tree
        alone.
        """
        target.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as folder:
            self.git("read-tree", revision, index=(index := f"{folder}/index"))
            which = ["--", *only] if only else ["-a"]
            self.git("checkout-index", f"--prefix={target}/", *which, index=index)

    def write_task(self, commit: Commit, folder: Path, test: str, timeout: float) -> None:
        self.check_out(f"{commit.id}^", folder / "environment/workspace")
        self.check_out(commit.id, folder / "tests" / OVERLAY, commit.support)
        names = shlex.join(f"./{name}" if name[0] == "-" else name for name in commit.tests)
        root = json.dumps(str(self.root), ensure_ascii=False)
        texts = {
            "instruction.md": f"Make this change in the repository:\n\n{commit.message}\n\n"
            f"Tests that you cannot see will check it. They will replace or add: {names}\n",
            "task.toml": f"[metadata]\nrepository = {root}\n"
            f'commit = "{commit.id}"\n\n[verifier]\ntimeout_sec = {timeout}\n',
            "tests/test.sh": '#!/bin/bash\nreward="$HAMES_REWARD"; unset HAMES_REWARD\n'
            f'(\n{test.replace("{tests}", names)}\n)\necho $(($? == 0)) > "$reward"\n',
        }
        for name, text in texts.items():
            (folder / name).write_bytes(os.fsencode(text))
        (folder / "solution").mkdir()
        diff = ("diff-tree", "-p", "--binary", f"{commit.id}^", commit.id, "--", *commit.fix)
        (folder / "solution/fix.patch").write_bytes(self.git(*diff))
