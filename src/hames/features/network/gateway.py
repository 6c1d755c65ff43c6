"""Decide which connections the proxy makes, and give sandboxed processes their route to it."""

import asyncio
import contextlib
import json
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from hames.config import Home
from hames.config.hosts import LOCALHOST, REGISTRIES, Host
from hames.features.network.addresses import kind_of
from hames.features.network.own_servers import OwnServers
from hames.features.network.proxy import Outbound, Proxy, Streams
from hames.features.network.refusals import NobodyListens, NotListed, Refusal
from hames.features.network.registries import registries
from hames.kernel import Launcher
from hames.models.connections import proxy_for
from hames.sandbox import Policy
from hames.sandbox.policy import Route
from hames.wire import tls

_SECONDS_TO_CONNECT = 30
_SECONDS_FOR_ONE_ADDRESS = 4  # while there is another to try
# Yarn reads only its own variables. npm and cargo would prefer a proxy in the user's files.
_PROXY_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"),
    *("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY", "npm_config_proxy", "npm_config_https_proxy"),
    "CARGO_HTTP_PROXY",
)
_OLD_NODE = Path(__file__).with_name("old_node.cjs")


class Gateway:
    """`names` gives the hosts that are allowed just now. `policy` is that of a cell."""

    def __init__(
        self,
        home: Home,
        env: Mapping[str, str],
        launcher: Launcher,
        policy: Policy,
        names: Callable[[], tuple[str, ...]],
    ) -> None:
        self._home, self._env, self._policy, self._names = home, env, policy, names
        self._known: tuple[tuple[str, ...], list[Host]] = (), []
        self._own_servers = OwnServers(launcher)
        # Slow look-ups must not take up the threads that the rest of the host uses.
        self._resolver = ThreadPoolExecutor(8)
        self._tls: ssl.SSLContext | None = None

    async def start(self, on_refusal: Callable[[str, Refusal], None]) -> None:
        self._registries = await asyncio.to_thread(list, registries(self._env, self._policy))
        self._proxy = Proxy(self._connect, on_refusal)
        await self._proxy.start(self._home.cache / "proxies")

    async def close(self) -> None:
        await self._proxy.close()
        self._resolver.shutdown(wait=False, cancel_futures=True)

    def allows(self, host: Host) -> bool:
        return host.is_among(self._allowed())

    def route(self, policy: Policy, client: str) -> Policy:
        """Open the proxy to a process. Its refusals are reported under the name `client`."""
        if policy.network or not (allowed := self._allowed()):
            return policy
        direct = "localhost,127.0.0.1,::1,0.0.0.0" if policy.has_own_network else ""
        variables = dict.fromkeys(_PROXY_VARIABLES, self._proxy.url(client))
        variables |= {"NO_PROXY": direct, "no_proxy": direct, "NODE_USE_ENV_PROXY": "1"}
        variables["GIT_HTTP_PROXY_AUTHMETHOD"] = "basic"
        variables["NODE_OPTIONS"] = f"--require {json.dumps(str(_OLD_NODE), ensure_ascii=False)}"
        # Landlock opens a port on every address, so never one that the whole web uses.
        ports = {each.port for each in allowed if each.is_local and each.port and each.port > 1023}
        bridged = self._proxy.socket if policy.has_own_network else None
        route = Route(self._proxy.port, tuple(sorted(ports)), bridged, tuple(variables.items()))
        return replace(policy, proxy=route)

    def _allowed(self) -> list[Host]:
        if (names := self._names()) != self._known[0]:
            hosts = [*map(Host.parse, names), *(self._registries if REGISTRIES in names else ())]
            self._known = names, hosts
        return self._known[1]

    async def _connect(self, host: Host, scheme: str) -> Outbound:
        """Connect to a host, or to the user's proxy for it. Raises Refusal or NobodyListens."""
        assert host.port
        if _is_address(host.name) and kind_of(host.name) == "forbidden":
            raise _forbidden(host)
        try:
            async with asyncio.timeout(_SECONDS_TO_CONNECT):
                if host.is_local or host.name == "0.0.0.0":
                    return await self._connect_locally(host.name, host.port)
                if not self.allows(host):
                    raise NotListed(host)
                is_allowed = partial(self.allows, host)
                if upstream := proxy_for(f"{scheme}://{host}", self._env):
                    streams, login = await self._connect_upstream(upstream)
                    return Outbound(streams, is_allowed, via_proxy=True, login=login)
                addresses = self._permitted(host, await self._resolve(host.name))
                return Outbound(await _first_to_answer(addresses, host.port), is_allowed)
        except OSError as error:
            raise Refusal(502, f"hames's proxy could not reach {host}: {_cause(error)}.") from None

    async def _connect_locally(self, name: str, port: int) -> Outbound:
        host = Host(LOCALHOST, port)
        try:
            if self.allows(host):
                addresses = ["127.0.0.1", "::1"] if name == LOCALHOST else [name]
                return Outbound(await _first_to_answer(addresses, port), partial(self.allows, host))
            if address := await self._own_servers.address(port):
                return Outbound(await _first_to_answer([address], port), lambda: True)
        except OSError:
            raise NobodyListens from None
        raise NotListed(host)

    def _permitted(self, host: Host, addresses: list[str]) -> list[str]:
        """The addresses to try. A name reaches loopback only if that is allowed too."""
        local = Host(LOCALHOST, host.port)
        may_be_local = _is_address(host.name) or self.allows(local)
        kinds = ("ordinary", "loopback") if may_be_local else ("ordinary",)
        if permitted := [each for each in addresses if kind_of(each) in kinds]:
            return permitted
        if "loopback" in map(kind_of, addresses):
            raise NotListed(local, reached_as=host.name)
        raise _forbidden(host)

    async def _resolve(self, name: str) -> list[str]:
        look_up = partial(socket.getaddrinfo, name, None, type=socket.SOCK_STREAM)
        found = await asyncio.get_running_loop().run_in_executor(self._resolver, look_up)
        return list(dict.fromkeys(str(each[4][0]) for each in found))

    async def _connect_upstream(self, url: str) -> tuple[Streams, str]:
        """Connect to the user's proxy. Returns the login that it wants, too."""
        try:
            parts = urlsplit(url)
            port = parts.port or {"http": 80, "https": 443}[parts.scheme]
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError(parts.scheme)
            if parts.scheme == "https" and not self._tls:
                self._tls = await asyncio.to_thread(tls.client_context, self._env)
            streams = await _first_to_answer(await self._resolve(parts.hostname), port)
            if self._tls and parts.scheme == "https":
                await streams.writer.start_tls(self._tls, server_hostname=parts.hostname)
        except OSError as error:
            raise Refusal(
                502, f"hames could not reach the user's proxy: {_cause(error)}."
            ) from None
        except (ValueError, KeyError):
            text = "hames can use the user's proxy only if it is an http:// or https:// URL."
            raise Refusal(502, text) from None
        login = f"{parts.username}:{parts.password or ''}" if parts.username else ""
        return streams, unquote(login)


async def _first_to_answer(addresses: list[str], port: int) -> Streams:
    for address in addresses[:-1]:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_SECONDS_FOR_ONE_ADDRESS):
                return Streams(*await asyncio.open_connection(address, port))
    return Streams(*await asyncio.open_connection(addresses[-1], port))


def _is_address(name: str) -> bool:
    try:
        return bool(ip_address(name))
    except ValueError:
        return False


def _forbidden(host: Host) -> Refusal:
    return Refusal(
        403,
        f"The sandbox of hames refused {host.name}: it is a link-local, multicast or cloud "
        "metadata address, which no grant opens.",
        "Forbidden address",
    )


def _cause(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "the name has no address"
    if isinstance(error, TimeoutError):
        return f"no answer in {_SECONDS_TO_CONNECT} s"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error)
