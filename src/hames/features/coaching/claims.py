"""What an answer claims, and what a request asks for. These read English only."""

import re

from hames.base.parsing import regex

_DONE = (
    "fixed|corrected|repaired|patched|updated|changed|modified|edited|replaced|rewritten|rewrote"
    "|created|written|wrote|saved|added|removed|deleted|renamed|moved|implemented|applied"
    "|installed|committed|ran|run|executed|tested"
)
_THING = (
    r"\b(?:files?|folders?|director(?:y|ies)|bugs?|tests?|scripts?|code|functions?|modules?|fix"
    r"|changes?|commands?|packages?|config\w*)\b|\w\.[a-z]{1,5}\b"
)
_REPORT = regex(
    rf"\bI(?:['’]ve| have)?(?: (?:now|just|also|successfully))* (?:{_DONE})\b"
    rf"[^\n]{{0,80}}?(?:{_THING})"
    rf"|(?:{_THING})[^\n.]{{0,60}}? (?:(?:has|have) (?:now )?been|(?:is|are) now) "
    rf"(?:successfully )?(?:{_DONE})\b"
    r"|\btests (?:now pass|pass now|are now passing)\b",
    re.I,
)
_QUOTED = regex(r"^ {0,3}(`{3,}).*?^ {0,3}\1|^ {0,3}>[^\n]*|\"[^\"\n]{12,}\"", re.S | re.M)
_ABOUT_THE_PAST = regex(
    r"^\W*(?:what|which|why|how|where|did|have|was|were|is|are)\b"
    r"|\b(?:summar|explain|recap|describe|tell me|thank|report)",
    re.I,
)
_CHANGE = regex(
    r"\b(?:fix|repair|mend|correct|patch|change|edit|update|rename|refactor|implement)\b", re.I
)
_FILE_NAME = regex(r"\w\.[a-z]{1,5}\b")


def reports_work(answer: str) -> bool:
    return bool(_REPORT.search(_QUOTED.sub(" ", answer[:20_000])))


def asks_about_the_past(request: str) -> bool:
    return bool(_ABOUT_THE_PAST.search(request))


def asks_for_a_change(request: str) -> bool:
    return bool(_CHANGE.search(request))


def needs_evidence(answer: str, request: str) -> bool:
    """Whether it gives a number, or answers about a file."""
    return bool(re.search(r"\d", answer) or _FILE_NAME.search(request))
