"""What a provider's error means, and what the user can do about it."""

import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from hames.base.parsing import regex
from hames.models.endpoint import Endpoint
from hames.models.presets import BRIDGE
from hames.models.types import Failure, Garbled, ModelError, NoTools, Refused
from hames.wire.text import one_line

_NO_TOOLS = regex(
    r"(not|n't|no endpoints found that) support (tools|tool use|tool call|function call)"
    r"|tools param requires|tool choice requires --enable|(tools|tool use) (is|are) not supported"
)
_OVERFLOW = regex(
    r"context[ _](length|window|size|limit)|prompt (is )?too long|input is too long"
    r"|too many (input |prompt )?tokens|maximum (prompt|model|input|sequence) length|max_model_len"
    r"|input token count.*exceeds|exceeded? .{0,20}token limit|reduce the length|request_too_large"
    r"|(input|prompt|message)s? (length|tokens).{0,40}(exceed|too long)|range of input length"
    r"|prompt exceeds max|tokens to keep from the initial prompt|`inputs` tokens.*must be <="
    r"|(request|payload|entity) too large|string_above_max_length"
)
_WINDOW = regex(
    r"(?:maximum (?:context|prompt|model|input|sequence) length (?:is|of)(?: only)?"
    r"|context (?:length|window|size|limit) (?:is |of )?(?:only )?\(?|n_ctx\W+|token limit:"
    r"|tokens allowed \(|while limit is|configured limit of|must be <=|input length should be \[1,"
    r"|context limit: \d+ \+ \d+ >|tokens >|\(tpm\): limit) ?(\d[\d,]{2,9})"
    r"|(\d[\d,]{2,9}) maximum context length"
)
_QUOTA = regex(
    r"insufficient[_ ](quota|balance|credits?|funds)|credit[_ ]balance|(out of|more|enough) credits"
    r"|exceeded( your |_)current[_ ]quota|billing_(error|hard_limit|not_active)|payment required"
    r"|(spend|spending|usage|monthly|daily)[_ ](limit|quota|cap)|per[- ]?day|quota[_ ]exhausted"
)
_ZAI_QUOTA = regex(r"1113|130[89]|131[013-9]|132[01]")  # codes; they come with a 429
_BRIEF = regex(r"per[- _]?(min|second)|retry in \d")
# An image that a policy refuses is not among these: it is left out, and the work goes on.
_REFUSED_SUBJECT = regex(r"\b((bio|cyber|content)_policy|content_filter|flagged_input)")
# A block on what the agent did is for the user to look at, so it never goes to another model.
_BLOCKED_CONDUCT = regex(r"misalignment_policy")
BLOCKED = regex(f"{_REFUSED_SUBJECT.pattern}|{_BLOCKED_CONDUCT.pattern}")
# Groq reports a call that the model garbled as a 400.
_GARBLED = regex(r"tool_use_failed|output_parse_failed")
_NO_MODEL = regex(
    r"model_not_found|model_decommissioned|(unknown|invalid|no such) model|not a valid model"
    r"|model.{0,120}(not found|not exist)|^model: "
)
_BAD_KEY = regex(r"(invalid|incorrect).{0,3}api.key|api.key.{0,12}(not valid|invalid)")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_request": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "exceed_context_size_error": 400,
    "data_residency_mismatch": 400,
    "invalid_api_key": 401,
    "authentication_error": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
}


class ServerError(Exception):
    """An error as a server stated it, in a body (with a status) or inside a stream (without)."""

    def __init__(self, body: Any, status: int = 0, headers: Mapping[str, str] = {}) -> None:
        if isinstance(body, bytes):
            try:
                body = msgspec.json.decode(body)
            except (ValueError, RecursionError):
                body = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace"))
        body = body[0] if isinstance(body, list) and body else body
        error = body.get("error") or body if isinstance(body, dict) else body
        fields = error if isinstance(error, dict) else {"message": error}
        more = fields.get("metadata") or fields.get("details")  # OpenRouter's, and Anthropic's
        more = more if isinstance(more, dict) else {}
        block = fields.get("misalignment")
        why = block.get("detailed_explanation") if isinstance(block, dict) else more.get("raw")
        said = (fields.get("message") or fields.get("detail") or error, why)
        self.message = one_line(": ".join(str(part) for part in said if part), 2000)
        labels = [str(fields[key]) for key in ("code", "type", "param") if fields.get(key)]
        if more.get("error_code"):
            labels.append(str(more["error_code"]))
        if "flagged_input" in more or "reasons" in more:
            labels.append("flagged_input")
        self.code = str(fields.get("code") or "")
        window = [f"n_ctx: {fields['n_ctx']}"] if "n_ctx" in fields else []  # llama.cpp
        self.text = " ".join([self.message, *labels, *window]).lower()  # for matching
        self.status = status or _implied_status(fields, labels)
        self.headers = headers


def _implied_status(fields: dict[str, Any], labels: list[str]) -> int:
    for label in (str(fields.get("status_code")), *labels):
        if re.fullmatch(r"[45][0-9][0-9]", label):
            return int(label)
    code = str(fields.get("code"))
    if _QUOTA.search(code):
        return 402
    if BLOCKED.search(code) or "image" in code:
        return 400
    return next((_STATUS_OF_TYPE[label] for label in labels if label in _STATUS_OF_TYPE), 500)


def kind_of(error: ServerError) -> Failure:
    status, text = error.status, error.text
    # OpenRouter holds credit for each call under way, and frees it when the call ends.
    if status == 402 and "in-flight" in text:
        return "rate_limit"
    if status == 402 or (status < 500 and _QUOTA.search(text) and not _BRIEF.search(text)):
        return "quota"
    if status == 429 and _ZAI_QUOTA.fullmatch(error.code):
        return "quota"
    if status == 429:
        # One request that is larger than a whole minute's allowance will never pass.
        return "overflow" if "request too large" in text else "rate_limit"
    # Groq names the context window when it refuses an output cap.
    if status < 500 and (BLOCKED.search(text) or "maximum value for `max_" in text):
        return "bad_request"
    if status in (401, 403, 407) or (status == 400 and _BAD_KEY.search(text)):
        return "auth"
    if status == 413 or (status <= 500 and _OVERFLOW.search(text)):
        return "overflow"
    if status < 500 and _NO_MODEL.search(text):
        return "unknown_model"
    if (status >= 500 and status != 501) or status in (408, 409, 425) or _GARBLED.search(text):
        return "transient"
    return "bad_request"


def explain(
    error: ServerError,
    endpoint: Endpoint,
    known: Failure | None = None,
    remedies: Mapping[Failure, str] = {},
) -> ModelError:
    kind = known or kind_of(error)
    status = error.status
    said = one_line(printable(error.message, endpoint), 600).rstrip(".") or "no message"
    key = f"Check the key from {endpoint.key_source}." if endpoint.key else ""
    if key and endpoint.address_variable:
        key += f" It went to the address in {endpoint.address_variable}."
    cause, remedy = {
        "transient": ("failed", ""),
        "rate_limit": ("is rate-limited", ""),
        "overflow": ("cannot take this much input", "Send less, or set --context-window."),
        "quota": ("is out of quota", "Add credit or wait for the reset, or pick another model."),
        "auth": (
            "refused access",
            key or f"Set {endpoint.key_source}, or run `hames login {endpoint.provider}`.",
        ),
        "unknown_model": ("is unknown to its server", "Check the name; see `hames models`."),
        "bad_request": ("refused the request", ""),
    }[kind]
    remedy = remedies.get(kind, remedy)
    if 300 <= status < 400:
        target = one_line(printable(error.headers.get("location", "?"), endpoint), 200)
        remedy = f"hames follows no redirect (to {target}); correct the base URL."
    elif kind == "bad_request" and status in (404, 405, 501) and endpoint.protocol != BRIDGE:
        remedy = f"Check that {endpoint.base_url} speaks {endpoint.protocol} and ends in /v1."
        if endpoint.address_variable and endpoint.protocol != "openai-chat":
            remedy += (
                f" {endpoint.address_variable} gave that address. If it speaks only Chat "
                f"Completions, use --set providers.{endpoint.provider}.protocol=openai-chat."
            )
    elif kind == "quota" and re.search(r"can only afford [1-9]", error.text):
        remedy = "Add credit, or set max_output_tokens below what it can afford."
    elif kind == "bad_request" and endpoint.protocol == "openai-chat" and "/v1/responses" in said:
        remedy = f"Use --model openai-responses/{endpoint.model}, with this server as --base-url."
    elif kind == "bad_request" and re.search(r"support.{0,20}tool|tool.{0,40}(support|req)", said):
        remedy = "If the model has no tool calls, use --tool-mode text."
    no_tools = kind in ("bad_request", "transient") and _NO_TOOLS.search(error.text)
    if no_tools and kind == "transient":  # llama.cpp answers 500
        kind, remedy = "bad_request", "Start it with --jinja, or use --tool-mode text."
    stated = _WINDOW.search(error.text) if kind == "overflow" else None
    return (NoTools if no_tools else _class_of(error, kind))(
        kind,
        f"{endpoint.name} {cause} (HTTP {status}): {said}. {remedy}".strip(),
        retry_after=_retry_after(error),
        window=int((stated[1] or stated[2]).replace(",", "")) if stated else None,
        should_retry={"true": True, "false": False}.get(error.headers.get("x-should-retry", "")),
    )


def _class_of(error: ServerError, kind: Failure) -> type[ModelError]:
    if _GARBLED.search(error.text):
        return Garbled
    refused = _REFUSED_SUBJECT.search(error.text) and not _BLOCKED_CONDUCT.search(error.text)
    return Refused if refused and kind == "bad_request" else ModelError


def refusal_reason(category: object, explanation: object, endpoint: Endpoint) -> str:
    said = ": ".join(str(part) for part in (category, explanation) if part)
    return one_line(printable(said, endpoint), 600).rstrip(".")


def printable(text: str, endpoint: Endpoint) -> str:
    """Clean a server's message of the key, which some echo, and of terminal controls."""
    if len(endpoint.key) >= 8:
        text = text.replace(endpoint.key, "[redacted]")
    return "".join(char if char.isprintable() else " " for char in text)


def _retry_after(error: ServerError) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value := error.headers.get(header, "").strip()):
            return float(value) * unit
    if value:
        from email.utils import mktime_tz, parsedate_tz

        try:
            if date := parsedate_tz(value):
                return max(0.0, mktime_tz(date) - time.time())
        except (ValueError, OverflowError):
            pass
    asked = re.search(r"(?:try again|retry) in (?:(\d{1,6})m)?(\d{1,9}(?:\.\d+)?)(m?)s", error.text)
    return int(asked[1] or 0) * 60 + float(asked[2]) / (1000 if asked[3] else 1) if asked else None
