"""Point tools at folders that the sandbox lets them write.

The user's own caches stay read-only: what a cell put there would later run outside the sandbox.
`cache_views` shows their content in the private ones. The user's registry settings still apply.
"""

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from hames.config import make_private, write_whole
from hames.guest.environment import UNATTENDED
from hames.sandbox.build_folders import build_variables
from hames.sandbox.policy import Policy
from hames.sandbox.stores import SECRET_LINE, read_start, user_folder
from hames.sandbox.tool_caches import EMPTY_FOLDERS, MAVEN_REPOSITORY, TOOL_CACHES


def sandbox_environment(policy: Policy, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Return the environment of a cell or gate.

    `env` must hold no secrets; `scratch` is its own.
    """
    if not os.path.lexists(scratch / "tmp"):
        make_private(scratch / "tmp")
    folders = {} if policy.mode == "off" else _writable_folders(policy, env, scratch)
    folders |= build_variables(policy, env, scratch)
    return policy.routed({**env, **UNATTENDED, **folders, "PWD": str(policy.workspace)})


def _writable_folders(policy: Policy, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    user = user_folder(env)
    added = _cache_variables(policy, env, make_private(policy.cache or scratch / "cache"))
    added["TMPDIR"] = _short_name(f"{scratch}/tmp", policy.short_links)
    if policy.stores.poetry:
        added["POETRY_VIRTUALENVS_PATH"] = str(policy.stores.poetry)
    if (store := policy.stores.pnpm) and policy.can_write(store):
        added["npm_config_store_dir"] = added["pnpm_config_store_dir"] = str(store)
    if not policy.can_read(npmrc := Path(user, ".npmrc")):
        lines = read_start(str(npmrc)).splitlines(keepends=True)
        public = b"".join(line for line in lines if not SECRET_LINE.search(line.lower()))
        with suppress(OSError):
            write_whole(scratch / "npmrc", public)
            added["npm_config_userconfig"] = f"{scratch}/npmrc"
    if not any(policy.can_read(Path(user, keys)) for keys in (".gnupg", ".ssh")):
        added |= _unsigned_commits(env)
    return added


def _cache_variables(policy: Policy, env: Mapping[str, str], caches: Path) -> dict[str, str]:
    theirs = dict(policy.stores.caches)
    added = {variable: f"{caches}/{name}" for variable, name in EMPTY_FOLDERS.items()}
    for tool in TOOL_CACHES:
        chosen = env.get(tool.variable)
        if chosen and not chosen.startswith(("/", "~")):
            continue  # a folder in the project, or a word such as "off"
        if (folder := theirs.get(tool.name)) and policy.owns(folder):
            added[tool.variable] = str(folder)
        elif chosen or tool.usual:
            added[tool.variable] = f"{caches}/{tool.name}"
    if "NPM_CONFIG_CACHE" in env and "npm_config_cache" in added:
        added["NPM_CONFIG_CACHE"] = added["npm_config_cache"]
    if "uv" in theirs and "UV_LINK_MODE" not in env and sys.platform == "linux":
        added["UV_LINK_MODE"] = "copy"  # no hard link leads out of an overlay, and uv would warn
    repository = added.pop(MAVEN_REPOSITORY)
    # Maven's script splits its options at spaces. Java's own variable makes every JVM print a line.
    if " " not in repository:
        added["MAVEN_OPTS"] = f"{env.get('MAVEN_OPTS', '')} -D{MAVEN_REPOSITORY}={repository}"
    elif "maven" in theirs or os.path.exists(f"{policy.workspace}/pom.xml"):
        option = f'"-D{MAVEN_REPOSITORY}={repository}"'
        added["_JAVA_OPTIONS"] = f"{env.get('_JAVA_OPTIONS', '')} {option}"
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


def _unsigned_commits(env: Mapping[str, str]) -> dict[str, str]:
    """Turn off commit signing, which would fail with the signing keys hidden."""
    count = env.get("GIT_CONFIG_COUNT", "")
    index = int(count) if count.isdecimal() else 0
    return {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": "commit.gpgsign",
        f"GIT_CONFIG_VALUE_{index}": "false",
    }
