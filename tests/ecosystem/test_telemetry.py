import asyncio

import pytest
from support.plain_server import plain_server
from support.server import Server, cell

import hames

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def collector():
    return plain_server(lambda request: (200, {}, b""))


@pytest.mark.setting("otel")
def test_nothing_is_exported_unless_the_setting_says_so(world):
    with collector() as sink, Server(["Done."]) as server:
        assert world.run(server, env={"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url}).code == 0
        refused = world.run(server, "--set", "otel=true")
    assert sink.requests == [] and server.count == 1
    assert refused.code == 2 and "`otel` needs" in refused.err


@pytest.mark.slow
def test_a_collector_gets_the_tree_as_spans_without_its_text(world):
    otlp = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")

    def script(seen):
        if seen.purpose == "llm" or "Private task" in seen.last or seen.turn:
            return "Private answer"
        return cell(
            "await llm('Private'); await (await rlm('Private task', name='aide')).result()", "1 / 0"
        )

    with collector() as sink, Server(script) as server:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url, "TRACEPARENT": f"00-{TRACE}-{'1' * 16}-01"}
        assert world.run(server, "--set", "otel=true", "--gate", "true", env=env).code == 0
    assert {request.path for request in sink.requests} == {"/v1/traces"}
    assert not any(b"Private" in request.body for request in sink.requests)
    batches = [otlp.ExportTraceServiceRequest.FromString(each.body) for each in sink.requests]
    spans = [s for batch in batches for s in batch.resource_spans[0].scope_spans[0].spans]
    names = {span.span_id: span.name for span in spans}
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert sorted((names.get(span.parent_span_id, ""), span.name) for span in spans) == [
        ("", "invoke_agent hames"),
        ("execute_tool ipython", "chat m"),
        ("execute_tool ipython", "invoke_agent aide"),
        ("invoke_agent aide", "chat m"),
        *[("invoke_agent hames", "chat m")] * 2,
        *[("invoke_agent hames", "execute_tool ipython")] * 2,
        ("invoke_agent hames", "gate"),
    ]
    values = [(pair.key, pair.value) for span in spans for pair in span.attributes]
    read = sum(value.int_value for key, value in values if key == "gen_ai.usage.input_tokens")
    assert read == server.usage.input_tokens
    assert [value.string_value for key, value in values if key == "error.type"] == ["error"]

    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    known = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert {key for key, _ in values if key.startswith("gen_ai.")} <= known


@pytest.mark.slow
def test_the_variables_of_a_session_are_used_and_wrong_ones_are_named(world, monkeypatch):
    pytest.importorskip("opentelemetry.sdk")

    def run(**variables):
        env = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
        where = {"cwd": world.project, "home": world.home, "base_url": server.url}
        asyncio.run(hames.run("Go.", model="openai-chat/m", otel=True, env=env, **where))

    with collector() as sink, Server(["Done."]) as server:
        run(ENDPOINT=sink.url, HEADERS="authorization=Basic made-up")
        with pytest.raises(hames.UsageError, match="its URL"):
            run(ENDPOINT=sink.url.removeprefix("http://"))
        with pytest.raises(hames.UsageError, match="not gRPC"):
            run(ENDPOINT=sink.url, PROTOCOL="grpc")
        monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "0")
        with pytest.raises(hames.UsageError, match="max_queue_size"):
            run(ENDPOINT=sink.url)
    assert {request.headers["authorization"] for request in sink.requests} == {"Basic made-up"}


@pytest.mark.slow
def test_a_collector_that_fails_does_not_fail_the_run(world):
    pytest.importorskip("opentelemetry.sdk")
    with plain_server(lambda request: (503, {}, b"")) as sink, Server(["Done."]) as server:
        ran = world.run(server, "--set", "otel=true", env={"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url})
    assert sink.requests and (ran.code, ran.result["text"]) == (0, "Done.")
