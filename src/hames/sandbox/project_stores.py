"""Folders outside a workspace that hold a part of its project, as `.git` and `.venv` do inside."""

import base64
import glob
import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hames.config import write_whole
from hames.sandbox.repository import separate_git_dir
from hames.sandbox.stores import user_folder


def poetry_environments(workspace: Path, env: Mapping[str, str]) -> list[Path]:
    """List the environments that the user's Poetry made for this folder, by its naming rule."""
    if not os.path.exists(f"{workspace}/pyproject.toml"):
        return []
    cache = env.get("POETRY_CACHE_DIR") or f"{_user_store(env, 'cache')}/pypoetry"
    folder = env.get("POETRY_VIRTUALENVS_PATH") or f"{cache}/virtualenvs"
    digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(workspace)).digest()).decode()[:8]
    return sorted(map(Path, glob.glob(f"{glob.escape(folder)}/*-{digest}-py*")))


def pnpm_store(workspace: Path, env: Mapping[str, str]) -> Path | None:
    """Return the user's store for a pnpm project, whose node_modules works with no other."""
    if not os.path.exists(f"{workspace}/pnpm-lock.yaml"):
        return None
    store = Path(env.get("PNPM_HOME") or f"{_user_store(env, 'data')}/pnpm", "store")
    return store if store.is_dir() else None


def pinned_git_dir(workspace: Path, pins: Path) -> Path | None:
    """Return the folder of `git init --separate-git-dir`, if hames has never seen another there.

    Nothing in that folder names its working tree, and a cell can write a `.git` file. So the first
    answer for a workspace is kept, also if it is "none".
    """
    found = separate_git_dir(workspace)
    pin = pins / hashlib.sha256(bytes(workspace)).hexdigest()[:16]
    content = b"1 " + (bytes(found) if found else b"")  # 1: the format's version
    with suppress(OSError):
        if not pin.exists():
            write_whole(pin, content)
        return found if pin.read_bytes() == content else None
    return None


def _user_store(env: Mapping[str, str], kind: str) -> str:
    if sys.platform == "darwin":
        return f"{user_folder(env)}/Library" + ("/Caches" if kind == "cache" else "")
    default = ".cache" if kind == "cache" else ".local/share"
    return env.get(f"XDG_{kind.upper()}_HOME") or f"{user_folder(env)}/{default}"
