"""The `providers` extra, with the real SDKs against servers on loopback and made-up credentials."""

import asyncio
import json
import os
import struct
import subprocess
import sys
import zlib

import pytest
from support.plain_server import plain_server
from support.server import Server, cell, cut, fail, raw, stall
from support.server_rules import sign
from support.server_steps import COUNTS, events

import hames

pytestmark = pytest.mark.filterwarnings("ignore:The load_credentials_from_file method")
slow = pytest.mark.slow
KEY = "made-up-key-0123456789"
_guards = []


def _audit(event, args):
    host = args[0] if event == "socket.getaddrinfo" else None
    host = args[1][0] if event == "socket.connect" and isinstance(args[1], tuple) else host
    if _guards and host not in (None, "127.0.0.1", b"127.0.0.1"):
        _guards[-1].append(host)
        raise PermissionError(f"this test may not reach {host}")


@pytest.fixture
def run(world, monkeypatch):
    """Runs hames in this process, which can reach only loopback and has no real credentials."""
    for module in ("pydantic_ai", "boto3", "google.genai"):
        pytest.importorskip(module)
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GCE_", "AZURE_", "CLOUDSDK_", "GEMINI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(world.user))
    monkeypatch.setenv("no_proxy", "*")
    if not _guards:
        sys.addaudithook(_audit)
    _guards.append(reached := [])

    def run(model, url, env, **options):
        where = {"cwd": world.project, "home": world.home, "retry_delay": 0.01}
        return asyncio.run(hames.run("Go.", model=model, base_url=url, env=env, **where | options))

    yield run
    _guards.clear()
    assert reached == []


def test_without_the_extra_the_error_gives_the_install_command(world):
    main = "import sys; sys.modules['pydantic_ai'] = None; from hames.ui.cli import main; main()"
    command = [sys.executable, "-c", main, "-m", "bedrock/any", "-p", "Go."]
    done = subprocess.run(command, env=world.env, cwd=world.project, input=b"", capture_output=True)
    assert done.returncode == 2 and b'pip install ".[providers]"' in done.stderr
    assert world.journals() == []


def test_an_ordinary_run_loads_no_extra(world):
    with Server(["Done."]) as server:
        ran = world.run(server, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.err.splitlines()}
    heavy = {"pydantic_ai", "botocore", "google", "acp", "pydantic", "harbor", "verifiers"}
    assert "hames" in loaded and not loaded & heavy and "opentelemetry.sdk" not in ran.err


def gemini(request):
    if b"functionResponse" in request.body:
        parts = [{"text": "It is "}, {"text": "42."}]
    else:
        call = {"name": "ipython", "args": {"code": "6 * 7"}}
        parts = [{"text": "Multiply.", "thought": True}]
        parts += [{"functionCall": call, "thoughtSignature": "c2lnbmVk"}]
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 7, "thoughtsTokenCount": 3}
    usage |= {"cachedContentTokenCount": 40, "totalTokenCount": 110}
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    chunks[-1]["usageMetadata"] = usage
    data = "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks).encode()
    return 200, {"content-type": "text/event-stream"}, data


def frame(kind, payload):
    """One message of AWS's event stream."""
    pairs = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f"!B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in pairs.items()
    )
    body = json.dumps(payload).encode()
    start = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message = start + struct.pack("!I", zlib.crc32(start)) + headers + body
    return message + struct.pack("!I", zlib.crc32(message))


def bedrock(request):
    def delta(index, **delta):
        return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": delta})

    if done := b"toolResult" in request.body:
        middle = [delta(0, text="It is "), delta(0, text="42.")]
    else:
        use = {"toolUse": {"toolUseId": "use_1", "name": "ipython"}}
        middle = [delta(0, reasoningContent={"text": "Multiply."})]
        middle += [delta(0, reasoningContent={"signature": "c2lnbmVk"})]
        middle += [frame("contentBlockStart", {"contentBlockIndex": 1, "start": use})]
        middle += [delta(1, toolUse={"input": part}) for part in ('{"code": ', '"6 * 7"}')]
    usage = {"inputTokens": 60, "outputTokens": 10, "cacheReadInputTokens": 40, "totalTokens": 110}
    stop = frame("messageStop", {"stopReason": "end_turn" if done else "tool_use"})
    frames = [frame("messageStart", {"role": "assistant"}), *middle, stop]
    return 200, {}, b"".join([*frames, frame("metadata", {"usage": usage})])


def signed_in(world):
    """As `gcloud auth application-default login` leaves it, with a token that is still good."""
    user = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
    user |= {"token": KEY, "expiry": "2999-01-01T00:00:00Z", "quota_project_id": "proj"}
    (path := world.folder / "adc.json").write_text(json.dumps(user))
    return {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}


AWS = {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
SIGNED = AWS | {"AWS_ACCESS_KEY_ID": "MADEUP", "AWS_SECRET_ACCESS_KEY": KEY}
CLAUDE = "bedrock/global.anthropic.claude-opus-5-5"


@slow
@pytest.mark.parametrize(
    ("model", "answer", "env", "proof"),
    [
        ("google/gemini-3.8-flash", gemini, {"GOOGLE_API_KEY": KEY}, KEY),
        ("vertex/gemini-3.8-flash", gemini, {"GOOGLE_CLOUD_API_KEY": KEY}, KEY),
        ("vertex/gemini-3.8-flash", gemini, None, f"Bearer {KEY}"),
        (CLAUDE, bedrock, AWS | {"AWS_BEARER_TOKEN_BEDROCK": KEY}, f"Bearer {KEY}"),
        (CLAUDE, bedrock, SIGNED, "AWS4-HMAC-SHA256 Credential=MADEUP/"),
    ],
)
def test_a_cloud_streams_replays_reasoning_and_counts(world, run, model, answer, env, proof):
    heard, env = [], env or signed_in(world)
    with plain_server(answer) as server:
        result = run(model, server.url, env, on_event=heard.append, thinking="high")
        assert (result.status, result.text) == ("done", "It is 42.")
        first, second = server.requests
        run(model.replace("3.8", "3").replace("5-5", "5"), server.url, env, resume=result.session)
    deltas = [(event.kind, event.text) for event in heard if event.type == "delta"]
    said = [delta for delta in deltas if delta[0] in ("text", "reasoning")]
    assert said == [("reasoning", "Multiply."), ("text", "It is "), ("text", "42.")]
    usage = result.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (200, 20, 80)
    assert usage.cost > 0
    assert proof in str(first.headers) and first.headers["x-hames-session"] == result.session
    assert b"You are hames" in first.body and b"thinking" in first.body.lower()
    assert b"c2lnbmVk" in second.body and b'"42"' in second.body
    assert b"c2lnbmVk" not in server.requests[2].body  # another model's
    assert (b"cachePoint" in second.body) == (answer is bedrock)


@slow
@pytest.mark.parametrize(
    ("model", "path", "env"),
    [
        ("azure/gpt-6.2-sol", "/openai/v1/responses", {"AZURE_OPENAI_API_KEY": KEY}),
        ("pydantic-ai/anthropic:claude-opus-5-5", "/v1/messages", {"ANTHROPIC_API_KEY": KEY}),
        ("pydantic-ai/vllm:m", "/v1/chat/completions", {"HAMES_API_KEY": KEY}),
    ],
)
def test_the_strict_server_takes_what_the_bridge_sends(world, run, model, path, env):
    from PIL import Image

    Image.new("RGB", (2, 2)).save(world.project / "dot.png")
    first = cell("6 * 7", "await attach_image('dot.png')", text="Well.", reasoning="Multiply.")

    def indexed(seen):
        """OpenAI's own reader needs an index that ours does without, and the server leaves out."""
        usage = dict(zip(COUNTS, (9, 9, 0, 0), strict=True))
        signature = sign(server, seen, first.reasoning)
        parts, _ = events(seen.protocol, first, iter("abc"), signature, usage)
        return raw(b"".join(parts).replace(b'"item_id"', b'"summary_index":0,"item_id"'))

    with Server([cut(first), fail(429), indexed, "42."]) as server:
        url = server.url if "vllm" in model else server.url.removesuffix("/v1")
        result = run(model, url, env, thinking="high")
    assert (result.status, result.text, server.refusals) == ("done", "42.", [])
    last = server.requests[-1]
    assert last.target.startswith(path) and KEY in str(last.headers)
    assert b"Multiply." in last.raw and "42" in last.last and len(last.images) == 1
    assert len(server.requests) == 4 and result.usage.input_tokens >= last.tokens
    assert len({seen.headers["x-acp-model-request-id"] for seen in server.requests}) == 2


@slow
def test_claude_on_vertex_and_the_dated_azure_api_find_their_paths(world, run):
    dated = {"AZURE_OPENAI_API_KEY": KEY, "OPENAI_API_VERSION": "2025-04-01-preview"}
    with plain_server(lambda request: (404, {}, b"{}")) as server:
        run("vertex/claude-opus-5-5", f"{server.url}/v1", signed_in(world))
        run("azure/mine", None, dated | {"AZURE_OPENAI_ENDPOINT": server.url})
    assert [request.path for request in server.requests] == [
        "/v1/projects/proj/locations/global/publishers/anthropic/models/claude-opus-5-5"
        ":streamRawPredict",
        "/openai/deployments/mine/chat/completions?api-version=2025-04-01-preview",
    ]


@slow
def test_failures_keep_their_kind(run):
    for status, kind, text, failure in [
        (403, "AccessDeniedException", f"Bad token {KEY}", "auth"),
        (429, "ThrottlingException", "Too many requests", "rate_limit"),
        (400, "ValidationException", "The provided model identifier is invalid.", "unknown_model"),
        (503, "ServiceUnavailableException", "Down", "transient"),
    ]:
        answer = status, {"x-amzn-errortype": kind}, json.dumps({"message": text}).encode()
        with plain_server(lambda request, answer=answer: answer) as server:
            result = run(CLAUDE, server.url, AWS | {"AWS_BEARER_TOKEN_BEDROCK": KEY}, retries=0)
        assert (result.failure, len(server.requests)) == (failure, 1)
        assert text[:8] in result.text and KEY not in result.text
    with Server([stall(cell("1"))]) as server:
        result = run("pydantic-ai/vllm:m", server.url, {}, retries=0, stall_timeout=0.2)
    assert result.failure == "stalled" and "stall_timeout" in result.text


@slow
def test_without_credentials_no_metadata_service_is_asked(run, monkeypatch):
    with plain_server(lambda request: (404, {}, b"")) as metadata:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
        monkeypatch.setenv("GCE_METADATA_IP", metadata.url.removeprefix("http://"))
        for model, env, words in [
            (CLAUDE, {}, "Set AWS_REGION"),
            (CLAUDE, {"AWS_REGION": "us-east-1"}, "AWS_EC2_METADATA_DISABLED=false"),
            ("vertex/gemini-3.8-flash", {}, "gcloud auth"),
        ]:
            result = run(model, metadata.url, env)
            assert result.failure == "auth" and words in result.text
        for model in ("bedrock:x", "google-cloud:x"):
            with pytest.raises(hames.UsageError, match=r"supports .* directly"):
                run(f"pydantic-ai/{model}", metadata.url, {})
    assert metadata.requests == []
