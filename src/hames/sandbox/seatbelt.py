"""macOS: a profile for sandbox-exec. It has not been run on a Mac.

Codex's profile, which has, denies all that it does not name. This one allows what it does not name,
so that browsers, the GPU and file watchers work, and names the ways out.
"""

from pathlib import Path

from hames.sandbox.policy import Policy

PROGRAM = "/usr/bin/sandbox-exec"

# Of the rules that match, the last one wins. Only a terminal that the sandbox opened carries the
# pty extension. The two fcntl commands change a file through a read-only descriptor. kern.procargs
# gives another process's environment, and so the host's keys.
_BASE = """(version 1)
(allow default)
(deny file-write*)
(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|dtracehelper|fd/[0-9]+)$"))
(deny file-read-data (regex #"^/dev/ttys[0-9]+$"))
(allow file-read-data file-write*
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(deny system-fcntl (fcntl-command 80 110))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny signal process-info*)
(allow signal process-info* (target same-sandbox))
(deny appleevent-send lsopen job-creation user-preference-write)
(deny mach-lookup (global-name "com.apple.pasteboard.1"))
(deny mach-lookup (global-name "com.apple.SecurityServer"))
(deny network-outbound (remote unix-socket))"""
# The system checks certificates through this service. It also answers for the keychain, which asks
# the user unless the calling program is one that may read the item.
_TLS = '(allow mach-lookup (global-name "com.apple.SecurityServer"))'
_DNS = (
    '(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))'
)


def prefix(policy: Policy) -> tuple[str, ...]:
    """Return the command prefix.

    Paths are parameters, so no file name is parsed as profile text.
    """
    rules: list[tuple[Path, str]] = [
        *((path, "(deny file-read-data file-write* {})") for path in policy.hidden),
        *((path, "(allow file-read-data {})") for path in policy.readable),
        *((path, "(allow file-read-data file-write* {})") for path in policy.temp),
        *((path, "(allow file-read-data file-write* {})") for path in policy.writable),
        *((path, "(allow network-outbound (remote unix-socket {}))") for path in policy.writable),
    ]
    rules.sort(key=lambda rule: len(rule[0].parts))
    lines = [
        _BASE,
        *(rule.format(f'(subpath (param "P{n}"))') for n, (_, rule) in enumerate(rules)),
    ]
    # A cell must not carry a hidden path away from its name.
    ways = sorted({way for path in policy.hidden for way in path.parents if policy.can_write(way)})
    lines += [f'(deny file-write-unlink (literal (param "W{n}")))' for n in range(len(ways))]
    if policy.network:
        lines += [_DNS, _TLS]
    else:
        lines += ["(deny network-outbound (remote ip))", "(deny network-inbound (local ip))"]
        for port in policy.ports:
            lines.append(f'(allow network-outbound (remote ip "*:{port}"))')
            lines.append(f'(allow network-inbound (local ip "*:{port}"))')
        if policy.proxy:
            lines += [_TLS, '(allow network-inbound (local ip "localhost:*"))']
            for port in (policy.proxy.port, *policy.proxy.local_ports):
                lines.append(f'(allow network-outbound (remote ip "localhost:{port}"))')
    values = [f"-DP{n}={path}" for n, (path, _) in enumerate(rules)]
    values += [f"-DW{n}={path}" for n, path in enumerate(ways)]
    return (PROGRAM, "-p", "\n".join(lines), *values, "--")
