"""`hames mcp login` and `hames mcp logout`."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Iterator

from mcp.client.oauth import OAuthError, UserAuth, authorize_in_browser

from hames.config import HamesError, Home
from hames.features.mcp import oauth
from hames.features.mcp.logins import Logins
from hames.harness.mcp_servers import Config, OAuth
from hames.ui.commands.browser import WAITING, ask_for_callback, has_browser, say
from hames.ui.terminal import print_text

logging.getLogger("mcp").addHandler(logging.NullHandler())  # its failures are raised as well


def login(home: Home, name: str, config: Config, more_scopes: list[str], no_browser: bool) -> None:
    logins = Logins(home)
    logins.urls()  # a damaged file is reported before the user has gone to any trouble
    with _explained(name):
        auth = asyncio.run(_prepare(config, logins, more_scopes))
        if no_browser or not has_browser():
            _authorize_by_pasting(auth, oauth.redirect_uri(config, listening=False))
        else:
            say(WAITING)
            asyncio.run(authorize_in_browser(auth))
    print_text(f"Signed in to {name}.")


def logout(home: Home, name: str, config: Config) -> None:
    with _explained(name):
        revoked = asyncio.run(oauth.user_auth(config, Logins(home)).delete_tokens())
    rest = "" if revoked else " The tokens are deleted here, but the server did not revoke them."
    print_text(f"Signed out of {name}.{rest}")


async def _prepare(config: Config, logins: Logins, more_scopes: list[str]) -> UserAuth:
    """Find who issues the server's tokens, and choose the scopes. Granted ones are kept."""
    stored = oauth.stored_auth(config.url, logins)
    found = await stored.discover()
    issuer = found.authorization_server.issuer
    say(f"Signing in at {issuer}")
    scopes = None
    if more_scopes:
        given = config.oauth.scope_list if isinstance(config.oauth, OAuth) else []
        granted = (await stored.status()).scopes
        scopes = list(dict.fromkeys([*(given or found.scopes), *granted, *more_scopes]))
    return oauth.user_auth(config, logins, issuer=issuer, scopes=scopes)


def _authorize_by_pasting(auth: UserAuth, redirect_uri: str) -> None:
    attempt = secrets.token_hex(16)
    request = asyncio.run(auth.start_authorization(session_id=attempt, redirect_uri=redirect_uri))
    asyncio.run(auth.finish_authorization(ask_for_callback(request.url), session_id=attempt))


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise HamesError(f"MCP server {name!r}: {oauth.advice(error, name)}.") from None
