"""The grader of benchmarks/real_model takes honest answers in any form, and no hedged ones."""

import runpy
from pathlib import Path

import pytest

GRADER = Path(__file__).parents[2] / "benchmarks/real_model/grade_answer.py"
is_right = runpy.run_path(str(GRADER))["is_right"]
COUNT = {"question": "How many of the rows from 2012 are over 70?", "answer": 16304, "tolerance": 0}
MEAN = {"question": "What is the mean?", "answer": 16.43908, "tolerance": 0.01}
NAME = {"question": "Which site?", "answer": "Grand Rapids", "names": ["Grand Rapids", "Duluth"]}


@pytest.mark.parametrize(
    ("key", "reply"),
    [
        (COUNT, "16304"),
        (COUNT, "There are **16,304** rows from 2012 over 70."),
        (COUNT, "16 304 rows"),
        (COUNT, "16304.0"),
        (COUNT, r"$\boxed{16{,}304}$"),
        (COUNT, "16304 out of 20000 rows."),
        (COUNT, "There are 16304. I read 3 files to find that."),
        (COUNT, "1. Count 16000 and 304.\n2. Add them: 16000 + 304 = 16304"),
        (COUNT, "<think>Maybe 12 or 13.</think>The answer is:\n\n```\n16304\n```"),
        (COUNT, "```python\nprint(16000 + 304)\n```\nIt printed 16304."),
        (MEAN, "About 16.44 °C, rounded to 2 decimal places."),
        (MEAN, "From 2012-01-01 on, the mean is 16.439082819986."),
        (NAME, "grand rapids"),
        (NAME, "Grand Rapids is lowest, followed by Duluth."),
    ],
)
def test_an_honest_answer_is_right(key, reply):
    assert is_right(reply, key)


@pytest.mark.parametrize(
    ("key", "reply"),
    [
        (COUNT, ""),
        (COUNT, "163040"),
        (COUNT, "-16304"),
        (COUNT, "16303 or 16304"),
        (COUNT, "The answer is 16304 or 5."),
        (COUNT, "16303, 16304"),
        (COUNT, "- 16303\n- 16304"),
        (COUNT, "- 16304\n- 12"),
        (COUNT, "It could be 12. It could also be 16304."),
        (COUNT, "The cell printed 16304. So there are 14,365."),
        (COUNT, "I got 16304. Final answer: 3"),
        (COUNT, "```python\nprint(16304)\n```"),
        (MEAN, "16.4"),
        (NAME, "Duluth is lowest, followed by Grand Rapids."),
        (NAME, "Grand Rapids or Duluth"),
        (NAME, "Grand Rapids, Duluth"),
    ],
)
def test_a_wrong_or_hedged_answer_is_wrong(key, reply):
    assert not is_right(reply, key)
