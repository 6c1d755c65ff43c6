"""A small project for each toolchain. In its files and commands, URL is the registry's address."""

import subprocess
import sys
from typing import NamedTuple

import pytest
from support.registry import DEBIAN_MAVEN, POM


class Tool(NamedTuple):
    program: str
    files: dict  # in the project, or under ~/
    set_up: str  # by the user, who installs `one`
    add: str  # by the agent, who installs `one` anew, and `two`
    check: str  # passes only with both
    again: str = "true"  # by the user afterwards
    stop: str = "true"


PYPROJECT = '[project]\nname = "app"\nversion = "0"\nrequires-python = ">=3.9"\ndependencies = []\n'
POETRY = (
    "[tool.poetry]\npackage-mode = false\n"
    '[[tool.poetry.source]]\nname = "mine"\nurl = "URL/pypi"\npriority = "primary"\n'
)
IMPORTS = "python -c 'import one, two'"
NODE = {
    "package.json": """{"scripts": {"test": "node -r one -r two -e 1"}}""",
    "~/.npmrc": "registry=URL/npm/\naudit=false\nfund=false\nupdate-notifier=false\n",
    "~/.yarnrc": 'registry "URL/npm/"\ndisable-self-update-check true\n',
}
GO_TEST = """package app
import ("testing"; _ "example.invalid/one"; _ "example.invalid/two")
func TestNothing(t *testing.T) {}
"""
JAVA_TEST = {
    "src/test/java/AppTest.java": """public class AppTest { @org.junit.Test public void both() {
    org.junit.Assert.assertNotNull(getClass().getResource("/one.txt"));
    org.junit.Assert.assertNotNull(getClass().getResource("/two.txt"));
}}"""
}
MIRROR = "<mirror><id>mine</id><mirrorOf>*</mirrorOf><url>URL/maven</url></mirror>"
GRADLE = """plugins { id 'java' }
repositories { maven { url = 'URL/maven'; allowInsecureProtocol = true } }
dependencies { testImplementation 'junit:junit:4.x', 'test:one:1' }
"""


def require_overlays():
    probe = ["unshare", "--map-root-user", "--mount", "true"]
    if sys.platform != "linux" or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this machine gives no mount namespace")


def node_tool(program, add):
    again = f"rm -r node_modules && {program} {add} two"
    first = f"{program} {add} one"
    # pnpm must accept the user's node_modules before it makes its own.
    both = f"{program} {add} two && rm -r node_modules && {program} install"
    return Tool(program, NODE, first, both, f"{program} test", again)


def artifact(kind, group, name, version):
    inner = f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"
    return f"<{kind}>{inner}</{kind}>"


def maven_plugin(name):
    folder = DEBIAN_MAVEN / f"org/apache/maven/plugins/maven-{name}-plugin"
    versions = [jar.parent.name for jar in folder.glob("*/*.jar")] or ["0"]
    newest = max(versions, key=lambda version: [*map(int, version.split("."))])
    return artifact("plugin", "org.apache.maven.plugins", folder.name, newest)


def pom(*names):
    needed = [("junit", "junit", "4.x"), *(("test", name, "1") for name in names)]
    dependencies = "".join(artifact("dependency", *each) for each in needed)
    plugins = "".join(map(maven_plugin, ("resources", "compiler", "surefire")))
    return POM.format(
        "app",
        f"<dependencies>{dependencies}</dependencies><build><plugins>{plugins}</plugins></build>",
    )


def hook(name):
    return f"- {{repo: FOLDER/hooks/{name}, rev: v1.0, hooks: [{{id: {name}}}]}}\n"


TOOLS = {
    "pip": Tool(
        "python3",
        {"~/.config/pip/pip.conf": "[global]\nindex-url = URL/pypi\ntrusted-host = 127.0.0.1\n"},
        "python3 -m venv .venv && .venv/bin/pip install one",
        "pip install --force-reinstall one two",
        f".venv/bin/{IMPORTS}",
        ".venv/bin/pip install --force-reinstall one two",
    ),
    "uv": Tool(
        "uv",
        {"pyproject.toml": PYPROJECT, "~/.config/uv/uv.toml": 'index-url = "URL/pypi"\n'},
        "uv add one",
        "rm -r .venv && uv add two",
        f"uv run {IMPORTS}",
        "rm -r .venv && uv sync",
    ),
    "poetry": Tool(
        "poetry",
        {"pyproject.toml": PYPROJECT + POETRY},
        "poetry add one",
        "rm -r ~/.cache/pypoetry/virtualenvs/*/lib/*/site-packages/one* && poetry add two",
        f"poetry run {IMPORTS}",
        "poetry install",
    ),
    "conda": Tool(
        "micromamba",
        {"~/.condarc": "channels: [URL/conda]\n"},
        "micromamba create -y -p ./env one",
        "micromamba install -y -p ./env two && rm -r env && micromamba create -y -p ./env one two",
        "micromamba run -p ./env sh -c 'one && two'",
        "micromamba remove -y -p ./env two && micromamba install -y -p ./env two",
    ),
    "npm": node_tool("npm", "install"),
    "pnpm": node_tool("pnpm", "add"),
    "yarn": node_tool("yarn", "add"),
    "cargo": Tool(
        "cargo",
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
            '[dependencies]\none = "1"\n',
            "src/lib.rs": "pub use {one, two};",
            "~/.cargo/config.toml": '[source.crates-io]\nreplace-with = "mine"\n'
            '[source.mine]\nregistry = "sparse+URL/cargo/"\n',
        },
        "cargo fetch",
        """echo 'two = "1"' >> Cargo.toml""",
        "cargo test --lib",
    ),
    "go": Tool(
        "go",
        {
            "go.mod": "module app\ngo 1.19\n",
            "app_test.go": GO_TEST,
            "~/.config/go/env": "GOPROXY=URL/go\nGOSUMDB=off\nGOTOOLCHAIN=local\n",
            "~/.config/go/telemetry/mode": "off\n",
        },
        "go get example.invalid/one",
        "go get example.invalid/two",
        "go test",
    ),
    "maven": Tool(
        "mvn",
        {
            **JAVA_TEST,
            "pom.xml": pom("one"),
            "both.xml": pom("one", "two"),
            "~/.m2/settings.xml": f"<settings><mirrors>{MIRROR}</mirrors></settings>",
        },
        "mvn -B -q test-compile",
        "mv both.xml pom.xml",
        "mvn -B -q test",
    ),
    "gradle": Tool(
        "gradle",
        {**JAVA_TEST, "build.gradle": GRADLE, "settings.gradle": ""},
        "gradle -q testClasses",  # its daemon stays, and the sandbox must not use it
        """echo "dependencies { testImplementation 'test:two:1' }" >> build.gradle""",
        "gradle -q cleanTest test",
        stop="gradle --stop",
    ),
    "make": Tool(
        "make",
        {
            "Makefile": "test: main.c two.c\n\tcc -o app $^ && ./app\n",
            "main.c": "int two(void); int main(void) { return two() - 2; }",
        },
        "cc -c main.c",
        "echo 'int two(void) { return 2; }' > two.c",
        "make test",
    ),
    "pre-commit": Tool(
        "pre-commit",
        {".pre-commit-config.yaml": f"repos:\n{hook('one')}", "more": hook("two")},
        "git init -q && git add -A && pre-commit install --install-hooks",
        "cat more >> .pre-commit-config.yaml && git commit -qam more",
        "pre-commit run --all-files one && pre-commit run --all-files two",
        "git commit -qm again --allow-empty",
    ),
}
