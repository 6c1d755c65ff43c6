"""One live kernel, as the host sees it. Nothing that it sends is trusted or executed."""

import asyncio
import contextlib
import signal
import socket
import time
from typing import Any, Literal

import msgspec

from hames.config import HamesError, Redactor, Settings
from hames.kernel.clock import CellClock, OpenRequests
from hames.kernel.launcher import Launcher, Process
from hames.kernel.output import Capture
from hames.kernel.starting import CAN_FORK
from hames.kernel.throttle import RequestThrottle
from hames.sandbox import Policy
from hames.sandbox.widening import additions
from hames.wire.messages import Ran, Restored, Setup, Variable
from hames.wire.peer import Closed, Handler, Peer, RemoteError

_LOST = (Closed, RemoteError, TimeoutError, msgspec.ValidationError)


class KernelError(HamesError):
    """A kernel could not start."""


class Outcome(msgspec.Struct):
    status: Literal["ok", "error", "timeout", "interrupted", "died"]
    notes: list[str] = []
    memory: int = 0


class Kernel:
    restored: Restored

    def __init__(self, launcher: Launcher, settings: Settings, handler: Handler) -> None:
        self._launcher, self._settings, self._handler = launcher, settings, handler
        self.peer = Peer(self._serve)
        self._process: Process
        self._watching: asyncio.Task[None]
        self._forked = False
        self._started = time.time()
        self._requests = OpenRequests()
        self._throttle = RequestThrottle()

    @classmethod
    async def start(
        cls,
        launcher: Launcher,
        settings: Settings,
        policy: Policy,
        setup: Setup,
        handler: Handler,
        *,
        restore: bool = True,
    ) -> "Kernel":
        self = cls(launcher, settings, handler)
        argv = None
        if settings.kernel_command:
            python = settings.kernel_python or "python3"
            argv = [*settings.kernel_command, python, "-I", "-m", "hames.guest"]
        self._forked = argv is None and policy.mode != "strict"
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as undo:
            undo.enter_context(ours)
            self._process = launcher.launch(
                policy,
                argv,
                setup.env,
                channel=theirs,
                memory=settings.kernel_memory,
                # A wrapper may start the kernel elsewhere, where no filter sees its writes.
                role="user" if settings.kernel_command else "agent",
            )
            undo.pop_all()
        start_output = Capture(2000, Redactor())
        self._process.output.begin(start_output)
        self._process.exited.add_done_callback(lambda _: self._close_peer())
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: self.peer, sock=ours)
            async with asyncio.timeout(max(settings.cell_timeout, 120)):
                reply = await self.peer.call("setup", setup=setup, restore=restore)
            self.restored = msgspec.convert(reply, Restored)
        except BaseException as error:
            await self.kill()
            if not isinstance(error, _LOST):
                raise
            cause = start_output.text().strip() or str(error) or await self.exit_reason()
            raise KernelError(f"The kernel did not start: {cause}") from None
        self._process.output.end()
        return self

    @property
    def alive(self) -> bool:
        return not self.peer.closed.is_set()

    @property
    def pid(self) -> int:
        return self._process.pid

    def begin(self, code: str, cell: int) -> asyncio.Future[Any]:
        """Send a cell. Pass the reply to `finish` before awaiting anything else."""
        return self.peer.begin("run", code=code, cell=cell)

    async def finish(
        self, reply: asyncio.Future[Any], capture: Capture, stop: asyncio.Future[None] | None = None
    ) -> Outcome:
        """Let a cell run until it ends, its time is up or `stop` is done."""
        cut = None

        async def cut_short() -> None:
            nonlocal cut
            if cut := await self._watch(reply, stop):
                await self._interrupt(reply, "user" if cut == "interrupted" else cut)

        self._process.output.begin(capture)
        self._watching = asyncio.create_task(cut_short())  # it ends with the reply
        try:
            ran = msgspec.convert(await reply, Ran)
            if self._requests.count and not cut:
                await self._throttle.enter()  # what the cell reported comes before its end
        except _LOST:
            await self.kill()
            why = "it ignored the interrupt" if cut else await self.exit_reason()
            return Outcome(cut or "died", [f"The kernel died: {why}."])
        finally:
            self._process.output.end()
        return Outcome(cut or ("ok" if ran.ok else "error"), ran.notes, ran.memory)

    async def _watch(
        self, reply: asyncio.Future[Any], stop: asyncio.Future[None] | None
    ) -> Literal["interrupted", "timeout"] | None:
        """Wait for the reply, or for a reason to cut the cell short."""
        clock = CellClock(self._settings.cell_timeout, self._requests, self.peer)
        try:
            while not reply.done():
                if stop and stop.done():
                    return "interrupted"
                if (pause := clock.advance()) is None:
                    return "timeout"
                waits = [reply, stop] if stop else [reply]
                await asyncio.wait(waits, timeout=pause, return_when="FIRST_COMPLETED")
        finally:
            clock.close()
        return None

    async def ask(self, op: str, timeout: float = 10, **args: Any) -> Any:
        """Make a request between cells. Return None if the kernel is dead or too busy to answer."""
        try:
            async with asyncio.timeout(timeout):
                return await self.peer.call(op, **args)
        except _LOST:
            return None

    async def widen(self, first: Policy, wanted: Policy) -> bool:
        """Let a kernel that started under `first` do what `wanted` allows, and no more.

        Returns False if that cannot be done, and then leaves it with `first`.
        """
        extra = additions(first, wanted, since=self._started)
        if extra and (extra.writes or extra.reads):
            if self._forked and CAN_FORK:
                await self.ask("add_filter", reads=bool(extra.reads))
                if await self._launcher.widen(self._process, wanted, extra, first.writable):
                    return True
            extra = None
        self._launcher.narrow(self._process)
        return extra is not None

    async def variables(self) -> list[Variable] | None:
        try:
            return msgspec.convert(await self.ask("variables"), list[Variable])
        except msgspec.ValidationError:
            return None

    async def close(self) -> None:
        """Save the variables, then end the kernel and all that it started."""
        try:
            await self.ask("save", timeout=self._settings.cell_timeout)
        finally:
            await self.kill()

    async def kill(self) -> None:
        try:
            await self._process.kill()
        finally:
            self._process.output.end()
            self._process.output.close()
            self._close_peer()

    async def exit_reason(self) -> str:
        code = await self._process.kill()
        if code >= 0:
            return f"it exited with code {code}"
        name = signal.strsignal(-code) or f"signal {-code}"
        return "it was killed, perhaps for lack of memory" if -code == signal.SIGKILL else name

    def _close_peer(self) -> None:
        with contextlib.suppress(AttributeError):  # never connected
            self.peer.close()

    async def _interrupt(self, reply: asyncio.Future[Any], reason: str) -> None:
        """Interrupt a cell: by message, then by signal, then by killing.

        The signal reaches C code that blocks the reader thread.
        """
        for attempt in range(3):
            self.peer.notify("interrupt", reason=reason)
            if attempt and self._forked:
                self._process.signal(signal.SIGINT)
            await asyncio.wait([reply], timeout=self._settings.interrupt_grace / 3)
            if reply.done():
                return
        await self.kill()

    async def _serve(self, op: str, args: dict[str, Any]) -> Any:
        with self._requests:
            await self._throttle.enter()
            return await self._handler(op, args)
