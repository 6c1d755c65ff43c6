"""Provider-neutral types for requests and replies. Journals store these."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from hames.config import HamesError, Thinking

Purpose = Literal["turn", "compact", "refine", "llm", "tidy"]


class Image(Struct, frozen=True):
    """An image that the model is shown."""

    media_type: str
    data: str  # base64


class Call(Struct, frozen=True):
    """A tool call that the model made."""

    id: str
    name: str
    arguments: str  # JSON as the model wrote it, which may be invalid


class User(Struct, frozen=True, tag="user", omit_defaults=True):
    text: str
    images: tuple[Image, ...] = ()


class Assistant(Struct, frozen=True, tag="assistant", omit_defaults=True):
    """The model's message."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    # Signed or encrypted reasoning is valid only where it was made: `replay` holds the
    # provider's own blocks, and goes back only to the endpoint named by `origin`.
    origin: str = ""
    replay: tuple[dict[str, Any], ...] = ()


class ToolResult(Struct, frozen=True, tag="tool", omit_defaults=True):
    call_id: str
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False


Message = User | Assistant | ToolResult


class Tool(Struct, frozen=True):
    """A tool that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Usage(Struct, frozen=True):
    """Token counts and cost.

    `input_tokens` includes cached ones; `cost` is in US dollars, or None.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


class DetailedUsage(Usage, frozen=True):
    """Usage with the counts that only its price needs. It becomes a plain Usage once priced."""

    hour_write_tokens: int = 0  # those of `cache_write_tokens` that are kept for an hour


class Request(Struct, frozen=True, kw_only=True):
    """A model request. Between compactions its `messages` only grow, and hold the same objects."""

    session: str
    purpose: Purpose
    system: str = ""
    messages: Sequence[Message]
    tools: tuple[Tool, ...] = ()
    thinking: Thinking | None = None
    # Tokens left in the window. An adapter that must send an output cap keeps it below this.
    room: int | None = None
    as_text: bool = False  # the tools are not sent: a fenced block is a call of the first
    must_call: bool = False  # the server is to force a call, if it can
    id: str = ""  # the same in each attempt; `Models.call` gives one to a request that has none


# lost_call: the server announced a tool call, and sent none.
Stop = Literal["end", "length", "refusal", "lost_call"]


class Reply(Struct, frozen=True):
    """A complete reply. One cut by the output cap or the window has `stop="length"`."""

    message: Assistant
    usage: Usage
    stop: Stop = "end"
    model: str = ""  # PROVIDER/NAME of the model that answered, which may be the fallback
    id: str = ""  # its request's
    reason: str = ""  # what the provider says of a refusal
    version: str = ""  # the model as its server names it, then any fingerprint in brackets

    @property
    def flaw(self) -> str:
        """Why the text is incomplete, worded to follow "The reply"; empty if it is complete."""
        return _FLAWS.get(self.stop, "") + (f" ({self.reason})" if self.reason else "")

    @property
    def refusal(self) -> str:
        """Who refused, and why, as a sentence."""
        return f"{self.model} refused to go on" + (f" ({self.reason})." if self.reason else ".")


_FLAWS = {
    "length": "was cut off by the length limit",
    "refusal": "is a refusal",
    "lost_call": "was cut off at a tool call",
}


Failure = Literal[
    "transient",  # a broken connection, a cut stream, an overloaded server
    "stalled",
    "rate_limit",
    "overflow",
    "quota",
    "auth",
    "unknown_model",
    "bad_request",
]


class ModelError(HamesError):
    """A failed call. `window` is the context size, where an overflow error states it.

    `should_retry` is the server's own advice, if it gave any.
    """

    def __init__(
        self,
        kind: Failure,
        message: str,
        *,
        retry_after: float | None = None,
        window: int | None = None,
        should_retry: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.window = window
        self.should_retry = should_retry


class Outage(ModelError):
    """A call failed for a temporary reason. Try again after `wait` seconds.

    `cause` is the message without its advice.
    """

    def __init__(self, last: ModelError, message: str, cause: str, wait: float) -> None:
        super().__init__(last.kind, message, retry_after=last.retry_after)
        self.cause, self.wait = cause, wait


class Refused(ModelError):
    """The model or its provider will not work on this subject."""


class NoTools(ModelError):
    """The server takes no tools for this model."""


class Garbled(ModelError):
    """The server could not parse its model's reply. Resampling may help; waiting does not."""


Kind = Literal["text", "reasoning", "code"]  # of a piece of a streamed reply
OnDelta = Callable[[Kind, str], bool | None]  # true once the rest of the reply is not wanted


class Model(Protocol):
    async def stream(self, request: Request, on_delta: OnDelta) -> Reply:
        """Make one attempt. Return a complete reply or raise ModelError."""


class Watcher(Protocol):
    """The caller's view of one call, over all its attempts."""

    def admit(self) -> None:
        """Called right before each attempt is sent, after any queueing. Raises to refuse it."""

    def delta(self, kind: Kind, text: str) -> None: ...

    def retrying(self, error: ModelError, wait: float) -> None:
        """Called when an attempt has failed, so that its deltas must be discarded."""

    def notice(self, text: str) -> None:
        """Something that the user should know, such as a switch to the fallback model."""

    def wasted(self, model: str, usage: Usage) -> None:
        """Tokens that the provider reported for an attempt that failed or was cancelled."""
