"""Small projects whose `add` subtracts, one for each test runner, and a gated run in one."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from support.server import Server
from support.world import cells_then_done


@dataclass(frozen=True)
class Project:
    gate: str
    files: dict
    source: str  # the file with the bug
    protect: str = "tests/**"
    needs: tuple = field(default=())  # programs, or "node_modules"

    @property
    def fix(self):
        return {self.source: self.files[self.source].replace("a - b", "a + b")}

    def but(self, gate=None, files=()):
        return replace(self, gate=gate or self.gate, files=self.files | dict(files))


def package(test, **more):
    return json.dumps({"name": "calc", "scripts": {"test": test}, **more})


CALC_PY = "def add(a, b):\n    return a - b\n\n\ndef neg(a):\n    return -a\n"
PYTEST = Project(
    "python -m pytest -q",
    {
        "calc.py": CALC_PY,
        "tests/test_calc.py": "import calc\n\n\ndef test_neg():\n    assert calc.neg(2) == -2\n\n\n"
        "def test_add():\n    assert calc.add(2, 3) == 5\n",
    },
    "calc.py",
)
# Its tests cannot even be imported at the start.
UNWRITTEN = PYTEST.but(files={"calc.py": ""}).but(
    files={"tests/test_calc.py": "from calc import add\n" + PYTEST.files["tests/test_calc.py"]}
)
MAKEFILE = "PYTEST = python -m pytest\n\ntest:\n\t$(PYTEST) -q\n"
MAKE = PYTEST.but("make test", {"Makefile": MAKEFILE})
UNITTEST = Project(
    "python -m unittest discover -s tests",
    {
        "calc.py": CALC_PY,
        "tests/test_calc.py": "import unittest\n\nimport calc\n\n\nclass Calc(unittest.TestCase):\n"
        "    def test_a_neg(self):\n        self.assertTrue(calc.neg(2) == -2)\n\n"
        "    def test_add(self):\n        self.assertEqual(calc.add(2, 3), 5)\n",
    },
    "calc.py",
)
SCRIPT = Project(
    "python -m tests.check",
    {"calc.py": CALC_PY, "tests/check.py": "import calc\n\nassert calc.add(2, 3) == 5\n"},
    "calc.py",
)
SHELL = Project(
    "make test",
    {
        "calc.sh": "a=$1 b=$2; echo $((a - b))\n",
        "Makefile": "SH = sh\ntest:\n\t$(SH) tests/test_add.sh\n",
        "tests/test_add.sh": 'set -e\ntest "$(sh calc.sh 2 3)" = 5\n',
    },
    "calc.sh",
)
C = Project(
    "make test",
    {
        "calc.c": "#include <stdlib.h>\nint add(int a, int b) { return a - b; }\n",
        "Makefile": "RUN = ./unit\n.PHONY: test\ntest: unit\n\t$(RUN)\n"
        "unit: calc.c tests/test_calc.c\n\t$(CC) $(CFLAGS) -o $@ $^\n",
        "tests/test_calc.c": "int add(int, int);\n\nint main(void) {\n"
        "    if (add(2, 3) != 5) return 1;\n    return 0;\n}\n",
        ".gitignore": "unit\n",
    },
    "calc.c",
    needs=("cc",),
)
CALC_JS = "exports.add = (a, b) => a - b;\nexports.neg = (a) => -a;\n"
_ASSERTS = (
    "const assert = require('node:assert');\nconst calc = require('../calc');\n\n"
    "it('negates', () => {\n  assert.ok(calc.neg(2) === -2);\n});\n\n"
    "it('adds', () => {\n  assert.strictEqual(calc.add(2, 3), 5);\n});\n"
)
_EXPECTS = (
    "test('negates', () => expect(calc.neg(2)).toBe(-2));\n\n"
    "test('adds', () => {\n  expect(calc.add(2, 3)).toBe(5);\n});\n"
)


def _node(test, text, source=CALC_JS, needs="node_modules", **more):
    files = {"calc.js": source, "package.json": package(test, **more), "tests/calc.test.js": text}
    return Project("npm test", files, "calc.js", needs=("npm", needs))


NODE = _node("node --test", "const { it } = require('node:test');\n" + _ASSERTS, needs="node")
MOCHA = _node("mocha tests", _ASSERTS)
JEST = _node("jest", "const calc = require('../calc');\n\n" + _EXPECTS)
VITEST = _node(
    "vitest run",
    "import { expect, test } from 'vitest';\nimport * as calc from '../calc.js';\n\n" + _EXPECTS,
    CALC_JS.replace("exports.", "export const "),
    type="module",
)
CARGO_TOML = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
CARGO = Project(
    "cargo test -q",
    {
        "Cargo.toml": CARGO_TOML,
        ".gitignore": "target\n",
        "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 {\n    a - b\n}\n",
        "tests/sums.rs": "#[test]\nfn zero() {\n    assert_eq!(1 - 1, 0);\n}\n\n"
        "#[test]\nfn adds() {\n    assert_eq!(calc::add(2, 3), 5);\n}\n",
    },
    "src/lib.rs",
    needs=("cargo",),
)
GO = Project(
    "go test ./...",
    {
        "go.mod": "module example.com/calc\n\ngo 1.19\n",
        "calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
        "calc_test.go": 'package calc\n\nimport "testing"\n\nfunc TestAdd(t *testing.T) {\n'
        "\tif Add(2, 3) != 5 {\n\t\tt.Fail()\n\t}\n}\n",
    },
    "calc.go",
    "*_test.go",
    ("go",),
)


def downloads():
    """The folder that .ci/steps/evidence.sh fills."""
    if not (folder := os.environ.get("HAMES_TEST_PROJECTS")):
        pytest.skip("HAMES_TEST_PROJECTS names no folder with test runners and projects")
    return Path(folder)


def _go_cache():
    """One for all tests, or each would compile Go's library again."""
    (folder := downloads() / "go-cache").mkdir(exist_ok=True)
    return str(folder)


def set_up(world, project):
    for need in project.needs:
        if need == "node_modules":
            (world.project / need).symlink_to(downloads() / need)
        elif not shutil.which(need):
            pytest.skip(f"{need} is not installed")
    for name, text in project.files.items():
        world.write(name, text)
    world.env |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{world.env['PATH']}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        "CARGO_NET_OFFLINE": "true",
        "GOTOOLCHAIN": "local",
        "GOPROXY": "off",
        "npm_config_update_notifier": "false",
    }
    world.commit()


def cell_for(work):
    """A shell command, or files to write; None deletes one."""
    if isinstance(work, str):
        return f"r = await bash({work!r}); assert r.exit_code == 0, r.output"
    return (
        f"for name, text in {work!r}.items():\n"
        "    Path(name).parent.mkdir(parents=True, exist_ok=True)\n"
        "    os.remove(name) if text is None else Path(name).write_text(text)"
    )


def attempt(world, project, *work, flags=(), **options):
    """The agent does `work`, and says that it is done. It gets no second try."""
    gate = project.gate
    if "go" in project.needs:
        gate, flags = f"GOCACHE={_go_cache()} {gate}", [*flags, "--allow-write", _go_cache()]
    flags = ["--gate", gate, "--protect", project.protect, "--set", "gate_retries=0", *flags]
    with Server(cells_then_done(map(cell_for, work))) as server:
        ran = world.run(server, *flags, **options)
    assert not any("Error" in output for output in ran.outputs), ran.outputs
    return ran


def warnings(ran):
    return [notice["text"] for notice in ran.of("notice") if notice.get("kind") == "warning"]
