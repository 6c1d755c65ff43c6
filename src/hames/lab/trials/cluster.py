"""Workers as actors on a Ray cluster. Each node needs hames, and its own keys."""

import asyncio
import contextlib
import logging
import os
import re
import socket
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import msgspec

from hames.config import HamesError, UsageError
from hames.lab.identity import code_hash
from hames.lab.trials.order import Finished, OnSpend, Order
from hames.models import Usage

_SURVEY_EVERY = 5.0
_GRACE = 20.0


class _Actor:
    """The side on a node. It streams what a trial spends, then its result."""

    def __init__(self) -> None:
        self._worker: Any = None
        self._running: set[asyncio.Task[Finished]] = set()

    async def run(self, packed: bytes, code: str, node: str) -> AsyncIterator[bytes]:
        from hames.lab.trials.worker import Worker

        order, pack = msgspec.msgpack.decode(packed, type=Order), msgspec.msgpack.encode
        if code != code_hash():
            problem = f"Node {node} has another build of hames. Install the same one everywhere."
            yield pack((None, Finished(order.failed("machine", problem).trial, fatal=True)))
            return
        self._worker = self._worker or Worker(os.environ, node)
        spent: asyncio.Queue[Usage | None] = asyncio.Queue()
        self._running.add(task := asyncio.create_task(self._worker.run(order, spent.put_nowait)))
        task.add_done_callback(lambda _: spent.put_nowait(None))
        task.add_done_callback(self._running.discard)
        while usage := await spent.get():
            yield pack((usage, None))
        yield pack((None, task.result()))

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        if self._worker:
            await self._worker.close()


@dataclass
class _Seat:
    node: str
    actor: Any
    trials: int = 0


class RayPool:
    """One actor for each CPU of each node, as trials need them. Nodes may come and go."""

    def __init__(self, address: str) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        # Given no address Ray would start a cluster, and over ray:// it cannot stream.
        if not re.fullmatch(r"auto|[^/]+:\d{1,5}", address):
            raise UsageError(
                "--ray takes the address of a running cluster, as HOST:PORT or auto. "
                "Run hames on one of its nodes."
            )
        try:
            import ray
        except ImportError:
            raise UsageError(
                'Trials on Ray need the `ray` extra: run `pip install ".[ray]"` in the checkout.'
            ) from None
        try:
            host, _, port = address.rpartition(":")
            if address != "auto":  # Ray itself would keep trying for minutes
                socket.create_connection((host.strip("[]"), int(port)), _GRACE).close()
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, OverflowError, RuntimeError) as error:
            raise HamesError(f"Cannot join the Ray cluster at {address}: {error}") from None
        self._ray: Any = ray
        self._undo = contextlib.ExitStack()  # Ray prints its warnings where our result goes
        self._undo.enter_context(contextlib.redirect_stdout(sys.stderr))
        self._seats: list[_Seat] = []
        self._room: dict[str, int] = {}
        self._surveyed = -_SURVEY_EVERY
        self._survey()

    @property
    def cpus(self) -> int:
        return sum(self._room.values())

    async def run(self, order: Order, on_spend: OnSpend) -> Finished:
        if not (seat := self._choose()):
            return order.failed("machine", "No node of the Ray cluster with a CPU is alive.")
        seat.trials += 1
        packed, kind = msgspec.msgpack.encode(order), tuple[Usage | None, Finished | None]
        try:
            async for reference in seat.actor.run.remote(packed, code_hash(), seat.node[:12]):
                usage, finished = msgspec.msgpack.decode(await reference, type=kind)
                if finished:
                    return finished
                on_spend(usage or Usage())
            cause = "it sent no result"
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
        finally:
            seat.trials -= 1
        if seat in self._seats:
            self._seats.remove(seat)
            self._surveyed = -_SURVEY_EVERY
        return order.failed("machine", f"The worker on node {seat.node[:12]} was lost: {cause}")

    async def close(self) -> None:
        closing = (seat.actor.close.remote() for seat in self._seats)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), _GRACE)
        self._ray.shutdown()  # which ends the actors
        self._undo.close()

    def _survey(self) -> None:
        if time.monotonic() - self._surveyed >= _SURVEY_EVERY:
            nodes = (node for node in self._ray.nodes() if node["Alive"])
            self._room = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in nodes}
            self._surveyed = time.monotonic()

    def _choose(self) -> _Seat | None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._survey()
        seats = [seat for seat in self._seats if seat.node in self._room]
        taken = {node: sum(seat.node == node for seat in seats) for node in self._room}
        free = [node for node, cpus in self._room.items() if taken[node] < cpus]
        idlest = min(seats, key=lambda seat: seat.trials, default=None)
        if not free or (idlest and not idlest.trials):
            return idlest
        node = min(free, key=taken.__getitem__)
        # It reserves no CPU: trials mostly wait for a model, and must not wait for a reservation.
        options = {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
        actor = self._ray.remote(_Actor).options(num_cpus=0, **options).remote()
        self._seats.append(seat := _Seat(node, actor))
        return seat
