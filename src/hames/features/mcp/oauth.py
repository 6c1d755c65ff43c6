"""Sign in to a server. The official SDK does discovery, registration, PKCE and refresh.

Only `hames mcp login` asks the user for anything. A host uses and refreshes the stored tokens.
"""

import os
import shlex
from collections.abc import Sequence

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
)

from hames.config import HamesError, UsageError
from hames.features.mcp.logins import Logins
from hames.harness.mcp_servers import Config, OAuth
from hames.wire import tls
from hames.wire.text import one_line

_DEFAULT_PORT = 47113  # where the port cannot be any free one


def auth_if_usable(config: Config, logins: Logins) -> UserAuth | None:
    """Return what adds the user's token to requests. It adds nothing until they have signed in."""
    if config.has_own_login:
        return None
    try:
        logins.urls()
    except UsageError:  # servers that need no sign-in still work, and `login` names the problem
        return None
    return user_auth(config, logins)


def user_auth(
    config: Config, logins: Logins, *, issuer: str = "", scopes: Sequence[str] | None = None
) -> UserAuth:
    """`issuer` is for a client that was registered by hand. It defaults to the tokens' issuer."""
    given = config.oauth if isinstance(config.oauth, OAuth) else OAuth()

    async def settings(context: AuthContext) -> ServerSettings:
        client = None
        if given.client_id and (bound_to := issuer or await _stored_issuer(config.url, logins)):
            secret = given.client_secret or None
            client = RegisteredClient(
                issuer=bound_to, client_id=given.client_id, client_secret=secret
            )
        return ServerSettings(
            client=client,
            scopes=scopes or given.scope_list or None,
            redirect_uri=redirect_uri(config, listening=True),
            allow_fixed_redirect_uri=bool(given.client_id),
        )

    app = OAuthApp("hames", store=logins, server_settings=settings, http_client_factory=_client)
    return app.auth(config.url, user_id="user")


def _client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(verify=tls.client_context(os.environ))


def stored_auth(url: str, logins: Logins) -> UserAuth:
    return user_auth(Config(url=url), logins)


async def _stored_issuer(url: str, logins: Logins) -> str:
    tokens = await stored_auth(url, logins).get_tokens()
    return tokens.authorization_server.issuer if tokens else ""


def redirect_uri(config: Config, *, listening: bool) -> str:
    """Return where the browser goes in the end. Port 0 lets the SDK listen on any free one."""
    given = config.oauth if isinstance(config.oauth, OAuth) else OAuth()
    if given.client_id:  # the form that other agents use, so that one registration serves all
        return f"http://localhost:{given.callback_port or _DEFAULT_PORT}/callback"
    port = given.callback_port or (0 if listening else _DEFAULT_PORT)
    return f"http://127.0.0.1:{port}/{{issuer_hash}}/callback"


def advice(error: OAuthError, name: str) -> str:
    """Say what went wrong with a sign-in, and what the user can do."""
    login = f"hames mcp login {shlex.quote(name)}"
    said = one_line(f"{error} ({error.description})" if error.description else str(error), 500)
    match error:
        case AuthorizationRequiredError(challenge=asked) if asked and asked.insufficient_scope:
            scopes = f" --scopes {shlex.quote(' '.join(asked.scopes))}" if asked.scopes else ""
            return (
                f"this call needs more rights, and did not run. The user can run `{login}{scopes}`"
            )
        case AuthorizationRequiredError():
            return (
                f"it needs a sign-in (HTTP 401). The user can run `{login}`, or give it a token "
                "with --header"
            )
        case PreRegistrationRequiredError():
            return (
                f"{error.issuer} does not register clients by itself. Register one there with the "
                f"redirect URI http://localhost:{_DEFAULT_PORT}/callback, and give its id to "
                "`hames mcp add` with --client-id"
            )
        case OAuthError(__cause__=HamesError() | OSError() | ValueError() as cause):
            return f"{said}: {str(cause).rstrip('.')}"
        case OAuthUnavailableError():
            return f"its sign-in service is unavailable: {said}. Try again later"
    return f"{said.rstrip('.')}. To start again, run `{login}`"
