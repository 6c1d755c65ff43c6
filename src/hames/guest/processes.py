"""Finding and ending the processes that a kernel or a gate started."""

import contextlib
import os
import signal
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

# Names the process that a descendant came from, even after it has left the session.
MARK = "HAMES_ORIGIN"

Children = Callable[[int], list[int]]


def children_lookup() -> Children:
    if os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return _listed_children
    table: dict[int, list[int]] = {}
    for pid, parent in _parents():
        table.setdefault(parent, []).append(pid)
    return lambda pid: table.get(pid, [])


def _listed_children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{task}/children") as file:
                found += map(int, file.read().split())
    return found


def _parents() -> list[tuple[int, int]]:
    if not os.path.exists("/proc/self/stat"):
        import subprocess

        listing = subprocess.run(["/bin/ps", "-axo", "pid=,ppid="], capture_output=True).stdout
        return [(int(pid), int(parent)) for pid, parent in map(bytes.split, listing.splitlines())]
    pairs = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            pairs.append((int(name), int(fields[1])))
    return pairs


def descendants(roots: Iterable[int], children: Children) -> set[int]:
    """Return `roots` and all their descendants."""
    found = set()
    todo = list(roots)
    while todo:
        if (pid := todo.pop()) not in found:
            found.add(pid)
            todo += children(pid)
    return found


def family(leader: int, reaper: int, others: Collection[int] = ()) -> set[int]:
    """Return `leader` and its descendants, including orphans that `reaper` has adopted.

    `others` are children of the reaper that are known not to be orphans.
    """
    children = children_lookup()
    adopters = [reaper] if os.path.exists("/proc/self") else [reaper, 1]  # macOS: launchd adopts
    orphans = (pid for adopter in adopters for pid in children(adopter) if pid not in others)
    return descendants([leader, *(pid for pid in orphans if _came_from(pid, leader))], children)


def _came_from(pid: int, leader: int) -> bool:
    try:
        if os.getsid(pid) == leader:
            return True
        return f"{MARK}={leader}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return False


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def halt(find: Callable[[], set[int]]) -> set[int]:
    """Suspend the processes that `find` returns until there are no new ones, so none can fork."""
    stopped: set[int] = set()
    while new := find() - stopped:
        send(new, signal.SIGSTOP)
        stopped |= new
    return stopped


def kill(find: Callable[[], set[int]]) -> None:
    send(halt(find), signal.SIGKILL)
