"""Move what test runners and linters write beside the code, for a workspace that is read-only."""

import hashlib
import shlex
from collections.abc import Mapping
from pathlib import Path

from hames.sandbox.policy import Policy

_FOLDERS = {
    "RUFF_CACHE_DIR": "ruff",
    "MYPY_CACHE_DIR": "mypy",
    "HYPOTHESIS_STORAGE_DIRECTORY": "hypothesis",
    "CARGO_TARGET_DIR": "cargo",
}


def build_variables(policy: Policy, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    if policy.can_write(policy.workspace):
        return {}
    # Worktrees share the project's cache, and must not take each other's builds for their own.
    name = hashlib.sha256(bytes(policy.workspace)).hexdigest()[:8]
    builds = (policy.cache or scratch / "cache") / "builds" / name
    pytest_cache = shlex.quote(f"cache_dir={builds}/pytest")
    return {variable: f"{builds}/{folder}" for variable, folder in _FOLDERS.items()} | {
        "PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} -o {pytest_cache}".strip(),
        "COVERAGE_FILE": f"{scratch}/tmp/.coverage",
        "UV_NO_SYNC": "1",  # or `uv run` would first write the environment and the lock file
    }
