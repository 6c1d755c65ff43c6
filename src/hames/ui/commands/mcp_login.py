"""`hames mcp login` and `hames mcp logout`."""

import asyncio
import contextlib
import logging
import os
import secrets
import sys
from collections.abc import Iterator

from mcp.client.oauth import OAuthError, UserAuth, authorize_in_browser

from hames.config import HamesError, Home, UsageError
from hames.features.mcp import oauth
from hames.features.mcp.logins import Logins
from hames.harness.mcp_servers import Config, OAuth
from hames.ui.terminal import escape_controls, interactive

logging.getLogger("mcp").addHandler(logging.NullHandler())  # its failures are raised as well


def login(home: Home, name: str, config: Config, more_scopes: list[str], no_browser: bool) -> None:
    logins = Logins(home)
    logins.urls()  # a damaged file is reported before the user has gone to any trouble
    with _explained(name):
        auth = asyncio.run(_prepare(config, logins, more_scopes))
        if no_browser or not _has_browser():
            _authorize_by_pasting(auth, oauth.redirect_uri(config, listening=False))
        else:
            _say("Waiting for your browser. If it is on another machine, use --no-browser.")
            asyncio.run(authorize_in_browser(auth))
    print(escape_controls(f"Signed in to {name}."))


def logout(home: Home, name: str, config: Config) -> None:
    with _explained(name):
        revoked = asyncio.run(oauth.user_auth(config, Logins(home)).delete_tokens())
    rest = "" if revoked else " The tokens are deleted here, but the server did not revoke them."
    print(escape_controls(f"Signed out of {name}.{rest}"))


async def _prepare(config: Config, logins: Logins, more_scopes: list[str]) -> UserAuth:
    """Find who issues the server's tokens, and choose the scopes. Granted ones are kept."""
    stored = oauth.stored_auth(config.url, logins)
    found = await stored.discover()
    issuer = found.authorization_server.issuer
    _say(f"Signing in at {issuer}")
    scopes = None
    if more_scopes:
        given = config.oauth.scope_list if isinstance(config.oauth, OAuth) else []
        granted = (await stored.status()).scopes
        scopes = list(dict.fromkeys([*(given or found.scopes), *granted, *more_scopes]))
    return oauth.user_auth(config, logins, issuer=issuer, scopes=scopes)


def _authorize_by_pasting(auth: UserAuth, redirect_uri: str) -> None:
    attempt = secrets.token_hex(16)
    request = asyncio.run(auth.start_authorization(session_id=attempt, redirect_uri=redirect_uri))
    _say(f"Open this address in a browser, on any device:\n\n{request.url}\n")
    _say("It ends at a page that does not load. Copy that page's address.")
    if interactive():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  without it, macOS cuts a line at 1,024 bytes
    try:
        address = input("Paste it here: ").strip().strip("\"'<>")
    except EOFError:
        address = ""
    if "state=" not in address:
        raise UsageError("That is not the last page's whole address. Run the command again.")
    address = address if "://" in address.partition("?")[0] else f"http://{address}"
    asyncio.run(auth.finish_authorization(address, session_id=attempt))


def _has_browser() -> bool:
    if os.environ.get("BROWSER"):
        return True
    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return (has_screen or sys.platform == "darwin") and "SSH_CONNECTION" not in os.environ


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise HamesError(f"MCP server {name!r}: {oauth.advice(error, name)}.") from None


def _say(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)
