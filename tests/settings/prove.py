"""Check that each test marked `setting("name")` fails when hames ignores that setting.

    python tests/settings/prove.py [SETTING ...]

The tests run against a copy of the source in which the setting always has its default. The copy
gets a virtual environment of its own, because hosts and kernels do not read PYTHONPATH.
"""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
TEST_TIMEOUT = 25  # seconds; a test of a time limit hangs when that limit is ignored
IGNORING = """

class Settings(Settings):
    def __post_init__(self):
        from msgspec.structs import force_setattr

        force_setattr(self, {name!r}, getattr(Settings.__base__(), {name!r}))
"""


def marked_tests():
    """For each setting, the ids of the test functions that are marked with it."""
    marked = {}
    for path in sorted(ROOT.glob("tests/**/test_*.py")):
        source = path.read_text("utf-8")
        if "mark.setting" not in source:
            continue
        for function in ast.parse(source).body:
            for name in _marked_settings(function):
                marked.setdefault(name, []).append(f"{path.relative_to(ROOT)}::{function.name}")
    return marked


def _marked_settings(function):
    for decorator in getattr(function, "decorator_list", []):
        if ast.unparse(decorator).startswith("pytest.mark.setting("):
            yield from map(ast.literal_eval, decorator.args)


class Copy:
    """A copy of hames, installed in a new environment that borrows this one's packages."""

    def __init__(self, folder):
        shutil.copytree(ROOT / "src", folder / "src")
        self.settings_file = folder / "src/hames/config/settings.py"
        self.original = self.settings_file.read_text("utf-8")

        venv.create(folder / "venv", symlinks=True)
        self.python = folder / "venv/bin/python"
        (packages,) = folder.glob("venv/lib/python*/site-packages")
        # Hard links, since the strict sandbox may not show what a symbolic link points at.
        shutil.copytree(
            sysconfig.get_path("purelib"),
            packages,
            ignore=shutil.ignore_patterns("*hames*.pth"),
            copy_function=os.link,
            dirs_exist_ok=True,
        )
        (packages / "hames.pth").write_text(str(folder / "src"))

        launcher = Path(sys.executable).with_name("hames").read_text()
        command = self.python.with_name("hames")
        command.write_text(launcher.replace(sys.executable, str(self.python)))
        command.chmod(0o755)

    def ignore(self, name):
        self.settings_file.write_text(self.original + IGNORING.format(name=name), "utf-8")
        # Bytecode is checked by size and time in whole seconds, which two versions can share.
        Path(importlib.util.cache_from_source(self.settings_file)).unlink(missing_ok=True)

    def pytest(self, *tests):
        options = ["-qx", "-m", "", "--tb=short", "-rfE", f"--timeout={TEST_TIMEOUT}"]
        return subprocess.run(
            [self.python, "-m", "pytest", "-p", "no:cacheprovider", *options, *tests],
            cwd=ROOT,
            env=os.environ | {"COLUMNS": "240"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


def failure_of(run):
    """Why a test failed. None if it passed, was skipped or could not start."""
    for line in run.stdout.splitlines():
        if line.startswith("FAILED "):
            return line.partition(" - ")[2] or line
    return None


def main(names):
    marked = marked_tests()
    names = names or sorted(marked)
    if unmarked := [name for name in names if name not in marked]:
        return f"No test is marked with {', '.join(unmarked)}."

    unproven = []
    with tempfile.TemporaryDirectory(dir=sys.prefix) as folder:  # hard links need one file system
        copy = Copy(Path(folder).resolve())
        control = copy.pytest(*sorted({test for name in names for test in marked[name]}))
        if control.returncode:
            return f"{control.stdout}The marked tests must pass while no setting is ignored."
        for name in names:
            copy.ignore(name)
            for test in marked[name]:
                failure = failure_of(copy.pytest(test))
                print(f"{name:22} {(failure or 'NOT PROVEN')[:76]}", flush=True)
                if not failure:
                    unproven.append(f"{test} does not fail when {name} is ignored.")
    return "\n".join(unproven) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
