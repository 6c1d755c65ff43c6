"""Aider's polyglot set: Exercism's exercises in six languages, each graded by all its tests."""

import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hames.config import UsageError
from hames.lab.benchmarks.source import Source
from hames.lab.tasks import OVERLAY, File, Task
from hames.lab.tasks.folders import exercise_in, exercism_task
from hames.lab.tasks.readers import Item, Note
from hames.wire.text import counted


@dataclass(frozen=True)
class _Language:
    programs: tuple[str, ...]
    tests: str = ""  # a pattern for the test files, which the exercises do not all list
    test: str = ""  # a script that runs them. It exits with 125 if it cannot
    skip: tuple[bytes, bytes] | None = None  # the mark of a skipped test, and what replaces it


# CMakeLists.txt takes the exercise's name from its folder.
_CPP = """build=$(mktemp -d) && ln -s "$PWD" "$build/$exercise" || exit 125
test -f "${exercise//-/_}.h" || exit 1
cmake -S "$build/$exercise" -B "$build/out" -DEXERCISM_RUN_ALL_TESTS=1 || exit 125
cmake --build "$build/out"
"""
# Packages are installed beside the checks, where the agent cannot have changed them.
_JAVASCRIPT = """if ! test -e "$HAMES_CHECKS/installed"; then
  cp package.json "$HAMES_CHECKS" || exit 125
  (cd "$HAMES_CHECKS" && npm install --ignore-scripts --no-audit --no-fund --silent) || exit 125
  touch "$HAMES_CHECKS/installed"
fi
rm -rf node_modules && ln -s "$HAMES_CHECKS/node_modules" . && npm test
"""
_JAVA = """sh gradlew --no-daemon --version >/dev/null || exit 125
output=$(sh gradlew --no-daemon test 2>&1) && exit 0
echo "$output"
grep -q '^ *> Could not resolve all' <<< "$output" && exit 125
exit 1
"""
_RUST = "cargo fetch --quiet || exit 125\ncargo test --quiet -- --include-ignored"
_LANGUAGES = {
    "cpp": _Language(("cmake", "make", "c++"), r"_test\.cpp$", _CPP),
    "go": _Language(("go",), r"_test\.go$", "go test ./..."),
    "java": _Language(("javac",), r"^src/test/", _JAVA, (rb"@Disabled\b(\(.*\))?", b"")),
    "javascript": _Language(("npm",), r"\.spec\.js$", _JAVASCRIPT, (rb"\bxtest\(", b"test(")),
    "python": _Language(()),
    "rust": _Language(("cargo",), r"^tests/", _RUST),
}
_BUILD_FILES = ("CMakeLists.txt", "Cargo.toml")  # Aider does not let a solution change them
_GRADE = """bash "$HAMES_CHECKS/test.sh"; code=$?
test $code = 125 || echo $((code == 0)) > "$HAMES_REWARD"; exit $code"""


def read(source: Source) -> Iterator[Item]:
    tracks = {name: source.path / name / "exercises/practice" for name in _LANGUAGES}
    if not any(map(Path.is_dir, tracks.values())):
        raise UsageError(f"{source.path} has no folder such as python/exercises/practice.")
    for name, track in tracks.items():
        folders = [
            folder
            for folder in sorted(path.parents[1] for path in track.glob("*/.meta/config.json"))
            if source.wants({"language": name, "exercise": folder.name})
        ]
        missing = [program for program in _LANGUAGES[name].programs if not shutil.which(program)]
        if folders and missing:
            some = counted(len(folders), "task")
            yield Note(f"Left out: {some} in {name}, since {missing[0]} is not on PATH.")
            continue
        for folder in folders:
            task = exercism_task(folder) if name == "python" else _task(folder, _LANGUAGES[name])
            yield replace(task, id=f"polyglot/{name}/{folder.name}", group=name, public="polyglot")


def _task(folder: Path, language: _Language) -> Task:
    exercise = exercise_in(folder)
    stubs = [name for name in exercise.stubs if name not in _BUILD_FILES]
    tests = {name for name in exercise.files if re.search(language.tests, name)} - {*stubs}
    checks = {OVERLAY + name: file for name, file in exercise.files.items() if name not in stubs}
    if language.skip:
        for name in tests:
            checks[OVERLAY + name] = File(
                re.sub(*language.skip, exercise.files[name].loaded().data)
            )
    script = f"unset HAMES_REWARD\nexercise={shlex.quote(folder.name)}\n{language.test}"
    return Task(
        id=folder.name,
        prompt=f"{exercise.text}\n\nWrite the solution in {', '.join(stubs)}. Keep the names that "
        "are there, since hidden tests use them. Add no dependency.",
        grader="command",
        files={name: file for name, file in exercise.files.items() if name not in tests},
        checks=checks | {"test.sh": File(script.encode())},
        command=_GRADE,
        timeout=600,
        rewarded=True,
        **exercise.labels,
    )
