"""The preset `registries`: the public package registries, and the indexes that the user has set."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from hames.config import UsageError
from hames.config.hosts import Host
from hames.sandbox import Policy
from hames.sandbox.stores import read_start, user_folder

PUBLIC = (
    *("pypi.org", "files.pythonhosted.org"),
    *("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com", "jsr.io", "npm.jsr.io"),
    *("crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org"),
    *("proxy.golang.org", "sum.golang.org"),
    *("repo.maven.apache.org", "repo1.maven.org"),
    *("plugins.gradle.org", "plugins-artifacts.gradle.org", "services.gradle.org"),
    *("conda.anaconda.org", "repo.anaconda.com"),
    *("rubygems.org", "index.rubygems.org"),
    *("api.nuget.org", "repo.packagist.org", "repo.hex.pm", "pub.dev", "hackage.haskell.org"),
    *("cran.r-project.org", "cloud.r-project.org"),
)

_VARIABLE = (
    r"(?i)(PIP|UV)_(\w*INDEX(_URL)?|FIND_LINKS)|npm_config_(.*:)?registry|GOPROXY"
    r"|YARN_(NPM_REGISTRY_SERVER|REGISTRY)|COREPACK_NPM_REGISTRY"
)
# A setting with the lines that continue it, as in pip.conf, uv.toml and .npmrc.
_SETTING = r"(?m)^[ \t]*([\w@:.-]+?)[ \t]*(?:=|:\s)(.*(?:\n[ \t]+(?![\w-]+[ \t]*=).*)*)"
_INDEX_KEY = r"(extra[-_])?index([-_]url)?|find[-_]links|url|(@.*:)?registry"
_URL = r"""(https?)://(?:[^/\s"']*@)?([^/\s"',|?#]+)"""


def registries(env: Mapping[str, str], policy: Policy) -> Iterator[Host]:
    """Yield the preset's hosts. A file that cells could write has no say, nor has the project."""
    yield from map(Host, PUBLIC)
    values = [value for name, value in env.items() if re.fullmatch(_VARIABLE, name)]
    for path in filter(os.path.isabs, _settings_files(env)):
        if not (policy.can_write(Path(path)) or policy.can_write(Path(os.path.realpath(path)))):
            text = re.sub(r"(?m)(^|[ \t])[#;].*", "", os.fsdecode(read_start(path)))
            settings = re.findall(_SETTING, text)
            values += [value for key, value in settings if re.fullmatch(_INDEX_KEY, key)]
    for scheme, authority in re.findall(_URL, " ".join(values)):
        with contextlib.suppress(UsageError):
            name, port = Host.parse(authority)
            yield Host(name, port or (443 if scheme == "https" else 80))


def _settings_files(env: Mapping[str, str]) -> Iterator[str]:
    user = user_folder(env)
    config = env.get("XDG_CONFIG_HOME") or f"{user}/.config"
    named = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "npm_config_userconfig", "NPM_CONFIG_USERCONFIG")
    yield from (env.get(name, "") for name in named)
    for folder in (config, "/etc/xdg", f"{user}/Library/Application Support"):
        yield from (f"{folder}/pip/pip.conf", f"{folder}/uv/uv.toml")
    yield from (f"{user}/.pip/pip.conf", "/etc/pip.conf", "/etc/uv/uv.toml", f"{user}/.npmrc")
