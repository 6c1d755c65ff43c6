"""Where tools keep their downloads, and the variable that moves each folder."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Literal, NamedTuple

from hames.sandbox.stores import read_start, user_folder

Borrowing = Mapping[str, Literal["link", "copy"]]


class ToolCache(NamedTuple):
    """One folder of a tool's. The sandbox has a private one, called `name`, in its place.

    `borrowed` and `markers` matter only where the private folder cannot be an overlay.
    """

    name: str
    variable: str
    # Where the user's is if the variable is not set. The first that exists counts.
    usual: tuple[str, ...] = ()
    # Patterns of the entries to link, or to copy because the tool rewrites them in place. The first
    # match counts. `*` also matches a slash, and only a pattern that ends in one matches a folder.
    borrowed: Borrowing = MappingProxyType({})
    # Patterns of file names. A large cache is borrowed only for a project that has such a file.
    markers: tuple[str, ...] = ()


MAVEN_REPOSITORY = "maven.repo.local"  # a Java property
_XDG, _MAC = "{XDG_CACHE_HOME}", "{HOME}/Library/Caches"
_MODELS: Borrowing = {"*/blobs/*": "link", "*/snapshots/*": "link", "*/refs/*": "copy"}
_DATASETS: Borrowing = {"*.arrow": "link", "*.json": "copy"}
_CONDA_ROOTS = ("{CONDA_ROOT}", "{MAMBA_ROOT_PREFIX}", "{HOME}/micromamba", "{XDG_DATA_HOME}/mamba")
_WRAPPERS: Borrowing = {"wrapper/dists/*.ok": "link", "wrapper/dists/*/*/*/": "link"}


def _under(folder: str, patterns: Borrowing) -> Borrowing:
    return {f"{folder}/{pattern}": how for pattern, how in patterns.items()}


_HUGGING_FACE: Borrowing = {
    "token": "link",
    **_under("hub", _MODELS),
    **_under("datasets", _DATASETS),
}
_GRADLE: Borrowing = {
    **dict.fromkeys(("gradle.properties", "init.gradle*", "init.d/", "jdks/*/"), "link"),
    "caches/modules-2/files-*": "link",
    "caches/modules-2/metadata-*": "copy",
    **_WRAPPERS,
}
_CARGO: Borrowing = {
    **dict.fromkeys(("registry/cache/*.crate", "registry/index/*/.cache/*"), "link"),
    **dict.fromkeys(("git/checkouts/*/*/", "git/db/*/objects/*"), "link"),
    **dict.fromkeys(("registry/index/*/config.json", "git/db/*"), "copy"),
}
_MAVEN: Borrowing = {
    **dict.fromkeys(("*-SNAPSHOT/*", "*/maven-metadata*.xml"), "copy"),
    **dict.fromkeys(("*.jar", "*.pom"), "link"),
}

TOOL_CACHES = (
    ToolCache("xdg", "XDG_CACHE_HOME", (_XDG,), {"whisper/*": "link"}),
    ToolCache("pip", "PIP_CACHE_DIR", (f"{_XDG}/pip",)),
    ToolCache("uv", "UV_CACHE_DIR", (f"{_XDG}/uv",)),
    ToolCache("poetry", "POETRY_CACHE_DIR", (f"{_XDG}/pypoetry",)),
    ToolCache(
        "conda",
        "CONDA_PKGS_DIRS",
        (*(f"{root}/pkgs" for root in _CONDA_ROOTS), "{HOME}/.conda/pkgs"),
        {"*-*-*/": "link", "*.conda": "link", "*.tar.bz2": "link"},
    ),
    # Its database names the user's environments by their whole paths.
    ToolCache("pre-commit", "PRE_COMMIT_HOME", (f"{_XDG}/pre-commit",), {"db.db": "copy"}),
    ToolCache("huggingface", "HF_HOME", (f"{_XDG}/huggingface",), _HUGGING_FACE),
    ToolCache("huggingface-hub", "HF_HUB_CACHE", (), _MODELS),
    ToolCache("huggingface-datasets", "HF_DATASETS_CACHE", (), _DATASETS),
    ToolCache(
        "torch",
        "TORCH_HOME",
        (f"{_XDG}/torch",),
        {"hub/checkpoints/*": "link", "hub/*_*/": "link", "hub/trusted_list": "copy"},
    ),
    ToolCache(
        "playwright",
        "PLAYWRIGHT_BROWSERS_PATH",
        (f"{_XDG}/ms-playwright", f"{_MAC}/ms-playwright"),
        {"*-*/": "link"},
    ),
    ToolCache("npm", "npm_config_cache", ("{NPM_CONFIG_CACHE}", "{HOME}/.npm")),
    ToolCache("node-gyp", "npm_config_devdir", (f"{_XDG}/node-gyp",)),
    ToolCache("yarn", "YARN_CACHE_FOLDER", (f"{_XDG}/yarn",)),
    ToolCache("bun", "BUN_INSTALL_CACHE_DIR", ("{HOME}/.bun/install/cache",)),
    ToolCache("deno", "DENO_DIR", (f"{_XDG}/deno",)),
    ToolCache("cargo", "CARGO_HOME", ("{HOME}/.cargo",), _CARGO, ("Cargo.toml",)),
    ToolCache("go", "GOPATH", ("{HOME}/go",), {"bin/*": "link"}),
    ToolCache(
        "go-modules",
        "GOMODCACHE",
        ("{GOPATH}/pkg/mod",),
        {f"cache/download/*.{kind}": "link" for kind in ("zip", "ziphash", "mod", "info")},
        ("go.mod", "go.work"),
    ),
    ToolCache("go-build", "GOCACHE", (f"{_XDG}/go-build",)),
    ToolCache("ccache", "CCACHE_DIR", (f"{_XDG}/ccache", "{HOME}/.ccache")),
    ToolCache("maven", MAVEN_REPOSITORY, ("{HOME}/.m2/repository",), _MAVEN, ("pom.xml",)),
    ToolCache("maven-wrapper", "MAVEN_USER_HOME", ("{HOME}/.m2",), _WRAPPERS, ("mvnw",)),
    ToolCache("gradle", "GRADLE_USER_HOME", ("{HOME}/.gradle",), _GRADLE, ("*.gradle*",)),
    ToolCache(
        "nuget",
        "NUGET_PACKAGES",
        ("{HOME}/.nuget/packages",),
        {"*/*/": "link"},
        ("*.sln*", "*.??proj"),
    ),
)
# These start empty. They hold no downloads, or the project refers to their files by path, and the
# user's shell would not find those in an overlay.
EMPTY_FOLDERS = {
    "UV_TOOL_DIR": "uv-tools",
    "UV_TOOL_BIN_DIR": "bin",
    "MPLCONFIGDIR": "matplotlib",
    "IPYTHONDIR": "ipython",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
}


def user_caches(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the user's folder of each cache that the user has."""
    user = user_folder(env)
    known = {
        "XDG_CACHE_HOME": f"{user}/.cache",
        "XDG_DATA_HOME": f"{user}/.local/share",
        "CONDA_ROOT": os.path.dirname(os.path.dirname(env.get("CONDA_EXE", ""))) or os.devnull,
        "GOPATH": f"{user}/go",
        MAVEN_REPOSITORY: _maven_repository(env, user),
        **{name: value for name, value in env.items() if value},
        "HOME": user,
    }
    known["GOPATH"] = known["GOPATH"].partition(os.pathsep)[0]
    known["CONDA_PKGS_DIRS"] = known.get("CONDA_PKGS_DIRS", "").partition(",")[0]
    for tool in TOOL_CACHES:
        chosen = known.get(tool.variable)
        for folder in [chosen] if chosen else _filled_in(tool.usual, known):
            folder = user + folder[1:] if folder.startswith("~/") else folder
            if folder.startswith("/") and os.path.isdir(folder):
                yield tool.name, folder
                break


def _filled_in(templates: tuple[str, ...], known: Mapping[str, str]) -> Iterator[str]:
    for template in templates:
        with suppress(KeyError):
            yield template.format_map(known)


def _maven_repository(env: Mapping[str, str], user: str) -> str:
    settings = os.fsdecode(read_start(f"{user}/.m2/settings.xml"))
    settings = re.sub(r"(?s)<!--.*?-->", "", settings)
    found = re.findall(r"<localRepository>\s*(.*?)\s*<", settings)
    found += re.findall(r"-Dmaven\.repo\.local=(\S+)", env.get("MAVEN_OPTS", ""))
    return str(found[-1]).replace("${user.home}", user) if found else ""
