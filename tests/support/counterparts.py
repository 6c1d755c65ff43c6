"""verifiers and Harbor, in the environments that .ci/steps/ecosystem.sh makes for them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PLUGINS = Path(__file__).parents[1] / "ecosystem" / "plugins"
PYTHON = Path(sys.base_prefix, "bin")
# Both would otherwise report home, and fetch a price list or an interpreter.
_QUIET = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}
_QUIET |= {"UV_PYTHON_DOWNLOADS": "never"}


def counterpart(world, name, program, *args, env=None):
    """Run one of its programs, and return all that it printed."""
    if not (folder := os.environ.get(f"HAMES_TEST_{name.upper()}")):
        pytest.skip(f"HAMES_TEST_{name.upper()} names no environment with {name}")
    if not shutil.which("uv"):
        pytest.skip("without uv on the PATH, they would download it")
    path = f"{PYTHON}{os.pathsep}{world.env['PATH']}"
    done = subprocess.run(
        [str(Path(folder, "bin", program)), *map(str, args)],
        cwd=world.project,
        env=world.env | _QUIET | {"PYTHONPATH": str(PLUGINS), "PATH": path} | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def validate_atif(world, path):
    said = counterpart(world, "harbor", "python", "-m", "harbor.utils.trajectory_validator", path)
    assert "is valid" in said
