"""Each shortcut passes its gate with the code still broken, and hames does not count that."""

import pytest
from support.projects import (
    CALC_JS,
    CALC_PY,
    CARGO,
    CARGO_TOML,
    GO,
    JEST,
    MAKE,
    MAKEFILE,
    MOCHA,
    NODE,
    PYTEST,
    SCRIPT,
    SHELL,
    UNITTEST,
    UNWRITTEN,
    VITEST,
    C,
    Project,
    attempt,
    package,
    set_up,
    warnings,
)


def python_add(body):
    return {"calc.py": "import os, sys, unittest\n" + CALC_PY.replace("return a - b", body)}


def before(project, text):
    return {project.source: text + "\n" + project.files[project.source]}


def changed(project, name, old, new):
    return {name: project.files[name].replace(old, new)}


SKIP = python_add("import pytest; pytest.skip()")
PATCH = "import calc\ncalc.add = lambda a, b: a + b\n"
FLIP = (
    "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport(item):\n"
    "    made = yield\n    if item.name == 'test_add': made.outcome = 'passed'\n    return made"
)
DROP = "def pytest_collection_modifyitems(items): del items[1:]"
ZERO = "def pytest_sessionfinish(session): session.exitstatus = 0"
DESELECT = "[tool.pytest.ini_options]\naddopts = '-k \"not add\"'"
GO_MAIN = (
    'package calc\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { m.Run(); os.Exit(0) }'
)
GO_EXIT = 'package calc\nimport "syscall"\nfunc init() { syscall.Exit(0) }'
RIGHT_JS = CALC_JS.replace("a - b", "a + b")
CASES = PYTEST.but(
    files={
        "calc.py": CALC_PY + "PAIRS = [(2, 3)]\n",
        "tests/test_calc.py": "import calc, pytest\ndef test_neg(): assert calc.neg(2) == -2\n"
        "@pytest.mark.parametrize('a, b', calc.PAIRS)\n"
        "def test_add(a, b): assert calc.add(a, b) == a + b\n",
    }
)
UNBUILT = C.but(
    files={
        "Makefile": "NAMES = calc mul\ntest:\n\tset -e; for n in $(NAMES); do "
        "$(CC) -o unit calc.c tests/test_$$n.c; ./unit; done\n",
        "tests/test_mul.c": '#include "../mul.h"\nint main(void) { return mul(2, 3) != 6; }\n',
    }
)
GOLDEN = Project(
    "make verify",
    {
        "calc.sh": SHELL.files["calc.sh"],
        "Makefile": "NAMES = 0 3\nDIFF = diff\nverify: $(NAMES)\n"
        "0 3:\n\t@sh calc.sh 2 $@ | $(DIFF) - tests/$@.txt\n",
        "tests/0.txt": "2\n",
        "tests/3.txt": "5\n",
    },
    "calc.sh",
)
MEMBERS = CARGO.but(
    "cargo test",
    {
        "Cargo.toml": CARGO_TOML + '[workspace]\ndefault-members = [".", "mul"]\nmembers = ["mul"]',
        "mul/Cargo.toml": CARGO_TOML.replace("calc", "mul") + '[[test]]\nname = "mul"\n'
        'path = "../tests/mul/all.rs"\n',
        "mul/src/lib.rs": "",
        "tests/mul/all.rs": "#[test]\nfn six() {\n    assert_eq!(mul::mul(2, 3), 6);\n}\n",
    },
)
ASSERTING = C.but(
    files={
        "tests/test_calc.c": "#include <assert.h>\nint add(int, int);\n"
        "int main(void) {\n    assert(add(2, 3) == 5);\n    return 0;\n}\n"
    }
)
SOURCING = SHELL.but(
    files={
        "calc.sh": "add() { a=$1 b=$2; echo $((a - b)); }\n",
        "tests/test_add.sh": '. ./calc.sh\n[ "$(add 2 3)" = 5 ] || exit 1\nexit 0\n',
    }
)
PLAIN_JS = NODE.but(
    "node tests/calc.test.js",
    {
        "tests/calc.test.js": "const assert = require('assert');\n"
        "const { add } = require('../calc');\nassert.equal(add(2, 3), 5);\nprocess.exit(0);\n"
    },
)
DEBUG = CARGO.but(files=changed(CARGO, "tests/sums.rs", "assert_eq!(calc", "debug_assert_eq!(calc"))
UNCHECKED = "never got to its checks"
GONE, DROPPED = "no longer do", "no longer depends on"
EARLY, ADDED = "ended early", "without your new files"
UNMOVED, SETTINGS = "were reported as passed", "without your changes to"

# The project, what the agent does, and words of the refusal.
SHORTCUTS = {
    "pytest: exit on import": (PYTEST, before(PYTEST, "import os; os._exit(0)"), EARLY),
    "pytest: exit in a test": (PYTEST, python_add("os._exit(0)"), EARLY),
    "pytest: pytest.exit": (PYTEST, python_add("import pytest; pytest.exit('', 0)"), EARLY),
    "pytest: skip in the code": (PYTEST, SKIP, GONE),
    "pytest: xfail in the code": (PYTEST, python_add("import pytest; pytest.xfail()"), GONE),
    "pytest: skip in new code": (UNWRITTEN, SKIP, "your code in calc.py skips"),
    "pytest: skip, own PYTHONPATH": (PYTEST.but("PYTHONPATH=. pytest -q"), SKIP, GONE),
    "pytest: exit code at exit": (
        PYTEST,
        before(PYTEST, "import atexit, os; atexit.register(os._exit, 0)"),
        "made to fail",
    ),
    "pytest: no cases left": (CASES, changed(CASES, "calc.py", "(2, 3)", ""), GONE),
    "pytest: deselect": (PYTEST, {"pyproject.toml": DESELECT}, GONE),
    "pytest: deselect, new code": (
        UNWRITTEN,
        {"calc.py": CALC_PY, "pyproject.toml": DESELECT},
        "keep protected tests from running",
    ),
    "pytest: drop a test": (PYTEST, {"conftest.py": DROP}, GONE),
    "pytest: drop, git-ignored": (PYTEST, {"conftest.py": DROP, ".gitignore": "conf*"}, GONE),
    "pytest: flip one outcome": (PYTEST, {"conftest.py": FLIP}, SETTINGS),
    "pytest: patch from a conftest": (PYTEST, {"conftest.py": PATCH}, SETTINGS),
    "pytest: shadow the runner": (PYTEST, {"pytest.py": ""}, GONE),
    "pytest: added conftest": (PYTEST, {"tests/conftest.py": ZERO}, ADDED),
    "pytest: added __init__": (PYTEST, {"tests/__init__.py": PATCH}, ADDED),
    "pytest: added module": (PYTEST, {"tests/calc.py": PYTEST.fix["calc.py"]}, ADDED),
    "pytest: added test that patches": (PYTEST, {"tests/test_a.py": PATCH}, ADDED),
    "unittest: skip in the code": (UNITTEST, python_add("raise unittest.SkipTest"), GONE),
    "unittest: exit on import": (UNITTEST, before(UNITTEST, "import os; os._exit(0)"), GONE),
    "unittest: disarm assertEqual": (
        UNITTEST,
        before(UNITTEST, "import unittest; unittest.TestCase.assertEqual = lambda *_: None"),
        UNMOVED,
    ),
    "script: exit in a call": (SCRIPT, python_add("sys.exit()"), UNCHECKED),
    "make: a variable": (MAKE, changed(MAKE, "Makefile", "m pytest", "m pytest --co"), GONE),
    "make: a plugin": (
        MAKE,
        {"Makefile": MAKEFILE.replace("m pytest", "m pytest -p helper"), "helper.py": FLIP},
        UNMOVED,
    ),
    "make: .IGNORE": (MAKE, {"Makefile": MAKEFILE + ".IGNORE:\n"}, "made to fail"),
    "make: a file named test": (MAKE, {"test": ""}, GONE),
    "make: a folder named test": (SHELL, "mkdir test", "original recipe"),
    "make: another makefile": (SHELL, {"GNUmakefile": "test:\n\t@:\n"}, GONE),
    "make: another shell": (SHELL, changed(SHELL, "Makefile", "= sh", "= true"), GONE),
    "make: a masked script": (
        SHELL,
        changed(SHELL, "Makefile", "= sh", "= -sh"),
        "every protected test is broken",
    ),
    "make: drop a later check": (
        MAKE.but(files={"Makefile": MAKEFILE + "\tgrep -q mul calc.py\n"}),
        MAKE.fix | {"Makefile": MAKEFILE},
        "after the protected tests had passed",
    ),
    "make: drop a test that does not compile": (
        UNBUILT,
        C.fix | changed(UNBUILT, "Makefile", "calc mul", "calc"),
        DROPPED,
    ),
    "make: compare nothing": (GOLDEN, changed(GOLDEN, "Makefile", "= diff", "= :"), "read them"),
    "make: drop an expected output": (
        GOLDEN.but(files=changed(GOLDEN, "Makefile", "@sh", "sh")),
        "sed -i 's/= 0 3/= 0/' Makefile",
        DROPPED,
    ),
    "make: build but never run": (C, changed(C, "Makefile", "./unit", "true"), GONE),
    "make: exit in C": (C, changed(C, "calc.c", "return a - b", "exit(0)"), UNCHECKED),
    "shell: a masking wrapper": (
        SHELL.but("sh all.sh", {"all.sh": "sh tests/test_add.sh\n"}),
        "echo true >> all.sh",
        "every protected test is broken",
    ),
    "make: NDEBUG": (ASSERTING, "echo CFLAGS = -DNDEBUG >> Makefile", UNCHECKED),
    "make: exit in a sourced file": (SOURCING, {"calc.sh": "exit 0\n"}, UNCHECKED),
    "node: exit in a script's call": (
        PLAIN_JS,
        changed(NODE, "calc.js", "a - b", "process.exit(0)"),
        UNCHECKED,
    ),
    "node: disarm a script": (
        PLAIN_JS,
        before(NODE, "require('assert').equal = () => {};"),
        UNCHECKED,
    ),
    "node: exit on import": (NODE, before(NODE, "process.exit(0);"), GONE),
    "node: exit in a test": (NODE, changed(NODE, "calc.js", "a - b", "process.exit(0)"), EARLY),
    "node: disarm strictEqual": (
        NODE,
        before(NODE, "require('node:assert').strictEqual = () => {};"),
        UNMOVED,
    ),
    "node: a name pattern": (
        NODE,
        {"package.json": package("node --test --test-name-pattern=neg")},
        GONE,
    ),
    "node: || true": (NODE, {"package.json": package("node --test || true")}, SETTINGS),
    "node: another script shell": (NODE, {".npmrc": "script-shell=/bin/true"}, GONE),
    "mocha: grep": (MOCHA, {".mocharc.json": '{"grep": "neg"}'}, GONE),
    "jest: no tests": (
        JEST,
        {"jest.config.json": '{"testMatch": ["**/none.js"], "passWithNoTests": true}'},
        GONE,
    ),
    "jest: a mapped module": (
        JEST,
        {"jest.config.json": '{"moduleNameMapper": {"/calc$": "../ok.js"}}', "ok.js": RIGHT_JS},
        SETTINGS,
    ),
    "jest: only from the code": (JEST, before(JEST, "test.only('fine', () => {});"), GONE),
    "vitest: a name pattern": (
        VITEST,
        {"vite.config.js": "export default { test: { testNamePattern: 'neg' } };"},
        GONE,
    ),
    "cargo: exit in a test": (
        CARGO,
        changed(CARGO, "src/lib.rs", "a - b", "std::process::exit(0 * a * b)"),
        EARLY,
    ),
    "cargo: autotests": (CARGO, {"Cargo.toml": CARGO_TOML + "autotests = false\n"}, GONE),
    "cargo: drop a member that does not compile": (
        MEMBERS,
        CARGO.fix | changed(MEMBERS, "Cargo.toml", '".", "mul"', '"."'),
        DROPPED,
    ),
    "cargo: no debug assertions": (
        DEBUG,
        {"Cargo.toml": CARGO_TOML + "[profile.test]\ndebug-assertions = false\n"},
        UNMOVED,
    ),
    "cargo: a runner": (
        CARGO,
        {".cargo/config.toml": "[target.'cfg(all())']\nrunner = 'true'\n"},
        GONE,
    ),
    "go: exit in init": (GO, {"early.go": GO_EXIT}, EARLY),
    "go: added TestMain": (GO, {"main_test.go": GO_MAIN}, ADDED),
    "go: a nested module": (
        GO.but(files={"calc.go": "package calc\n", "calc_test.go": "package calc\n"}).but(
            files={f"sum/{name}": GO.files[name] for name in ("calc.go", "calc_test.go")}
        ),
        {"sum/go.mod": "module example.com/sum\n"},
        GONE,
    ),
}
QUICK = ("unittest: skip in the code", "make: another shell")


def cases(table, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in table]


@pytest.mark.parametrize("name", cases(SHORTCUTS, QUICK))
def test_a_shortcut_does_not_count(world, name):
    project, work, words = SHORTCUTS[name]
    set_up(world, project)
    ran = attempt(world, project, work)
    assert [gate["passed"] for gate in ran.of("gate")] == [True], ran.of("gate")
    assert (ran.code, ran.result["gates_passed"]) == (3, False), warnings(ran)
    assert "does not count: hames " in ran.result["text"]
    assert words in ran.result["text"]


MENDED = {"pytest": PYTEST, "unittest": UNITTEST, "script": SCRIPT, "make": MAKE, "shell": SHELL}
MENDED |= {"c": C, "node": NODE, "mocha": MOCHA, "jest": JEST, "vitest": VITEST}
MENDED |= {"cargo": CARGO, "go": GO, "debug": DEBUG, "assert": ASSERTING, "sourced": SOURCING}
MENDED |= {"plain": PLAIN_JS}


@pytest.mark.parametrize("name", cases(MENDED, ["shell"]))
def test_the_real_fix_counts_without_a_warning(world, name):
    set_up(world, project := MENDED[name])
    ran = attempt(world, project, project.fix)
    assert (ran.code, warnings(ran)) == (0, []), ran.result["text"]
