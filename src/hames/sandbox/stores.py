"""Where people keep credentials."""

import glob
import os
from collections.abc import Iterator, Mapping

from hames.base.parsing import regex

_IN_HOME = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".pgpass", ".my.cnf"),
    *(".aws", ".azure", ".kube", ".docker", ".oci", ".vault-token", ".terraform.d", ".env"),
    *(".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".kaggle"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".pi", ".prime", ".mozilla"),
    *(".bash_history", ".zsh_history", ".python_history", "Library/Keychains", "Library/Cookies"),
    *(".s3cfg", ".boto", ".envrc", ".m2/settings-security.xml", ".databrickscfg"),
)
_IN_CONFIG = (
    *("gh", "glab-cli", "gcloud", "git/credentials", "op", "rclone", "sops", "github-copilot"),
    *("google-chrome", "chromium", "BraveSoftware"),
)
_IN_DATA = ("keyrings", "opencode/auth.json", "uv/credentials")
_NAMED_BY = (
    *("AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "NETRC"),
    *("GNUPGHOME", "DOCKER_CONFIG", "GH_CONFIG_DIR", "HF_TOKEN_PATH", "CODEX_HOME"),
    "CLAUDE_CONFIG_DIR",
)
# Tools need these, so they are hidden only when they set something that looks like a secret.
_MIXED = (
    *(".npmrc", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile"),
    *(".config/fish/config.fish", ".m2/settings.xml", ".gradle/gradle.properties", ".yarnrc.yml"),
)
SECRET_LINE = regex(rb"(?:_key|apikey|token|secret|password|_auth)(?:\s*=|[>:]|\s+[\"'\w-]{16})")


def user_folder(env: Mapping[str, str]) -> str:
    return os.path.realpath(env.get("HOME") or os.path.expanduser("~"))


def credential_stores(env: Mapping[str, str]) -> Iterator[str]:
    """Yield the credential paths, also missing ones: a login mid-run must not become readable."""
    user = user_folder(env)
    config = env.get("XDG_CONFIG_HOME") or f"{user}/.config"
    data = env.get("XDG_DATA_HOME") or f"{user}/.local/share"
    for folder, names in ((user, _IN_HOME), (config, _IN_CONFIG), (data, _IN_DATA)):
        yield from (f"{folder}/{name}" for name in names)
    hugging_face = f"{env.get('XDG_CACHE_HOME') or f'{user}/.cache'}/huggingface"
    folders = (f"{user}/.cache/huggingface", hugging_face, env.get("HF_HOME", ""))
    for folder in dict.fromkeys(filter(os.path.isabs, folders)):
        yield from (f"{folder}/token", f"{folder}/stored_tokens")
    if os.path.isabs(cargo := env.get("CARGO_HOME", "")):
        yield from (f"{cargo}/credentials", f"{cargo}/credentials.toml")
    # With the keys in it, a build would be handed to the user's daemon, outside the sandbox.
    yield f"{env.get('GRADLE_USER_HOME') or f'{user}/.gradle'}/daemon"
    for variable in _NAMED_BY:
        named = env.get(variable, "").split(os.pathsep)
        yield from (path for path in named if os.path.isabs(path) and path != os.devnull)
    for folder in skill_folders(env):
        yield from (f"{folder}/{name}" for name in glob.glob("*/.env", root_dir=folder))
    for name in _MIXED:
        if SECRET_LINE.search(read_start(f"{user}/{name}").lower()):
            yield f"{user}/{name}"


def skill_folders(env: Mapping[str, str]) -> Iterator[str]:
    """Yield the skills that other agents keep beside their credentials. Cells run their scripts."""
    user = user_folder(env)
    named = (env.get("CLAUDE_CONFIG_DIR"), env.get("CODEX_HOME"))
    for folder in (f"{user}/.claude", f"{user}/.codex", f"{user}/.prime/agent", *named):
        if folder and os.path.isdir(f"{folder}/skills") and not os.path.islink(f"{folder}/skills"):
            yield os.path.realpath(f"{folder}/skills")


def read_start(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read(1 << 16) or b""
    except OSError:
        return b""
