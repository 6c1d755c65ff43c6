"""The pieces of which a tool call's content is made."""

import re
from collections.abc import Iterator

from acp import schema

from hames.wire.text import fenced

_HUNK_HEADER = re.compile(r"^@@ .* @@.*\n", re.M)
_NO_NEWLINE = "\n\\ No newline at end of file"


def markdown_block(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))


def code_block(text: str, language: str = "") -> schema.ContentToolCallContent:
    return markdown_block(fenced(text, language))


def diff_blocks(
    path: str, diff: str, *, is_new: bool = False
) -> Iterator[schema.FileEditToolCallContent]:
    """Yield a block for each hunk of a unified diff, which has only the lines around a change."""
    for hunk in _HUNK_HEADER.split(diff)[1:]:
        old = None if is_new else _side(hunk, "-")
        yield schema.FileEditToolCallContent(path=path, old_text=old, new_text=_side(hunk, "+"))


def _side(hunk: str, sign: str) -> str:
    lines = re.findall(rf"^[ {sign}](.*)({re.escape(_NO_NEWLINE)})?", hunk, re.M)
    return "".join(line if lacks_newline else f"{line}\n" for line, lacks_newline in lines)
