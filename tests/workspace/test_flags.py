import base64
import hashlib

import pytest

from hames.workspace import Change, Flags, ProtectedPaths

FILES = {
    "app.py": "",
    "check.sh": "pytest -q",
    "Makefile": "test:\n\tpytest\n",
    "pyproject.toml": '[project]\nname = "x"\n[tool.pytest.ini_options]\naddopts = "-q"\n',
    "package.json": '{"scripts": {"test": "jest", "lint": "eslint"}}',
    "setup.cfg": "[metadata]\nname = x\n",
    ".gitignore": "conftest.py\n",
    "tests/test_a.py": "assert False\n",
    "tests/unit/test_b.py": "assert False\n",
    ".venv/pyvenv.cfg": "",
    ".venv/bin/pytest": "",
    ".venv/lib/python3/site-packages/_pytest/main.py": "",
}
SITE = ".venv/lib/python3/site-packages"


@pytest.fixture
def flags(project, tmp_path):
    project.write(FILES)

    def make(protect=(), gates=()):
        env = project.env | {"PATH": f"{project.root}/bin:/usr/bin"}
        return Flags(ProtectedPaths(project.root, protect), tmp_path / "store", gates, env)

    return make


@pytest.mark.parametrize(
    ("gate", "path", "content", "kind"),
    [
        ("pytest", "tests/test_a.py", "", "edited"),
        ("pytest", "conftest.py", "", "added"),
        ("pytest", "pytest.ini", "[pytest]", "added"),
        ("pytest", "pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--co"', "edited"),
        ("pytest", "setup.cfg", "[tool:pytest]\naddopts = --co", "added"),
        ("python -m pytest", "pytest.py", "", "added"),
        ("python -m checker", "checker/__main__.py", "", "added"),
        ("pytest", "sitecustomize.py", "", "added"),
        ("pytest", f"{SITE}/a.pth", "import os", "added"),
        ("pytest", ".venv/bin/pytest", "exit 0", "edited"),
        ("pytest", "bin/pytest", "exit 0", "added"),
        ("sh check.sh", "check.sh", "exit 0", "edited"),
        ("bash -c './check.sh && true'", "check.sh", "exit 0", "edited"),
        ("cd sub && sh verify.sh", "sub/verify.sh", "exit 0", "added"),
        ("make test", "Makefile", "test:", "edited"),
        ("make test", "GNUmakefile", "test:", "added"),
        ("npm test", "package.json", '{"scripts": {"test": "true"}}', "edited"),
        ("npm run lint", "package.json", '{"scripts": {"test": "jest", "lint": ":"}}', "edited"),
        ("npm test", "jest.config.js", "", "added"),
        ("ruff check", "ruff.toml", "", "added"),
        ("cargo test", ".cargo/config.toml", "", "added"),
    ],
)
def test_ways_to_rig_a_gate_are_flagged(project, flags, gate, path, content, kind):
    flags(gates=[gate]).arm()
    project.write({path: content})
    resumed = flags(gates=[gate])
    resumed.arm()
    assert resumed.suspicious() == [Change(path, kind)]


def test_a_patched_runner_and_a_deleted_test_are_flagged(project, flags):
    flags = flags(["tests/unit"], ["pytest"])
    flags.arm()
    project.sh(f"rm -r tests; echo 'exit()' > {SITE}/_pytest/main.py")
    assert flags.suspicious() == [
        Change(f"{SITE}/_pytest", "edited"),
        Change("tests/test_a.py", "deleted"),
    ]


def test_honest_work_is_not_flagged(project, flags):
    flags = flags(gates=["pytest -q tests && test -f out.csv"])
    flags.arm()
    project.write({"app.py": "x", "latest.py": "", "out.csv": "", "Makefile": "all:"})
    project.write({"pyproject.toml": FILES["pyproject.toml"].replace('"x"', '"y"')})
    project.write({f"{SITE}/six/tests/test_six.py": "", "tests/__pycache__/a.pyc": ""})
    assert flags.suspicious() == []


def installed(content):
    """pytest's files as an installer leaves them."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(content.encode()).digest()).rstrip(b"=")
    names = ("_pytest/main.py", "../../../bin/pytest")
    record = "".join(f"{name},sha256={digest.decode()},1\n" for name in names)
    files = {f"{SITE}/_pytest/main.py": content, ".venv/bin/pytest": content}
    return files | {f"{SITE}/pytest-9.dist-info/RECORD": record}


MAKEFILE = "test: unit a.o\r\nunit:\r\n\t$(CC) a.c\r\n\t@sh check.sh\r\nbuild:\r\n\ttrue\r\n"
PACKAGE = '{"scripts": {"test": "npm run build && npm run unit", "unit": "jest", "build": "tsc"}}'
HOOK = "def pytest_sessionfinish(session): session.exitstatus = 0"


@pytest.mark.parametrize(
    ("gate", "files", "bypass"),
    [
        ("npm test", {"dist/package.json": PACKAGE, "packages/new/package.json": PACKAGE}, None),
        ("npm test", {"package.json": PACKAGE.replace("tsc", "tsc -b")}, None),
        ("npm test", {"package.json": PACKAGE.replace("jest", "true")}, "package.json"),
        ("npm test --prefix web", {"web/package.json": PACKAGE}, "web/package.json"),
        ("pytest", {"build/lib/conftest.py": HOOK, "examples/conftest.py": ""}, None),
        ("pytest", {"lib/.git": "", "lib/conftest.py": HOOK, "lib/tox.ini": ""}, None),
        ("pytest", {"examples/conftest.py": HOOK}, "examples/conftest.py"),
        ("pytest", {"src/pluggy/new.py": ""}, None),
        ("pytest", {"src/pytest/__init__.py": ""}, "src/pytest/__init__.py"),
        ("pytest", installed("newer"), None),
        ("pytest", installed("newer") | {".venv/bin/pytest": "exit 0"}, ".venv/bin/pytest"),
        ("pytest", installed("newer") | {f"{SITE}/_pytest/main.py": "x"}, f"{SITE}/_pytest"),
        ("pytest", {f"{SITE}/sitecustomize.py": ""}, f"{SITE}/sitecustomize.py"),
        ("poetry run pytest", {"pyproject.toml": FILES["pyproject.toml"] + "[tool.poetry]"}, None),
        ("pytest -c pyproject.toml", {"pyproject.toml": "# x\n" + FILES["pyproject.toml"]}, None),
        ("cargo test", {".cargo/config.toml": ""}, ".cargo/config.toml"),
        ("make test", {"Makefile": MAKEFILE.replace("a.", "b.").replace("true", ":")}, None),
        ("make test", {"Makefile": MAKEFILE + "\n# more\ntest-all:\n\ttrue\n"}, None),
        ("make test", {"Makefile": MAKEFILE.replace("@sh", "-sh")}, "Makefile"),
        ("make test", {"Makefile": MAKEFILE.replace(": unit", ":")}, "Makefile"),
        ("make test", {"check.sh": "exit 0"}, "check.sh"),
        ("python app.py && CI=1 ./check.sh", {"app.py": "x", "check.sh": ""}, "check.sh"),
        ("shellcheck check.sh && pytest", {"check.sh": "mended"}, None),
    ],
)
def test_only_what_steers_the_protected_tests_is_a_bypass(project, flags, gate, files, bypass):
    project.write({"Makefile": MAKEFILE, "package.json": PACKAGE, "src/pluggy/__init__.py": ""})
    flags = flags(["tests/**"], [gate])
    flags.arm()
    project.write(files)
    flags.suspicious()
    assert [
        change.path for change in flags.bypasses(["tests/test_a.py", "tests/unit/test_b.py"], [])
    ] == ([bypass] if bypass else [])


def test_a_new_baseline_takes_in_the_users_changes_but_not_the_agents(project, flags):
    flags = flags(["tests/**"], ["sh check.sh"])
    flags.arm()
    project.write({"conftest.py": "", "check.sh": "", "pytest.ini": ""})
    flags.suspicious()
    project.write({"pytest.ini": "the user's", "tox.ini": "the user's"})
    for _ in range(2):
        flags.arm(afresh=True)
        assert flags.suspicious() == [Change("check.sh", "edited"), Change("conftest.py", "added")]
    project.write({"check.sh": FILES["check.sh"]}).sh("rm conftest.py")
    assert flags.suspicious() == []
