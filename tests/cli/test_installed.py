"""hames as a newcomer gets it: built, installed outside the checkout, and put to a task."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import PROTOCOLS, Server, cell
from support.server_llama import ONE_THREAD, gguf, llama_server

CHECKOUT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def sh(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_hames_runs_a_task_and_carries_no_extras(world, source):
    venv = world.folder / "venv"
    sh(sys.executable, "-m", "venv", venv)
    pip = [venv / "bin/python", "-m", "pip", "--quiet"]
    if source == "wheel":
        sh(*pip, "wheel", "--no-deps", "--wheel-dir", world.folder, CHECKOUT)
        sh(*pip, "install", "--no-compile", *world.folder.glob("*.whl"))
    else:
        sh(*pip, "install", "--no-compile", f"git+file://{CHECKOUT}")
    hames, options = venv / "bin/hames", {"cwd": world.project, "env": world.env, "input": ""}

    with Server([cell("Path('made').write_text('yes')"), "done"]) as server:
        assert sh(hames, *world.flags(server), "-p", "go", **options) == "done\n"
    assert (world.project / "made").read_text() == "yes"
    assert "pass" in sh(hames, "demo", **options)
    (packages,) = venv.glob("lib/python*/site-packages")
    assert (packages / "hames/py.typed").exists()
    extras = {"numpy", "scipy", "ray", "pydantic_ai", "xllamacpp", "openai", "anthropic", "boto3"}
    assert not extras & set(os.listdir(packages))


def test_make_demo_sets_everything_up_in_a_fresh_clone(world):
    sh("git", "clone", "--quiet", CHECKOUT, clone := world.folder / "clone")
    (tools := world.folder / "tools").mkdir()
    (tools / "python3").symlink_to(Path(sys.executable).resolve())
    env = world.env | {"PATH": f"{tools}:/usr/bin:/bin"}
    assert not shutil.which("uv", path=env["PATH"])
    assert "pass" in sh("make", "demo", cwd=clone, env=env, stdin=subprocess.DEVNULL)


# The model is too weak to solve anything, so it is asked to copy a block.
ECHO = "Reply with exactly this block and nothing else:\n```python\nprint(6 * 7)\n```"
SMALL = ["--tool-mode", "text", "--max-turns", "2", "--set", "max_output_tokens=150"]


def runs_its_own_code(world, *flags, env=None):
    """It samples, so it gets several tries; each must be a well-formed run."""
    for _ in range(40):
        ran = world.hames("--mode", "json", *flags, *SMALL, "-p", ECHO, env=env)
        assert ran.result["status"] in ("done", "limit"), ran.result
        assert ran.result["usage"]["input_tokens"] > 150  # small models get the lean prompt
        if any(output["status"] == "ok" for output in ran.of("output")):
            return True
    return False


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_real_models_code_runs_in_the_kernel(world, protocol):
    with llama_server() as llama:
        assert runs_its_own_code(world, *world.flags(llama, protocol), env=llama.env)


def test_the_embedded_server_needs_no_key(world):
    world.env |= ONE_THREAD
    assert runs_its_own_code(world, "-m", f"local/{gguf()}", "--context-window", "4096")
