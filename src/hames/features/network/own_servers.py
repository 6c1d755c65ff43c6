"""Tell a server that the agent started on loopback from the user's own services.

No sandbox but a network namespace can, so elsewhere the agent's are reached through the proxy.
"""

import asyncio
import contextlib
from collections.abc import Iterator

import psutil

from hames.features.network.refusals import NobodyListens
from hames.kernel import Launcher

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class OwnServers:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._last: dict[int, psutil.Process] = {}  # by port
        self._searching = asyncio.Lock()

    async def address(self, port: int) -> str | None:
        """Where a sandboxed process listens on this port. None if another program may.

        Raises NobodyListens.
        """
        async with self._searching:
            last = self._last.get(port)
            if last and (address := await asyncio.to_thread(_listening_at, last, port)):
                return address
            self._last.pop(port, None)
            listeners = await asyncio.to_thread(_listeners, port)
            if listeners == set():
                raise NobodyListens
            own = await self._launcher.sandboxed_pids()
            for process in _processes(own & listeners if listeners else own):
                if address := await asyncio.to_thread(_listening_at, process, port):
                    self._last[port] = process
                    return address
        return None


def _listeners(port: int) -> set[int | None] | None:
    """The processes that listen on a port. None where the system does not say, as on macOS."""
    try:
        sockets = psutil.net_connections("tcp")
    except (psutil.Error, OSError):
        return None
    listening = (each for each in sockets if each.status == psutil.CONN_LISTEN)
    return {each.pid for each in listening if each.laddr and each.laddr.port == port}


def _processes(pids: set[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            yield psutil.Process(pid)


def _listening_at(process: psutil.Process, port: int) -> str | None:
    with contextlib.suppress(psutil.Error, OSError):
        for each in process.net_connections("tcp") if process.is_running() else ():
            if each.status == psutil.CONN_LISTEN and each.laddr.port == port:
                address = _WILDCARDS.get(each.laddr.ip, each.laddr.ip)
                if address in _WILDCARDS.values():
                    return address
    return None
