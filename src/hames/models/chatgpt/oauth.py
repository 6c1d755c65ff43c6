"""The requests to OpenAI's sign-in service. All of them block.

Authlib builds them and verifies the ID token. They travel over the same connections as a model's
calls, so that one set of proxies and certificates serves both.
"""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7009.parameters import prepare_revoke_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from hames.config import HamesError, Redactor, UsageError
from hames.config.chatgpt_login import Registration, Tokens
from hames.models.chatgpt import ISSUER
from hames.models.connections import Connections
from hames.models.failures import ServerError
from hames.models.presets import OPENAI_API
from hames.models.types import ModelError
from hames.version import __version__
from hames.wire.text import one_line

T = TypeVar("T")
_NEW_CLIENT = "dynamic_agent_client"  # asks OpenAI to issue a client id for this user
_PLAN_SCOPE = "chatgpt.tokens.use.direct"
_SCOPES = f"openid profile email offline_access resource.invoke {_PLAN_SCOPE}"
_TEST_ISSUER = "HAMES_TEST_CHATGPT_ISSUER"
_ENDED = {
    "invalid_grant",
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
}
_TIMEOUT = 20.0
_CLOCK_SLACK = 300  # seconds
_BODY_LIMIT = 8_000_000
_REVOKE_WAITS = (0.0, 0.25, 1.0)


class GrantEnded(ModelError):
    """The code or the refresh token will never work again."""


class _Grant(msgspec.Struct):
    access_token: str = ""
    refresh_token: str = ""
    id_token: str = ""
    expires_in: float = 3600
    scope: str = ""


def find_issuer(env: Mapping[str, str]) -> str:
    issuer = env.get(_TEST_ISSUER) or ISSUER
    if issuer != ISSUER and not re.fullmatch(r"http://127\.0\.0\.1:\d+", issuer):
        raise UsageError(f"{_TEST_ISSUER} can only be http://127.0.0.1:PORT. Unset it.")
    return issuer


class Service:
    def __init__(self, issuer: str, env: Mapping[str, str]) -> None:
        self.issuer, self._env = issuer, env

    def grant(self, kind: str, **fields: str) -> _Grant:
        form = prepare_token_request(kind, resource=OPENAI_API, **fields)
        body = self._send(f"{self.issuer}/api/accounts/oauth/token", form)
        return _decode(body, _Grant)

    def refresh(self, old: Tokens) -> Tokens:
        grant = self.grant(
            "refresh_token", client_id=old.client_id, refresh_token=old.refresh_token
        )
        grant.refresh_token = grant.refresh_token or old.refresh_token
        return self.tokens(grant, old.client_id)

    def tokens(self, grant: _Grant, client_id: str) -> Tokens:
        if not (grant.access_token and grant.refresh_token):
            raise ModelError("transient", "ChatGPT's sign-in service sent no tokens.")
        expires_at = time.time() + grant.expires_in
        return Tokens(self.issuer, client_id, grant.access_token, grant.refresh_token, expires_at)

    def revoke(self, tokens: Tokens) -> bool:
        """Return whether the service confirmed it."""
        form, _ = prepare_revoke_token_request(
            tokens.refresh_token, "refresh_token", f"client_id={tokens.client_id}"
        )
        for wait in _REVOKE_WAITS:
            time.sleep(wait)
            try:
                self._send(self._discover("revocation_endpoint"), form)
                return True
            except ModelError as error:
                if error.kind != "transient":
                    break
        return False

    def identity(self, id_token: str, client_id: str, nonce: str) -> tuple[str, str]:
        """Verify an ID token, and return its subject and email address."""
        keys: Any = _decode(self._send(self._discover("jwks_uri")), dict)
        expected: Any = {"iss": {"essential": True, "value": self.issuer}}
        try:
            token = jwt.decode(id_token, KeySet.import_key_set(keys), algorithms=["RS256"])
            attempt = {"client_id": client_id, "nonce": nonce}
            claims = CodeIDToken(token.claims, token.header, expected, attempt)
            claims.validate(leeway=_CLOCK_SLACK)
        except (JoseError, ValueError, KeyError, TypeError) as error:
            raise HamesError(
                f"The account's identity could not be verified ({one_line(str(error), 200)}). "
                "Check this machine's clock, and sign in again."
            ) from None
        return str(claims["sub"]), str(claims.get("email") or "")

    def models(self, tokens: Tokens) -> list[str]:
        """List the account's models, or none if that fails."""
        api = OPENAI_API if self.issuer == ISSUER else f"{self.issuer}/v1"
        with contextlib.suppress(ModelError, KeyError, TypeError):
            listed = _decode(self._send(f"{api}/models", bearer=tokens.access_token), dict)
            return [str(each["slug"]) for each in listed["models"] if each["visibility"] == "list"]
        return []

    def _discover(self, name: str) -> str:
        body = self._send(f"{self.issuer}/.well-known/openid-configuration")
        url = str(_decode(body, dict).get(name))
        if not url.startswith(f"{self.issuer}/"):
            raise ModelError("auth", f"{self.issuer} names no {name} of its own.")
        return url

    def _send(self, url: str, form: str = "", bearer: str = "") -> bytes:
        headers = {"accept": "application/json", "user-agent": f"hames/{__version__}"}
        if form:
            headers["content-type"] = "application/x-www-form-urlencoded"
        if bearer:
            headers["authorization"] = f"Bearer {bearer}"
        try:
            status, body = asyncio.run(self._exchange(url, headers, form))
        except TimeoutError:
            raise ModelError("transient", f"{url} did not answer in {_TIMEOUT:g} s.") from None
        if status != 200:
            raise _failure(ServerError(body, status), dict(parse_qsl(form)))
        return body

    async def _exchange(self, url: str, headers: dict[str, str], form: str) -> tuple[int, bytes]:
        # A new connection each time. On a reused one, a failed request would be sent twice.
        async with (
            contextlib.aclosing(Connections(self._env)) as connections,
            asyncio.timeout(_TIMEOUT),
            connections.post(url, headers, form.encode(), "POST" if form else "GET") as response,
        ):
            return response.status, await response.read(_BODY_LIMIT)


class Authorization:
    """One attempt to sign in. `known` is the account's registration, if it has one."""

    def __init__(self, service: Service, known: Registration | None, redirect_uri: str) -> None:
        self._service, self._known, self._redirect_uri = service, known, redirect_uri
        self.state, self._nonce, self._verifier = (secrets.token_urlsafe(32) for _ in range(3))

    def url(self, machine_id: str) -> str:
        # It has no `id_token_hint`, which is optional, because this address is printed.
        known = self._known
        return prepare_grant_uri(
            f"{self._service.issuer}/api/accounts/authorize",
            known.client_id if known else _NEW_CLIENT,
            "code",
            self._redirect_uri,
            _SCOPES,
            self.state,
            resource=OPENAI_API,
            nonce=self._nonce,
            code_challenge=create_s256_code_challenge(self._verifier),
            code_challenge_method="S256",
            ext_agent_host_id=machine_id,
            agent_name_hint=None if known else "hames",
            login_hint=(known and known.email) or None,
            prompt="consent" if known and known.needs_consent else None,
        )

    def read_callback(self, address: str) -> tuple[Registration, str]:
        """Return the registration and the code from the address where the browser ended."""
        fields = dict(parse_qsl(address.partition("#")[0].partition("?")[2]))
        if fields.get("state") != self.state:
            raise UsageError("That address is from another sign-in. Run the command again.")
        if "error" in fields:
            said = one_line(f"{fields['error']} {fields.get('error_description', '')}", 300)
            raise HamesError(f"ChatGPT did not sign you in ({said}). Nothing was changed.")
        known = self._known or Registration(self._service.issuer, fields.get("client_id", ""))
        is_issued = re.fullmatch(r"[\w-]+", known.client_id) and known.client_id != _NEW_CLIENT
        is_same = fields.get("client_id", known.client_id) == known.client_id
        if not (is_issued and is_same and fields.get("code")):
            raise HamesError(
                "That address lacks the code or the right client id. Run the command again."
            )
        return known, fields["code"]

    def finish(self, known: Registration, code: str) -> tuple[Registration, Tokens | None]:
        """Exchange the code. There are no tokens if the user did not allow the plan's use."""
        try:
            grant = self._service.grant(
                "authorization_code",
                client_id=known.client_id,
                code=code,
                code_verifier=self._verifier,
                redirect_uri=self._redirect_uri,
            )
        except GrantEnded as error:
            raise HamesError(
                f"{error} Run the command again. If it stays so, your plan may not be eligible."
            ) from None
        subject, email = self._service.identity(grant.id_token, known.client_id, self._nonce)
        if known.subject not in ("", subject):
            raise HamesError(
                f"That is another account than before ({known.email}). To add one, give it a "
                "label with --account."
            )
        is_allowed = _PLAN_SCOPE in grant.scope.split()
        verified = Registration(known.issuer, known.client_id, subject, email, not is_allowed)
        return verified, self._service.tokens(grant, known.client_id) if is_allowed else None


def _decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError):  # the body is not shown: it may hold tokens
        problem = "ChatGPT's sign-in service sent an answer that hames cannot read."
        raise ModelError("transient", problem) from None


def _failure(error: ServerError, form: Mapping[str, str]) -> ModelError:
    sent = Redactor(form.get(name, "") for name in ("code", "refresh_token", "token"))
    said = one_line(sent.text(f"{error.code} {error.message}"), 300).rstrip(".")
    problem = f"ChatGPT's sign-in service answered HTTP {error.status}: {said}."
    if error.status >= 500 or error.status in (408, 429):
        return ModelError("transient", problem)
    return (GrantEnded if _ENDED & {error.code, error.message} else ModelError)("auth", problem)
