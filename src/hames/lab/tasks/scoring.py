"""Graders that need only the reply. Each gives a score from 0 to 1."""

import ast
import datetime
import math
import re
import unicodedata
import warnings
from collections.abc import Callable
from decimal import Decimal

from hames.lab.tasks.task import Task

_NUMBER = re.compile(
    r"(?<![\w.])-?(?:"
    r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?)"
    r"|(?<!\d,)(?P<comma>(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+),\d+(?![.,]?\d))"  # 3,5 but not 1,2,3
    r"|(?:\d+|(?=\.\d))(?:\.\d+)?"
    r")(?:e[-+]?\d+)?",
    re.I,
)
_CURRENCY = r"[$¢£¤¥฿\u20a0-\u20c0]"
_RANGE_DASH = re.compile(rf"(?<=\d(?:{_CURRENCY}|%))-")  # 3€-5€
_MINUS_CURRENCY = re.compile(  # -$5, -US$ 5, and LaTeX's -\$5
    rf"-(?:[A-Z]{{0,3}}\\?{_CURRENCY}|USD|EUR|GBP|JPY|CHF)[ \u00a0\u202f]?(?=\.?\d)"
)
_THOUSANDS_SPACE = re.compile(r"(?<=\d)(?:\\,|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
_POWER_OF_TEN = re.compile(r"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10(?:\^|\*\*)[{(]?([-+]?\d+)[})]?")
_POWER = re.compile(r"(?<![\w.,^])(\d{1,3})\^[{(]?(\d{1,2})(?![\d^]|\.\d)[})]?")
_LATEX_FRACTION = re.compile(r"(-?)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_FRACTION = re.compile(  # 1/2 and 1 1/2, but no date
    r"(?<![\w.,/])(?:(\d{1,15}) {1,2})?(\d{1,15})/([1-9]\d{0,14})(?![\w/]|[.,]\d)"
)
_WHOLE = re.compile(r"-?\d+(\.0*)?")
PAIR = re.compile(r"\(\s*([^\s(),]+)\s*,\s*([^\s(),]+)\s*\)")
_COMPARISONS = ("more common", "less common", "same frequency")
_QUOTES = str.maketrans("‘’“”", "''\"\"")


def exact(task: Task, reply: str) -> float:
    """Compare the whole reply, or what follows "Answer:" on its last line."""
    last = reply.strip().rpartition("\n")[2]
    marked = re.match(r"[\W_]*(?:final )?answer[*_]*:(.*)", last, re.I)
    return float(_is_same(reply, task.answer) or bool(marked and _is_same(marked[1], task.answer)))


def numeric(task: Task, reply: str) -> float:
    """Compare the last number in the reply."""
    plain = _THOUSANDS_SPACE.sub("", reply.replace("{,}", ","))
    plain = _MINUS_CURRENCY.sub("-", _RANGE_DASH.sub(" ", re.sub("[−–]", "-", plain)))
    plain = _POWER_OF_TEN.sub(r"e\1", plain)
    plain = _POWER.sub(lambda parts: str(int(parts[1]) ** int(parts[2])), plain)
    plain = _FRACTION.sub(_as_decimal, _LATEX_FRACTION.sub(r" \1\2/\3", plain))
    if not (numbers := list(_NUMBER.finditer(plain))):
        return 0.0
    given = numbers[-1][0]
    if numbers[-1]["comma"]:
        given = given.replace(".", "").replace(",", ".")
    given, wanted = given.replace(",", ""), task.answer
    if _WHOLE.fullmatch(given) and _WHOLE.fullmatch(wanted):  # may have more digits than a float
        return float(abs(Decimal(given) - Decimal(wanted)) <= task.tolerance)
    slack = task.tolerance * (1 + 1e-9)
    return float(math.isclose(float(given), float(wanted), rel_tol=1e-14, abs_tol=slack))


def regex(task: Task, reply: str) -> float:
    return float(bool(re.search(task.answer, reply.strip())))


def oolong(task: Task, reply: str) -> float:
    """Score by OOLONG-synth's own strict rules: case counts, and so does a full stop."""
    if ":" in reply:
        given = re.sub(r"[*\[\]]", "", reply.rpartition(":")[2].strip())
        if len(given) >= 20:
            given = next((words for words in _COMPARISONS if words in given), given)
    else:
        given = reply if len(reply) < 20 else "".join(reply.split()[-1:])
    gold = oolong_gold(task.answer)
    kind = task.options.get("type", "")
    if given == str(gold):
        return 1.0
    if given in _COMPARISONS:
        return float(given in str(gold))
    try:
        if kind.endswith("NUMERIC"):
            return float(0.75 ** abs(int(given) - int(str(gold))))
        if kind.endswith("DATE"):
            from dateutil.parser import parse

            with warnings.catch_warnings(action="ignore"):  # about unknown time zones
                return float(parse(given) == gold)
    except (ValueError, ArithmeticError):
        pass
    return 0.0


def oolong_gold(answer: str) -> object:
    """Parse the first item of a list's repr. Raises ValueError."""
    if day := re.match(r"\[datetime\.date\((\d+), (\d+), (\d+)\)", answer):
        return datetime.datetime(int(day[1]), int(day[2]), int(day[3]))
    try:
        items = ast.literal_eval(answer)
    except (SyntaxError, RecursionError, TypeError) as error:
        raise ValueError(error) from None
    if not isinstance(items, list) or not items:
        raise ValueError(answer)
    return items[0]


def pairs(task: Task, reply: str) -> float:
    """F1 over unordered pairs."""
    gold, given = ({frozenset(p) for p in PAIR.findall(text)} for text in (task.answer, reply))
    return 2 * len(gold & given) / (len(gold) + len(given)) if gold or given else 1.0


def longbench(task: Task, reply: str) -> float:
    """Compare the chosen letter, preferring the form in brackets. A reply with neither scores 0."""
    text = reply.replace("*", "")
    phrase = "The correct answer is "
    choice = re.search(phrase + r"\(([A-D])\)", text) or re.search(phrase + "([A-D])", text)
    return float(bool(choice and choice[1] == task.answer))


SCORERS: dict[str, Callable[[Task, str], float]] = {
    scorer.__name__: scorer for scorer in (exact, numeric, regex, oolong, pairs, longbench)
}


def _as_decimal(fraction: re.Match[str]) -> str:
    whole, part = fraction[1], int(fraction[2]) / int(fraction[3])
    return repr(int(whole) + part) if whole and part < 1 else repr(part)


def _is_same(given: str, wanted: str) -> bool:
    given, wanted = _folded(given), _folded(wanted)
    literal = wanted.lstrip("`\"' ").rstrip("`\"'. ")
    if literal.startswith("*") != literal.endswith("*"):  # as in *args: these are no emphasis
        with_emphasis = rf"(?<!\*)(\*{{0,3}}){re.escape(literal)}\1(?!\*)"
        if not re.search(with_emphasis, given):
            return False
    return _bare(given) == _bare(wanted)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(_QUOTES).casefold().split())


def _bare(words: str) -> str:
    return words.lstrip("*`\"' ").rstrip("*`\"'. ") or words
