"""Build the Model for an endpoint, and own its connections, local servers and SDK clients."""

import asyncio
import contextlib
import importlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from hames.config import Settings
from hames.models.adapter import Adapter
from hames.models.attempt import HttpModel
from hames.models.chatgpt.tokens import TokenSource
from hames.models.connections import Connections
from hames.models.endpoint import Endpoint
from hames.models.pacer import Pacer
from hames.models.presets import BRIDGE
from hames.models.sizes import ServerModel, ask_server
from hames.models.text_mode import TextHistories, TextMode
from hames.models.types import Message, Model, Usage

if TYPE_CHECKING:
    from hames.models.local import LocalServer

_ADAPTERS = {
    "openai-chat": ("openai_chat", "ChatAdapter"),
    "openai-responses": ("openai_responses", "ResponsesAdapter"),
    "anthropic-messages": ("anthropic_messages", "MessagesAdapter"),
}


def adapter_for(endpoint: Endpoint) -> Adapter:
    """Make the adapter of the endpoint's protocol. Most runs need only one of the three."""
    module, name = _ADAPTERS[endpoint.protocol]
    kind: type[Adapter] = getattr(importlib.import_module(f"hames.models.{module}"), name)
    return kind(endpoint)


class Backends:
    def __init__(
        self,
        env: Mapping[str, str],
        pacer: Pacer,
        on_progress: Callable[[str], None],
        tokens: TokenSource,
    ) -> None:
        self._tokens = tokens
        self._env, self._pacer, self._on_progress = env, pacer, on_progress
        self._connections = {
            "auto": Connections(env),
            "httpx2": Connections(env, always_httpx=True),
        }
        self._histories = TextHistories()
        self._adapters: dict[Endpoint, Adapter] = {}
        self._shown_notices: set[str] = set()
        self._local: dict[str, LocalServer] = {}
        self._bridged: dict[Endpoint, Any] = {}  # pydantic-ai's models
        self._bridging = asyncio.Lock()
        self._bridges = contextlib.AsyncExitStack()

    def encode_ahead(self, endpoint: Endpoint, session: str, messages: list[Message]) -> None:
        if adapter := self._adapters.get(endpoint):
            adapter.encode_ahead(session, messages)

    def forget(self, session: str) -> None:
        self._histories.forget(session)
        for adapter in self._adapters.values():
            adapter.forget(session)

    async def aclose(self) -> None:
        for connections in self._connections.values():
            await connections.aclose()
        await self._bridges.aclose()
        for server in self._local.values():
            await server.aclose()

    async def served(self, endpoint: Endpoint) -> Endpoint:
        """Fill in a local model's address, starting its server if needed."""
        if endpoint.provider != "local":
            return endpoint
        if endpoint.model not in self._local:
            from hames.models.local import LocalServer

            self._local[endpoint.model] = LocalServer(endpoint, self._env, self._on_progress)
        return await self._local[endpoint.model].endpoint()

    async def ask_server(self, settings: Settings, endpoint: Endpoint) -> ServerModel | None:
        endpoint = await self.served(endpoint)
        headers = adapter_for(endpoint).headers() | dict(endpoint.headers)
        return await ask_server(self._connections[settings.http_client], endpoint, headers)

    async def model(
        self, settings: Settings, endpoint: Endpoint, on_waste: Callable[[Usage], None]
    ) -> Model:
        endpoint = await self.served(endpoint)
        model: Model
        if endpoint.provided:
            from hames.models.provided import ProvidedModel

            model = ProvidedModel(endpoint, endpoint.provided.function, settings, on_waste)
        elif endpoint.protocol == BRIDGE:
            library = await self._library(endpoint)
            from hames.models.bridge import BridgedModel

            model = BridgedModel(library, endpoint, settings, on_waste, self._shown_notices)
        else:
            model = self._over_http(settings, endpoint, on_waste)
        return TextMode(model, self._histories, always=not endpoint.takes_tools)

    def _over_http(
        self, settings: Settings, endpoint: Endpoint, on_waste: Callable[[Usage], None]
    ) -> Model:
        connections = self._connections[settings.http_client]

        def through(make: Callable[[Endpoint], Adapter]) -> HttpModel:
            if endpoint not in self._adapters:
                self._adapters[endpoint] = make(endpoint)
            adapter, notices = self._adapters[endpoint], self._shown_notices
            return HttpModel(adapter, connections, self._pacer, settings, on_waste, notices)

        if not endpoint.signs_in:
            return through(adapter_for)
        from hames.models.chatgpt.model import PlanAdapter, PlanModel

        model = through(PlanAdapter)
        assert isinstance(model.adapter, PlanAdapter)
        return PlanModel(model, model.adapter, self._tokens)

    async def _library(self, endpoint: Endpoint) -> Any:
        from hames.models.clouds import connect

        async with self._bridging:
            if endpoint not in self._bridged:
                made = await asyncio.to_thread(connect, endpoint, self._env)
                await asyncio.to_thread(importlib.import_module, "hames.models.bridge")
                self._bridged[endpoint] = await self._bridges.enter_async_context(made)
        return self._bridged[endpoint]
