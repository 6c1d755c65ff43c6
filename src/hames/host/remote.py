"""The client's end of a host's socket. It reconnects by itself, and misses no stored event."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from hames.agent import Listener, Opening
from hames.agent.operations import Trait
from hames.config import HamesError, Home, UsageError
from hames.host import spawn
from hames.host.discovery import (
    KEEPER,
    PROTOCOL,
    Connection,
    Registration,
    ask,
    belongs_in_background,
    dial,
    no_answer_error,
    registration_of,
    will_restart,
)
from hames.host.registry import built_in
from hames.host.server import version_error
from hames.journal import Busy, Delta, Event, new_id
from hames.journal import events as e
from hames.journal.catalog import is_open, wake_record_of
from hames.journal.reading import parse
from hames.version import __version__
from hames.wire.peer import Closed, RemoteError

_TIMEOUT = 60.0  # for a host that is there, but opening, closing or stuck
_REPAIR_TIMEOUT = 5.0  # for a tree that is open, but has no registration
_OPEN_TIMEOUT = 20.0  # for such a tree that belongs in the background
_TRIES = 8
_decode = msgspec.json.Decoder(Event | Delta).decode


def local_error(error: RemoteError) -> HamesError:
    return (UsageError if error.kind == "UsageError" else HamesError)(error)


class Remote:
    """A host's client. Without `env` it never starts one. `cursors` are lines to replay from."""

    registration: Registration

    def __init__(
        self,
        home: Home,
        root: str,
        env: Mapping[str, str] | None,
        listener: Listener | None = None,
        cursors: Mapping[str, int] | None = None,
    ) -> None:
        self.home = home
        self.root = root
        self._env = env and dict(env)
        self.listeners = [listener] if listener else []
        self.cursors = None if cursors is None else dict(cursors)
        self.gone = ""  # why there is no host, once none is expected
        self.ended = asyncio.Event()  # set while that is so
        self._connection: Connection | None = None
        self._partial = bytearray()
        self._lock = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None
        self._closed = False
        self._focus: list[str] | None = None
        self._reopening = Opening(resume=root)
        self._operations = built_in().operations

    async def open(self, opening: Opening | None) -> bool:
        """Join the tree's host, or else start one with `opening`. True if it started one."""
        if opening:
            self._reopening = Opening(resume=self.root, needs_model=opening.needs_model)
        started = await self._connect_or_start(opening)
        if self._connection:
            self._watcher = asyncio.create_task(self._watch())
        return started

    @property
    def connected(self) -> bool:
        return bool(self._connection and not self._connection.closed.is_set())

    def focus(self, *sessions: str) -> None:
        """From now on, get the live text of these sessions only. Stored events all still come."""
        self._focus = list(sessions)
        if self._connection:
            self._connection.notify("focus", sessions=self._focus)

    async def call(self, session: str, op: str, args: dict[str, Any]) -> Any:
        id = new_id()
        asked = ""  # the token of the host that was last asked
        tries = 0
        if self._operations.has(op, Trait.HAS_ID):
            args = args | {"id": args.get("id") or id}
        while True:
            connection = await self._ready(
                start=self._operations.has(op, Trait.STARTS_HOST) and not asked
            )
            tries += op != "wait"
            restarted = asked not in ("", self.registration.token)
            if tries > _TRIES or (restarted and not self._operations.has(op, Trait.REPEATABLE)):
                raise HamesError(
                    f"The host ended during `{op}`, so whether that took effect is unknown. "
                    "Check before you repeat it."
                )
            asked = self.registration.token
            try:
                return await connection.call("command", id=id, session=session, op=op, args=args)
            except Closed:
                continue
            except RemoteError as error:
                raise local_error(error) from None
            except (ValueError, OverflowError) as error:
                raise UsageError(f"This cannot be sent to the host: {error}") from None

    async def start_host(self) -> None:
        """Start a host that was shut down, or has failed. Its work stays as it is."""
        await self._ready(start=True)

    async def close(self) -> None:
        self._closed = True
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        if self._connection:
            self._connection.close()

    async def _ready(self, *, start: bool) -> Connection:
        async with self._lock:
            if self._closed:
                raise HamesError("This client is closed.")
            if not self.connected and not self.gone:
                await self._recover()
            if not self.connected and start and self._env is not None:
                await self._connect_or_start(self._reopening)
            if not (self._connection and (self.connected or await self._dial())):
                raise HamesError(self.gone)
            return self._connection

    async def _watch(self) -> None:
        while self._connection:
            await self._connection.closed.wait()
            try:
                await self._ready(start=False)
            except HamesError:
                await asyncio.sleep(1)  # someone else may start it again

    async def _recover(self) -> None:
        """Reconnect after a crash. The keeper restarts a tree that has a wake record."""
        deadline = time.monotonic() + _TIMEOUT
        try:
            while not await self._dial():
                wake_record = wake_record_of(self.home, self.root)
                if wake_record and not wake_record.valid and not is_open(self.home, self.root):
                    raise HamesError(wake_record.why or f"The host of {self.root} was shut down.")
                if not will_restart(self.home, self.root) or time.monotonic() > deadline:
                    ours = self._env is not None and self.registration.kind == "background"
                    await self._connect_or_start(self._reopening if ours else None)
                    if not self.connected:
                        raise HamesError(f"The host of session {self.root} has ended.")
                    return
                await asyncio.sleep(0.05)
        except HamesError as error:
            self._end(str(error))

    async def _connect_or_start(self, opening: Opening | None) -> bool:
        began = seen = time.monotonic()
        started = False
        woken = False
        deaths = 0
        while not await self._dial():
            now = time.monotonic()
            if registration_of(self.home, self.root):
                seen = now
            if is_open(self.home, self.root):
                limit = _OPEN_TIMEOUT if wake_record_of(self.home, self.root) else _REPAIR_TIMEOUT
                if now - seen > limit:
                    raise Busy(
                        f"Session {self.root} is open in a program that takes no clients. Wait "
                        f"for it to end, or work on a copy with --fork {self.root}."
                    )
            elif not opening:
                break
            elif not woken and belongs_in_background(self.home, self.root):
                await ask(self.home, KEEPER, "wake", _TIMEOUT / 2, root=self.root)
                woken = True
                continue
            else:
                try:
                    await self._start(opening)
                    started = True
                    opening = self._reopening
                    continue
                except spawn.Died:
                    if (deaths := deaths + 1) > 2 or not opening.resume:
                        raise
                except Busy:  # another host has only just opened it
                    seen = time.monotonic()
            if now - began > _TIMEOUT:
                raise no_answer_error(self.root)
            await asyncio.sleep(0.05)
        return started

    async def _start(self, opening: Opening) -> None:
        spec = spawn.launch_spec_for(self._env or {})
        report = await spawn.start_host(self.home, self.root, spec, msgspec.to_builtins(opening))
        if self.cursors is None:
            self.cursors = report["cursors"]
            for session, line in report["events"]:
                self._publish(session, _decode(line))

    async def _dial(self) -> bool:
        if not (found := await dial(self.home, self.root, self._on_message)):
            return False
        connection, registration = found
        self._partial.clear()
        with contextlib.ExitStack() as undo:
            undo.callback(connection.close)
            if registration.protocol != PROTOCOL:
                raise version_error(
                    self.root, (registration.hames, registration.protocol), (__version__, PROTOCOL)
                )
            hello = {"token": registration.token, "protocol": PROTOCOL, "hames": __version__}
            try:
                async with asyncio.timeout(_TIMEOUT / 2):
                    ends = await connection.call("hello", cursors=self.cursors, **hello)
            except TimeoutError:
                raise no_answer_error(self.root) from None
            except (Closed, RemoteError):  # it has just been replaced
                return False
            undo.pop_all()
        known = ends if self.cursors is None else self.cursors
        self.cursors = {id: min(cursor, ends.get(id, cursor)) for id, cursor in known.items()}
        self._connection = connection
        self.registration = registration
        self.gone = ""
        self.ended.clear()
        if self._focus is not None:
            self.focus(*self._focus)
        return True

    async def _on_message(self, op: str, args: dict[str, Any]) -> None:
        if op == "bye":
            self._end(args["text"])
        elif op == "passing":
            self._publish(args["session"], _decode(args["data"]))
        elif op == "lines":
            self._partial += args["data"]
            if b"\n" in args["data"]:
                *whole, self._partial = self._partial.split(b"\n")
                for seq, line in enumerate(whole, args["seq"]):
                    if self.cursors is not None:
                        self.cursors[args["session"]] = seq + 1
                    if self.listeners and (event := parse(bytes(line), seq)):
                        self._publish(args["session"], event)

    def _end(self, why: str) -> None:
        self.gone = why
        self.ended.set()
        self._publish(self.root, e.Notice(why, "host"))

    def _publish(self, session: str, event: Event | Delta) -> None:
        for listener in list(self.listeners):
            try:
                listener(session, event)
            except Exception as error:  # the other listeners, and the rest of the batch, go on
                asyncio.get_running_loop().call_exception_handler(
                    {"message": "A listener failed", "exception": error}
                )
