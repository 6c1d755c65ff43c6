"""Grade a reply in free form. The lab runs this file as a task's command.

The answer counts in any wording, with units, separators or working around it. A reply that offers
several candidates, or that ends on another one, is wrong.
"""

import json
import os
import re
import sys
from pathlib import Path

NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?")
# Digits that are no candidate: dates, times, a precision, and the numbers of a list.
NOISE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?:\d\d(:\d\d)?|\d+ decimal|^\s*(step )?\d\d?[.):] (?=\D)", re.M
)
CONCLUDES = re.compile(r"\\boxed|\b(answer|result)\W{0,4}(is\b|:)")
HEDGES = re.compile(r"\b(either|maybe|perhaps|possibly|candidates?|(could|might|may) (also )?be)\b")
ALTERNATIVE = re.compile(r"\b(or|and)\b|^\W*[,/;]\W*$")


def is_right(reply, key):
    """`key` has the `answer` and the `question`, and a `tolerance` or the possible `names`."""
    claims = [(text, found) for text in sentences(reply) if (found := candidates(text, key))]
    if not claims or any(HEDGES.search(text) for text, _ in claims):
        return False
    bare = {found[0][0] for text, found in claims if is_bare(text, found)}
    if concluded := [claim for claim in claims if CONCLUDES.search(claim[0])]:
        return states(*concluded[-1], key)
    if len(bare) > 1 and is_bare(*claims[-1]):
        return False
    if states(*claims[-1], key):
        return True
    # An answer may come first, and be followed by details that are not a second answer.
    later = [value for _, found in claims[1:] for value, _ in found]
    return states(*claims[0], key) and not any(is_rival(value, key) for value in later)


def sentences(reply):
    text = re.sub(r"(?s)^.*</think>", "", reply).lower().replace("−", "-")
    text = re.sub(r"(?s)```(python|py|bash|sh)\n.*?(```|$)", "", text)
    text = re.sub(r"(?<=\d)(\{,\}|\\,|[_\u2009\u202f])(?=\d{3})", ",", text)
    text = re.sub(r"(?<![\d.])\d{1,3}( \d{3})+(?!\d)", lambda m: m[0].replace(" ", ","), text)
    text = re.sub(r"(:|\bis)\W*?\n\s*(```\w*\s*)?", r"\1 ", NOISE.sub(" ", text))
    return re.split(r"\n|(?<=[.!?]) ", text)


def candidates(text, key):
    """Each possible answer in a sentence, with its span. The question's own numbers are none."""
    if "names" in key:
        names = sorted((re.escape(name.lower()) for name in key["names"]), key=len, reverse=True)
        return [(m[0], m.span()) for m in re.finditer(rf"\b({'|'.join(names)})\b", text)]
    asked = {number(found) for found in NUMBER.findall(key["question"])}
    found = [(number(m[0]), m.span()) for m in NUMBER.finditer(text)]
    found = [each for each in found if each[0] not in asked]
    # Of a calculation, only the outcome.
    sign = max(text.rfind(mark) for mark in ("=", "≈", "\\approx"))
    return [each for each in found if each[1][0] > sign] or found


def states(text, found, key):
    right = [matches(value, key) for value, _ in found]
    for index in range(len(found) - 1):
        between = text[found[index][1][1] : found[index + 1][1][0]]
        if right[index] != right[index + 1] and ALTERNATIVE.search(between):
            other = found[index + right[index]][0]
            if is_rival(other, key) or not re.search(r"\band\b", between):
                return False
    return right[0] if "names" in key else any(right) and right.count(False) <= 2


def matches(value, key):
    if "names" in key:
        return value == key["answer"].lower()
    return abs(value - key["answer"]) <= key["tolerance"]


def is_rival(value, key):
    """Whether a wrong value could be taken for an answer, rather than for a detail."""
    return not matches(value, key) and ("names" in key or 0.5 <= value / key["answer"] <= 2)


def is_bare(text, found):
    start, end = found[0][1]
    return not re.search(r"\w", text[:start] + text[end:])


def number(text):
    plain = text.replace(",", "")
    return int(plain) if plain.lstrip("-").isdigit() and len(plain) < 100 else float(plain)


if __name__ == "__main__":
    reply = Path(os.environ["HAMES_REPLY"]).read_text("utf-8")
    sys.exit(not is_right(reply, json.loads(os.environ["HAMES_EXPECTED"])))
