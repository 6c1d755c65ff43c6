"""Finding and ending the processes that a kernel or a gate started."""

import contextlib
import os
import signal
from collections.abc import Callable, Collection, Iterable

# Names the process that a descendant came from, even after it has left the session.
MARK = "HAMES_ORIGIN"

HAS_PROC = os.path.exists("/proc/self")

Children = Callable[[int], list[int]]


def children_lookup() -> Children:
    """Linux lists a process's children. psutil reads every process, which a swarm cannot afford."""
    if os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return _listed_children
    import psutil

    table: dict[int, list[int]] = {}
    with contextlib.suppress(OSError):  # no process table: `kill` still reaches process groups
        for process in psutil.process_iter(["ppid"]):
            table.setdefault(process.info["ppid"], []).append(process.pid)
    return lambda pid: table.get(pid, [])


def _listed_children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{task}/children") as file:
                found += map(int, file.read().split())
    return found


def descendants(roots: Iterable[int], children: Children) -> set[int]:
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
    adopters = [reaper] if HAS_PROC else [reaper, 1]  # macOS: launchd adopts
    orphans = (pid for adopter in adopters for pid in children(adopter) if pid not in others)
    return descendants([leader, *(pid for pid in orphans if _came_from(pid, leader))], children)


def _came_from(pid: int, leader: int) -> bool:
    with contextlib.suppress(OSError):
        if os.getsid(pid) == leader:
            return True
        import psutil

        with contextlib.suppress(psutil.Error):
            return psutil.Process(pid).environ().get(MARK) == str(leader)
    return False


def is_running(pid: int) -> bool:
    """False too for a process that has ended and is not yet reaped."""
    import psutil

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except (psutil.Error, OSError):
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
    found = halt(find)
    send([-pid for pid in found if pid > 1], signal.SIGKILL)  # the groups that they lead
    send(found, signal.SIGKILL)
