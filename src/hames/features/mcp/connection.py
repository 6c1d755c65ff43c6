"""One connection to a server, from its start to its end. A new one replaces a dead one."""

import asyncio
import contextlib
import importlib
import os
from pathlib import Path
from typing import Any

from hames.agent import Session, Tree
from hames.config import HamesError, Redactor, split_environment
from hames.features.mcp.failures import UNKNOWN, Disconnected, SessionLost, cause_of
from hames.features.mcp.launch import launch, root_of, sandbox_of
from hames.features.mcp.logins import Logins
from hames.harness.mcp_servers import Config, OAuth, Server
from hames.kernel import Capture
from hames.wire.text import one_line

_LAST_WORDS_SECONDS = 2  # for a dying server's last answer and exit code


class Connection:
    """One task holds it, as the SDK's scopes cannot change tasks."""

    def __init__(self, tree: Tree, server: Server) -> None:
        self.tree = tree
        self.server = server
        self.sandbox = sandbox_of(tree)[0]
        self.own_keys = Redactor()  # what the server was given, and cells were not
        self.instructions = ""
        self._sdk: Any = None  # the module `client`
        self._client: Any = None
        self._roots: list[Path] = []
        self._opened = asyncio.Event()
        self._closed: asyncio.Future[str] = asyncio.Future()  # by the server, and why
        self._output = Capture(1500, tree.redactor)
        self._failure = "it was closed"
        self._requests: set[asyncio.Task[Any]] = set()
        self._retired = False  # it takes no new requests, and closes after its last
        self._task = tree.tasks.start(self._hold(), keeps_busy=False, report=False)
        self._task.add_done_callback(lambda _: self._opened.set())

    @property
    def usable(self) -> bool:
        return not (self._retired or self._closed.done() or self._task.done())

    def close(self) -> None:
        self._task.cancel()

    async def ask(self, session: Session, operation: str, *args: Any) -> Any:
        """Run a function of `client`, once."""
        await self._opened.wait()
        if self._task.done():
            raise self._down()
        work = self.tree.tasks.start(self._request(session, operation, args), report=False)
        self._requests.add(work)
        try:
            await asyncio.wait([work, self._task], return_when="FIRST_COMPLETED")
            if not work.done():
                raise self._down(f"{UNKNOWN}.")
            if not (raised := work.exception()):
                return work.result()
            error = self._sdk.explained(raised, self.server.name)
            if isinstance(error, Disconnected) and self.server.config.type != "http":
                self._on_closed("the connection broke")
                await asyncio.wait([self._task])  # to learn why
                raise self._down(f"{UNKNOWN}.")
            self._retired |= isinstance(error, SessionLost)
            raise type(error)(self.tree.redactor.text(f"MCP server {self.server.name!r}: {error}"))
        finally:
            work.cancel()
            self._requests.remove(work)
            if self._retired and not self._requests:
                self._on_closed("it has lost its session")

    async def _request(self, session: Session, operation: str, args: tuple[Any, ...]) -> Any:
        """Each report of progress starts `mcp_timeout` anew, for as long as a cell may run."""
        settings, now = session.settings, asyncio.get_running_loop().time
        longest = max(settings.mcp_timeout, settings.cell_timeout)
        last_moment, report = now() + longest, ""

        async def on_progress(done: float, total: float | None, message: str | None) -> None:
            nonlocal report
            waiting.reschedule(min(now() + settings.mcp_timeout, last_moment))
            count = f"{done:g}/{total:g}" if total else f"{done:g}"
            report = one_line(self.tree.redactor.text(f"{count} {message or ''}"))
            session.runner.describe(line := f"{self.server.name} {args[0]}: {report}")
            session.show("progress", line)

        more = [on_progress] if operation == "call_tool" else []
        try:
            async with asyncio.timeout(settings.mcp_timeout) as waiting:
                await self._offer_root(session.cwd)
                return await getattr(self._sdk, operation)(self._client, *args, *more)
        except TimeoutError:
            limit = f"mcp_timeout, {settings.mcp_timeout:g} s"
            if report and waiting.when() == last_moment and longest > settings.mcp_timeout:
                limit = f"cell_timeout, {longest:g} s"
            progress = f" Its last progress was {report}." if report else ""
            raise HamesError(f"no answer within {limit}.{progress} {UNKNOWN}") from None

    async def _offer_root(self, folder: Path) -> None:
        """Add the folder of an agent that works elsewhere, as one with a worktree does."""
        if self.server.config.roots is None and not any(map(folder.is_relative_to, self._roots)):
            self._roots[:] = [*filter(os.path.isdir, self._roots), folder]
            await self._sdk.roots_changed(self._client)

    def _down(self, outcome: str = "") -> HamesError:
        parts = [f"MCP server {self.server.name!r} is down: {self._failure}."]
        parts += [self._output.text().strip(), outcome]
        if not self.server.trusted:
            parts.append("It runs sandboxed and without secrets until the user runs `hames trust`.")
        parts.append(
            f"The next call {'connects' if self.server.config.url else 'starts it'} again."
        )
        return HamesError(self.tree.redactor.text("\n".join(filter(None, parts))))

    def _on_closed(self, reason: str) -> None:
        if not self._closed.done():
            self._closed.set_result(reason)

    async def _hold(self) -> None:
        tree, limit = self.tree, self.tree.settings.mcp_timeout
        try:
            config = self._config()
            self._roots += _roots(config, tree.cwd)
            async with contextlib.AsyncExitStack() as stack:
                channel, exited = None, None
                if config.type == "stdio":
                    channel, exited = launch(tree, self.server, config, self._output, stack)
                module = "hames.features.mcp.client"
                self._sdk = await asyncio.to_thread(importlib.import_module, module)
                client = self._sdk.connect(
                    config,
                    channel,
                    timeout=limit,
                    logins=Logins(tree.home, self._add_keys),
                    roots=self._roots,
                    on_closed=self._on_closed,
                )
                async with asyncio.timeout(limit) as starting, client as self._client:
                    starting.reschedule(None)
                    self.instructions = await self._sdk.instructions(self._client)
                    self._opened.set()
                    await self._until_ended(exited)
        except TimeoutError:
            self._failure = f"it did not start within mcp_timeout, {limit:g} s"
        except Exception as error:
            if self._closed.done():
                self._failure = self._closed.result()
            else:
                cause = self._sdk.explained(error, self.server.name) if self._sdk else error
                self._failure = str(cause_of(cause)).removesuffix(f". {UNKNOWN}").rstrip(".")

    async def _until_ended(self, exited: asyncio.Future[int] | None) -> None:
        ends: list[asyncio.Future[Any]] = [self._closed, *([exited] if exited else [])]
        await asyncio.wait(ends, return_when="FIRST_COMPLETED")
        self._retired = True
        await asyncio.wait([*ends, *self._requests], timeout=_LAST_WORDS_SECONDS)
        if exited and exited.done():
            self._failure = f"it exited with code {exited.result()}"
        else:
            self._failure = self._closed.result()

    def _config(self) -> Config:
        tree = self.tree
        env = tree.env if self.server.trusted else tree.visible_env
        config = self.server.expanded(env, root_of(tree, self.server), tree.cwd)
        if self.server.trusted:  # a repository must not choose what is blanked out of the journal
            values = {name.replace("-", "_"): str(v) for name, v in config.env.items()}
            values |= {name.replace("-", "_"): value for name, value in config.headers.items()}
            tokens = [v.split()[-1] for n, v in values.items() if "auth" in n.lower() and v.strip()]
            if isinstance(config.oauth, OAuth):
                tokens.append(config.oauth.client_secret)
            self._add_keys([*split_environment(values, tree.settings)[1], *tokens])
        return config

    def _add_keys(self, keys: list[str]) -> None:
        self.tree.redactor.add(keys)
        self.own_keys.add(keys)


def _roots(config: Config, workspace: Path) -> list[Path]:
    """List the folders to offer: the workspace, and those that the server's arguments name.

    The reference filesystem server replaces the folders of its arguments with the roots.
    """
    if config.roots is not None:
        return [Path(os.path.normpath(workspace / root)) for root in config.roots]
    named = (word for word in map(str, config.args) if os.path.isabs(word) and os.path.isdir(word))
    return list(dict.fromkeys([workspace, *map(Path, named)]))
