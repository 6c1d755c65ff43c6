"""HTTP connections that stay open between calls."""

import ipaddress
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from hames.models.types import ModelError

if TYPE_CHECKING:
    import ssl

    import httpx2

_CONNECT_TIMEOUT = 15.0
_KEEP_ALIVE = 90.0
_MOST_IDLE = 256


class Unreachable(ModelError):
    """No connection could be made, so nothing was sent."""


class Connections:
    """One transport per connection, because a pool scans all of its own for each request."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._idle: dict[str, list[httpx2.AsyncHTTPTransport]] = {}
        self._urls: dict[str, httpx2.URL] = {}
        self._contexts: dict[bool, ssl.SSLContext] = {}

    @asynccontextmanager
    async def post(
        self, url: str, headers: Mapping[str, str], body: bytes
    ) -> AsyncIterator["httpx2.Response"]:
        """Raises ModelError for a network fault. A body read to its end frees the connection."""
        import httpx2

        idle = self._idle.setdefault(url, [])
        reused = bool(idle)
        transport = idle.pop() if reused else self._transport(url)
        reusable = False
        try:
            request = httpx2.Request(
                "POST",
                self._urls[url],
                headers=headers,
                content=body,
                extensions={"timeout": {"connect": _CONNECT_TIMEOUT}},
            )
            try:
                response = await transport.handle_async_request(request)
            except (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError):
                if not reused:
                    raise
                # The server closed the idle connection as we wrote to it; llama.cpp often does.
                response = await transport.handle_async_request(request)
            try:
                yield response
                reusable = len(idle) < _MOST_IDLE
            finally:
                await response.aclose()
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise self._unreachable(url, error) from None
        except (httpx2.RequestError, OSError) as error:
            cause = _cause(error).rstrip(".")
            raise ModelError("transient", f"The connection to {url} broke: {cause}.") from None
        finally:
            if reusable:
                idle.append(transport)
            else:
                await transport.aclose()

    async def aclose(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop().aclose()

    def _transport(self, url: str) -> "httpx2.AsyncHTTPTransport":
        import httpx2

        try:
            self._urls[url] = self._urls.get(url) or httpx2.URL(url)
            proxy = None
            if address := proxy_for(url, self._env):
                secure = self._context(True) if address.startswith("https:") else None
                proxy = httpx2.Proxy(address, ssl_context=secure)
            return httpx2.AsyncHTTPTransport(
                verify=self._context(url.startswith("https:")),
                trust_env=False,
                proxy=proxy,
                limits=httpx2.Limits(max_connections=1, keepalive_expiry=_KEEP_ALIVE),
            )
        except ImportError:
            problem = "A SOCKS proxy is set. Install the package socksio beside hames, or unset it."
        except (ValueError, httpx2.InvalidURL):
            problem = f"Cannot use {url}. Check it, and HTTPS_PROXY, HTTP_PROXY and ALL_PROXY."
        raise ModelError("bad_request", problem)

    def _context(self, secure: bool) -> "ssl.SSLContext":
        """Loading certificates is slow, so plain HTTP gets a context that trusts nobody."""
        import ssl

        import httpx2

        if secure not in self._contexts:
            names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
            file = next(filter(None, map(self._env.get, names)), None)
            folder = self._env.get("SSL_CERT_DIR") or None
            try:
                if not secure:
                    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                elif file or folder:
                    context = ssl.create_default_context(cafile=file, capath=folder)
                else:
                    context = httpx2.create_ssl_context(trust_env=False)
            except OSError as error:
                problem = f"Cannot load certificates from {file or folder}: {error.strerror}."
                raise ModelError("bad_request", f"{problem} Check SSL_CERT_FILE.") from None
            self._contexts[secure] = context
        return self._contexts[secure]

    def _unreachable(self, url: str, error: Exception) -> ModelError:
        cause = _cause(error)
        via = " through the proxy" if proxy_for(url, self._env) else ""
        problem = f"Cannot connect to {url}{via}: {cause.rstrip('.')}."
        if "certificate" in cause.lower():
            return ModelError("bad_request", f"{problem} Name its authority in SSL_CERT_FILE.")
        return Unreachable("transient", f"{problem} Check the address and that the server is up.")


def _cause(error: BaseException) -> str:
    """The innermost error's words: the outer ones say only that all attempts failed."""
    said, inner = str(error), error.__cause__ or error.__context__
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    if inner is None or not isinstance(inner, Exception):
        return said or type(error).__name__
    return _cause(inner) if not said or "attempts failed" in said else said


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return (env.get(name) or env.get(name.upper()) or "").strip()

    parts = urlsplit(url)
    host, proxy = parts.hostname or "", variable(f"{parts.scheme}_proxy") or variable("all_proxy")
    direct = ["localhost", "127.0.0.0/8", "::1", "0.0.0.0"]
    direct += variable("no_proxy").lower().replace(",", " ").split()
    if not proxy or any(_covers(rule, host, parts.port) for rule in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(rule: str, host: str, port: int | None) -> bool:
    rule = rule.removesuffix(f":{port}")
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule.strip("[]"), strict=False)
    except ValueError:
        return rule == "*" or f".{host}".endswith("." + rule.lstrip("*."))
