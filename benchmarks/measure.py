"""What the benchmarks share: Markdown tables, the machine's description, memory and processes."""

import contextlib
import ctypes
import fcntl
import os
import platform
import socket
import statistics
import struct
import sys
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for the scripted server

MB = 1e6
_SET_CHILD_SUBREAPER = 36
_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000  # flags of unshare
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


class Failed(Exception):
    """A run did not do the work that was to be measured, so it gives no figure."""


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n", flush=True)


def progress(text):
    print(text, file=sys.stderr, flush=True)


def figure(value, unit=""):
    """Three significant digits, and no exponent."""
    if value is None:
        return "–"
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{digits}f}{unit if unit in '×%' else ' ' + unit}"


def verdict(met):
    return "met" if met else "**missed**"


def percentile(values, share):
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def medians(runs):
    """Of each measure, over dicts that hold one run's figures each."""
    names = dict.fromkeys(name for run in runs for name in run)
    return {name: statistics.median(run[name] for run in runs if name in run) for name in names}


def machine():
    from hames.version import __version__

    processor = platform.machine()
    with contextlib.suppress(OSError, IndexError):
        names = Path("/proc/cpuinfo").read_text().split("model name")
        processor = names[1].partition("\n")[0].strip(":\t ")
    return (
        f"hames {__version__}, Python {platform.python_version()}, {platform.system()} "
        f"{platform.release().partition('-')[0]}, {os.cpu_count()} cores ({processor}), "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB. "
        f"Load average at the start: {os.getloadavg()[0]:.1f}."
    )


def adopt_orphans():
    """A daemon that detaches then stays our descendant, so it is counted, and ended."""
    if sys.platform != "linux":
        sys.exit("These benchmarks read memory as PSS, which only Linux reports.")
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def leave_network():
    """Move into a network namespace that has only loopback. Call it before any thread starts."""
    user, group = os.geteuid(), os.getegid()
    libc = ctypes.CDLL(None, use_errno=True)
    try:
        if libc.unshare(_NEW_NETWORK):
            if libc.unshare(_NEW_USER | _NEW_NETWORK):
                raise OSError(os.strerror(ctypes.get_errno()))
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    except OSError as error:
        raise Failed(
            f"Peers run in a network namespace, and none could be made: {error}. "
            "Run this as root, or allow unprivileged user namespaces."
        ) from None


def descendants():
    return psutil.Process().children(recursive=True)


def memory(kind="Pss"):
    """PSS of all that this process started, in MB: a page shared by n processes counts 1/n.

    `Pss_Anon` leaves out mapped files, such as a program's code, which the system can drop.
    """
    total = 0
    for process in descendants():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            total += sum(int(line.split()[1]) for line in lines if line.startswith(f"{kind}:"))
    return total * 1024 / MB


def peak_memory(pid):
    """The most that one process has had resident, in MB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / MB


def end_descendants():
    while left := descendants():
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(left, timeout=1)
