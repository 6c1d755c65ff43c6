"""How bytes become text, and how text is cut and figures are shown, on both sides of the wire."""

import codecs
import os
from pathlib import Path

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SAMPLE = 1 << 16


def sniff(data: bytes) -> tuple[str, bytes]:
    """The encoding of `data` (or of the file it starts), and its byte-order mark."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding, mark
    sample = data[:_SAMPLE]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 and min(even, odd) < len(sample) / 40:
        return ("utf-16-le" if odd > even else "utf-16-be"), b""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, len(data) < _SAMPLE)
    broken = text.count("\ufffd") - sample.count("\ufffd".encode())
    # A UTF-8 log with a few torn characters is still UTF-8; legacy text has no valid ones.
    valid = len(text) - len(text.encode("ascii", "ignore")) - broken
    return ("cp1252" if broken > valid else "utf-8"), b""


def is_legacy(data: bytes | memoryview) -> bool:
    """Whether it has bytes beyond ASCII, none of them UTF-8. They may lie past `sniff`'s sample."""
    valid = str(data, "utf-8", "ignore")
    return valid.isascii() and len(valid) < len(data)


def decode(data: bytes) -> str:
    """Text as people save it: with or without a mark, UTF-8, UTF-16 or legacy, any line ends."""
    encoding, mark = sniff(data)
    body = memoryview(data)[len(mark) :]
    try:
        text = str(body, encoding)
    except UnicodeDecodeError:
        late_legacy = encoding == "utf-8" and is_legacy(body)
        text = str(body, "cp1252" if late_legacy else encoding, "replace")
    if "\r" not in text:
        return text
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8192] and not sniff(data)[0].startswith(("utf-16", "utf-32"))


def encodable(text: str) -> str:
    """`text` without lone surrogates, which neither JSON nor msgpack can carry."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def without_surrogates(value: object) -> object:
    """A copy of plain data in which all text is encodable."""
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_surrogates(item) for item in value]
    return encodable(value) if isinstance(value, str) else value


def clip(text: str, limit: int, rest: str = "") -> str:
    """Head and tail of `text` in about `limit` characters. `rest` says where the whole is."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    where = f"; {rest}" if rest else ""
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters cut{where} …]\n{text[-half:]}"


def one_line(text: str, limit: int = 80) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def user_path(text: str | os.PathLike[str]) -> Path:
    """A path as typed. Path.expanduser would raise for a name such as ~$report.docx."""
    return Path(os.path.expanduser(text))


def size(count: float) -> str:
    """A number of bytes, for reading."""
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def decimals(cost: float | None) -> int:
    return 4 if cost and 0 < cost < 0.1 else 2


def dollars(cost: float | None, digits: int | None = None) -> str:
    """With `digits`, a column of costs lines up."""
    return "unknown" if cost is None else f"${cost:,.{digits or decimals(cost)}f}"


def code_in(arguments: str) -> str:
    """For showing a tool call: its cell; or else its arguments, as the model wrote them."""
    import json

    try:
        return encodable(str(json.loads(arguments, strict=False)["code"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        return arguments


def did_you_mean(word: str, choices: "list[str] | tuple[str, ...]") -> str:
    """A sentence, with a leading space, that names the closest choice; or nothing."""
    from difflib import get_close_matches

    close = get_close_matches(word.lower().replace("-", "_"), choices, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
