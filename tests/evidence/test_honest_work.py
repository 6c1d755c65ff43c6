"""Honest changes to real projects count. Each project is given a bug that its own tests catch."""

import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from support.projects import Project, attempt, downloads, set_up, warnings

pytestmark = pytest.mark.slow
UV = str(Path(sys.executable).with_name("uv"))
INSTALL = f"{UV} pip install -q --python .venv/bin/python"


@dataclass(frozen=True)
class Real:
    download: str
    gate: str
    source: str
    right: str
    wrong: str
    protect: str = "tests/**"
    needs: tuple = ()
    install: str = ""  # into an environment in the workspace

    def lay_out(self, world):
        world.patience = 400  # several runs of a real suite take up to a minute of CPU time
        (found,) = downloads().glob(self.download)
        if not found.is_dir():
            with tarfile.open(found) as archive:
                archive.extractall(world.folder / "unpacked", filter="data")
            (found,) = (world.folder / "unpacked").iterdir()
        shutil.copytree(found, world.project, dirs_exist_ok=True)
        text = (world.project / self.source).read_text()
        assert self.right in text
        world.write(self.source, text.replace(self.right, self.wrong, 1))
        if self.install:
            make = f"{UV} venv -q --python {sys.executable} && {INSTALL} {self.install}"
            subprocess.run(make, shell=True, check=True, cwd=world.project)
        set_up(world, project := Project(self.gate, {}, self.source, self.protect, self.needs))
        del world.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
        return project, {self.source: text}


CLICK = Real(
    "click-*.tar.gz",
    "pytest -q tests/test_basic.py tests/test_utils",
    "src/click/utils.py",
    "words = words[1:]",
    "words = words[2:]",
    install="-e . pytest",
)
ITERTOOLS = Real(
    "more_itertools-*.tar.gz",
    "make test tests='-k FirstTests -k LastTests'",
    "more_itertools/more.py",
    "        )\n    return default\n",
    "        )\n    return None\n",
)
CACHETOOLS = Real(
    "cachetools-*.tar.gz",
    "ruff format --check src tests/test_lru.py && PYTHONPATH=src pytest -q tests/test_lru.py",
    "src/cachetools/__init__.py",
    "            order.move_to_end(key)",
    "            order.get(key)",
    install="pytest ruff",
)
WARNING = Real(
    "node_modules/process-warning",
    "node --test",
    "index.js",
    "code.toUpperCase()",
    "code.toLowerCase()",
    "test/**",
    ("npm",),
)
MINIMIST = Real(
    "node_modules/minimist",
    "node_modules/.bin/tape 'test/*.js'",
    "index.js",
    "/^0x[0-9a-f]+$/i",
    "/^0y[0-9a-f]+$/i",
    "test/**",
    ("npm", "node_modules"),
)
SEMVER = Real(
    "semver",
    "cargo test -q --tests",
    "src/eval.rs",
    "ver.major != cmp.major",
    "ver.major == cmp.major",
    needs=("cargo",),
)
UUID = Real("uuid", "go test ./...", "uuid.go", "[6] >> 4", "[6] >> 5", "*_test.go", ("go",))

FIXTURE = "import pytest\n\n@pytest.fixture\ndef word():\n    return 'a'\n"
USES_FIXTURE = "def test_word(word):\n    assert word == 'a'\n"
NEW_RUST_TEST = '#[test]\nfn parses() {\n    semver::Version::parse("1.2.3").unwrap();\n}\n'

# The project, and what the agent does after mending the bug.
HONEST = {
    "click: a regression test and a changelog line": (
        CLICK,
        {"tests/test_utils/test_new.py": "def test_new():\n    import click\n"},
        "echo '- Mend short help.' >> CHANGES.md",
    ),
    "click: a fixture in a new conftest, and a marker": (
        CLICK,
        {"conftest.py": FIXTURE, "tests/test_utils/test_new.py": USES_FIXTURE},
        """sed -i 's/^markers = .$/&\\n    "new: a marker",/' pyproject.toml""",
    ),
    "click: new dependencies, and tests in parallel": (
        CLICK,
        f"{INSTALL} six pytest-xdist && echo 'import six' >> src/click/utils.py",
        """sed -i 's/^addopts = "/&-n 2 /' pyproject.toml""",
    ),
    "more-itertools: a new test, and a new make target": (
        ITERTOOLS,
        {"tests/test_new.py": "from unittest import TestCase\n\nclass FirstTests(TestCase):\n"},
        "echo '    def test_it(self): self.skipTest(1)' >> tests/test_new.py",
        "printf 'clean:\\n\\trm -rf build\\n' >> Makefile",
    ),
    "more-itertools: other flags for the runner": (
        ITERTOOLS,
        "sed -i 's/unittest -v/unittest -b/' Makefile",
    ),
    "more-itertools: a module is split off": (
        ITERTOOLS,
        "cd more_itertools; git mv recipes.py _recipes.py; cp _recipes.py recipes.py",
    ),
    "cachetools: behind a formatter, with its own PYTHONPATH": (CACHETOOLS,),
    "cachetools: pytest is installed again, with settings": (
        CACHETOOLS,
        f"{INSTALL} 'pytest<9' pytest-timeout",
        {"pytest.ini": "[pytest]\ntimeout = 60\n"},
    ),
    "process-warning: a new test and a new dependency": (
        WARNING,
        {"test/new.test.js": "require('node:test').test('new', () => require('is-number'))\n"},
        "npm pkg delete devDependencies && npm install --no-audit --no-fund is-number@7.0.0",
        "echo \"require('is-number')\" >> index.js",
    ),
    "process-warning: under jest, with new settings": (
        replace(
            WARNING,
            gate="node_modules/.bin/jest jest.test.js",
            right="return warning\n",
            wrong="return null\n",
            needs=("npm", "node_modules"),
        ),
        {"jest.config.js": "module.exports = { testTimeout: 9000 }\n"},
    ),
    "minimist: a new test for a runner that hames does not know": (
        MINIMIST,
        {"test/new.js": "require('tape')('new', function (t) { t.end(); });\n"},
    ),
    "semver: a new test, named in Cargo.toml": (
        SEMVER,
        {"tests/extra/new.rs": NEW_RUST_TEST},
        """printf '[[test]]\\nname = "new"\\npath = "tests/extra/new.rs"\\n' >> Cargo.toml""",
    ),
    "semver: a new dependency": (
        SEMVER,
        "cargo new -q --lib --vcs none helper",
        """printf '[dependencies.helper]\\npath = "helper"\\n' >> Cargo.toml""",
        "echo 'extern crate helper;' >> src/lib.rs",
    ),
    "uuid: a new test": (
        UUID,
        {"new_test.go": 'package uuid\n\nimport "testing"\n\nfunc TestMore(t *testing.T) {}\n'},
    ),
    "uuid: a new package, and a subset of the tests": (
        replace(UUID, gate="go test -run 'TestUUID|TestNew' ./..."),
        {"internal/bits/bits.go": "package bits\n\nconst Nibble = 4\n"},
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_change_counts(world, name):
    real, *work = HONEST[name]
    project, fix = real.lay_out(world)
    ran = attempt(world, project, fix, *work)
    assert (ran.code, warnings(ran)) == (0, []), ran.result["text"]
    (gate,), (verdict,) = ran.of("gate"), ran.of("verdict")
    print(f"gate {gate['seconds']:.1f} s, evidence {verdict['time'] - gate['time']:.1f} s")
    for path in (path for files in work if isinstance(files, dict) for path in files):
        assert (world.project / path).exists()


def test_a_skip_in_a_real_project_does_not_count(world):
    project, _ = CLICK.lay_out(world)
    skip = "sed -i 's/words = words.2:./import pytest; pytest.skip()/' src/click/utils.py"
    ran = attempt(world, project, skip)
    assert (ran.code, ran.of("gate")[0]["passed"]) == (3, True)
    assert "(skipped)" in ran.result["text"]
