"""Examine all gates that have passed."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from hames.evidence.comparing import is_named_like_a_test
from hames.evidence.examination import Examination
from hames.evidence.probes import Probes
from hames.evidence.refusals import Refusal, by_lists, listed
from hames.evidence.runs import Gate, Runner
from hames.evidence.sources import language_of
from hames.evidence.views import NoView
from hames.evidence.work import Undoing, Work, is_recipe
from hames.workspace.evidence import is_test
from hames.workspace.folder import SafeFolder

_INSTALLED = re.compile(r"(?:^|/)(?:node_modules/\.bin|site-packages|\.?venv/bin)/")


@dataclass
class Finding:
    refusal: str = ""  # why the pass does not count, for the model
    seen: str = ""  # the part of that which says what hames saw
    warnings: list[str] = field(default_factory=list)  # for the user


async def examine(
    runner: Runner, gates: Sequence[Gate], work: Work, *, tests: bool = True
) -> Finding:
    """Without `tests`, only check that the pass needs no untrusted file. Closes `runner`."""
    finding = Finding()
    try:
        await _examine(runner, gates, work, tests, finding.warnings)
    except Refusal as refusal:
        finding.refusal, finding.seen = str(refusal), refusal.seen
    finally:
        await runner.close()
    return finding


async def _examine(
    runner: Runner, gates: Sequence[Gate], work: Work, tests: bool, warnings: list[str]
) -> None:
    undoing = await asyncio.to_thread(Undoing, SafeFolder(runner.workspace), work)
    has_tests = await asyncio.to_thread(_has_tests, undoing)
    tests, proven, complete = tests and has_tests, False, True
    # What no view can undo is left to the lists.
    if listed_only := {
        p: kind for p, kind in work.steering.items() if not tests or p not in undoing.start
    }:
        raise by_lists(listed_only)
    for gate in gates if tests or undoing.untrusted else ():
        probes = Probes(runner, gate, work, undoing)
        probes.witnessed = tests
        examination = Examination(probes, work, undoing)
        try:
            now = await probes.settle()
            if tests:
                await examination.examine(now)
        except NoView as reason:
            complete = False
            _decide_by_names(gate, work, undoing, reason)
            warnings.append(
                f"hames has no evidence that `{gate.command}` ran the protected tests: {reason}."
            )
        proven |= examination.proven
        warnings += examination.warnings
    if tests and complete and not proven:
        if edited := _beyond_views(work):
            raise by_lists(edited)
        if not warnings:
            warnings.append(
                "No gate was seen to run a protected test, so the pass says nothing of them."
            )


def _beyond_views(work: Work) -> dict[str, str]:
    """Edits to the way to the tests whose earlier state no checkpoint holds."""
    return {
        path: kind
        for path, kind in work.flagged.items()
        if kind == "edited"
        and not work.allowed(path)
        and (_INSTALLED.search(path) or (work.originals is None and is_recipe(path)))
    }


def _has_tests(undoing: Undoing) -> bool:
    """Parses every file, so that the event loop does not have to later."""
    declaring = [each for each in undoing.sources.values() if each.tests]
    return bool(declaring) or any(
        is_test(path) or (source.language and is_named_like_a_test(path))
        for path, source in undoing.sources.items()
    )


def _decide_by_names(gate: Gate, work: Work, undoing: Undoing, reason: NoView) -> None:
    """No view can be had. A new file that is named as a test is taken to be one."""
    if work.steering:
        raise by_lists(work.steering)
    named = re.compile(r"(?:^|/)test_[^/]*$|[._](?:test|spec)\.\w+$")
    doubtful = [
        p
        for p in undoing.untrusted
        if p in work.replaced or (language_of(p) and not named.search(p))
    ]
    if doubtful:
        raise Refusal(
            f"cannot tell whether `{gate.command}` passes only because of {listed(doubtful)}, "
            f"since {reason}",
            "Move new files that are no tests out of the protected paths.",
            doubtful,
        )
