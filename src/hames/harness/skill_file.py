"""Reading a SKILL.md, or any file with front matter, as people write and save them."""

import re
from pathlib import Path

from hames.base.parsing import regex
from hames.wire.encodings import decode, is_binary

FILE_LIMIT = 1_000_000
_FRONT_LIMIT = 50_000  # characters that are read for fields; a cell can write these files
_FRONT = regex(r"\s*-{3,}[ \t]*\n(.*?)^(?:-{3,}|\.{3})[ \t]*$\n?", re.S | re.M)
_KEY = regex(r"([A-Za-z][\w -]{0,99}?)[ \t]*+:(.*)")
_ITEM = regex(r""""([^"]*+)"|'([^']*+)'|((?:\{[^{}]*+\}|\([^()]*+\)|[^\s,])++)""")


def read_text(file: Path) -> str:
    if not file.is_file():
        raise ValueError("it is not a file")
    with file.open("rb") as opened:
        return as_text(opened.read(FILE_LIMIT + 1), file)


def as_text(data: bytes, file: Path) -> str:
    if len(data) > FILE_LIMIT:
        raise ValueError("it is over the limit of 1 MB")
    if is_binary(data):
        raise ValueError("it is not text")
    return decode(data, file)


def front_matter(text: str) -> tuple[dict[str, str], str]:
    """Split a file into its front matter's top-level fields and its body.

    People write `description: Use when: …`, which YAML refuses and other harnesses accept. So
    this reads lines, and leaves only quoted values to YAML.
    """
    if not (found := _FRONT.match(text)):
        if re.match(r"\s*---[ \t]*\n\s*(name|description|title)\s*:", text, re.I):
            raise ValueError("its front matter has no closing line of ---")
        return {}, text.strip()
    lines = [line for line in found[1][:_FRONT_LIMIT].expandtabs(2).splitlines() if line.strip()]
    margin = min((len(line) - len(line.lstrip()) for line in lines), default=0)
    parts: dict[str, list[str]] = {}
    value: list[str] = []
    for line in (line[margin:] for line in lines):
        if pair := _KEY.fullmatch(line):
            value = parts[re.sub("[ _]", "-", pair[1].lower())] = [pair[2].strip()]
        elif not line.startswith("#"):
            value.append(
                line.partition(" # ")[0].strip() if line.split()[0] == "-" else line.strip()
            )
    return {key: _scalar(value) for key, value in parts.items()}, text[found.end() :].strip()


def items_of(value: str) -> list[str]:
    """Split a field that is a list: YAML's in either form, or words with commas or spaces."""
    inner = value[1:].rpartition("]")[0] if re.fullmatch(r"\[.*\](\s+#.*)?", value) else value
    return [item for found in _ITEM.findall(inner) if (item := "".join(found)) not in ("", "-")]


def _scalar(lines: list[str]) -> str:
    if re.fullmatch(r"[|>][-+\d]{0,2}(\s+#.*)?", lines[0]):
        return " ".join(lines[1:])
    text = " ".join(lines).strip()
    if text[:1] not in ("'", '"'):
        return re.sub(r"^(\S+)\s+# .*", r"\1", text)
    if text[-1] == text[0] and not re.search(rf"[\\{text[0]}]", text[1:-1]):
        return text[1:-1]
    import yaml

    try:
        node = yaml.compose(text, yaml.SafeLoader)  # loading would expand aliases
        return str(node.value) if isinstance(node, yaml.ScalarNode) else text
    except yaml.YAMLError:
        return text
