"""Work out one process's policy from the settings.

A policy is made anew for every kernel, after cells have run. So nothing that a cell can write
may decide what is granted: links in writable places are not followed.
"""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from hames.base.paths import within
from hames.config import Home, Settings, UsageError
from hames.sandbox.enforce import needs_bubblewrap
from hames.sandbox.paths import any_within, installation, resolve, within_any
from hames.sandbox.policy import Policy
from hames.sandbox.project_stores import find_stores, trusted_repository
from hames.sandbox.repository import Repository
from hames.sandbox.stores import credential_stores, skill_folders, user_folder
from hames.sandbox.trial import landlock_works
from hames.wire.text import user_path

_path = lru_cache(maxsize=512)(Path)  # the same fifty hidden paths, for every kernel


def policy_for(
    settings: Settings,
    home: Home,
    env: Mapping[str, str],
    *,
    workspace: Path,
    own: Sequence[Path],
    readable: Sequence[Path] = (),
    read_only: bool = False,
    gate: bool = False,
) -> Policy:
    """Return the policy of a process that works in `workspace` and may always write `own`.

    `read_only` narrows any mode. A `gate` may read the held-out checks.
    """
    mode = "read-only" if read_only and settings.sandbox != "strict" else settings.sandbox
    network = settings.open_network
    ports = () if network else settings.allow_ports
    if mode == "off":
        return Policy(mode, workspace, network=network, ports=ports)
    frozen = read_only or mode == "read-only"
    given = workspace
    workspace = _real(workspace)
    if needs_bubblewrap(workspace):
        mode = "strict"
    if workspace in (home.config, home.data):
        raise UsageError(f"{workspace} is hames's own folder. Work elsewhere, or move HAMES_HOME.")
    user = Path(user_folder(env))
    repository = trusted_repository(workspace, home)
    if repository and repository.root == user != workspace:
        repository = None  # dotfiles: not the project's repository
    git = [repository.common_dir] if repository else []
    # Where the user's own files are, also when this is a child's worktree.
    project = repository.project if repository else workspace
    worktree = within(workspace, home.data)

    held_out = _with_targets([settings.held_out] if settings.held_out else [])
    sealed = [*_with_targets([home.config]), home.data, *held_out]
    denied = _with_targets(map(os.path.expanduser, settings.deny_read))
    stores = _with_targets(credential_stores(env))

    kept = [*sealed, *denied, *stores, *installation()]
    kept += [workspace, project] if frozen else [project] if worktree else []
    kept_names = [*map(str, kept)]
    temp = [folder for folder in _temp(env) if not any_within(kept_names, folder)]
    if resolve(given, temp) is None:
        raise UsageError(
            f"The workspace {given} leads through a link in a temporary folder, where cells can "
            f"change it. If you mean {workspace}, give that as --cwd."
        )
    writes = [user_path(path) for path in settings.allow_write]
    reads = [user_path(path) for path in settings.allow_read]
    distrusted = [workspace, project, *temp, *map(_real, writes)]
    extra = {path: resolve(path, distrusted) for path in (*writes, *reads)}
    opened = {path: real for path, real in extra.items() if real and not within_any(real, sealed)}
    may_read = [opened[path] for path in reads if path in opened]
    for path in may_read:
        stores = [store for store in stores if not within(store, path)]

    role = "gate" if gate else "read-only" if frozen else "agent"
    cache = home.cache / "tools" / hashlib.sha256(bytes(project)).hexdigest()[:16] / role
    writable = [*map(_real, own), cache]
    downloads, project_stores = find_stores(workspace, env, distrusted, settings.cache_overlays)
    if not frozen:
        writable += [workspace, *(folder for folder in git if not within(folder, workspace))]
        if (
            repository
            and not settings.protect
            and _is_only_the_project(repository, workspace, home, user)
        ):
            writable.append(repository.root)  # or `git switch` would change half of the files
        writable += project_stores
    if not read_only:
        writable += [opened[path] for path in writes if path in opened]
    visible = [*map(_real, readable), *may_read, *(held_out if gate else [])]
    for skills in skill_folders(env) if settings.other_agents_files else ():
        visible += [] if within_any(skills, (*sealed, *denied)) else [Path(skills)]
    hidden = dict.fromkeys([*sealed, *denied, *stores])
    visible += [path for path in (workspace, *git, *installation()) if path not in hidden]
    if mode == "strict":  # its temporary folders are empty, but for what is named
        visible += [path for path in (user, project, home.data / "t") if path not in hidden]
    return Policy(
        mode,
        workspace,
        writable=_unique(writable),
        readable=_unique(visible),
        hidden=tuple(hidden),
        network=network,
        ports=ports,
        temp=_unique(temp),
        sealed=_unique(sealed),
        cache=cache,
        stores=downloads,
        short_links=home.data / "t",
        refused=tuple(path for path in extra if path not in opened),
        landlock=landlock_works(workspace),
    )


def _is_only_the_project(repository: Repository, workspace: Path, home: Home, user: Path) -> bool:
    """Whether a repository is a project's, and not one around a home folder or a lab's trial."""
    ours = within(workspace, home.data) and not within(repository.root, home.data)
    return not (ours or within(user, repository.root))


def _real(path: Path | str) -> Path:
    return resolve(path) or Path(path)


def _unique(paths: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(paths))


def _temp(env: Mapping[str, str]) -> Iterator[Path]:
    # Python's multiprocessing keeps its semaphores in /dev/shm.
    yield from map(_real, ("/tmp", "/var/tmp", "/dev/shm"))
    if sys.platform == "darwin" and env.get("TMPDIR", "").startswith("/var/folders/"):
        yield _real(env["TMPDIR"]).parent  # system tools ignore TMPDIR and use this


def _with_targets(paths: Iterable[Path | str]) -> list[Path]:
    """Return the paths, plus the link targets of them and their entries, as dotfile managers
    make.
    """
    found: list[str] = []
    parents: dict[str, str] = {}
    for path in paths:
        parent, _, name = os.path.abspath(path).rpartition("/")
        if parent not in parents:
            parents[parent] = _real_folder(parent, parents)
        found.append(place := f"{parents[parent]}/{name}")
        if not os.access(place, os.F_OK, follow_symlinks=False):
            continue
        links = [place] if os.path.islink(place) else []
        with suppress(OSError), os.scandir(place) as entries:
            links += [entry.path for entry in entries if entry.is_symlink() and entry.is_file()]
        found += [real for real in map(os.path.realpath, links) if not within(real, "/dev")]
    return [_path(path) for path in found]


def _real_folder(folder: str, known: dict[str, str]) -> str:
    parent, _, name = folder.rpartition("/")
    if parent in known and not os.path.islink(folder):
        return f"{known[parent]}/{name}"
    return str(_real(folder or "/")).rstrip("/")
