"""Folders outside a workspace that hold a part of its project, as `.git` and `.venv` do inside."""

import base64
import glob
import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hames.base.paths import within
from hames.config import Home, write_whole
from hames.sandbox.paths import resolve
from hames.sandbox.policy import Stores
from hames.sandbox.repository import Repository, find_repository, separate_git_dir, working_tree
from hames.sandbox.stores import user_folder
from hames.sandbox.tool_caches import user_caches


def find_stores(
    workspace: Path, env: Mapping[str, str], distrusted: Sequence[Path], overlays: bool
) -> tuple[Stores, list[Path]]:
    """Return the user's stores, and the folders among them that belong to the project.

    None is reached through a link in a `distrusted` folder.
    """
    caches = [(name, resolve(folder, distrusted)) for name, folder in user_caches(env)]
    poetry = _poetry_environments(workspace, env)
    pnpm = _pnpm_store(workspace, env)
    pnpm = pnpm and resolve(pnpm, distrusted)
    stores = Stores(
        tuple((name, folder) for name, folder in caches if folder),
        poetry[0].parent if poetry else None,
        pnpm,
        overlays,
    )
    return stores, [*filter(None, [*(resolve(path, distrusted) for path in poetry), pnpm])]


def _poetry_environments(workspace: Path, env: Mapping[str, str]) -> list[Path]:
    """List the environments that the user's Poetry made for this folder, by its naming rule."""
    if not os.path.exists(f"{workspace}/pyproject.toml"):
        return []
    cache = env.get("POETRY_CACHE_DIR") or f"{_user_store(env, 'cache')}/pypoetry"
    folder = env.get("POETRY_VIRTUALENVS_PATH") or f"{cache}/virtualenvs"
    digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(workspace)).digest()).decode()[:8]
    return sorted(map(Path, glob.glob(f"{glob.escape(folder)}/*-{digest}-py*")))


def _pnpm_store(workspace: Path, env: Mapping[str, str]) -> Path | None:
    """Return the user's store for a pnpm project, whose node_modules works with no other."""
    if not os.path.exists(f"{workspace}/pnpm-lock.yaml"):
        return None
    store = Path(env.get("PNPM_HOME") or f"{_user_store(env, 'data')}/pnpm", "store")
    return store if store.is_dir() else None


def trusted_repository(workspace: Path, home: Home) -> Repository | None:
    """As `find_repository`, but also one made with `git init --separate-git-dir`.

    Nothing in such a git folder names its working tree, and a cell can write a `.git` file. So the
    first answer for a working tree is kept, also if it is "none".
    """
    ordinary = find_repository(workspace)
    if within(workspace, home.sessions):  # a child's worktree
        return ordinary
    root = ordinary.root if ordinary else working_tree(workspace)
    found = None if ordinary else separate_git_dir(root)
    pin = home.data / "git-folders" / hashlib.sha256(bytes(root)).hexdigest()[:16]
    content = b"1 " + (bytes(found) if found else b"")  # 1: the format's version
    with suppress(OSError):
        if not pin.exists():
            write_whole(pin, content)
        if found and pin.read_bytes() == content:
            return Repository(root, found, found, is_separate=True)
    return ordinary


def _user_store(env: Mapping[str, str], kind: str) -> str:
    if sys.platform == "darwin":
        return f"{user_folder(env)}/Library" + ("/Caches" if kind == "cache" else "")
    default = ".cache" if kind == "cache" else ".local/share"
    return env.get(f"XDG_{kind.upper()}_HOME") or f"{user_folder(env)}/{default}"
