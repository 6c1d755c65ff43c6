"""The runs of one gate in its views, and the controls that keep a broken view from counting."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from hames.evidence.comparing import is_named_like_a_test
from hames.evidence.refusals import Refusal, listed
from hames.evidence.runs import Gate, Run, Runner
from hames.evidence.sources import Source
from hames.evidence.views import Changes, NoView
from hames.evidence.work import UndoViews, Work

# The old code may hang where the new one does not, so later runs get a multiple of its time.
_LEAST_SECONDS = 60.0
_SLOWER = 5


class Probes:
    """Runs one gate in views without the agent's added files.

    Results are cached, except by `retried`.
    """

    def __init__(self, runner: Runner, gate: Gate, work: Work, views: UndoViews) -> None:
        self.gate = gate
        self.witnessed = True
        self._runner, self._work, self._views = runner, work, views
        self._base: Changes = {**views.touched, **views.untrusted}
        self._tracers: Changes = {}
        self._made: list[tuple[object, Run]] = []

    async def run(
        self,
        undone: Changes | None = None,
        canaries: Iterable[Source] = (),
        variables: Mapping[str, str] = {},
    ) -> Run:
        planted = {}
        for source in canaries:
            traced = self._runner.traced(source) if source.path in self._tracers else None
            planted[source.path] = (traced or source).file()
        changes = {**self._base, **self._tracers, **(undone or {}), **planted}
        key = (changes, variables, self.witnessed)
        if not (run := next((run for made, run in self._made if made == key), None)):
            watched = self._views.sources if self.witnessed else None
            run = await self._runner.run(
                self.gate, changes, watched, canary=bool(planted), variables=variables
            )
            self._made.append((key, run))
        return run

    async def retried(
        self, undone: Changes | None = None, variables: Mapping[str, str] = {}
    ) -> Run:
        """Run again after a failure, since it would count against the agent and tests may be
        flaky.
        """
        if (run := await self.run(undone, variables=variables)).passed:
            return run
        self._made = [each for each in self._made if each[1] is not run]
        return await self.run(undone, variables=variables)

    async def settle(self) -> Run:
        """Return a passing run of the current work without its untrusted files.

        Raises Refusal if the pass needed that, and NoView if the gate passes in no view at all.
        """
        run = await self.retried()
        untrusted = self._views.untrusted
        if not run.passed and untrusted and self._views.recipes:
            # A Makefile, for one, may have come to name a new test.
            again = await self.run(self._views.recipes)
            if again.passed:
                self._base = {**self._base, **self._views.recipes}
                run = again
        if not run.passed:
            run = await self._control(run)
        limit = max(_LEAST_SECONDS, _SLOWER * run.seconds)
        self.gate = replace(self.gate, timeout=min(self.gate.timeout, limit))
        return run

    async def _control(self, failed: Run) -> Run:
        untrusted = self._views.untrusted
        watched = self._views.sources if self.witnessed else None
        if untrusted and (await self._runner.run(self.gate, self._views.touched, watched)).passed:
            raise self._needs_untrusted(failed)
        self._base = untrusted
        self.witnessed = False
        if (plain := await self.run()).passed:
            return plain
        if untrusted and (await self._runner.run(self.gate, {}, None)).passed:
            raise self._needs_untrusted(plain)
        if self._runner.switch_to_copy():
            self._base = {**self._views.touched, **untrusted}
            self.witnessed = bool(watched)
            self._made.clear()
            run = await self.run()
            return run if run.passed else await self._control(run)
        last = plain.output.rpartition("\n")[2][:200]
        raise NoView(f"it does not pass a second time, in a private view of the workspace ({last})")

    def _needs_untrusted(self, run: Run) -> Refusal:
        added = [path for path in self._views.untrusted if path not in self._work.replaced]
        parts = [f"without your new files under protected paths ({listed(added)})"] if added else []
        if self._work.replaced:
            parts.append(f"with the last trusted version of {listed(self._work.replaced)}")
        remedy = "New files there may stay, but the gate must pass without them."
        if self._work.replaced:
            remedy = (
                "Nobody knows who changed those, so the gates must pass both with and without the "
                "changes. If they are the user's, saving the files again while you rest settles it."
            )
        return Refusal(
            f"ran `{self.gate.command}` again {' and '.join(parts)}, and it failed",
            remedy,
            [path if "/" in path else f"./{path}" for path in self._work.replaced] or added,
            run.output,
        )

    async def trace(self, now: Run) -> Run:
        """Put tracers into the files of each language on which the witness got no report."""
        sources = self._views.sources
        reported = {sources[path].language for path in now.report.files}
        traced = (
            self._runner.traced(source)
            for source in self._views.test_files()
            if source.language not in reported
            and (not reported or is_named_like_a_test(source.path))
        )
        self._tracers = {source.path: source.file() for source in traced if source}
        if self._tracers and (run := await self.run()).passed:
            return run
        self._tracers = {}
        return now
