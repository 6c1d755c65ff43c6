"""Rows from JSON Lines, JSON and CSV, as programs, people and spreadsheets save them."""

import csv
import gzip
import io
import json
import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hames.config import UsageError
from hames.wire.encodings import decode, is_binary
from hames.wire.text import encodable, size, without_surrogates

FILE_LIMIT = 4_000_000_000
TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True)
TRUTHS |= dict.fromkeys(("false", "no", "n", "0"), False)
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_NOT_TEXT = {b"PK\x03\x04": "a workbook", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "Parquet"}

IsHeader = Callable[[Collection[str]], bool]


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    values: dict[str, Any]  # by `column_name`
    delimiter: str = ""  # none in JSON

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.where}: {problem}")

    def text(self, column: str, *, needed: bool = False) -> str:
        value = self.values.get(column)
        if not isinstance(value, str):
            value = "" if value is None else json.dumps(value, ensure_ascii=False)
        if needed and not value.strip():
            raise self.error(f"`{column}` is {'empty' if column in self.values else 'missing'}.")
        return encodable(value)

    def word(self, column: str, *, needed: bool = False) -> str:
        return unicodedata.normalize("NFC", " ".join(self.text(column, needed=needed).split()))

    def number(self, column: str) -> float:
        """Parse a number with a decimal point or comma and any grouping, unless ambiguous."""
        written = self.word(column)
        text = re.sub(r"(?<=\d)[ '’](?=\d{3})", "", written).replace("−", "-").lstrip("'")
        grouped = re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*([.,]\d+)?", text)
        if grouped and not grouped[2] and text.count(grouped[1]) == 1:
            if grouped[1] == "," or self.delimiter == ";":
                whole, decimal = text.replace(grouped[1], ""), text.replace(",", ".")
                raise self.error(
                    f"`{column}` {written!r} is ambiguous. Write {whole} or {decimal}0."
                )
        elif grouped:
            text = text.replace(grouped[1], "")
        try:
            if math.isfinite(number := float(text.replace(",", "."))):
                return number
        except ValueError:
            pass
        raise self.error(
            f"`{column}` {written!r} is not a number. Write digits only, as in -1234.5."
        )

    def nested(self, column: str) -> Any:
        """Return a column's value, parsing a list or object that a table's cell holds as JSON."""
        value = self.values.get(column)
        if isinstance(value, str) and re.match(r'\s*(\{|\[\s*["\]])', value):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        return without_surrogates(value)


def column_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().strip("\ufeff\u200b").lower())


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_rows(path: Path, is_header: IsHeader, wanted: str) -> Iterator[Row]:
    """Read a file's rows. `is_header` recognises a header row; `wanted` describes it for errors."""
    text = _text(path)
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    if suffix_of(path) in (".jsonl", ".json", ".ndjson") or re.match(r"\s*(\[\s*)?\{", text):
        yield from _objects(path, text)
    else:
        yield from _records(path, text, is_header, wanted)


def _text(path: Path) -> str:
    try:
        data = _unpacked(path)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}.") from None
    if (kind := _NOT_TEXT.get(data[:4])) or is_binary(data):
        raise UsageError(
            f"{path} is {kind or 'not text: it holds a NUL'}. Save it as CSV or JSON Lines."
        )
    return decode(data, path).rstrip("\x1a")


def _unpacked(path: Path) -> bytes:
    too_large = UsageError(f"{path} is over the limit of {size(FILE_LIMIT)}. Split it.")
    if path.stat().st_size > FILE_LIMIT:
        raise too_large
    if not (data := path.read_bytes()).startswith(b"\x1f\x8b"):
        return data
    unpacked = bytearray()
    with gzip.open(io.BytesIO(data)) as packed:
        while chunk := packed.read(1 << 24):
            unpacked += chunk
            if len(unpacked) > FILE_LIMIT:
                raise too_large
    return bytes(unpacked)


def _objects(path: Path, text: str) -> Iterator[Row]:
    """Parse JSON objects: one to a line, spread over lines, or in one array."""
    decoder = json.JSONDecoder()
    gap = re.compile(r"[\s,\ufeff]*")
    opened = re.match(r"\s*\[(?=\s*[{\]])", text)
    at = opened.end() if opened else 0
    line = 1
    counted = 0
    while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", counted, at)
        counted = at
        if opened and text[at] == "]" and not text[at + 1 :].strip():
            return
        row = Row(path, line, {})
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise row.error(f"this is not valid JSON ({cause}), so reading ends here.") from None
        if not isinstance(value, dict):
            raise row.error('a row is an object, as in {"id": "a", "prompt": "…", "answer": "…"}.')
        yield Row(path, line, {column_name(key): item for key, item in value.items()})
    if opened:
        raise Row(path, line, {}).error("the array is not closed. Is the file cut off?")


def _records(path: Path, text: str, is_header: IsHeader, wanted: str) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    start, delimiter, header = _header(path, text, is_header, wanted)
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise UsageError(f"{path}, line {start}: there are two columns named {twice!r}.")
    lines = io.StringIO(text)
    for _ in range(start):
        lines.readline()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        row = Row(path, start + reader.line_num + 1, {}, delimiter)
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            problem = f"a quote is not closed or not doubled ({error})."
            raise row.error(f'{problem} Write "say ""this""" for: say "this"') from None
        if any(cell.strip() for cell in cells[len(header) :]):
            raise row.error(
                f"{len(cells)} values for {len(header)} columns. "
                f"Put quotes around a value that holds {delimiter!r}."
            )
        if any(cell.strip() for cell in cells) and [column_name(c) for c in cells] != header:
            row.values.update(zip(header, cells + [""] * len(header), strict=False))
            yield row


def _header(path: Path, text: str, is_header: IsHeader, wanted: str) -> tuple[int, str, list[str]]:
    """Find the header's line, delimiter and names. A title or `sep=;` may come before it."""
    first = text[: 1 << 20].split("\n")[:_TITLE_ROWS]
    for number, line in enumerate(first, 1):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line.replace("\r", "")], delimiter=delimiter, skipinitialspace=True), []
            )
            if is_header(names := [column_name(cell) for cell in cells]):
                return number, delimiter, names
    start = next(line for line in (*first, "…") if line.strip())[:80]
    raise UsageError(f"{path} has no header row that names {wanted}. It starts with {start!r}.")
