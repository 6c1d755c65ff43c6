"""Strict mode's only way out of its network namespace: from loopback to the proxy's Unix socket.

The bridge only copies bytes. The proxy judges every connection, and trusts nothing here.
"""

import base64
import os
import socket
import threading
from contextlib import suppress
from typing import NoReturn

from hames.guest.confine import drop_privileges
from hames.sandbox.policy import Route

SOCKET = "/dev/hames-proxy"  # where the proxy's socket is mounted


def start(route: Route) -> None:
    """Listen on the route's ports, and serve them from a process that ends with the namespace."""
    # From the environment, since other users can read a command line.
    login = os.environ.get("HTTP_PROXY", "").removeprefix("http://").rpartition("@")[0]
    authorization = f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}"
    listeners = {socket.create_server(("127.0.0.1", route.port)): b""}
    for port in route.local_ports:
        request = f"CONNECT localhost:{port} HTTP/1.0\r\n{authorization}\r\n\r\n"
        with suppress(OSError):
            listeners[socket.create_server(("127.0.0.1", port))] = request.encode()
    if child := os.fork():
        os.waitpid(child, 0)
        for listener in listeners:
            listener.close()
    else:
        _detach_and_serve(listeners)


def _detach_and_serve(listeners: dict[socket.socket, bytes]) -> NoReturn:
    """Leave the kernel's family, whose members are killed when a cell is interrupted."""
    try:
        os.setsid()
        if not os.fork():
            drop_privileges()
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in (0, 1, 2):
                os.dup2(nowhere, descriptor)
            for listener, request in listeners.items():
                threading.Thread(target=_accept, args=(listener, request)).start()
            threading.Event().wait()
    finally:
        os._exit(0)


def _accept(listener: socket.socket, request: bytes) -> None:
    while True:
        try:
            threading.Thread(target=_serve, args=(listener.accept()[0], request)).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, until a connection ends
            threading.Event().wait(0.1)


def _serve(client: socket.socket, request: bytes) -> None:
    with suppress(OSError), client, socket.socket(socket.AF_UNIX) as proxy:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        proxy.connect(SOCKET)
        if request and not _opens_tunnel(proxy, request):
            return
        upload = threading.Thread(target=_copy, args=(client, proxy))
        upload.start()
        _copy(proxy, client)
        upload.join()


def _opens_tunnel(proxy: socket.socket, request: bytes) -> bool:
    proxy.sendall(request)
    answer = b""
    while not answer.endswith(b"\r\n\r\n") and (byte := proxy.recv(1)):
        answer += byte
    return answer.startswith(b"HTTP/1.1 200")


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
