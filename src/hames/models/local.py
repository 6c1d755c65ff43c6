"""The host's side of an embedded llama.cpp server: start it, report its progress, stop it."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hames.config import UsageError
from hames.models.endpoint import Endpoint
from hames.models.types import ModelError
from hames.wire.text import one_line, size, user_path

DEFAULT_WINDOW = 32_768


def check_local(model: str) -> None:
    """Raise the errors that can be found without starting a server."""
    if not find_spec("xllamacpp") or not find_spec("huggingface_hub"):
        raise UsageError(
            "Local models need the `local` extra: install xllamacpp and huggingface-hub beside "
            'hames, or run `pip install ".[local]"` in its checkout.'
        )
    if (path := _path(model)) and not path.is_file():
        raise UsageError(
            f"There is no model file {path}. Write local/PATH.gguf (two slashes before an "
            "absolute path) or local/OWNER/REPOSITORY[:QUANT]."
        )
    if not path and model.partition(":")[0].count("/") != 1:
        raise UsageError(f"local/{model} is neither a .gguf file nor OWNER/REPOSITORY[:QUANT].")


def _path(model: str) -> Path | None:
    path = user_path(model)
    if os.path.isfile(path) or (model.lower().endswith(".gguf") and ":" not in model):
        rooted = Path("/", model)  # local/tmp/x.gguf, with the second slash forgotten
        return rooted if not os.path.isfile(path) and os.path.isfile(rooted) else path.absolute()
    return None


class _Report(msgspec.Struct):
    file: str = ""
    done: int = 0
    total: int = 0
    url: str = ""
    window: int = 0
    error: str = ""


class LocalServer:
    def __init__(
        self, endpoint: Endpoint, env: Mapping[str, str], on_progress: Callable[[str], None]
    ) -> None:
        self._endpoint, self._env, self._on_progress = endpoint, env, on_progress
        self._process: asyncio.subprocess.Process | None = None
        self._start: asyncio.Task[Endpoint] | None = None
        self._logging: asyncio.Task[None] | None = None

    async def endpoint(self) -> Endpoint:
        start = self._start
        dead = not self._process or self._process.returncode is not None
        if start is None or (start.done() and dead):
            start = self._start = asyncio.create_task(self._launch())
        return await asyncio.shield(start)

    async def aclose(self) -> None:
        if self._start:
            self._start.cancel()
            await asyncio.gather(self._start, return_exceptions=True)
        await self._kill()

    async def _kill(self) -> None:
        if self._process and self._logging:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()
            await self._logging

    async def _launch(self) -> Endpoint:
        endpoint = self._endpoint
        key = os.urandom(24).hex()
        path = _path(endpoint.model)
        order = {
            "path": path and str(path),
            "hub": endpoint.model,
            "key": key,
            "window": endpoint.context_window or DEFAULT_WINDOW,
        }
        pipe = asyncio.subprocess.PIPE
        process = self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", Path(__file__).with_name("local_server.py")),
            cwd="/",
            env={**self._env, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"},
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,  # Ctrl-C interrupts a turn, not the server
        )
        assert process.stdin and process.stdout and process.stderr
        log: deque[bytes] = deque(maxlen=8)
        self._logging = asyncio.create_task(_keep_tail(process.stderr, log))
        process.stdin.write(msgspec.json.encode(order) + b"\n")  # unlike argv, a pipe is private
        report = _Report()
        try:
            async for line in process.stdout:
                report = msgspec.json.decode(line, type=_Report)
                if report.url:
                    url = f"{report.url}/v1"
                    return replace(endpoint, base_url=url, key=key, context_window=report.window)
                if report.error:
                    break
                self._on_progress(_status(report))
        finally:
            self._on_progress("")
        await self._kill()
        lines = b"".join(log).decode(errors="replace").splitlines()
        faults = [line for line in lines if "error" in line.lower()] or lines[-1:]
        faults = [] if "download failed" in report.error else faults  # it names its own cause
        cause = " ".join([report.error or "llama.cpp stopped.", *faults[:1]])
        raise ModelError("unknown_model", f"Cannot run {endpoint.name}: {one_line(cause, 600)}")


async def _keep_tail(stream: asyncio.StreamReader, log: deque[bytes]) -> None:
    while data := await stream.read(4096):
        log.append(data)


def _status(report: _Report) -> str:
    if not report.total:
        return f"Loading {report.file}"
    share = min(report.done / report.total, 1)
    bar = ("#" * round(20 * share)).ljust(20, "-")
    return f"Downloading {report.file} [{bar}] {share:.0%} of {size(report.total)}"
