"""Real tools in the default sandbox, in a project that the user has set up with them.

A cell adds a dependency, the tests pass in a cell and in a gate, and the user's own shell still
works afterwards. The dependencies are local, so no registry is needed.
"""

import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
from support.server import Server
from support.world import cells_then_done

pytestmark = pytest.mark.slow
PYPROJECT = '[project]\nname = "app"\nversion = "0"\nrequires-python = ">=3.9"\ndependencies = []\n'
WHEEL = "../{}-1.0-py3-none-any.whl".format
IMPORTS = "python -c 'import one, two'"
REQUIRES = "node -e \"require('one'); require('two')\""


class Tool(NamedTuple):
    files: dict
    set_up: str  # by the user
    add: str  # by the agent
    check: str


def node_tool(add):
    return Tool({"package.json": "{}"}, f"{add} ../one.tgz", f"{add} ../two.tgz", REQUIRES)


TOOLS = {
    "pip": Tool(
        {},
        f"{sys.executable} -m venv .venv; .venv/bin/pip install --no-index {WHEEL('one')}",
        f"pip install --no-index {WHEEL('two')}",
        f".venv/bin/{IMPORTS}",
    ),
    "uv": Tool(
        {"pyproject.toml": PYPROJECT},
        f"uv add --offline --python {sys.executable} {WHEEL('one')}",
        f"uv add --offline {WHEEL('two')}",
        f"uv run --offline {IMPORTS}",
    ),
    "poetry": Tool(
        {"pyproject.toml": PYPROJECT + "[tool.poetry]\npackage-mode = false\n"},
        f"poetry add {WHEEL('one')}",
        f"poetry add {WHEEL('two')}",
        f"poetry run {IMPORTS}",
    ),
    "npm": node_tool("npm install --offline --no-audit --no-fund"),
    "pnpm": node_tool("pnpm add --offline"),
    "yarn": node_tool("yarn add --offline"),
    "cargo": Tool(
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
            "src/lib.rs": "pub use two::*;",
            "../two/Cargo.toml": '[package]\nname = "two"\nversion = "0.1.0"\n',
            "../two/src/lib.rs": "",
        },
        "cargo generate-lockfile --offline",
        "cargo add --offline --path ../two",
        "cargo test --offline --lib",
    ),
    "make": Tool(
        {
            "Makefile": "test: main.c two.c\n\tcc -o app $^ && ./app\n",
            "main.c": "int two(void); int main(void) { return two() - 2; }",
        },
        "cc -c main.c",
        "echo 'int two(void) { return 2; }' > two.c",
        "make test",
    ),
}


def write_packages(folder):
    for name in ("one", "two"):
        with zipfile.ZipFile(folder / WHEEL(name).removeprefix("../"), "w") as wheel:
            info = f"{name}-1.0.dist-info"
            wheel.writestr(f"{name}.py", "")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", f"{name}.py,,\n{info}/METADATA,,\n{info}/WHEEL,,")
        about = json.dumps({"name": name, "version": "1.0.0"}).encode()
        with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
            for file, data in (("package.json", about), ("index.js", b"")):
                (entry := tarfile.TarInfo(f"package/{file}")).size = len(data)
                archive.addfile(entry, io.BytesIO(data))


@pytest.mark.parametrize("name", TOOLS)
def test_a_dependency_is_added_and_the_users_shell_still_works(world, name):
    world.env["PATH"] += f":{Path(sys.executable).parent}"
    if not shutil.which(name, path=world.env["PATH"]):
        pytest.skip(f"{name} is not installed")
    world.env |= {"POETRY_KEYRING_ENABLED": "false", "npm_config_update_notifier": "false"}
    world.env |= {"YARN_DISABLE_SELF_UPDATE_CHECK": "true"}
    if (rustup := Path.home() / ".rustup").exists():
        world.env["RUSTUP_HOME"] = str(rustup)
    tool = TOOLS[name]
    write_packages(world.folder)
    for file, text in tool.files.items():
        world.write(file, text)

    def shell(command):
        done = subprocess.run(
            command, shell=True, cwd=world.project, env=world.env, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    assert (made := shell(tool.set_up))[0] == 0, made
    assert shell(tool.check)[0] != 0
    code = f"r = await bash({f'{tool.add} && {tool.check}'!r}); print(r.exit_code, r.output)"
    with Server(cells_then_done([code])) as server:
        ran = world.run(server, "--gate", tool.check, "--set", "gate_retries=0")
    assert ran.outputs[0].startswith("0"), ran.outputs[0]
    assert (ran.code, ran.result["gates_passed"]) == (0, True), ran.result["text"]
    assert (after := shell(f"{tool.check} && {tool.set_up.rpartition('; ')[2]}"))[0] == 0, after
    assert not (world.project / ".pnpm-store").exists()


def test_a_process_pool_runs_a_cells_function(world):
    code = "from concurrent.futures import ProcessPoolExecutor as P\ndef f(x): return x * 2\n"
    assert world.cells(code + "with P(1) as pool: print(*pool.map(f, [21]))") == ["42"]
