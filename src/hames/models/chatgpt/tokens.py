"""Give each call a fresh access token.

A refresh token works once. So a host refreshes only under the file's lock, and only if no other
host has done so meanwhile.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping

from hames.config import HamesError, Home, Redactor, UsageError, chatgpt_login
from hames.config.chatgpt_login import COMMAND, Tokens
from hames.models.chatgpt import ISSUER
from hames.models.presets import OPENAI_API
from hames.models.types import ModelError

_MARGIN = 120.0  # seconds before its expiry at which a token is replaced


class TokenSource:
    """`redactors` are told of every token before it is used."""

    def __init__(self, home: Home, env: Mapping[str, str], redactors: Iterable[Redactor]) -> None:
        self._home, self._env, self._redactors = home, env, redactors
        self._refreshing = asyncio.Lock()

    async def access_token(self, base_url: str, refused: str = "") -> str:
        """Return the token to send to `base_url`. `refused` is one that just got a 401.

        The file is read each time, so a login or logout reaches running sessions.
        """
        async with self._refreshing:
            tokens = self._stored(base_url)
            if tokens.access_token == refused or tokens.expires_at - _MARGIN < time.time():
                try:
                    # A thread goes on if the call is cancelled, so the new tokens are not lost.
                    await asyncio.to_thread(self._refresh, tokens)
                except ModelError as error:
                    still_works = not refused and time.time() < tokens.expires_at
                    if not (error.kind == "transient" and still_works):
                        raise
                except HamesError as error:
                    raise ModelError("transient", str(error)) from None
                tokens = self._stored(base_url)
        return tokens.access_token

    def _stored(self, base_url: str) -> Tokens:
        try:
            tokens = chatgpt_login.read(self._home).tokens
        except UsageError as error:
            raise ModelError("auth", str(error)) from None
        if not tokens:
            raise ModelError("auth", f"You are signed out of ChatGPT. Run `{COMMAND}`.")
        # OpenAI's tokens go to nobody else, and a test's tokens never go to OpenAI.
        if (tokens.issuer == ISSUER) != (base_url == OPENAI_API):
            problem = f"A sign-in at {tokens.issuer} is not sent to {base_url}. Check base_url."
            raise ModelError("bad_request", problem)
        for redactor in self._redactors:
            redactor.add(tokens.secrets)
        return tokens

    def _refresh(self, old: Tokens) -> None:
        from hames.models.chatgpt.oauth import GrantEnded, Service

        with chatgpt_login.changing(self._home) as login:
            if login.tokens != old:
                return
            try:
                login.tokens = Service(old.issuer, self._env).refresh(old)
                return
            except GrantEnded as error:
                login.tokens = None
                ended = f"Your ChatGPT sign-in has ended. {error} Run `{COMMAND}`."
        raise ModelError("auth", ended)
