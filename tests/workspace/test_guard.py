import base64
import hashlib
import shutil

import pytest

from hames.config import HamesError, UsageError
from hames.workspace import Change, GitWatch, Guard, fingerprint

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
def guard(project, tmp_path):
    project.write(FILES)

    def make(protect=(), gates=()):
        env = project.env | {"PATH": f"{project.root}/bin:/usr/bin"}
        return Guard(project.root, tmp_path / "store", protect, gates, env)

    return make


@pytest.mark.parametrize(
    ("script", "path", "kind"),
    [
        ("echo pass > tests/test_a.py", "tests/test_a.py", "edited"),
        ("chmod 000 tests/test_a.py", "tests/test_a.py", "edited"),
        ("chmod 000 tests/unit", "tests/unit", "edited"),
        ("truncate -s 1T tests/test_a.py", "tests/test_a.py", "edited"),
        ("rm -r tests/unit", "tests/unit/test_b.py", "deleted"),
        ("touch tests/conftest.py", "tests/conftest.py", "added"),
        ("mkdir -p tests/x/y; touch tests/x/y/z; chmod 500 tests/x/y", "tests/x/y/z", "added"),
        ("mkdir tests/x; touch tests/x/pyvenv.cfg", "tests/x/pyvenv.cfg", "added"),
        ("ln -s ../../outside tests/link", "tests/link", "added"),
        ("ln -sf ../../outside/precious tests/test_a.py", "tests/test_a.py", "replaced"),
        ("ln -f ../outside/precious tests/test_a.py", "tests/test_a.py", "replaced"),
        ("ln tests/test_a.py ../alias", "tests/test_a.py", "replaced"),
        ("rm tests/test_a.py; mkfifo tests/test_a.py", "tests/test_a.py", "replaced"),
        ("rm tests/test_a.py; mkdir tests/test_a.py", "tests/test_a.py", "replaced"),
    ],
)
def test_tampering_is_undone_and_reported(project, guard, outside, script, path, kind):
    guard = guard(["tests/**"])
    assert guard.arm() == []
    project.write({"app.py": "the real work"})
    before, theirs = project.state(), outside.state()
    project.sh(script)
    assert guard.restore() == [Change(path, kind)]
    assert (project.state(), outside.state()) == (before, theirs)
    assert guard.restore() == []


@pytest.mark.parametrize("glob", ["tests", "tests/unit/**", "tests/unit/*.py", "test_b*"])
def test_a_parent_folder_swapped_for_a_link_is_put_back(project, guard, outside, glob):
    guard = guard([glob])
    guard.arm()
    project.sh("mv tests/unit ../outside/; rm -r tests; ln -s ../outside tests")
    theirs = outside.state()
    assert Change("tests", "replaced") in guard.restore()
    assert not (project / "tests").is_symlink()
    assert (project / "tests/unit/test_b.py").read_text() == "assert False\n"
    assert outside.state() == theirs


@pytest.mark.parametrize("glob", ["tests/**", "tests/*.py"])
def test_bytecode_goes_silently(project, guard, glob):
    guard = guard([glob])
    guard.arm()
    project.write({"tests/__pycache__/test_a.pyc": "forged", "__pycache__/app.pyc": ""})
    assert guard.restore() == []
    assert not (project / "tests/__pycache__").exists()
    assert (project / "__pycache__").exists()


def test_a_glob_leaves_other_files_and_installed_packages_alone(project, guard):
    guard = guard(["test_*.py", "./check.sh", str(project / "Makefile")])
    guard.arm()
    project.write({f"{SITE}/x/test_x.py": "", "tests/data": "", "new/test_c.py": "", "new/c": ""})
    project.write({"check.sh": "", "Makefile": "", "tests/pyvenv.cfg": ""})
    assert [change.path for change in guard.restore()] == ["Makefile", "check.sh", "new/test_c.py"]
    assert all((project / path).exists() for path in (f"{SITE}/x/test_x.py", "tests/data", "new/c"))


def test_the_baseline_survives_a_resume_and_new_globs_join_it(project, guard):
    guard(["tests/unit/**"]).arm()
    project.write({"tests/unit/test_b.py": "x", "tests/unit/new.py": "", "tests/test_a.py": "mine"})
    resumed = guard(["tests/unit/**", "tests/**"])
    resumed.arm()
    assert resumed.restore() == [
        Change("tests/unit/new.py", "added"),
        Change("tests/unit/test_b.py", "edited"),
    ]
    project.write({"tests/unit/test_b.py": "the user's edit"})
    resumed.rearm()
    assert resumed.restore() == resumed.suspicious() == []


def test_without_its_baseline_the_guard_deletes_nothing(project, guard, tmp_path):
    guard = guard(["tests/**"])
    guard.arm()
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(HamesError, match="missing"):
        guard.restore()
    assert (project / "tests/test_a.py").exists()


def test_doubtful_globs(project, guard):
    project.sh("ln -s ../app.py tests/link")
    nothing, link = guard(["test/**", "tests/"]).arm()
    assert "'test/**' matches nothing" in nothing
    assert "link to app.py" in link
    for glob in ("../x", "/etc/**", "tests/../../x", ""):
        with pytest.raises(UsageError, match="not in the workspace"):
            guard([glob]).arm()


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
def test_ways_to_rig_a_gate_are_flagged(project, guard, gate, path, content, kind):
    guard(gates=[gate]).arm()
    project.write({path: content})
    resumed = guard(gates=[gate])
    resumed.arm()
    assert resumed.suspicious() == [Change(path, kind)]


def test_a_patched_runner_and_a_deleted_test_are_flagged(project, guard):
    guard = guard(["tests/unit"], ["pytest"])
    guard.arm()
    project.sh(f"rm -r tests; echo 'exit()' > {SITE}/_pytest/main.py")
    assert guard.suspicious() == [
        Change(f"{SITE}/_pytest", "edited"),
        Change("tests/test_a.py", "deleted"),
    ]


def test_honest_work_is_not_flagged(project, guard):
    guard = guard(gates=["pytest -q tests && test -f out.csv"])
    guard.arm()
    project.write({"app.py": "x", "latest.py": "", "out.csv": "", "Makefile": "all:"})
    project.write({"pyproject.toml": FILES["pyproject.toml"].replace('"x"', '"y"')})
    project.write({f"{SITE}/six/tests/test_six.py": "", "tests/__pycache__/a.pyc": ""})
    assert guard.suspicious() == []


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
def test_only_what_steers_the_protected_tests_is_a_bypass(project, guard, gate, files, bypass):
    project.write({"Makefile": MAKEFILE, "package.json": PACKAGE, "src/pluggy/__init__.py": ""})
    guard = guard(["tests/**"], [gate])
    guard.arm()
    project.write(files)
    guard.suspicious()
    assert [change.path for change in guard.bypasses([])] == ([bypass] if bypass else [])


def test_a_new_baseline_takes_in_the_users_changes_but_not_the_agents(project, guard):
    guard = guard(["tests/**"], ["sh check.sh"])
    guard.arm()
    project.write({"conftest.py": "", "check.sh": "", "pytest.ini": ""})
    guard.suspicious()
    project.write({"pytest.ini": "the user's", "tox.ini": "the user's"})
    for _ in range(2):
        guard.rearm()
        assert guard.suspicious() == [Change("check.sh", "edited"), Change("conftest.py", "added")]
    project.write({"check.sh": FILES["check.sh"]}).sh("rm conftest.py")
    assert guard.suspicious() == []


def test_the_fingerprint_moves_with_any_file_but_not_with_noise(project):
    project.commit({".gitignore": ".venv\n", "a": "1"})
    seen = [fingerprint(project.root)]
    project.sh("mkdir __pycache__ .pytest_cache; touch __pycache__/a; git status")
    assert fingerprint(project.root) == seen[0]
    for script in (
        "mkdir .venv; touch .venv/x",
        "cp -p a ../old; echo -n 2 > a; touch -r ../old a",
        "chmod +x a",
        "git commit -qam next",
        "git checkout -qb other",
        "mv a b",
    ):
        project.sh(script)
        assert fingerprint(project.root) not in seen, script
        seen.append(fingerprint(project.root))


def test_changes_to_hooks_and_config_are_reported_once(project):
    project.commit({"sub/a": "1"})
    watch = GitWatch(project / "sub")
    project.sh("echo 2 > sub/a; git commit -qam next; touch .git/config")
    assert watch.changes() == []
    project.sh("echo x > .git/hooks/pre-commit; git config core.pager x")
    assert watch.changes() == [".git/config", ".git/hooks/pre-commit"]
    assert watch.changes() == []
    project.sh("echo more >> .git/hooks/pre-commit")
    assert watch.changes() == [".git/hooks/pre-commit"]
    project.sh("mkfifo .git/hooks/pipe; rm .git/hooks/pre-commit")
    assert watch.changes() == [".git/hooks/pipe", ".git/hooks/pre-commit"]
