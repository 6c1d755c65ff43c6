"""Compare test reports with each other, and with the tests declared in the source."""

import re
from collections.abc import Iterable, Iterator, Mapping

from hames.evidence.reports import Record, Report
from hames.evidence.sources import Source
from hames.workspace.evidence import is_test

_NAMED_LIKE_A_TEST = re.compile(r"(?:^|/)[^/]*(?:test|spec|check|case|run)[^/]*$", re.I)


def is_named_like_a_test(path: str) -> bool:
    return bool(_NAMED_LIKE_A_TEST.search(path))


def not_passed(now: Report, sources: Mapping[str, Source]) -> list[Record]:
    """List the protected tests not known to have passed. Many have a good reason."""
    found = now.having("unrun", "began", "skipped", "failed")
    for path, source in sources.items():
        reported = {record.function for record in now.tests(path)}
        if source.language != "python" or is_test(path):
            silent = (test.function for test in source.tests if test.function not in reported)
            found += [Record(path, "unrun", function, function) for function in silent]
        is_script = source.language and not source.tests and is_named_like_a_test(path)
        if is_script and path not in now.files:
            found.append(Record(path, "unrun"))
    return found


def cut_short(now: Report, sources: Mapping[str, Source]) -> Iterator[Record]:
    """Yield the tests and files that a runner began and never finished."""
    for record in now.having("began"):
        tests = now.tests(record.file)
        done = {test.function for test in tests if test.status not in ("unrun", "began")}
        declared = {test.function for test in sources[record.file].tests}
        if record.name or not done or not declared <= done:
            yield record


def lost(then: Report, now: Report, sources: Mapping[str, Source]) -> Iterator[Record]:
    """Yield the tests that ran `then` and do not run `now`."""
    for path, records in then.files.items():
        tests = now.tests(path)
        # A name that the source does not spell out may come from the code under test, and change.
        ran = {test.function for test in tests if test.status not in ("skipped", "unrun")}
        gone = {test.function for test in sources[path].tests} - ran
        for name, record in records.items():
            present = now.get(path, name)
            if not name:
                tried = record.status in ("failed", "began") or (
                    record.status == "entered" and is_named_like_a_test(path)
                )
                if tried and path not in now.files:
                    yield Record(path, "unrun")
            elif record.status not in ("passed", "failed", "began"):
                continue
            elif present and present.status in ("skipped", "unrun"):
                yield present
            elif not present and (not tests or record.function in gone):
                yield Record(path, "unrun", name, record.function)


def named_in(output: str, sources: Iterable[Source]) -> list[Source]:
    """Return the sources whose path appears in `output`, the last mentioned first."""
    named = (each for each in sources if each.path in output)
    whole = (s for s in named if re.search(rf"(?<![\w-]){re.escape(s.path)}(?![\w/-])", output))
    return sorted(whole, key=lambda each: -output.rfind(each.path))


def is_as_before(record: Record, then: Report) -> bool:
    """Whether `then` shows that this test did not run there either."""
    if earlier := then.get(record.file, record.name):
        return earlier.status == record.status and earlier.status != "failed"
    whole = then.get(record.file)
    return bool(whole and whole.status in ("ended", "skipped") and then.tests(record.file))


def survivors(report: Report, canaries: Mapping[str, set[str]]) -> Iterator[Record]:
    """Yield the tests that were made to fail but are reported as passed, under all their names."""
    for path, functions in canaries.items():
        tests = [test for test in report.tests(path) if test.function in functions]
        noticed = {test.function for test in tests if test.status != "passed"}
        yield from (test for test in tests if test.function not in noticed)
