"""A tree's runs, model calls and cells as OpenTelemetry spans, in the GenAI conventions.

Off unless the setting `otel` is on. Spans hold names, counts and times, and never a prompt, a
cell's code or its output. Each tree has a provider of its own; the process's is left alone.
"""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from hames.agent import Hames, Session, Tree
from hames.config import UsageError
from hames.journal import Event
from hames.journal import events as e
from hames.version import __version__

_EXPORT_TIMEOUT = 3.0  # an absent collector delays the exit by about this
_PROVIDERS = {
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "vertex": "gcp.vertex_ai",
    "google": "gcp.gemini",
    "gemini": "gcp.gemini",
    "xai": "x_ai",
}
_FINISHES = {"end": "stop", "refusal": "content_filter"}


def setup(hames: Hames) -> None:
    @hames.on_open
    async def start(tree: Tree) -> None:
        if tree.settings.otel:
            _export(hames, tree)


def _export(hames: Hames, tree: Tree) -> None:
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.util.re import parse_env_headers
    except ImportError:
        raise UsageError(
            "The setting `otel` needs the `otel` extra. In hames's checkout, run pip install "
            '".[otel]"; or install opentelemetry-sdk and opentelemetry-exporter-otlp-proto-http '
            "beside hames."
        ) from None
    env = tree.env
    service = {"service.name": env.get("OTEL_SERVICE_NAME", "hames")}
    resource = Resource.create(service | {"service.version": __version__})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    try:
        exporter = OTLPSpanExporter(
            endpoint=_collector(env),
            headers=parse_env_headers(_option(env, "HEADERS"), liberal=True),
            timeout=None if _option(env, "TIMEOUT") else _EXPORT_TIMEOUT,
        )
        provider.add_span_processor(BatchSpanProcessor(exporter))
    except ValueError as error:
        raise UsageError(f"An OTEL_ variable has a wrong value: {error}") from None
    spans = _Spans(tree, provider.get_tracer("hames", __version__))

    hames.on_event(spans.follow)

    @hames.on_close
    async def close(tree: Tree) -> None:
        spans.end_all()
        await asyncio.to_thread(provider.shutdown)


def _option(env: Mapping[str, str], name: str) -> str:
    return env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _collector(env: Mapping[str, str]) -> str:
    base = env.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").rstrip("/")
    url = env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{base}/v1/traces"
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(
            "The setting `otel` needs a collector. Set OTEL_EXPORTER_OTLP_ENDPOINT to its URL "
            "for OTLP over HTTP, such as http://127.0.0.1:4318."
        )
    if _option(env, "PROTOCOL") == "grpc":
        raise UsageError(
            "The setting `otel` needs OTLP over HTTP, not gRPC. Set OTEL_EXPORTER_OTLP_PROTOCOL="
            "http/protobuf, and name the collector's HTTP port, usually 4318."
        )
    return url


class _Spans:
    """Makes spans. A root's run is a trace; a child's lies under the cell that began it."""

    def __init__(self, tree: Tree, tracer: Any) -> None:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._tree, self._tracer, self._trace = tree, tracer, trace
        carrier = {"traceparent": tree.env.get("TRACEPARENT", "")}
        self._outside = TraceContextTextMapPropagator().extract(carrier)
        self._runs: dict[str, Any] = {}
        self._cells: dict[str, Any] = {}
        self._causes: dict[str, Any] = {}  # by child, the span that gave it its work

    def follow(self, agent: Session, event: Event) -> None:
        session = agent.id
        match event:
            case e.Received(source="agent", wakes_stopped=True):
                self._causes[session] = self._within(event.sender)
            case e.Delivered() | e.Resumed():
                self._run(session, event.time)
            case e.Replied() | e.Charged():
                self._model_call(session, event)
            case e.CellStarted():
                calls = agent.view.open
                name = next((call.name for call in calls if call.id == event.call), "ipython")
                about = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": event.call}
                about |= {"gen_ai.tool.type": "function"}
                run = self._run(session, event.time)
                self._cells[session] = self._start(
                    "execute_tool", name, session, run, event.time, about
                )
            case e.CellEnded() if span := self._cells.pop(session, None):
                self._end(span, event.time, "" if event.status == "ok" else event.status)
            case e.GateRan():
                context = self._trace.set_span_in_context(self._run(session, event.time))
                began = _ns(event.time - event.seconds)
                span = self._tracer.start_span("gate", context, start_time=began)
                self._end(span, event.time, "" if event.passed else "gate_failed")
            case e.Notice(kind="retry") if span := self._runs.get(session):
                span.add_event("hames.retry", timestamp=_ns(event.time))
            case e.Ended() if span := self._runs.pop(session, None):
                self._end(span, event.time, "" if event.status == "done" else event.status)

    def end_all(self) -> None:
        for span in (*self._cells.values(), *self._runs.values()):
            self._end(span, time.time(), "unfinished")
        self._cells = {}
        self._runs = {}

    def _within(self, session: str) -> Any:
        return self._cells.get(session) or self._runs.get(session)

    def _run(self, session: str, began: float) -> Any:
        if session not in self._runs:
            agent = self._tree.sessions[session]
            name = agent.state.name or "hames"
            parent = self._causes.pop(session, None)
            parent = parent or (agent.parent and self._within(agent.parent.id))
            about = {"gen_ai.agent.name": name, "gen_ai.agent.id": session}
            about |= _model(agent.endpoint.name)
            self._runs[session] = self._start("invoke_agent", name, session, parent, began, about)
        return self._runs[session]

    def _model_call(self, session: str, event: e.Replied | e.Charged) -> None:
        usage = event.usage
        about = dict[str, Any](_model(event.model))
        about |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "hames.purpose": "turn" if isinstance(event, e.Replied) else event.purpose,
            "hames.request_id": event.request,
        }
        if usage.cost is not None:
            about["hames.cost_usd"] = usage.cost
        if isinstance(event, e.Replied):
            reason = "tool_call" if event.message.calls else _FINISHES.get(event.stop, event.stop)
            about["gen_ai.response.finish_reasons"] = [reason]
        name = about["gen_ai.request.model"]
        began = event.time - event.seconds
        span = self._start("chat", name, session, self._within(session), began, about)
        self._end(span, event.time, "" if event.request else "failed_attempt")

    def _start(
        self, operation: str, name: str, session: str, parent: Any, began: float, about: Any
    ) -> Any:
        kinds = self._trace.SpanKind
        return self._tracer.start_span(
            f"{operation} {name}",
            self._trace.set_span_in_context(parent) if parent else self._outside,
            kinds.CLIENT if operation == "chat" else kinds.INTERNAL,
            {"gen_ai.operation.name": operation, "gen_ai.conversation.id": session, **about},
            start_time=_ns(began),
        )

    def _end(self, span: Any, ended: float, error: str) -> None:
        if error:
            span.set_attribute("error.type", error)
            span.set_status(self._trace.StatusCode.ERROR)
        span.end(_ns(ended))


def _model(name: str) -> dict[str, str]:
    provider, _, model = name.partition("/")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model,
    }


def _ns(seconds: float) -> int:
    return int(seconds * 1e9)
