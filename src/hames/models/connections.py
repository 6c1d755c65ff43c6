"""HTTP connections that stay open between calls."""

import errno
import ipaddress
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from urllib.parse import urlsplit

from hames.models.http1 import Unreadable
from hames.models.transports import Direct, Httpx, NotConnected, Response
from hames.models.types import ModelError
from hames.wire import tls

_MOST_IDLE = 256


class Unreachable(ModelError):
    """No connection could be made, so nothing was sent."""


class Connections:
    """A connection pool.

    Each has its own transport, as httpx2's pool scans them all per request.
    """

    def __init__(self, env: Mapping[str, str], always_httpx: bool = False) -> None:
        self._env, self._always_httpx = env, always_httpx
        self._idle: dict[tuple[str, str], list[Direct | Httpx]] = {}  # by scheme and server
        self._tls_context: ssl.SSLContext | None = None

    @asynccontextmanager
    async def post(
        self, url: str, headers: Mapping[str, str], body: bytes, method: str = "POST"
    ) -> AsyncIterator[Response]:
        """Send a request, raising ModelError on a network fault.

        Reading the whole body frees the connection.
        """
        idle = self._idle.setdefault(urlsplit(url)[:2], [])
        reused = bool(idle)
        transport = idle.pop() if reused else self._transport(url)
        reusable = False
        try:
            try:
                response = await transport.send(method, url, headers, body)
            except OSError:
                if not reused:
                    raise
                # The server closed the idle connection as we wrote to it; llama.cpp often does.
                response = await transport.send(method, url, headers, body)
            except ValueError as error:
                problem = f"Cannot send a request to {url}: {error}. Check the key and the headers."
                raise ModelError("bad_request", problem) from None
            try:
                async with aclosing(response.chunks):
                    yield response
                reusable = len(idle) < _MOST_IDLE
            finally:
                await transport.release()
        except NotConnected as error:
            raise self._unreachable(url, error) from None
        except OSError as error:
            cause = _cause(error).rstrip(".")
            problem = f"The connection to {url} broke: {cause}."
            if isinstance(error, Unreadable):
                problem += " If a firewall rewrites responses, try --set http_client=httpx2."
            raise ModelError("transient", problem) from None
        finally:
            if reusable:
                idle.append(transport)
            else:
                await transport.aclose()

    async def aclose(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop().aclose()

    def _transport(self, url: str) -> Direct | Httpx:
        try:
            context = self._context(url)
            proxy = proxy_for(url, self._env)
            if not (proxy or self._always_httpx):
                return Direct(url, context)
            # httpx2 would load certificates for plain HTTP too; this context trusts nobody.
            context = context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            return Httpx(url, context, proxy, self._context(proxy or ""))
        except ImportError:
            problem = "A SOCKS proxy is set. Install the package socksio beside hames, or unset it."
        except ValueError:
            problem = f"Cannot use {url}. Check it, and HTTPS_PROXY, HTTP_PROXY and ALL_PROXY."
        raise ModelError("bad_request", problem)

    def _context(self, url: str) -> ssl.SSLContext | None:
        """Return the TLS context for an HTTPS URL.

        Certificates are slow to load, so they load once.
        """
        if not url.lower().startswith("https:"):
            return None
        if not self._tls_context:
            try:
                self._tls_context = tls.client_context(self._env)
            except OSError as error:
                source = self._env.get(tls.variable_in_use(self._env) or "")
                problem = f"Cannot load certificates from {source}: {error.strerror}."
                raise ModelError("bad_request", f"{problem} Check SSL_CERT_FILE.") from None
        return self._tls_context

    def _unreachable(self, url: str, error: Exception) -> ModelError:
        cause = _cause(error)
        via = " through the proxy" if proxy_for(url, self._env) else ""
        problem = f"Cannot connect to {url}{via}: {cause.rstrip('.')}."
        if "certificate" in cause.lower():
            return ModelError("bad_request", f"{problem} {self._certificate_advice(cause)}")
        return Unreachable("transient", f"{problem} Check the address and that the server is up.")

    def _certificate_advice(self, cause: str) -> str:
        if "mismatch" in cause:
            return "Use a name that the server's certificate lists."
        if "expired" in cause or "not yet valid" in cause:
            return "Check this machine's clock, and the certificate's dates."
        if variable := tls.variable_in_use(self._env):
            return f"Only the authorities in {variable} are trusted. Add this server's to them."
        return "Name its authority in SSL_CERT_FILE."


def _cause(error: BaseException) -> str:
    """Return the innermost error's message. The outer ones say only that all attempts failed."""
    said = str(error)
    inner = error.__cause__ or error.__context__
    # asyncio joins the failures of a host's several addresses into one text.
    if isinstance(error, ConnectionRefusedError) or f"[Errno {errno.ECONNREFUSED}]" in said:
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
