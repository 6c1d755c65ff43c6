"""Refusals of the sandbox that tools report as something else."""

import os
from pathlib import Path

from hames.base.parsing import regex
from hames.sandbox import landlock
from hames.sandbox.policy import Policy

# A line with one of these is about a write. The sandbox is blamed if it refuses that line's path.
CANNOT_WRITE = (
    *("not writable", "not writeable", "NotWritable", "write permission", "AccessDenied"),
    *("EROFS", "EPERM", "ould not create", "ailed to create", "nable to create"),
    *("annot create", "ailed to write", "nable to write", "ould not write", "annot write"),
)
# How tools say that they could not reach a server.
NO_SERVER = (
    *("UnknownHostException", "ENOTFOUND", "ENETUNREACH", "no such host", "nodename nor servname"),
    *("ailed to connect", "ouldn't connect to", "attempts to connect", "error sending request"),
    *("ould not transfer artifact", "ould not GET", "CondaHTTPError", "Download error"),
    *("trouble with your network", "Failed to download", "failed to download"),
)
NOBODY_LISTENS = ("onnection refused", "ECONNREFUSED")  # on the loopback of strict mode

# What a tool says when it finds no login, and the ends of the paths at which it looks.
_NO_LOGIN = {
    ("Permission denied (publickey", "Host key verification failed"): ("/.ssh",),
    ("could not read Username",): ("/.git-credentials", "/git/credentials", "/.netrc", "/gh"),
    ("E401", "ENEEDAUTH", "ERR_PNPM_FETCH_401"): ("/.npmrc",),
    ("Unable to locate credentials", "The config profile"): ("/.aws",),
    ("gh auth login",): ("/gh",),
    ("GatedRepoError", "gated repo", "LocalTokenNotFound"): ("/token",),
    ("DefaultCredentialsError",): ("/gcloud",),
    ("no token found for",): ("/credentials.toml",),
    ("Received status code 401",): ("/gradle.properties",),
    ("No secret key",): ("/.gnupg",),
}
_CONTINUED = regex(r"\n+Caused by:\n +|\n +(?=environment location: )")
_RELATIVE_REFUSAL = regex(
    r"\[Errno (?:13|30)\] [\w -]+: '([^/'][^'\n]*)'"
    r"|cannot [a-z ]+ ['‘]([^/'’][^'’\n]*)['’]: (?:Permission denied|Read-only)"
    r"|line \d+: ([^/:\s][^:\n]*): (?:Permission denied|Read-only)"
)
_ONLY_WRITABLE = "The sandbox lets you write only the workspace and $TMPDIR"


def with_causes_joined(output: str) -> str:
    """Put an error and its cause on one line, where cargo and conda use several."""
    is_split = "Caused by:\n" in output or "environment location: " in output
    return _CONTINUED.sub(": ", output) if is_split else output


def misses_login(output: str) -> bool:
    return any(sign in output for signs in _NO_LOGIN for sign in signs)


def hidden_login(policy: Policy, output: str) -> Path | None:
    """Return the hidden store of a login that a tool has missed."""
    for signs, endings in _NO_LOGIN.items():
        if any(map(output.__contains__, signs)):
            for path in policy.hidden:
                if str(path).endswith(endings) and path.exists() and not policy.can_read(path):
                    return path
    return None


def possible_cause(policy: Policy, output: str, refusals: list[str]) -> str | None:
    """Say how the sandbox may have caused an error that does not give a whole path.

    `refusals` are the lines that speak of a missing permission.
    """
    if "readonly database" in output or "unable to open database file" in output:
        return f"{_ONLY_WRITABLE}. SQLite reports that in this way for a database elsewhere."
    for match in filter(None, map(_RELATIVE_REFUSAL.search, refusals)):
        name = match[match.lastindex or 0]
        if "\0" not in name and not os.path.lexists(policy.workspace / name):
            return f"{_ONLY_WRITABLE}. If the command ran in another folder, that is the cause."
    if "Invalid cross-device link" in output:
        return (
            "The sandbox refuses a hard link to a file that you cannot write, and to move a "
            "folder of the user's in a tool cache. If that is the cause, copy instead."
        )
    if policy.mode == "strict" and "Cannot connect to the Docker daemon" in output:
        return "The sandbox hides Docker's socket, which would give a way out of it."
    if "OS call failed" in output and os.path.exists(landlock.NVIDIA) and not os.geteuid():
        return (
            "For root, the sandbox refuses a write to /proc that NVIDIA's driver needs. The user "
            "can run hames as an ordinary user."
        )
    return None
