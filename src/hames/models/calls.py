"""A call to a model from start to finish: queueing, retries, the fallback model and the price."""

import asyncio
import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from weakref import WeakSet

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hames.config import Home, Price, Redactor, Settings, UsageError, saved_keys
from hames.config.log import logger
from hames.models.attempt import Adjusted
from hames.models.backends import Backends
from hames.models.cache_watch import CacheWatch
from hames.models.catalog import Catalog, Entry, cost, price_in
from hames.models.chatgpt.tokens import TokenSource
from hames.models.connections import Unreachable
from hames.models.endpoint import Endpoint, maker, resolve
from hames.models.limiter import Limiter
from hames.models.pacer import Pacer
from hames.models.presets import BRIDGE, ProviderFunction
from hames.models.sizes import ServerModel, parameters_in
from hames.models.types import (
    Garbled,
    Message,
    ModelError,
    Outage,
    Refused,
    Reply,
    Request,
    Usage,
    Watcher,
)

_log = logger(__name__)
DEFAULT_WINDOW = 128_000
_LONGEST_DELAY = 60.0
_LAST_USUAL_RETRY = Settings().retries - 1  # the retry whose delay is used during an outage
_FALLBACK_SECONDS = 300.0  # seconds for which a failed model is not tried again
_FIRST_CONTACT_RETRIES = 2  # a server that has never answered is more likely absent than busy
_FITS_ANY_WINDOW = 6000  # tokens
_PRICE_WAIT = 3.0  # seconds for which a cancelled call waits for its model's first lookup
_MAX_PROBES = 3  # attempts to ask a server that is not up about its model
_LOCAL_REQUESTS = 2  # it answers one at a time, and queued requests would time out


class Facts(Struct, frozen=True):
    context_window: int = DEFAULT_WINDOW
    priced: bool = False


class _Health(msgspec.Struct):
    answered: bool = False
    skip_until: float = 0.0
    refuses_until: dict[str, float] = {}  # by session
    listed: ServerModel | None = None
    probes: int = 0
    asking: asyncio.Lock = msgspec.field(default_factory=asyncio.Lock)
    cache: CacheWatch = msgspec.field(default_factory=CacheWatch)

    def is_skipped(self, request: Request) -> bool:
        refusing = self.refuses_until.get(request.session, 0.0) if request.purpose == "turn" else 0
        return time.monotonic() < max(self.skip_until, refusing)

    def skip(self, request: Request, failure: ModelError) -> None:
        """Leave the model out for a while. A refusal concerns only its own conversation."""
        until = time.monotonic() + _FALLBACK_SECONDS
        if not isinstance(failure, Refused):
            self.skip_until = until
        elif request.purpose == "turn":
            self.refuses_until[request.session] = until


class _GaveUp(Exception):
    """Wraps the model's last error, to tell it apart from errors that a watcher raises."""

    def __init__(self, error: ModelError) -> None:
        self.error = error


class Models:
    """Model access for one tree of agents. `on_progress` gets a status line; "" clears it."""

    def __init__(
        self,
        home: Home,
        env: Mapping[str, str],
        on_progress: Callable[[str], None],
        functions: Mapping[str, ProviderFunction] = {},
    ) -> None:
        self._functions = functions
        self._home, self._env = home, env
        self._pacer = Pacer()
        self.redactors = WeakSet[Redactor]()  # they are told of each refreshed token
        tokens = TokenSource(home, env, self.redactors)
        self._backends = Backends(env, self._pacer, on_progress, tokens)
        self._catalog = Catalog(home, env)
        self._health: defaultdict[Endpoint, _Health] = defaultdict(_Health)
        self._limiters: dict[tuple[str, str], Limiter] = {}

    def resolve(self, settings: Settings, name: str | None = None) -> Endpoint:
        endpoint = resolve(settings, name, self._env, saved_keys(self._home), self._functions)
        if endpoint.provider == "local":
            from hames.models.local import check_local

            check_local(endpoint.model)
        return endpoint

    async def describe(
        self, settings: Settings, endpoint: Endpoint, tokens: int | None = None
    ) -> Facts:
        """Return a model's context window, and whether its price is known.

        The first lookup on a machine takes a second. To spare a first request that wait, pass its
        size as `tokens`: if nothing depends on the answer yet, defaults are used.
        """
        listed = await self._ask_server(settings, endpoint)
        window = (await self._backends.served(endpoint)).context_window or listed.window
        own_price = price_in(settings, endpoint)
        if window and own_price:
            return Facts(window, True)
        entry = self._catalog.peek(endpoint)
        if entry is None:
            fits = tokens is not None and (window or tokens < _FITS_ANY_WINDOW)
            can_go = fits and (own_price or settings.max_cost is None)
            entry = Entry() if can_go else await self._catalog.entry(endpoint)
        window = window or (entry.window if own_price else entry.cheap_window)
        return Facts(window or DEFAULT_WINDOW, bool(own_price or entry.periods))

    def parameters(self, endpoint: Endpoint) -> float | None:
        """Return the model's parameter count, if its name gives it or `describe` has learned it."""
        listed = self._health[endpoint].listed
        return (listed and listed.parameters) or parameters_in(endpoint.model)

    async def _ask_server(self, settings: Settings, endpoint: Endpoint) -> ServerModel:
        """Ask a self-hosted server for the model's size and context window."""
        health = self._health[endpoint]
        if health.listed:
            return health.listed
        has_server = endpoint.protocol != BRIDGE and not endpoint.provided
        is_own = has_server and not (endpoint.official or maker(endpoint.model))
        async with health.asking:
            if is_own and health.listed is None and health.probes < _MAX_PROBES:
                health.probes += 1
                health.listed = await self._backends.ask_server(settings, endpoint)
        return health.listed or ServerModel()

    async def call(
        self, settings: Settings, endpoint: Endpoint, request: Request, watcher: Watcher
    ) -> Reply:
        health = self._health[endpoint]
        request = replace(request, id=request.id or os.urandom(8).hex())
        failure = None
        if not (settings.fallback_model and health.is_skipped(request)):
            try:
                reply = await self._call_with_retries(settings, endpoint, request, watcher)
            except _GaveUp as gave_up:
                failure = gave_up.error
                is_final = failure.kind in ("overflow", "bad_request")
                is_final &= not isinstance(failure, Refused)
                if is_final or not self._has_fallback(settings, endpoint):
                    raise failure from None
            else:
                if reply.stop != "refusal" or not self._has_fallback(settings, endpoint):
                    return reply
                watcher.wasted(reply.model, reply.usage)
                failure = Refused("bad_request", reply.refusal)
        return await self._call_fallback(settings, health, failure, request, watcher)

    def _has_fallback(self, settings: Settings, endpoint: Endpoint) -> bool:
        """Whether the settings name another model to fall back on, usable or not."""
        if not settings.fallback_model:
            return False
        try:
            return self.resolve(settings, settings.fallback_model).name != endpoint.name
        except UsageError:
            return True

    async def _call_fallback(
        self,
        settings: Settings,
        health: _Health,
        failure: ModelError | None,
        request: Request,
        watcher: Watcher,
    ) -> Reply:
        """`health` and `failure` are the first model's. It has no failure if it was skipped."""
        try:
            fallback = self.resolve(settings, settings.fallback_model)
        except UsageError as error:
            kind, cause = (failure.kind, f"{failure} ") if failure else ("bad_request", "")
            raise ModelError(kind, f"{cause}The fallback model cannot be used: {error}") from None
        if failure:
            watcher.retrying(failure, 0.0)
            if not health.is_skipped(request):
                watcher.notice(f"{failure} Using the fallback model {fallback.name} for now.")
            health.skip(request, failure)
        try:
            return await self._call_with_retries(settings, fallback, request, watcher)
        except _GaveUp as gave_up:
            health.skip_until = 0.0
            if not isinstance(gave_up.error, Outage):  # or each try would pay for a refusal
                health.refuses_until.pop(request.session, None)
            raise _both_failed(settings, failure, gave_up.error) from None

    def encode_ahead(self, endpoint: Endpoint, session: str, messages: list[Message]) -> None:
        """Encode now what a session's next turn will begin with, if its calls are native."""
        self._backends.encode_ahead(endpoint, session, messages)

    def forget(self, session: str) -> None:
        self._backends.forget(session)
        for health in self._health.values():
            health.refuses_until.pop(session, None)

    async def aclose(self) -> None:
        await self._catalog.aclose()
        await self._backends.aclose()

    def _limiter(self, settings: Settings, endpoint: Endpoint) -> Limiter:
        server = endpoint.provider, endpoint.base_url
        if server not in self._limiters:
            most = _LOCAL_REQUESTS if endpoint.provider == "local" else settings.max_requests
            self._limiters[server] = Limiter(min(most, settings.max_requests))
        return self._limiters[server]

    async def _call_with_retries(
        self, settings: Settings, endpoint: Endpoint, request: Request, watcher: Watcher
    ) -> Reply:
        limiter = self._limiter(settings, endpoint)
        health = self._health[endpoint]
        own_price = price_in(settings, endpoint)
        if not own_price:
            self._catalog.peek(endpoint)  # so that the lookup runs beside the request
        wasted = list[Usage]()
        failures = 0.0
        successes = limiter.successes
        while True:
            await self._pacer.pace()
            async with limiter:
                try:
                    model = await self._backends.model(settings, endpoint, wasted.append)
                except ModelError as error:
                    raise _GaveUp(error) from None
                watcher.admit()
                _log.debug("%s: asking %s (%s)", request.session, endpoint.name, request.purpose)
                try:
                    reply = await model.stream(request, watcher.delta)
                except Adjusted as adjusted:
                    if notice := str(adjusted):
                        watcher.notice(notice)
                    continue
                except ModelError as error:
                    _log.warning("%s: attempt failed (%s): %s", request.session, error.kind, error)
                    wait = _wait(settings, error, int(failures), health.answered)
                    limited = error.kind == "rate_limit"
                    # While others get through, a rate limit is a queue and hardly a failure.
                    failures += 0.125 if limited and limiter.successes > successes else 1
                    successes = limiter.successes
                    if limited:
                        limiter.back_off(wait)
                    watcher.retrying(error, wait)
                else:
                    limiter.succeeded()
                    break
                finally:
                    while wasted:
                        await self._charge(wasted.pop(), endpoint, own_price, watcher)
            if not limited:
                await asyncio.sleep(wait)
        health.answered = True
        if warning := health.cache.check(endpoint, request, reply.usage):
            watcher.notice(warning)
        if not own_price and reply.usage.cost is None:
            try:
                await self._catalog.entry(endpoint)
            except asyncio.CancelledError:
                await self._charge(reply.usage, endpoint, own_price, watcher)
                raise
        usage = self._priced(reply.usage, endpoint, own_price)
        _log.info("%s: %s answered, %s", request.session, endpoint.name, usage)
        return replace(reply, usage=usage, model=endpoint.name, id=request.id)

    async def _charge(
        self, usage: Usage, endpoint: Endpoint, price: Price | None, watcher: Watcher
    ) -> None:
        """Report tokens that gave no reply, once their price is looked up.

        One charge without a price would make the session's whole cost unknown.
        """
        task = asyncio.current_task()
        try:
            if not price and usage.cost is None:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_PRICE_WAIT if task and task.cancelling() else None):
                        await self._catalog.entry(endpoint)
        finally:
            watcher.wasted(endpoint.name, self._priced(usage, endpoint, price))

    def _priced(self, usage: Usage, endpoint: Endpoint, price: Price | None) -> Usage:
        dollars = usage.cost
        if dollars is None:
            price = price or (self._catalog.peek(endpoint) or Entry()).price(usage.input_tokens)
            dollars = cost(usage, price) if price else None
        cached = usage.cache_read_tokens, usage.cache_write_tokens
        return Usage(usage.input_tokens, usage.output_tokens, *cached, dollars)


def _wait(settings: Settings, error: ModelError, failures: int, answered: bool) -> float:
    """Return the seconds until the next try, or raise _GaveUp."""
    if error.kind == "quota" and error.retry_after:  # an allowance that says when it is renewed
        raise _GaveUp(_outage(settings, error))
    may_pass = error.kind in ("transient", "stalled", "rate_limit")
    is_invited = error.should_retry and error.kind != "overflow"
    if error.should_retry is False or not (may_pass or is_invited):
        raise _GaveUp(error)
    absent = isinstance(error, Unreachable) and not answered
    if absent and failures >= min(settings.retries, _FIRST_CONTACT_RETRIES):
        raise _GaveUp(_outage(settings, error))
    if failures >= settings.retries:
        end = f"Gave up (retries = {settings.retries}); try later, or set fallback_model."
        if settings.wait_for_provider is None:
            end += " To wait until it is back, use --set wait_for_provider=true."
    elif (error.retry_after or 0) > settings.max_retry_wait:
        end = (
            f"It asks for a wait of {error.retry_after:.0f} s, and max_retry_wait is "
            f"{settings.max_retry_wait:g} s. Try later, or raise that setting."
        )
    else:
        return error.retry_after or _delay(settings, error, failures)
    if isinstance(error, Garbled):
        raise _GaveUp(Garbled(error.kind, f"{error} {end}"))
    raise _GaveUp(_outage(settings, error, end))


def _delay(settings: Settings, error: ModelError, failures: int) -> float:
    # Most rate limits are per minute, so those waits must add up to more than one.
    first = settings.retry_delay * (4 if error.kind == "rate_limit" else 1)
    import random

    return min(first * 2.0 ** min(failures, 30), _LONGEST_DELAY) * random.uniform(0.75, 1.25)


def _outage(settings: Settings, error: ModelError, advice: str = "") -> Outage:
    asked = min(error.retry_after or 0, settings.max_retry_wait)
    wait = max(asked, _delay(settings, error, _LAST_USUAL_RETRY))
    return Outage(error, f"{error} {advice}".strip(), str(error), wait)


def _both_failed(settings: Settings, first: ModelError | None, second: ModelError) -> ModelError:
    """Combine two failures: an outage if either model may return.

    `first` is None if it was skipped.
    """
    message = f"{first} The fallback failed too: {second}" if first else str(second)
    outages = [each for each in (first, second) if isinstance(each, Outage)]
    if outages:
        wait = min(each.wait for each in outages)
        return Outage(second, message, " ".join(each.cause for each in outages), wait)
    if not first and second.kind != "overflow":
        return _outage(settings, second)
    # Without `window`: it is the fallback's, and would be taken for the model's own.
    return ModelError(second.kind, message)
