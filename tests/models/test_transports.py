"""What servers and gateways do at the level of HTTP, below the three protocols."""

import asyncio
import contextlib
import gzip
import random
import socket
import struct
from unittest.mock import Mock

import psutil
import pytest
from support.server import CHAT, Server, cell

from hames.models import ModelError
from hames.models.connections import Connections
from hames.models.http1 import HttpConnection

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
LARGE = bytes(range(256)) * 20_000
PACKED = gzip.compress(b"ok")


@contextlib.asynccontextmanager
async def serving(reply, *, close=False):
    """Yields its address and the connections so far, each a writer and its requests' heads."""
    seen = []

    async def serve(reader, writer):
        seen.append((writer, heads := []))
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while not (close and heads):
                heads.append(head := await reader.readuntil(b"\r\n\r\n"))
                await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
                writer.write(reply)
                await writer.drain()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", seen


async def fetch(connections, url, headers=None, body=b"{}"):
    async with connections.post(url, headers or {}, body) as response:
        await asyncio.sleep(0.01)  # a slow reader: a large body piles up meanwhile
        return b"".join([chunk async for chunk in response.chunks])


def exchange(reply, *, proxied=False, close=False, path="/", **request):
    """Two requests, one after the other. Returns both bodies, and the heads by connection."""

    async def run():
        async with serving(reply, close=close) as (address, seen):
            url = ("http://model.invalid" if proxied else address) + path
            async with contextlib.aclosing(Connections({"http_proxy": address})) as connections:
                bodies = [await fetch(connections, url, **request) for _ in range(2)]
            return bodies, [heads for _, heads in seen]

    return asyncio.run(run())


both_ways = pytest.mark.parametrize("proxied", [False, True], ids=["direct", "proxied"])


@both_ways
@pytest.mark.parametrize(
    ("reply", "body"),
    [
        (OK, b"ok"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK, b"ok"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(LARGE), LARGE), LARGE),
        (
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\ncontent-length: %d\r\n\r\n%b"
            % (len(PACKED), PACKED),
            b"ok",
        ),
        (CHUNKED + b"1\r\no\r\n1;x=y\r\nk\r\n0\r\nx-trailer: 1\r\n\r\n", b"ok"),
        (CHUNKED + b"2  \r\nok\r\n0\r\n\r\n", b"ok"),
        (OK.replace(b"\r\n", b"\n"), b"ok"),
    ],
    ids=["plain", "interim", "large", "gzip", "chunked", "padded-size", "bare-line-ends"],
)
def test_a_whole_response_leaves_the_connection_open(reply, body, proxied):
    bodies, heads = exchange(reply, proxied=proxied, body=LARGE)
    assert bodies == [body, body] and len(heads) == 1


@both_ways
@pytest.mark.parametrize("reply", [OK, b"HTTP/1.0 200 OK\r\n\r\nok"], ids=["sized", "unsized"])
def test_a_server_may_close_after_each_response(reply, proxied):
    bodies, heads = exchange(reply, proxied=proxied, close=True)
    assert bodies == [b"ok", b"ok"] and len(heads) == 2


@both_ways
@pytest.mark.parametrize(
    "reply",
    [
        b"",
        OK[:-1],
        CHUNKED + b"2\r\nok\r\n",
        CHUNKED + b"zz\r\nok\r\n",
        b"SSH-2.0\r\n\r\n",
        OK.replace(b"OK\r\n", b"OK\r\ncontent-encoding: gzip\r\n"),
        b"HTTP/1.1 200 OK\r\nx: " + b"y" * 1_000_000,
    ],
    ids=["silent", "cut", "cut-chunks", "bad-chunk", "not-http", "not-gzip", "endless-head"],
)
def test_a_broken_response_is_a_passing_fault(reply, proxied):
    with pytest.raises(ModelError, match=r"broke: \w") as caught:
        exchange(reply, proxied=proxied, close=True)
    assert caught.value.kind == "transient"


@pytest.mark.parametrize("reset", [False, True], ids=["408", "reset"])
def test_an_idle_connections_end_is_not_taken_for_a_response(reset):
    async def run():
        async with serving(OK) as (url, seen), contextlib.aclosing(Connections({})) as connections:
            await fetch(connections, url)
            writer = seen[0][0]
            if reset:
                linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(*linger)
            else:
                writer.write(b"HTTP/1.1 408 Timeout\r\ncontent-length: 0\r\n\r\n")
            writer.close()
            await writer.wait_closed()
            await asyncio.sleep(0.01)  # at least one poll of the loop that both ends share
            return await fetch(connections, url)

    assert asyncio.run(run()) == b"ok"


async def read_in_pieces(pieces):
    """The body, or None for a fault. No socket: it would join the pieces as it pleases."""
    connection = HttpConnection()
    connection.connection_made(Mock(asyncio.Transport))

    async def read():
        with contextlib.suppress(OSError):
            await connection.request(b"")
            return b"".join([chunk async for chunk in connection.body()])

    reading = asyncio.create_task(read())
    for piece in pieces:
        await asyncio.sleep(0)
        connection.data_received(piece)
    connection.connection_lost(None)
    return await reading


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize("chunked", [False, True], ids=["sized", "chunked"])
def test_a_response_split_anywhere_is_whole_and_one_cut_anywhere_is_a_fault(chunked, packed):
    body = random.Random(1).randbytes(20) + b"\r\n0\r\n\r\n"
    sent = gzip.compress(body) if packed else body
    reply = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n"
    reply += b"content-encoding: gzip\r\n" * packed
    if chunked:
        chunks = (b"%x\r\n%b\r\n" % (len(part), part) for part in (sent[:9], sent[9:], b""))
        reply += b"transfer-encoding: chunked\r\n\r\n" + b"".join(chunks)
    else:
        reply += b"content-length: %d\r\n\r\n%b" % (len(sent), sent)

    async def run():
        for at in range(len(reply)):
            assert await read_in_pieces([reply[:at], reply[at:]]) == body, at
            assert await read_in_pieces([reply[:at]]) is None, at

    asyncio.run(run())


@pytest.mark.setting("http_client")
def test_httpx2_reads_a_response_that_our_parser_refuses(client):
    reply = b'{"choices": [{"message": {"content": "ok"}}]}'
    head = b"HTTP/1.1 200 OK\r\nx-filter: a\r\n folded\r\ncontent-length: %d\r\n\r\n"

    async def run():
        async with serving(head % len(reply) + reply, close=True) as (url, _):
            with pytest.raises(ModelError, match="http_client=httpx2"):
                await client.use(f"{CHAT}/m", url, retries=0).acall()
            return await client.use(f"{CHAT}/m", url, http_client="httpx2").acall()

    assert client.run(run()).message.text == "ok"


@pytest.mark.parametrize("http_client", ["auto", "httpx2"])
def test_a_models_connection_is_kept_open_and_probed(client, http_client):
    with Server([cell("1"), "ok"]) as server:
        client.use(f"{CHAT}/m", server.url, http_client=http_client).turn("Go")
        client.turn()
        connections = psutil.Process().net_connections()
        (ours,) = (each for each in connections if each.raddr and each.raddr.port == server.port)
        with socket.fromfd(ours.fd, socket.AF_INET, socket.SOCK_STREAM) as copy:
            assert copy.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 60
    assert server.connections == 1


def test_what_follows_a_response_is_not_taken_for_the_next():
    bodies, heads = exchange(OK + OK.replace(b"ok", b"no"))
    assert bodies == [b"ok", b"ok"] and len(heads) == 2


def test_the_target_is_quoted_once_and_the_host_is_named():
    head = exchange(OK, path="/my é/a%2Fb?api-version=1")[1][0][0]
    assert head.startswith(b"POST /my%20%C3%A9/a%2Fb?api-version=1 HTTP/1.1\r\nhost: 127.0.0.1:")


def test_a_header_with_a_line_break_is_refused_without_showing_it():
    with pytest.raises(ModelError, match="header") as caught:
        exchange(OK, headers={"authorization": "Bearer secret\r\nx: y"})
    assert caught.value.kind == "bad_request" and "secret" not in str(caught.value)


def test_a_malformed_address_is_named_as_the_cause(world):
    flags = ["-m", "openai-chat/m", "--base-url", "http://1..2/v1", "-p", "Go."]
    assert "Cannot use http://1..2/v1" in world.hames(*flags).err
