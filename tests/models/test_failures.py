"""Retries, waits, stalls, the fallback model, and what each error is taken to mean."""

import asyncio
import json
import shutil
import socket
import ssl
import subprocess

import pytest
from support.certificates import loose_chain
from support.server import CHAT, MESSAGES, Server, cell, cut, drip, fail, hang_up, raw, say, stall
from support.server_client import Client
from support.server_steps import events

from hames.models import ModelError, User
from hames.models.connections import proxy_for


def failure(client, *messages):
    with pytest.raises(ModelError) as caught:
        client.call(list(messages))
    return caught.value


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    ("status", "said", "kind", "window"),
    [
        (400, "prompt is too long: 213462 tokens > 200000 maximum", "overflow", 200_000),
        (
            400,
            "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
            "overflow",
            200_000,
        ),
        (
            400,
            "This endpoint's maximum context length is 65536 tokens. You requested 70000",
            "overflow",
            65_536,
        ),
        (
            400,
            "The input token count (1200000) exceeds the maximum number of tokens "
            "allowed (1048576).",
            "overflow",
            1_048_576,
        ),
        (
            400,
            "This model's maximum prompt length is 131072 but the request contains 200000 tokens.",
            "overflow",
            131_072,
        ),
        (
            400,
            "request (5000 tokens) exceeds the available context size (4096 tokens)",
            "overflow",
            4096,
        ),
        (
            400,
            "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
            "overflow",
            8192,
        ),
        (
            400,
            "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
            "overflow",
            8192,
        ),
        (
            400,
            "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
            "overflow",
            32_768,
        ),
        (400, "Your request exceeded model token limit: 262144", "overflow", 262_144),
        (400, "prompt too long; exceeded max context length by 1200 tokens", "overflow", None),
        (500, "the input length exceeds the context length", "overflow", None),
        (400, "Please reduce the length of the messages or completion.", "overflow", None),
        (413, "<html>nginx</html>", "overflow", None),
        (429, "Too many tokens per minute", "rate_limit", None),
        (
            429,
            "You exceeded your current quota, please check your plan and billing details.",
            "quota",
            None,
        ),
        (429, "You exceeded your current quota. Please retry in 0.01s", "rate_limit", None),
        (429, "Rate limit reached on tokens per day (TPD)", "quota", None),
        (400, "Your credit balance is too low to access the API.", "quota", None),
        (402, "Insufficient Balance", "quota", None),
        (401, "No", "auth", None),
        (400, "API key not valid. Please pass a valid API key.", "auth", None),
        (404, 'model "x" not found, try pulling it first', "unknown_model", None),
        (404, "Not Found", "bad_request", None),
        (529, "Overloaded", "transient", None),
    ],
)
def test_errors_are_classified(client, status, said, kind, window):
    with Server(lambda seen: fail(status, said)) as server:
        error = failure(client.use(f"{CHAT}/m", server.url, retries=1, max_output_tokens=100))
    assert (error.kind, error.window) == (kind, window)
    assert len(server.requests) == (2 if kind in ("rate_limit", "transient") else 1)


def test_each_protocol_reports_overflow(client, protocol):
    with Server(window=500) as server:
        assert failure(client.use(f"{protocol}/m", server.url), User("x" * 4000)).kind == "overflow"


def test_only_the_complete_attempt_counts(client, protocol):
    with Server([fail(503), cut(cell("first()")), cell("second()")]) as server:
        reply = client.use(f"{protocol}/m", server.url).call()
    assert [json.loads(call.arguments)["code"] for call in reply.message.calls] == ["second()"]
    assert (client.watcher.admitted, client.watcher.shown("code")) == (3, "second()")
    assert (
        sum(usage.tokens for usage in [reply.usage, *client.watcher.waste]) == server.usage.tokens
    )


def test_an_idle_connection_that_the_server_closed_is_no_failure(client):
    with Server(["a", hang_up(), "b", hang_up(), hang_up()]) as server:
        client.use(f"{CHAT}/m", server.url, retries=0)
        assert [client.call().message.text for _ in "ab"] == ["a", "b"]
        assert failure(client).kind == "transient"


@pytest.mark.parametrize(("status", "advice", "requests"), [(500, "false", 1), (400, "true", 2)])
def test_a_servers_advice_on_retrying_is_obeyed(client, status, advice, requests):
    with Server(lambda seen: fail(status, headers={"x-should-retry": advice})) as server:
        failure(client.use(f"{CHAT}/m", server.url, retries=1))
    assert len(server.requests) == requests


def test_waits_grow_and_retries_end(client):
    with Server(lambda seen: fail(500, "boom")) as server:
        error = failure(client.use(f"{CHAT}/m", server.url, retries=4))
    waits = [wait for _, wait in client.watcher.retries]
    assert len(waits) == 4 and waits == sorted(waits) and "retries = 4" in str(error)


@pytest.mark.parametrize("after", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_wait_beyond_the_limit_is_not_waited(client, after):
    with Server([fail(429, headers={"Retry-After": after})]) as server:
        assert "max_retry_wait" in str(failure(client.use(f"{CHAT}/m", server.url)))


@pytest.mark.parametrize("keepalive", [False, True])
def test_a_stall_is_retried(client, protocol, keepalive):
    with Server([stall(cell("print(1)", reasoning="Hm"), keepalive), "ok"]) as server:
        reply = client.use(f"{protocol}/m", server.url, stall_timeout=0.1).call()
    assert (reply.message.text, client.watcher.retries[0][0].kind) == ("ok", "stalled")


@pytest.mark.setting("stall_timeout")
def test_silence_right_after_a_call_opens_is_a_stall(client, protocol):
    lines, middle = events(protocol, cell("1"), iter("ab"), "", None)
    with Server([stall(raw(b"".join(lines[: middle - 1])))]) as server:
        client.use(f"{protocol}/m", server.url, stall_timeout=0.05, retries=0)
        assert "stall_timeout" in str(failure(client))


def test_hundreds_of_calls_stream_at_once(client):
    async def script(seen):
        await until(lambda: server.peak == 200)
        return drip(seen.last, 0.001)

    async def swarm():
        return await asyncio.gather(*(client.acall([User(text)]) for text in texts))

    texts = [f"Question number {number}" for number in range(200)]
    with Server(script) as server:
        replies = client.use(f"{CHAT}/m", server.url).run(swarm())
    assert [reply.message.text for reply in replies] == texts


@pytest.mark.setting("first_token_timeout")
def test_a_slow_first_token_is_not_a_stall_but_has_its_own_limit(client):
    empty = b'data: {"choices":[{"delta":{"role":"assistant","content":""}}]}\n\n'
    last = b'data: {"choices":[{"delta":{"content":"ok"},"finish_reason":"stop"}]}\n\n'
    slow = drip(raw(empty * 3 + last, split=[len(empty) * n for n in (1, 2, 3)]), 0.08)
    with Server([slow, slow]) as server:
        assert (
            client.use(f"{CHAT}/m", server.url, stall_timeout=0.02, retries=0).call().message.text
            == "ok"
        )
        error = failure(client.use(f"{CHAT}/m", server.url, first_token_timeout=0.1, retries=0))
    assert error.kind == "stalled" and "first_token_timeout" in str(error)


def test_cancelling_hangs_up_and_frees_the_slot(client):
    async def cancel():
        first, queued = (asyncio.create_task(client.acall()) for _ in range(2))
        await until(lambda: client.watcher.deltas)
        queued.cancel()
        first.cancel()
        await asyncio.wait([first, queued])
        await until(lambda: not server.active)

    with Server([stall("Some text"), "ok"]) as server:
        client.use(f"{MESSAGES}/m", server.url, max_requests=1).run(cancel())
        assert client.call().message.text == "ok"
    assert client.watcher.waste[0].input_tokens > 0


def test_a_rate_limit_is_one_shared_wait_and_halves_the_calls(client):
    refused = []

    async def script(seen):
        if len(refused) < 5:
            refused.append(seen)
            await until(lambda: len(refused) == 5)
            server.peak = 0
            return fail(429, headers={"retry-after-ms": "300"})
        return say("ok", delay=0.01)

    async def swarm():
        calls = [asyncio.create_task(client.acall()) for _ in range(5)]
        await until(lambda: client.watcher.retries)
        return await asyncio.gather(client.acall(), *calls)

    with Server(script) as server:
        assert len(client.use(f"{CHAT}/m", server.url).run(swarm())) == 6
    later = server.requests[5:]
    assert len(later) == 6 and min(seen.time for seen in later) >= refused[-1].time + 0.29
    assert server.peak <= 4


def test_a_swarm_settles_under_a_servers_limit(client):
    def script(seen):
        return fail(429) if server.active > 4 else say("ok", delay=0.005)

    async def swarm():
        return await asyncio.gather(*(client.acall() for _ in range(100)))

    with Server(script) as server:
        assert len(client.use(f"{CHAT}/m", server.url, max_requests=32).run(swarm())) == 100
    assert len(server.requests) < 200


def test_what_admit_raises_passes_through_untouched(client):
    refusal = ModelError("quota", "paused")

    def admit():
        raise refusal

    client.watcher.admit = admit
    with Server() as server:
        assert failure(client.use(f"{CHAT}/m", server.url, fallback_model=f"{CHAT}/n")) is refusal
    assert server.requests == []


@pytest.mark.setting("fallback_model", "retries")
def test_the_fallback_answers_and_is_kept_for_a_while(client):
    with Server(lambda seen: fail(500) if seen.model == "m" else "ok") as server:
        client.use(f"{CHAT}/m", server.url, retries=1, fallback_model=f"{MESSAGES}/n")
        assert [client.call().model for _ in range(2)] == [f"{MESSAGES}/n"] * 2
    assert [seen.model for seen in server.requests] == ["m", "m", "n", "n"]
    assert len(client.watcher.notices) == 1


def test_overflow_does_not_go_to_the_fallback(client):
    with Server(window=100) as server:
        client.use(f"{CHAT}/m", server.url, fallback_model=f"{CHAT}/n")
        assert failure(client, User("x" * 900)).window == 100
    assert len(server.requests) == 1


def test_an_absent_server_is_given_up_early(client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = failure(client.use(f"{CHAT}/m", f"http://127.0.0.1:{closed.getsockname()[1]}/v1"))
    assert "connection refused" in str(error) and client.watcher.admitted == 3


def test_no_redirect_is_followed_and_no_key_is_shown(tmp_path):
    key = "sk-secret-0123456789"
    with Server() as other, Client(tmp_path, {"HAMES_API_KEY": key}) as client:
        steps = [
            fail(307, headers={"location": other.url + "/chat/completions"}),
            fail(401, f"Bad {key}\x1b[2J"),
        ]
        with Server(steps) as server:
            assert "redirect" in str(failure(client.use(f"{CHAT}/m", server.url)))
            message = str(failure(client))
    assert other.connections == 0 and key not in repr(client.endpoint)
    assert "HAMES_API_KEY" in message and key not in message and "\x1b" not in message


def test_a_proxy_is_used_but_never_for_loopback(tmp_path):
    with Server(["proxied"]) as proxy, Server(["direct"]) as server:
        env = {"HTTP_PROXY": proxy.url.removesuffix("/v1")}
        with Client(tmp_path, env) as client:
            assert client.use(f"{CHAT}/m", server.url).call().message.text == "direct"
            assert (
                client.use(f"{CHAT}/m", "http://model.invalid/v1").call().message.text == "proxied"
            )
    assert proxy.requests[0].target == "http://model.invalid/v1/chat/completions"


@pytest.mark.parametrize(
    ("rule", "direct"),
    [("corp.test", True), (".corp.test:81", True), ("*", True), ("orp.test", False)],
)
def test_no_proxy_names_hosts_and_their_subdomains(rule, direct):
    env = {"https_proxy": "proxy.test:3128", "NO_PROXY": f"10.0.0.0/8, {rule}"}
    assert (proxy_for("https://llm.corp.test:81/v1", env) is None) == direct


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_is_verified_against_the_given_authority(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command.split() + names, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with Server(["ok"], tls=context) as server:
        with Client(tmp_path) as client:
            assert "SSL_CERT_FILE" in str(failure(client.use(f"{CHAT}/m", server.url)))
        with Client(tmp_path, {"SSL_CERT_FILE": str(tmp_path / "cert")}) as client:
            assert client.use(f"{CHAT}/m", server.url).call().message.text == "ok"


@pytest.mark.parametrize("http_client", ["auto", "httpx2"])
@pytest.mark.parametrize(
    ("trusted", "host", "outcome"),
    [
        ("root", "127.0.0.1", "ok"),
        ("middle", "127.0.0.1", "ok"),
        ("stranger", "127.0.0.1", "Only the authorities in SSL_CERT_FILE"),
        ("root", "127.0.0.9", "Use a name that"),
    ],
)
def test_a_companys_loose_authority_is_trusted_and_no_more(
    tmp_path, http_client, trusted, host, outcome
):
    context, env = loose_chain(tmp_path, trusted, host)
    with Server(["ok"], tls=context) as server, Client(tmp_path, env) as client:
        client.use(f"{CHAT}/m", server.url, http_client=http_client)
        if outcome == "ok":
            assert client.call().message.text == "ok"
        else:
            assert outcome in str(failure(client))
