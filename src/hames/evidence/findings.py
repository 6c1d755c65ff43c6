"""Examine all gates that have passed."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from hames.evidence.comparing import is_named_like_a_test
from hames.evidence.examination import Examination
from hames.evidence.probes import Probes
from hames.evidence.refusals import Refusal, listed, steering_refusal
from hames.evidence.runs import Gate, Runner
from hames.evidence.sources import language_of
from hames.evidence.views import NoView
from hames.evidence.work import UndoViews, Work, is_recipe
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
    """Examine the gates, then close `runner`. Without `tests`, check only for untrusted files."""
    finding = Finding()
    try:
        await _examine(runner, gates, work, tests, finding.warnings)
    except Refusal as refusal:
        finding.refusal = str(refusal)
        finding.seen = refusal.seen
    finally:
        await runner.close()
    return finding


async def _examine(
    runner: Runner, gates: Sequence[Gate], work: Work, tests: bool, warnings: list[str]
) -> None:
    views = await asyncio.to_thread(UndoViews, SafeFolder(runner.workspace), work)
    has_tests = await asyncio.to_thread(_has_tests, views)
    tests = tests and has_tests
    proven = False
    complete = True
    # What no view can undo is left to the lists.
    if listed_only := {
        p: kind for p, kind in work.steering.items() if not tests or p not in views.start
    }:
        raise steering_refusal(listed_only)
    for gate in gates if tests or views.untrusted else ():
        probes = Probes(runner, gate, work, views)
        probes.witnessed = tests
        examination = Examination(probes, work, views)
        try:
            now = await probes.settle()
            if tests:
                await examination.examine(now)
        except NoView as reason:
            complete = False
            _decide_by_names(gate, work, views, reason)
            warnings.append(
                f"hames has no evidence that `{gate.command}` ran the protected tests: {reason}."
            )
        proven |= examination.proven
        warnings += examination.warnings
    if tests and complete and not proven:
        if edited := _unrecorded_edits(work):
            raise steering_refusal(edited)
        if not warnings:
            warnings.append(
                "No gate was seen to run a protected test, so the pass says nothing of them."
            )


def _unrecorded_edits(work: Work) -> dict[str, str]:
    """Return the edits to runners and recipes whose earlier state no checkpoint holds."""
    return {
        path: kind
        for path, kind in work.flagged.items()
        if kind == "edited"
        and not work.allowed(path)
        and (_INSTALLED.search(path) or (work.originals is None and is_recipe(path)))
    }


def _has_tests(views: UndoViews) -> bool:
    """Whether any protected file is a test. It parses every file, to spare the event loop later."""
    declaring = [each for each in views.sources.values() if each.tests]
    return bool(declaring) or any(
        is_test(path) or (source.language and is_named_like_a_test(path))
        for path, source in views.sources.items()
    )


def _decide_by_names(gate: Gate, work: Work, views: UndoViews, reason: NoView) -> None:
    """Judge by file names when no view can be made. A new file named like a test counts as one."""
    if work.steering:
        raise steering_refusal(work.steering)
    named = re.compile(r"(?:^|/)test_[^/]*$|[._](?:test|spec)\.\w+$")
    doubtful = [
        p for p in views.untrusted if p in work.replaced or (language_of(p) and not named.search(p))
    ]
    if doubtful:
        raise Refusal(
            f"cannot tell whether `{gate.command}` passes only because of {listed(doubtful)}, "
            f"since {reason}",
            "Move new files that are no tests out of the protected paths.",
            doubtful,
        )
