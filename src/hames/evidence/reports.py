"""What the test runners said about the protected tests, in one run of a gate."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from hames.evidence.sources import Source
from hames.workspace.folder import SafeFolder, ancestors, join, relative

# `entered` only says that a file began to run. `began` comes from a runner, so an end must follow.
Status = Literal["entered", "unrun", "began", "ended", "skipped", "passed", "failed"]
_RANKS = {"entered": 0, "unrun": 1, "began": 2, "ended": 3, "skipped": 4, "passed": 5, "failed": 5}
_LARGEST = 1 << 28
_COLOURS = re.compile(r"\x1b[\[(][0-9;]*[mB]")
_CARGO_BINARY = re.compile(r"^ +(?:Running (?:unittests )?(.+?) \(.*\)|Doc-tests .*)$", re.M)
_CARGO_TEST = re.compile(r"^test (\S+)(?: - should panic)? \.\.\. (ok|FAILED|ignored)?", re.M)


class Record(msgspec.Struct, frozen=True):
    """The state of one test, or of a whole file if there is no `name`."""

    file: str
    status: Status
    name: str = ""
    function: str = ""  # as the source has it: without its class, suite or parameters
    origin: str = ""  # the file that raised a skip

    @property
    def label(self) -> str:
        return f"{self.file}::{self.name}" if self.name else self.file


@dataclass
class Report:
    # By file, then by name. A test may run twice: a later record wins unless it says less.
    files: dict[str, dict[str, Record]] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        known = self.files.setdefault(record.file, {})
        if record.name not in known or _RANKS[record.status] >= _RANKS[known[record.name].status]:
            known[record.name] = record

    def get(self, file: str, name: str = "") -> Record | None:
        return self.files.get(file, {}).get(name)

    def tests(self, file: str) -> list[Record]:
        return [record for record in self.files.get(file, {}).values() if record.name]

    def having(self, *statuses: Status) -> list[Record]:
        everything = (record for file in self.files.values() for record in file.values())
        return [record for record in everything if record.status in statuses]


def read_report(
    records: SafeFolder, root: Path, workspace: SafeFolder, sources: Mapping[str, Source]
) -> Report:
    """Parse a run's records, which the gate could forge. `root` is where it saw the workspace."""
    report = Report()
    for name in sorted(records.list()):
        text = records.read(name, _LARGEST).decode(errors="replace")
        if name.startswith("cargo-"):
            found = _from_cargo(_COLOURS.sub("", text), sources.values())
        elif name.startswith("go-"):
            found = _from_go(text, _go_packages(workspace, sources.values()))
        else:
            found = _from_witness(text, root, sources)
        for record in found:
            report.add(record)
    return report


def _from_witness(text: str, root: Path, sources: Mapping[str, Source]) -> Iterator[Record]:
    @cache
    def inside(path: str) -> str:
        if path.startswith("module:"):
            tail = "/" + path.removeprefix("module:").replace(".", "/") + ".py"
            return next((each for each in sources if f"/{each}".endswith(tail)), "")
        return min(relative([Path(os.path.normpath(root / path))], root), default="")

    for line in text.split("\n"):
        with suppress(ValueError):
            record = msgspec.json.decode(line, type=Record)
            if (file := inside(record.file)) in sources:
                yield msgspec.structs.replace(record, file=file, origin=inside(record.origin))


def _from_cargo(text: str, sources: Iterable[Source]) -> Iterator[Record]:
    """Parse cargo's output.

    It names each binary's main file from its package, and tests by module.
    """
    rust = {s.path: {test.function for test in s.tests} for s in sources if s.language == "rust"}
    parts = _CARGO_BINARY.split(text)
    for main, output in zip(parts[1::2], parts[2::2], strict=True):
        if not main:
            continue
        own = [path for path in rust if f"/{path}".endswith(f"/{main}")]
        result = re.search(r"^test result: (ok|FAILED)", output, re.M)
        if len(own) == 1 and re.search(r"^running \d+ tests?$", output, re.M):
            yield Record(own[0], "ended" if result else "began")
        for name, word in _CARGO_TEST.findall(output):
            *modules, function = name.split("::")
            # With --nocapture, what a test prints stands between its name and its outcome.
            status: Status = "passed" if word == "ok" or result else "began"
            if word == "ignored":
                status = "skipped"
            elif word == "FAILED" or (
                not word and re.search(rf"^    {re.escape(name)}$", output, re.M)
            ):
                status = "failed"
            in_module = (
                p
                for p in rust
                if p.removesuffix(".rs").removesuffix("/mod").rpartition("/")[2] in modules
            )
            homes = [path for path in (*in_module, *own) if function in rust[path]]
            for path in homes or own[:1]:
                yield Record(path, status, name, function)


class _GoEvent(msgspec.Struct, rename="pascal"):
    action: str = ""
    package: str = ""
    test: str = ""
    output: str = ""


def _go_packages(workspace: SafeFolder, sources: Iterable[Source]) -> dict[str, list[Source]]:
    """Group the protected test files by import path, using any go.mod: a view may lack the
    nearest.
    """
    packages: dict[str, list[Source]] = {}
    for source in (each for each in sources if each.path.endswith("_test.go")):
        for top in (*ancestors(source.path), ""):
            text = workspace.read(join(top, "go.mod")).decode(errors="replace")
            if module := re.search(r'^module\s+"?([^\s"]+)', text, re.M):
                path = f"{module[1]}/{source.path.removeprefix(join(top, ''))}".rpartition("/")[0]
                packages.setdefault(path, []).append(source)
    return packages


def _from_go(text: str, packages: Mapping[str, list[Source]]) -> Iterator[Record]:
    outcomes: dict[str, Status] = {
        "run": "began",
        "pass": "passed",
        "fail": "failed",
        "skip": "skipped",
    }
    homes = {
        (package, test.function): source.path
        for package, sources in packages.items()
        for source in sources
        for test in source.tests
    }
    tested = set()
    for line in text.split("\n"):
        try:
            event = msgspec.json.decode(line, type=_GoEvent)
        except ValueError:
            continue
        function = event.test.partition("/")[0]
        if event.test:
            tested.add(event.package)
            if event.action in outcomes and (path := homes.get((event.package, function))):
                yield Record(path, outcomes[event.action], event.test, function)
            continue
        for source in (each for each in packages.get(event.package, ()) if each.tests):
            if event.output in ("PASS\n", "FAIL\n"):  # the last line of the package's own binary
                yield Record(source.path, "ended")
            elif event.action == "pass":
                yield Record(source.path, "began")
            elif event.action == "fail" and event.package not in tested:
                yield Record(source.path, "failed")
