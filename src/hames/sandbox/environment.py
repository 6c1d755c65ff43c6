"""Point tools at folders that the sandbox lets them write.

The user's own caches and ~/.cargo/bin stay read-only: what a cell put there would later run
outside the sandbox. The user's registry configuration still applies.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from hames.config import make_private, write_whole
from hames.guest.environment import UNATTENDED
from hames.sandbox.build_folders import build_variables
from hames.sandbox.policy import Policy
from hames.sandbox.project_stores import pnpm_store, poetry_environments
from hames.sandbox.stores import SECRET_LINE, read_start, user_folder

_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "UV_TOOL_BIN_DIR": "bin",
    "POETRY_CACHE_DIR": "poetry",
    "PRE_COMMIT_HOME": "pre-commit",
    "MPLCONFIGDIR": "matplotlib",
    "IPYTHONDIR": "ipython",
    "npm_config_cache": "npm",
    "npm_config_devdir": "node-gyp",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "GOCACHE": "go-build",
    "CCACHE_DIR": "ccache",
}
# Without a network nothing can be downloaded, so the user's own downloads serve, read-only.
_DOWNLOADS = {
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "NUGET_PACKAGES": "nuget",
}
# Programs that are installed in the user's cache, and would be lost with XDG_CACHE_HOME.
_INSTALLED = {"PLAYWRIGHT_BROWSERS_PATH": "ms-playwright"}


def sandbox_environment(policy: Policy, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Return the environment of a cell or gate.

    `env` must hold no secrets; `scratch` is its own.
    """
    if not os.path.lexists(scratch / "tmp"):
        make_private(scratch / "tmp")
    folders = {} if policy.mode == "off" else _writable_folders(policy, env, scratch)
    folders |= build_variables(policy, env, scratch)
    return {**env, **UNATTENDED, **folders, "PWD": str(policy.workspace)}


def _writable_folders(policy: Policy, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    caches = make_private(policy.cache or scratch / "cache")
    user = user_folder(env)
    online = policy.network or bool(policy.ports)
    folders = _CACHES | (_DOWNLOADS if online else {})
    added = {name: f"{caches}/{folder}" for name, folder in folders.items()}
    added["TMPDIR"] = _short_name(f"{scratch}/tmp", policy.short_links)
    if environments := poetry_environments(policy.workspace, env):
        added["POETRY_VIRTUALENVS_PATH"] = str(environments[0].parent)
    if (store := pnpm_store(policy.workspace, env)) and policy.can_write(store):
        added["npm_config_store_dir"] = added["pnpm_config_store_dir"] = str(store)
    if "NPM_CONFIG_CACHE" in env:
        added["NPM_CONFIG_CACHE"] = added["npm_config_cache"]
    for name, folder in _INSTALLED.items():
        installed = f"{env.get('XDG_CACHE_HOME') or f'{user}/.cache'}/{folder}"
        if name not in env and os.path.isdir(installed):
            added[name] = installed
    if online:
        _share_cargo_config(env.get("CARGO_HOME") or f"{user}/.cargo", caches / "cargo")
    if not policy.can_read(npmrc := Path(user, ".npmrc")):
        lines = read_start(str(npmrc)).splitlines(keepends=True)
        public = b"".join(line for line in lines if not SECRET_LINE.search(line.lower()))
        with suppress(OSError):
            write_whole(scratch / "npmrc", public)
            added["npm_config_userconfig"] = f"{scratch}/npmrc"
    if not any(policy.can_read(Path(user, keys)) for keys in (".gnupg", ".ssh")):
        added |= _unsigned_commits(env)
    return added


def _short_name(folder: str, links: Path | None) -> str:
    if not links:
        return folder
    link = f"{_pruned(links)}/{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}"
    with suppress(OSError):
        if not os.path.islink(link):
            make_private(links)
            os.symlink(folder, link)
        return link if os.readlink(link) == folder else folder
    return folder


@cache
def _pruned(links: Path) -> Path:
    """Remove the links to deleted folders, once in a process."""
    with suppress(OSError):
        for link in links.iterdir():
            if not link.exists():
                link.unlink(missing_ok=True)
    return links


def _share_cargo_config(theirs: str, ours: Path) -> None:
    """Link the user's Cargo configuration, but not the credentials and downloads beside it."""
    for name in ("config.toml", "config"):
        if os.path.exists(f"{theirs}/{name}") and not os.path.lexists(f"{ours}/{name}"):
            with suppress(OSError):
                ours.mkdir(exist_ok=True)
                folder = os.open(ours, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    os.symlink(f"{theirs}/{name}", name, dir_fd=folder)
                finally:
                    os.close(folder)


def _unsigned_commits(env: Mapping[str, str]) -> dict[str, str]:
    """Turn off commit signing, which would fail with the signing keys hidden."""
    count = env.get("GIT_CONFIG_COUNT", "")
    index = int(count) if count.isdecimal() else 0
    return {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": "commit.gpgsign",
        f"GIT_CONFIG_VALUE_{index}": "false",
    }
