"""Which certificate authorities the host and kernels trust."""

import ssl
import sys
from collections.abc import Mapping

_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def variable_in_use(env: Mapping[str, str]) -> str | None:
    """Return the variable that names the user's own authorities, if one is set."""
    return next(filter(env.get, (*_FILES, "SSL_CERT_DIR")), None)


def client_context(env: Mapping[str, str]) -> ssl.SSLContext:
    """Trust the user's authorities, or else the system's, by curl's rules on every Python.

    From Python 3.13 `create_default_context` is strict, and refuses the loosely built authorities
    that many companies have. The chain and the host's name are still verified.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if variable_in_use(env):
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate one may be given
        file = next(filter(None, map(env.get, _FILES)), None)
        context.load_verify_locations(file, env.get("SSL_CERT_DIR") or None)
    elif sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        context.set_default_verify_paths()
    else:
        import httpx2  # it knows macOS's keychain, and unusual locations

        return httpx2.create_ssl_context(trust_env=False)
    return context
