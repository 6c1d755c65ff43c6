"""Decide whether a gate that passed really ran the protected tests."""

import re
from collections.abc import Iterable, Sequence

from hames.evidence import comparing
from hames.evidence.probes import Probes
from hames.evidence.refusals import Refusal, described, listed, steering_refusal
from hames.evidence.reports import Record, Report
from hames.evidence.runs import Run
from hames.evidence.sources import CANARY, Source
from hames.evidence.work import UndoViews, Work
from hames.workspace.evidence import is_test

_MOST_BROKEN = 500  # files that get a whole-file canary
_MOST_SCRIPTS = 3  # that get a canary run of their own
_MAKES_TESTS = re.compile(r"\bg?make\b.*(?:test|check)")
_RAN_AT_THE_START = "protected tests that ran at the start no longer do"
_KEPT_FROM_RUNNING = "your changes keep protected tests from running"
_UNHIDE = "Undo what hides their failures from the gate, and mend the code."
_LET_THEM_RUN = "Let them run, and make them pass by mending the code."


class Examination:
    """Checks one gate's pass.

    `examine` raises Refusal; `proven` says if a canary failed the gate.
    """

    def __init__(self, probes: Probes, work: Work, views: UndoViews) -> None:
        self.proven = False
        self.warnings: list[str] = []
        self._probes, self._work, self._undo = probes, work, views
        self._sources = views.sources
        self._gate = f"`{probes.gate.command}`"

    async def examine(self, now: Run) -> None:
        broken = [each.broken() for each in self._undo.test_files()[:_MOST_BROKEN]]
        if not now.report.files and await self._passes_with(broken):
            await self._check_unused(now, broken)
            return
        if self._probes.witnessed:
            now = await self._probes.trace(now)
            await self._check_reports(now.report)
        else:
            self.warnings.append(
                f"{self._gate} fails under hames's witness, so skipped tests went unchecked."
            )
        if self._undo.recipes:
            await self._check_dropped(now.report)
        await self._check_settings(now.report)
        await self._check_canaries(now.report)
        await self._check_failures(now.report)

    async def _start(self, canaries: Sequence[Source] = ()) -> Run | None:
        """Run the gate on the files as they were at the start, with the current protected ones."""
        return await self._probes.run(self._undo.start, canaries) if self._undo.has_start else None

    async def _passes_with(self, canaries: Iterable[Source]) -> bool:
        return (await self._probes.run(canaries=canaries)).passed

    def _refusal(self, seen: str, remedy: str = _LET_THEM_RUN) -> Refusal:
        blamed = self._undo.steering or self._undo.recipes
        hint = f" Look at your changes to {listed(blamed)}." if blamed else ""
        return Refusal(f"ran {self._gate} again, and {seen}", remedy + hint, blamed)

    async def _check_unused(self, now: Run, broken: list[Source]) -> None:
        """Judge a gate that passes whatever the protected files hold.

        That is fine if it always did.
        """
        unused = "it passes even if every protected test is broken"
        always = await self._start(broken)
        if not (always and always.passed):
            if self._probes.witnessed:
                now = await self._probes.trace(now)
            if now.report.files and not (await self._probes.run(self._undo.recipes, broken)).passed:
                raise self._refusal(f"{unused}, which it does not without your changes")
            if start := await self._start():
                await self._check_lost(start, now.report, _RAN_AT_THE_START, cached=False)
                if start.passed:
                    raise self._refusal(f"{unused}, which it did not at the start")
            if self._undo.all_but_code:
                reverted = await self._probes.run(self._undo.all_but_code)
                await self._check_lost(reverted, now.report, _KEPT_FROM_RUNNING, cached=False)
            if always and CANARY in always.output:  # it was the broken files that failed it
                raise self._refusal(f"{unused}, although it read them at the start")
            await self._check_dropped(now.report)
            await self._check_settings(now.report)
        # Any file or folder that is named like the target is enough, even one that git ignores.
        if _MAKES_TESTS.search(self._probes.gate.command):
            remade = await self._probes.retried(self._undo.recipes, {"MAKEFLAGS": "B"})
            if not remade.passed:
                raise self._refusal(f"{unused}, and fails once make has to run the original recipe")

    async def _check_reports(self, now: Report) -> None:
        """Refuse if a test no longer runs. It counts only if it ran without the agent's changes."""
        if not (doubts := comparing.not_passed(now, self._sources)):
            return
        if not now.having("entered") and now.files:  # a runner reported, and it collects no helpers
            doubts = [each for each in doubts if each.name or each.file in now.files]
        start = await self._start() if doubts else None
        if (cut := list(comparing.cut_short(now, self._sources))) and not (
            start
            and start.passed
            and all(comparing.is_as_before(each, start.report) for each in cut)
        ):
            raise Refusal(
                f"ran {self._gate} again, and the test runner ended early: {described(cut)}",
                "The code under test must not end the process.",
            )
        if start:
            await self._check_lost(start, now, _RAN_AT_THE_START)
            doubts = [each for each in doubts if not comparing.is_as_before(each, start.report)]
            if start.passed:
                return
        # At the start the gate did not get as far as these tests.
        if raised := [each for each in doubts if self._undo.gained_a_skip(each.origin)]:
            origins = {each.origin for each in raised}
            raise Refusal(
                f"ran {self._gate} again, and your code in {listed(origins)} skips protected "
                f"tests: {described(raised)}",
                _LET_THEM_RUN,
                origins,
            )
        if doubts and self._undo.all_but_code:
            reverted = await self._probes.run(self._undo.all_but_code)
            await self._check_lost(reverted, now, _KEPT_FROM_RUNNING)
        if not start and (skipped := now.having("skipped", "unrun")):
            self.warnings.append(
                f"Protected tests did not run under {self._gate}: {described(skipped)}. Without "
                "a checkpoint, hames cannot tell whether they ran at the start."
            )

    async def _check_lost(self, then: Run, now: Report, seen: str, cached: bool = True) -> None:
        gone = list(comparing.lost(then.report, now, self._sources))
        if gone and cached and not now.files:
            # A tool that caches results runs no test whose inputs it has seen, but runs a canary.
            files = [self._sources[path] for path in {each.file for each in gone}]
            run = await self._probes.run(canaries=[each.with_all_canaries() for each in files])
            if not run.passed and any(each.name for each in run.report.having("failed")):
                return
        if gone:
            raise self._refusal(f"{seen}: {described(gone)}")

    async def _check_dropped(self, now: Report) -> None:
        """Use the gate's output to find dropped files that no runner reports on, such as data."""
        silent = [each for each in self._sources.values() if each.path not in now.files]
        for view in filter(None, [self._undo.all_but_code, self._undo.start] if silent else []):
            then = await self._probes.run(view)
            if then.passed or then.report.having("failed"):
                continue
            for source in comparing.named_in(then.output, silent)[:_MOST_SCRIPTS]:
                if not await self._passes_with([source.broken()]):
                    continue
                # A reader that skips what it does not know, such as doctest, never sees a canary.
                control = await self._probes.run(view, [source.broken()])
                if not control.passed and comparing.named_in(control.output, [source]):
                    raise self._refusal(
                        f"it no longer depends on {source.path}, on which it fails without your "
                        "changes"
                    )

    async def _check_settings(self, now: Report) -> None:
        """Refuse if the tests pass only with the runner's new settings, such as a patching
        fixture.
        """
        if not (undone := self._undo.steering):
            return
        run = await self._probes.retried(undone, {"HAMES_WITNESS_PATHS": "1"})
        if run.passed:
            return
        # Elsewhere than in Python, settings are what lets a new kind of file be compiled at all.
        failed = [
            each for each in run.report.having("failed") if each.name or each.file.endswith(".py")
        ]
        if failed:
            raise Refusal(
                f"ran {self._gate} again without your changes to {listed(undone)}, and protected "
                f"tests failed: {described(failed)}",
                "Make them pass by mending the code, not by the way they are run.",
                undone,
                run.output,
            )
        silent = [
            each for each in self._undo.test_files() if each.tests and each.path not in now.files
        ]
        if not now.having("passed") or (silent and not run.report.having("passed")):
            raise steering_refusal(
                {path: self._work.steering.get(path, "added") for path in undone}
            )
        # The agent's own tests elsewhere may need the new settings, such as a fixture.
        own_tests = any(is_test(path) and path not in undone for path in self._work.flagged)
        if run.report.having("passed") and not run.report.having("failed") and not own_tests:
            raise Refusal(
                f"ran {self._gate} again without your changes to {listed(undone)}, and it failed "
                "after the protected tests had passed",
                "Keep all of the gate's checks as they were, and meet them.",
                undone,
                run.output,
            )
        self.warnings.append(
            f"{self._gate} passes only with the agent's changes to {listed(undone)}. The "
            "protected tests ran; read those changes for any other check that was dropped."
        )

    async def _check_canaries(self, now: Report) -> None:
        """Run canaries: once for each language that a runner reported on, and once for each
        script.
        """
        reported = {self._sources[path].language for path in now.files if now.tests(path)}
        for language in sorted(reported):
            passed = [
                each
                for each in now.having("passed")
                if self._sources[each.file].language == language
            ]
            if passed:
                await self._check_runner(passed)
        scripts = [
            source
            for source in (self._sources[each.file] for each in now.having("entered"))
            if not now.tests(source.path)
            and (source.language != "python" or "python" not in reported)
        ]
        scripts.sort(key=lambda each: not comparing.is_named_like_a_test(each.path))
        groups = [[each] for each in scripts[:_MOST_SCRIPTS]] + [scripts[_MOST_SCRIPTS:]]
        surviving = []
        for group in filter(None, groups):
            if await self._passes_with(each.with_script_canary() for each in group):
                surviving += group
            else:
                self.proven = True
        if surviving:
            await self._check_surviving_scripts(surviving)
        if not now.files:
            await self._check_unknown_runner()

    async def _check_runner(self, passed: list[Record]) -> None:
        """Make each test that passed fail. The runner must say so, and the gate must fail."""
        wanted: dict[str, set[str]] = {}
        for record in passed:
            wanted.setdefault(record.file, set()).add(record.function)
        for path in wanted:
            wanted[path] &= {test.function for test in self._sources[path].tests if test.canary}
        canaries = [
            self._sources[path].with_canaries(wanted[path]) for path in wanted if wanted[path]
        ]
        canaries = canaries or [self._sources[passed[0].file].broken()]
        run = await self._probes.run(canaries=canaries)
        if still_passing := list(comparing.survivors(run.report, wanted)):
            start = await self._start(canaries)

            def counts(record: Record) -> bool:
                earlier = start and start.report.get(record.file, record.name)
                if earlier and (earlier.status == "failed" or not run.passed):
                    return earlier.status == "failed"
                tests = self._sources[record.file].tests
                return all(test.certain for test in tests if test.function == record.function)

            if still_passing := list(filter(counts, still_passing)):
                names = listed(each.label for each in still_passing)
                raise self._refusal(
                    f"protected tests that it had made to fail were reported as passed: {names}",
                    "Undo what keeps their checks from running or failing, and mend the code.",
                )
        if not run.passed:
            self.proven = True
            return
        start = await self._start()
        was_noticed = start and (start.passed or start.report.having("failed"))
        await self._check_blind_gate(canaries, bool(was_noticed))

    async def _check_surviving_scripts(self, scripts: list[Source]) -> None:
        names = listed(each.path for each in scripts)
        start = await self._start()
        was_noticed = not await self._passes_with(each.broken() for each in scripts)
        if was_noticed and not (start and start.passed):
            raise self._refusal(
                f"{names} never got to its checks: it passed although they were made to fail",
                "The code under test must not end the process, or switch assertions off.",
            )
        await self._check_blind_gate(
            [each.with_script_canary() for each in scripts],
            bool(start and (start.passed or not self.proven)),
        )

    async def _check_unknown_runner(self) -> None:
        """Run canaries for a gate that has no reports but fails when the protected files are
        broken.
        """
        canaries = [each.with_all_canaries() for each in self._undo.test_files() if each.tests]
        if not canaries or not await self._passes_with(canaries):
            self.proven = True
        elif (start := await self._start()) and start.passed:
            await self._check_blind_gate(canaries, True, warn=False)  # a linter, if it always was

    async def _check_blind_gate(
        self, canaries: list[Source], by_start: bool, warn: bool = True
    ) -> None:
        """Handle a gate that passes with canaries.

        Refuse if it would not without the agent's changes.
        """
        names = listed(each.path for each in canaries)
        views = [self._undo.start] if by_start else []
        for undone in filter(None, [*views, self._undo.recipes if warn else {}]):
            if not (await self._probes.run(undone, canaries)).passed:
                raise self._refusal(
                    f"it passed although the protected tests in {names} were made to fail",
                    _UNHIDE,
                )
        if warn:
            self.warnings.append(
                f"{self._gate} passes even when the protected tests in {names} fail. A pipeline "
                "has the status of its last part, unless it begins with `set -o pipefail;`."
            )

    async def _check_failures(self, now: Report) -> None:
        """Refuse if the gate passed although a test failed, unless the user set it up that way."""
        if not (failed := now.having("failed")):
            return
        start = await self._start()
        earlier = [start.report.get(each.file, each.name) for each in failed] if start else []
        statuses = {each.status if each else "" for each in earlier}
        tolerated = bool(start and start.passed) or (
            self.proven
            and "passed" not in statuses
            and (await self._probes.run(self._undo.all_but_code)).passed
        )
        if not tolerated:
            raise self._refusal(
                f"it passed although protected tests failed: {described(failed)}",
                _UNHIDE,
            )
        self.warnings.append(
            f"{self._gate} passed although protected tests failed: {described(failed)}."
        )
