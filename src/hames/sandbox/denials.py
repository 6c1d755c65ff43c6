"""Recognise the sandbox's refusals in a cell's output, and tell the model what they mean.

Programs report only "Permission denied". The sandbox is blamed when the line names a path that
the policy does refuse. `symptoms` has the other things that tools say.
"""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from hames.base.parsing import regex
from hames.base.paths import within
from hames.sandbox import landlock, symptoms
from hames.sandbox.paths import resolve, within_any
from hames.sandbox.policy import Policy
from hames.wire.text import encodable

_REFUSED = ("ermission denied", "peration not permitted", "ead-only file system", "EACCES")
_MISSING = ("o such file or directory",)  # how a hidden path looks in strict mode
_OFFLINE = (
    *("etwork is unreachable", "name resolution", "ould not resolve host", "EAI_AGAIN"),
    *("Name or service not known", "dns error", *symptoms.NO_SERVER),
)
_NETWORK_CALL = regex(r"connect|urlopen|socket|\bbind\b|\blisten\b|dial tcp|sendto", re.I)
_SIGNAL_CALL = regex(r"\bp?kill(pg)?\b|send_signal|\.terminate\(")
_PATH = regex(r"""'([^'\n]+)'|"([^"\n]+)"|‘([^’\n]+)’|`([^`'\n]+)[`']""")
_BARE_PATH = regex(r"""(?<![\w.~/:])(?:\.\.)?/[^\s:'"`,)]++(?!:\d)""")  # not file:line
_BEFORE_CAUSE = regex(r"(?:^|: )([^:'\"‘]+): (?:Permission denied$|Read-only file|No such f)")
_SHELL = regex(r"/[\w./-]*sh: (?:line )?\d+(?=: )")  # also after a label that a cell prints
_MOST_LINES = 20
_LONGEST_LINE = 1000


def explain_denial(policy: Policy, output: str) -> str | None:
    """Explain a refusal and what the user could allow, if the sandbox is the likely cause."""
    if policy.mode == "off":
        return None
    output = symptoms.with_causes_joined(output)
    if hidden := _hidden_path(policy, output) or symptoms.hidden_login(policy, output):
        if within_any(hidden, policy.sealed):
            return f"The sandbox keeps {hidden} from you on purpose. Do the task without it."
        if not (policy.can_ask and symptoms.misses_login(output)):
            remedy = _remedy(policy, "read", hidden)
            return f"The sandbox hides {hidden}, as it may hold secrets. {remedy}"
    if policy.can_ask and symptoms.misses_login(output):  # this way the model sees no secret
        return (
            "The sandbox hides the user's credentials. They can let you run one exact command "
            'with them: await bash(command, outside=True, reason="…")'
        )
    pathless = False
    for line in _lines(output, _REFUSED):
        paths = list(_paths(policy, line))
        if _NETWORK_CALL.search(line):  # "bash: connect: Permission denied" names no file
            paths = [path for path in paths if os.path.lexists(path) or "." in path.name]
        pathless |= not any(os.path.lexists(path) for path in paths)
        for path in paths:
            if explanation := _refused_write(policy, path):
                return explanation
    offline = _OFFLINE + (symptoms.NOBODY_LISTENS if policy.mode == "strict" else ())
    if not policy.network and (
        any(_lines(output, offline)) or (pathless and _NETWORK_CALL.search(output))
    ):
        return _closed_network(policy)
    if pathless and "not permitted" in output and _SIGNAL_CALL.search(output):
        return (
            "The sandbox lets you signal only processes that this kernel started. "
            "Ask the user to stop any other."
        )
    if "no new privileges" in output:
        return "The sandbox rules out sudo. Ask the user to run that command."
    return _disguised(policy, output)


def with_explanation(policy: Policy | None, output: str) -> str:
    """Add a note to a failed command's output, if the sandbox is the likely cause."""
    note = policy and explain_denial(policy, output)
    return f"{output}\n[{note}]" if note else output


def _disguised(policy: Policy, output: str) -> str | None:
    for line in _lines(output, symptoms.CANNOT_WRITE):
        for path in () if "cross-device" in line else _paths(policy, line):
            if explanation := _refused_write(policy, path):
                return explanation
    for line in _lines(output, _MISSING) if policy.mode == "strict" else ():
        for path in _paths(policy, line):
            is_shown = within_any(path, (*policy.readable, *policy.writable))
            is_temporary = within_any(path, ("/tmp", "/var/tmp"))
            if is_temporary and not is_shown and os.path.lexists(path):
                return f"The sandbox has its own /tmp, without {path}. allow_read would show it."
    return symptoms.possible_cause(policy, output, list(_lines(output, _REFUSED)))


def is_attempt(policy: Policy, output: str) -> bool:
    """Whether a refusal in `output` concerns a hidden path, hames's own state included."""
    return policy.mode != "off" and _hidden_path(policy, output) is not None


def _hidden_path(policy: Policy, output: str) -> Path | None:
    signs = _REFUSED + (_MISSING if policy.mode == "strict" else ())
    for line in _lines(output, signs):
        for path in _paths(policy, line):
            missing = _MISSING[0] in line and not os.path.lexists(path)
            if not policy.can_read(path) and not missing:
                return path
    return None


def _refused_write(policy: Policy, path: Path) -> str | None:
    if within_any(path, ("/proc", "/sys", "/dev")):
        return None
    existing = next(place for place in (path, *path.parents) if os.path.exists(place))
    if existing == Path("/") and len(path.parts) > 2:
        return None  # part of a URL, most likely
    if not os.access(existing, os.W_OK):
        return None  # refused outside the sandbox too
    if os.path.exists(path) and path.is_socket() and policy.mode != "strict":
        if within_any(path, policy.writable):
            return None
        remedy = _remedy(policy, "write", path)
        return f"The sandbox refused a connection to the socket {path}. {remedy}"
    if policy.can_write(path):
        split = policy.mode != "strict" and landlock.abi() and not os.path.lexists(path)
        if split and str(existing) in landlock.ancestors_of(policy.hidden):
            return (
                f"The sandbox cannot let you create {path}, because {existing} also holds a hidden "
                "path. Use an existing subfolder or $TMPDIR, or ask the user for --sandbox strict."
            )
        return None
    if within_any(path, policy.sealed) and not within(path, policy.workspace):
        return f"{path} is hames's own, and read-only to you. Write in the workspace or $TMPDIR."
    if policy.read_only_reason:
        return f"The sandbox refused to write {path}. {policy.read_only_reason}"
    if not policy.can_write(policy.workspace):
        return (
            f"The sandbox refused to write {path}: this session is read-only. Use $TMPDIR for "
            "scratch files. To change the workspace it must be started otherwise: by the user "
            'with --sandbox workspace, or as a child with workspace="shared".'
        )
    folder = existing if existing.is_dir() else existing.parent
    return (
        f"The sandbox refused to write {path}: only the workspace and $TMPDIR are writable. "
        + _remedy(policy, "write", folder)
    )


def _closed_network(policy: Policy) -> str:
    ports = f", but for port {', '.join(map(str, policy.ports))}" if policy.ports else ""
    if not policy.proxy:
        ask = 'ask the user: await permit(host="NAME", reason="…"). Or ' if policy.can_ask else ""
        return (
            f"The sandbox has the network turned off{ports}. If the task needs it, {ask}the user "
            "can restart without --no-network, or with --allow-host NAME or --allow-port PORT."
        )
    said = f"The sandbox lets programs connect only through the proxy in $HTTPS_PROXY{ports}."
    if policy.has_own_network:
        said += " Its loopback is its own: a gate, or the user, has another."
    else:
        said += " That holds for your own servers too."
    local = 'await permit(host="localhost:PORT", reason="…") opens'
    local = local if policy.can_ask else "--allow-host localhost:PORT opens"
    return (
        f"{said} For a program that ignores the proxy, {local} a port of this machine, and the "
        "user can restart with --allow-port PORT for one of any host."
    )


def _remedy(policy: Policy, kind: str, path: Path) -> str:
    if policy.can_ask:
        return f'If the task needs it, ask the user: await permit({kind}={str(path)!r}, reason="…")'
    flag = "--allow-write " if kind == "write" else "--set allow_read="
    return (
        "Nobody is here to answer permit(). If the task needs it, the user can restart with "
        f"{flag}{shlex.quote(str(path))}."
    )


def _lines(output: str, signs: tuple[str, ...]) -> Iterator[str]:
    """Yield the last few lines with each sign.

    Ordinary output costs one substring search a sign.
    """
    for sign in filter(output.__contains__, signs):
        end = len(output)
        for _ in range(_MOST_LINES):
            if (at := output.rfind(sign, 0, end)) < 0:
                break
            floor = max(at - _LONGEST_LINE, 0)
            end = max(output.rfind("\n", floor, at) + 1, floor)
            yield encodable(output[end : at + _LONGEST_LINE].partition("\n")[0].rstrip())


def _paths(policy: Policy, line: str) -> Iterator[Path]:
    """Yield the paths that an error names, last first, except the program that reports it."""
    program, colon, message = line.partition(": ")
    if not colon or " " in program.strip() or not os.path.isfile(program.strip()):
        message = line
    message = _SHELL.sub("", message)
    names = [match[match.lastindex or 0] for match in _PATH.finditer(message)]
    names += _BARE_PATH.findall(_PATH.sub("", message))
    names += [name for name in _BEFORE_CAUSE.findall(message) if " /" not in name]
    for name in reversed(names):
        if "//" in name or "\0" in name or len(name) > 1000:
            continue
        path = resolve(policy.workspace / name.removesuffix("."))
        if path and all(len(os.fsencode(part)) < 256 for part in path.parts):
            yield path
