import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.journals import exchange

from hames.agent import Attachment
from hames.config import Home
from hames.journal import Delta
from hames.journal import events as e
from hames.models import Assistant, Usage
from hames.ui.markup import literal
from hames.ui.story import Block, Story, diffstat, gist
from hames.ui.tui import blocks, files, labels
from hames.ui.tui.history import History
from hames.ui.tui.lines import length, styled, wrap
from hames.ui.tui.markdown import Markdown

PIECES = ["\n", "\n\n", "```", "```python\n", "~~~", "| a | b |\n", "|---|--:|\n", "|", "- ", "1. "]
PIECES += [
    "> ",
    "# ",
    "**",
    "`",
    "  ",
    "\t",
    "word ",
    "한글",
    "👩‍🔬",
    "x" * 50,
    "[a](http://b)",
    "---",
]
PIECES += ["\x1b[2J", "\x9b", "\r", "\u202e", "&#27;", "\ud800", "\\"]
markdowns = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


def texts(lines):
    return ["".join(piece.text for piece in line).rstrip() for line in lines]


@settings(max_examples=60)
@given(markdowns, st.integers(1, 9))
def test_streamed_markdown_ends_as_it_would_look_whole(text, step):
    streamed = Markdown(30)
    for end in range(0, len(text), step):
        streamed.lines(text[:end])
    assert streamed.lines(text) == Markdown(30).lines(text)


@settings(max_examples=60)
@given(markdowns, st.integers(24, 90), st.booleans())
def test_every_block_fits_its_width_and_holds_no_control_character(text, width, opened):
    kinds = ["user", "message", "reply", "thought", "cell", "note", "aside"]
    made = [Block(kind, text, detail=text, status="ok") for kind in kinds]
    made += [
        Block("cell", text, detail=text, status=s, diffs=(text,)) for s in ("running", "error")
    ]
    for block in made:
        lines = blocks.draw(block, width, opened)
        assert max(map(length, lines), default=0) <= width, block
        assert not re.search("[\x00-\x1f\x7f-\x9f\u202e\ud800]", "".join(texts(lines)))


@given(st.text("ab 한", max_size=80), st.integers(4, 30), st.booleans())
def test_wrapping_loses_nothing_but_spaces(text, width, words):
    lines = wrap([styled(text[:7]), styled(text[7:])], width, words=words)
    assert "".join(texts(lines)).replace(" ", "") == text.replace(" ", "")


def test_markdown_looks():
    source = "# Title\n- [x] a **b** [site](https://a.b) snake_case_name\n> 인용\n\n"
    source += "| n | v |\n|---|--:|\n| 한글 | 1 |\n| a\\|b | 200 |\n```\n# code\n```"
    assert texts(Markdown(60).lines(source)) == [
        "Title",
        "☑ a b site (https://a.b) snake_case_name",
        "▎ 인용",
        "",
        "n       v",
        "────  ───",
        "한글    1",
        "a|b   200",
        "│ # code",
    ]
    code = "| `int | None` | __init__.py |\n**a __b__**"
    assert texts(Markdown(60).lines(code)) == ["int | None  __init__.py", "a __b__"]
    odd = r"*a* [b](c) <d> `e` &amp; \ | # ~~f~~"
    assert texts(Markdown(60).lines(literal(odd))) == [odd]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('r = await bash("pytest -q")\nprint(r)', "$ pytest -q"),
        ("%%bash\ncd a\nmake", "$ cd a; make"),
        ("import re, os\nfrom a import b\n\n# Count words\nn = 1", "# Count words"),
        ("import time; time.sleep(3)", "import time; time.sleep(3)"),
        ("import numpy as np", "import numpy as np"),
    ],
)
def test_a_cell_in_one_line(code, expected):
    assert gist(Block("cell", code)) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("## The cause\n\nIt was **`m`**.", "The cause: It was m."),
        ("# Why?\nBecause of C# and F# code.", "Why? Because of C# and F# code."),
        ("Done.\n### **Next**\n- tests\n## End\n", "Done. Next: - tests End"),
    ],
)
def test_a_reply_in_one_line(reply, expected):
    assert " ".join(labels.without_markdown(reply).split()) == expected


def test_a_removed_line_of_dashes_is_no_file_header():
    assert diffstat(["--- a\n+++ a\n@@ -1 +1 @@\n--- x\n+++ y\n+z"]) == (2, 1)


@pytest.mark.parametrize("cut", range(1, 14))
def test_a_story_read_in_two_pages_is_the_same(cut):
    events = [*exchange(0), *exchange(1)]
    story = Story(events[cut:])
    story.prepend(events[:cut])
    told = [[(b.kind, b.text, b.detail) for b in s.blocks] for s in (story, Story(events))]
    assert told[0] == told[1]


def test_a_failed_attempt_leaves_no_words_behind():
    story = Story()
    for event in (Delta("text", "Wrong"), Delta("void", ""), Delta("text", "Rig")):
        story.add(event)
    (draft,) = story.blocks
    assert story.draft is draft
    story.add(e.Replied(Assistant("Right.", "Hm."), Usage()))
    assert [block.text for block in story.blocks] == ["Hm.", "Right."]
    assert story.blocks[1] is draft and story.draft is None


def test_only_marked_files_and_images_are_attached(tmp_path):
    for name in ("a.txt", "b.txt", "my shot.PNG"):
        (tmp_path / name).write_text("x")
    text = f"See (@a.txt), b.txt, me@b.txt, @{'x' * 5000} @\0 and '{tmp_path}/my shot.PNG'"
    assert files.attachments(text, tmp_path, {}) == [
        Attachment("a.txt", str(tmp_path / "a.txt")),
        Attachment(f"{tmp_path}/my shot.PNG", str(tmp_path / "my shot.PNG")),
    ]
    dropped = files.attachments((tmp_path / "my shot.PNG").as_uri(), tmp_path, {})
    assert [each.path for each in dropped] == [str(tmp_path / "my shot.PNG")]


def test_history_survives_damage_and_stays_bounded(tmp_path):
    home, path = Home(tmp_path, tmp_path), tmp_path / "prompt-history"
    path.write_bytes(b'\xff\n{"version":2,"text":"newer"}\n{"version":1,"text":"old"}\n')
    history = History(home, [])
    assert history.texts == ["old"]
    for number in range(30):
        history.add(f"{number} {'x' * 100_000}")
    assert path.stat().st_size < 1_200_000
    assert History(home, []).texts[-1].startswith("29 ")
