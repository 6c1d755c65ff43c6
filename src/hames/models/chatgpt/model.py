"""Responses calls that a ChatGPT plan pays for. OpenAI's preview limits what they may hold."""

import msgspec
from msgspec.structs import replace

from hames.config.chatgpt_login import COMMAND
from hames.models.chatgpt import USAGE_PAGE
from hames.models.chatgpt.tokens import TokenSource
from hames.models.failures import ServerError, explain
from hames.models.openai_responses import ResponsesAdapter
from hames.models.quirks import SentParts
from hames.models.reader import Json
from hames.models.types import Assistant, Failure, Model, ModelError, OnDelta, Reply, Request

_NAMESPACE = "hames"
_REMEDIES: dict[Failure, str] = {
    "quota": f"See your plan's limits, and the one for hames, at {USAGE_PAGE}.",
    "auth": "Check that this account, its plan and your region may use ChatGPT in other apps.",
    "unknown_model": f"`{COMMAND}` lists this account's models.",
}


class _TokenRefused(ModelError):
    pass


class PlanAdapter(ResponsesAdapter):
    token = ""

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}

    def system_role(self, sent: SentParts) -> str:
        return "developer"

    def options(self, request: Request, cap: int | None, sent: SentParts) -> Json:
        options = super().options(request, cap, sent) | {"store": False}
        if tools := options.get("tools"):
            group = {"type": "namespace", "name": _NAMESPACE, "description": "Your tools."}
            options["tools"] = [group | {"tools": tools}]
        return options

    def output_cap(
        self, request: Request, cap: int | None, sent: SentParts, least: int = 1
    ) -> None:
        """The preview takes no cap."""

    def assistant(self, message: Assistant, sent: SentParts) -> list[Json]:
        return [
            item | {"namespace": _NAMESPACE} if item["type"] == "function_call" else item
            for item in super().assistant(message, sent)
        ]

    def explain(self, error: ServerError) -> ModelError:
        request = error.headers.get("x-request-id") or error.headers.get("x-oai-request-id")
        if labels := ", ".join(filter(None, [error.code, request and f"request {request}"])):
            error.message = f"{error.message.rstrip('.')} ({labels})"
        failure = explain(error, replace(self.endpoint, key=self.token), remedies=_REMEDIES)
        return _TokenRefused(failure.kind, str(failure)) if error.status == 401 else failure


class PlanModel(msgspec.Struct):
    inner: Model
    adapter: PlanAdapter
    source: TokenSource

    async def stream(self, request: Request, on_delta: OnDelta) -> Reply:
        url = self.adapter.endpoint.base_url
        self.adapter.token = token = await self.source.access_token(url)
        try:
            return await self.inner.stream(request, on_delta)
        except _TokenRefused:
            # Only a refresh tells a token that expired early from an app that was disconnected.
            self.adapter.token = await self.source.access_token(url, refused=token)
        return await self.inner.stream(request, on_delta)
