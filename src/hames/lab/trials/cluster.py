"""Workers as actors on a Ray cluster. Each node needs hames, and its own keys."""

import asyncio
import contextlib
import itertools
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
from hames.lab.trials.spec import Finished, OnSpend, TrialSpec
from hames.models import Usage

_REFRESH_SECONDS = 5.0
_GRACE = 20.0


class _Actor:
    """The worker on a node. It streams what a trial spends, then its result."""

    def __init__(self) -> None:
        self._worker: Any = None
        self._running: dict[int, asyncio.Task[Finished]] = {}

    async def run(self, number: int, packed: bytes, code: str, node: str) -> AsyncIterator[bytes]:
        from hames.lab.trials.worker import Worker

        spec = msgspec.msgpack.decode(packed, type=TrialSpec)
        pack = msgspec.msgpack.encode
        if code != code_hash():
            problem = f"Node {node} has another build of hames. Install the same one everywhere."
            yield pack((None, Finished(spec.failed("machine", problem).trial, fatal=True)))
            return
        self._worker = self._worker or Worker(os.environ, node)
        spent: asyncio.Queue[tuple[Usage, bool] | None] = asyncio.Queue()
        running = self._worker.run(spec, lambda *charge: spent.put_nowait(charge))
        self._running[number] = task = asyncio.create_task(running)
        task.add_done_callback(lambda _: spent.put_nowait(None))
        task.add_done_callback(lambda _: self._running.pop(number))
        while charge := await spent.get():
            yield pack((charge, None))
        yield pack((None, task.result()))

    async def cut_off(self, number: int) -> None:
        if (task := self._running.get(number)) and not task.cancelling():
            task.cancel()

    async def close(self) -> None:
        for number in self._running:
            await self.cut_off(number)
        await asyncio.gather(*self._running.values(), return_exceptions=True)
        if self._worker:
            await self._worker.close()


@dataclass
class _ActorSlot:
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
        self._slots: list[_ActorSlot] = []
        self._numbers = itertools.count()
        self._cpus: dict[str, int] = {}
        self._refreshed = -_REFRESH_SECONDS
        self._refresh_nodes()

    @property
    def cpus(self) -> int:
        return sum(self._cpus.values())

    async def run(self, spec: TrialSpec, on_spend: OnSpend) -> Finished:
        if not (slot := self._choose()):
            return spec.failed("machine", "No node of the Ray cluster with a CPU is alive.")
        slot.trials += 1
        packed = msgspec.msgpack.encode(spec)
        kind = tuple[tuple[Usage, bool] | None, Finished | None]
        number, node = next(self._numbers), slot.node[:12]
        try:
            async for reference in slot.actor.run.remote(number, packed, code_hash(), node):
                charge, finished = msgspec.msgpack.decode(await reference, type=kind)
                if finished:
                    return finished
                if charge:
                    on_spend(*charge)
            cause = "it sent no result"
        except asyncio.CancelledError:
            slot.actor.cut_off.remote(number)
            raise
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
        finally:
            slot.trials -= 1
        if slot in self._slots:
            self._slots.remove(slot)
            self._refreshed = -_REFRESH_SECONDS
        return spec.failed("machine", f"The worker on node {node} was lost: {cause}")

    async def close(self) -> None:
        closing = (slot.actor.close.remote() for slot in self._slots)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), _GRACE)
        self._ray.shutdown()  # which ends the actors
        self._undo.close()

    def _refresh_nodes(self) -> None:
        if time.monotonic() - self._refreshed >= _REFRESH_SECONDS:
            nodes = (node for node in self._ray.nodes() if node["Alive"])
            self._cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in nodes}
            self._refreshed = time.monotonic()

    def _choose(self) -> _ActorSlot | None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._refresh_nodes()
        slots = [slot for slot in self._slots if slot.node in self._cpus]
        taken = {node: sum(slot.node == node for slot in slots) for node in self._cpus}
        free = [node for node, cpus in self._cpus.items() if taken[node] < cpus]
        idlest = min(slots, key=lambda slot: slot.trials, default=None)
        if not free or (idlest and not idlest.trials):
            return idlest
        node = min(free, key=taken.__getitem__)
        # It reserves no CPU: trials mostly wait for a model, and must not wait for a reservation.
        options = {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
        actor = self._ray.remote(_Actor).options(num_cpus=0, **options).remote()
        self._slots.append(slot := _ActorSlot(node, actor))
        return slot
