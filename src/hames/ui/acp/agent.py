"""Handle an ACP client's requests."""

import asyncio
import contextlib
import datetime
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema

from hames.agent import Opening
from hames.config import HamesError, Home, Settings, UsageError, load_settings, saved_keys
from hames.host import embed
from hames.host.ending import run_to_completion
from hames.host.extensions import offered_models, without_models
from hames.journal import Folder, catalog, new_id
from hames.models import MissingKey, find_key, providers
from hames.ui.acp.audience import Audience
from hames.ui.acp.content import read_servers
from hames.ui.acp.conversation import Conversation
from hames.ui.acp.stdio import Message, Stdio
from hames.ui.terminal import on_stop_signals, warn
from hames.version import __version__
from hames.wire.text import one_line

_PAGE = 100
_INVALID_PARAMS, _INTERNAL, _NOT_FOUND, _AUTH_REQUIRED = -32602, -32603, -32002, -32000
_LOGIN = {"id": "login", "name": "Save a provider's API key"}
Servers = list[Any] | None


def serve(home: Home, settings: dict[str, Any], modes: tuple[str, ...] = ()) -> int:
    """Serve one client until it leaves. `settings` apply to each session, `modes` to new ones."""
    if sys.stdin.isatty():
        warn("--mode acp waits for an editor's messages on stdin. Ctrl-D ends it.")
    asyncio.run(_serve(Agent(home, settings, modes)))
    return 0


async def _serve(agent: "Agent") -> None:
    stdio = Stdio(agent.replied, agent.left)
    on_stop_signals(stdio.end)
    try:
        await acp.run_agent(cast(acp.Agent, agent), stdio)
    finally:
        await agent.close()


class Agent:
    """The ACP request handlers. The SDK calls them by name, and rejects any other method."""

    def __init__(self, home: Home, settings: dict[str, Any], modes: tuple[str, ...]) -> None:
        self._home, self._settings, self._modes = home, settings, modes
        self._conversations: dict[str, Conversation] = {}
        self._audience = Audience()

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    def replied(self, request: Message, result: Any) -> None:
        if request["method"] in ("session/new", "session/load", "session/resume"):
            named = request["params"] | result  # the SDK takes both spellings
            id = named.get("sessionId") or named.get("session_id")
            if conversation := self._conversations.get(id):
                conversation.release()

    def left(self) -> None:
        for conversation in self._conversations.values():
            conversation.is_closing = True

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._conversations.values()))

    async def initialize(
        self,
        client_capabilities: schema.ClientCapabilities | None = None,
        client_info: schema.Implementation | None = None,
        **_: Any,
    ) -> schema.InitializeResponse:
        self._audience = Audience.of(client_info, client_capabilities)
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
        }
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(capabilities),
            agent_info=schema.Implementation(name="hames", title="hames", version=__version__),
            auth_methods=[_login_method(client_capabilities)],
        )

    async def authenticate(self, method_id: str, **_: Any) -> schema.AuthenticateResponse:
        """Accept at once. Keys are read when a session opens, which fails again without one."""
        if method_id != _LOGIN["id"]:
            raise RequestError(_INVALID_PARAMS, f"Unknown method {method_id!r:.80}. Use 'login'.")
        return schema.AuthenticateResponse()

    async def new_session(
        self, cwd: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _as_request_errors():
            made = await self._open(cwd, mcp_servers, None)
        return schema.NewSessionResponse(session_id=made.client.root, **_choices(made))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.LoadSessionResponse:
        conversation = await self._reopen(cwd, session_id, mcp_servers)
        with _as_request_errors():
            await conversation.replay()
        return schema.LoadSessionResponse(**_choices(conversation))

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        conversation = await self._reopen(cwd, session_id, mcp_servers)
        return schema.ResumeSessionResponse(**_choices(conversation))

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _as_request_errors():
            if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
                raise UsageError(f"{cursor!r:.80} is not a cursor that session/list gave out.")
            if cwd and (not os.path.isabs(cwd) or "\0" in cwd):
                raise UsageError(f"cwd must be an absolute path, and {cwd!r:.200} is not.")
            found = await asyncio.to_thread(_listed, self._home, cwd)
        start = int(cursor or 0)
        more = str(start + _PAGE) if len(found) > start + _PAGE else None
        return schema.ListSessionsResponse(sessions=found[start : start + _PAGE], next_cursor=more)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _as_request_errors():
            return await self._find(session_id).prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if conversation := self._conversations.get(session_id):
            await conversation.cancel()

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        conversation = self._find(session_id)
        with _as_request_errors():
            await conversation.choose(config_id, value)
        return schema.SetSessionConfigOptionResponse(config_options=conversation.options.listed())

    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        with _as_request_errors():
            await self._find(session_id).choose("mode", mode_id)
        return schema.SetSessionModeResponse()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        conversation = self._find(session_id)
        del self._conversations[session_id]
        await run_to_completion(conversation.close())
        return schema.CloseSessionResponse(field_meta=conversation.take_links())

    def _find(self, id: str) -> Conversation:
        if id not in self._conversations:
            text = f"Session {id!r:.80} is not open. Send session/new or session/load first."
            raise RequestError(_NOT_FOUND, text)
        return self._conversations[id]

    async def _reopen(self, cwd: str, id: str, servers: Servers) -> Conversation:
        if not (id.isalnum() and os.path.isfile(Folder.of(self._home, id).journal(id))):
            text = f"There is no root session {id!r:.80}. session/list names them."
            raise RequestError(_NOT_FOUND, text)
        with _as_request_errors():
            return self._conversations.get(id) or await self._open(cwd, servers, id)

    async def _open(self, cwd: str, servers: Servers, resume: str | None) -> Conversation:
        if not os.path.isabs(cwd) or not os.path.isdir(cwd):
            raise UsageError(f"cwd must be the absolute path of a folder, and {cwd!r:.200} is not.")
        id = resume or new_id()
        wanted = read_servers(servers or ())
        settings, _ = load_settings(self._home, Path(cwd), self._settings)
        made = Conversation(self._editor, self._audience, self._home, id, cwd)
        opening = Opening(
            cwd=cwd,
            settings=self._settings,
            resume=resume,
            id=id,
            modes=() if resume else self._modes,
            can_ask=self._audience.can_answer(settings),
        )
        client = await embed(self._home, os.environ, opening, made)
        try:
            added = await client.get(list[str], "providers")
            await made.attach(client, settings, self._models(settings, cwd, added))
            for name, server in wanted.items():
                await client.call("mcp.add", name=name, server=server)
        except BaseException:
            await run_to_completion(client.close())
            if not resume:
                shutil.rmtree(Folder.of(self._home, id).path, ignore_errors=True)
            raise
        self._conversations[id] = made
        return made

    def _models(self, settings: Settings, cwd: str, added: list[str]) -> list[str]:
        """List the models to offer: those configured, and each keyed provider's default.

        An editor cannot type a name, so a provider that an extension `added` gets at least one.
        """
        saved = saved_keys(self._home)
        defaults = [
            f"{name}/{preset.default_model}"
            for name, preset in providers(settings).items()
            if preset.default_model and find_key(name, preset, os.environ, saved)[0]
        ]
        named = offered_models(self._home, Path(cwd), settings)
        return [*named, *defaults, *(f"{name}/default" for name in without_models(added, named))]


def _choices(conversation: Conversation) -> dict[str, Any]:
    return {"config_options": conversation.options.listed(), "modes": conversation.options.modes()}


def _login_method(
    client: schema.ClientCapabilities | None,
) -> schema.TerminalAuthMethod | schema.AuthMethodAgent:
    """Offer `hames login`: in the editor's terminal if it has one, or else as an instruction."""
    if client and client.auth and client.auth.terminal:
        return schema.TerminalAuthMethod.model_validate(_LOGIN | {"args": ["--login"]})
    how = "Run `hames login` in a terminal, then choose this."
    return schema.AuthMethodAgent.model_validate(_LOGIN | {"description": how})


def _listed(home: Home, cwd: str | None) -> list[schema.SessionInfo]:
    return [
        schema.SessionInfo(
            session_id=row.id,
            cwd=row.cwd,
            title=row.name or one_line(row.title),
            updated_at=datetime.datetime.fromtimestamp(row.updated, datetime.UTC).isoformat(),
        )
        for row in catalog.sessions(home, cwd=Path(cwd).resolve() if cwd else None, children=False)
        if row.title
    ]


@contextlib.contextmanager
def _as_request_errors() -> Iterator[None]:
    """Turn our errors into JSON-RPC errors. Clients show only the message."""
    try:
        yield
    except MissingKey as error:
        raise RequestError(_AUTH_REQUIRED, str(error)) from None
    except (HamesError, OSError) as error:
        code = _INVALID_PARAMS if isinstance(error, UsageError) else _INTERNAL
        raise RequestError(code, str(error)) from None
