"""One harness on one task, in the lab's folders and sandbox, and graded as the lab grades."""

import asyncio
import os
import shlex
import time
import venv
from dataclasses import dataclass

import msgspec
from harnesses import INPUT, Start
from referee import Referee, Tally

from hames.config import HamesError, Redactor, Settings, make_private
from hames.kernel import Capture, Launcher
from hames.lab.trials.folders import TrialFolder, WorkerFolder, remove
from hames.lab.trials.grading import by_command
from hames.lab.trials.spec import TrialSpec
from hames.sandbox import policy_for, sandbox_environment

STUCK = 900  # seconds without a request to the model, as when a command never ends
_PASSED = ("PIP_", "UV_", "SSL_CERT_", "REQUESTS_CA_")  # the way to the package index


@dataclass
class Track:
    referee: Referee
    grounds: WorkerFolder
    launcher: Launcher
    hidden: tuple[str, ...]

    async def run(self, harness, task):
        """The trial's result and its transcript. Raises HamesError if it can have no score."""
        # Harnesses put this path into their prompts, so it is the same in every trial.
        site = TrialFolder(
            self.grounds.path / "trial", task.loaded(), (*self.grounds.hidden, *self.hidden)
        )
        home, began = site.path / "agent", time.monotonic()
        self.referee.tally = tally = Tally()
        try:
            site.prepare()
            if task.context:
                (site.workspace / INPUT).write_text(task.context, "utf-8")
            venv.create(make_private(home) / "venv", symlinks=True, with_pip=True)
            status, code, log = await self._attempt(harness, site, home, tally)
            if tally.outage or not tally.exchanges:
                raise HamesError(tally.outage or f"It made no request, and said: {log}")
            printed = (home / "printed").read_text("utf-8", "replace")
            answers = harness.answers(home, printed, code) if status == "ended" else []
            order, env = TrialSpec(variant="", task=site.task), clean_environment(home)
            grades = [
                await by_command(order, site, answer, env, self.launcher)
                for answer in answers or [""]
            ]
        finally:
            remove(site.path)
        result = {"score": max(grade.score for grade in grades), "status": status, "exit": code}
        result["requests"] = len(tally.exchanges)
        result["read"] = sum(each.read for each in tally.exchanges)
        result["written"] = sum(each.written for each in tally.exchanges)
        result["estimated"] = sum(each.is_estimate for each in tally.exchanges)
        result["seconds"] = round(time.monotonic() - began)
        transcript = {"answers": answers, "grader": grades[-1].detail, "log": log}
        return result, transcript | {"exchanges": [vars(each) for each in tally.exchanges]}

    async def _attempt(self, harness, site, home, tally):
        start = Start(
            site.task.prompt, bool(site.task.context), self.referee.url, home, site.hidden
        )
        argv, env = harness.launch(start)
        env |= clean_environment(home)
        confined = site.confined({"sandbox": "off" if harness.has_sandbox else "workspace"})
        settings = msgspec.convert(confined, Settings)
        policy = policy_for(settings, site.home, os.environ, workspace=site.workspace, own=[home])
        if not harness.has_sandbox:
            env = sandbox_environment(policy, env, home)
        line = f"exec {shlex.join(map(str, argv))} >{shlex.quote(str(home / 'printed'))}"
        log, status = Capture(4000, Redactor([])), "ended"
        running = asyncio.create_task(self.launcher.run(policy, line, env, log, 1e6))
        tally.last_active = time.monotonic()
        try:
            while not (running.done() or tally.is_over_limit or tally.outage):
                if not tally.in_flight and time.monotonic() - tally.last_active > STUCK:
                    status = "stuck"
                    break
                await asyncio.wait([running], timeout=0.1)
        finally:
            running.cancel()
            (code,) = await asyncio.gather(running, return_exceptions=True)
        while tally.in_flight:
            await asyncio.sleep(0.1)
        status = "limit" if tally.is_over_limit else status
        return status, code if isinstance(code, int) else None, log.text()


def clean_environment(home):
    """Commands find a Python of the trial's own, which has pip and no other package."""
    env = {name: value for name, value in os.environ.items() if name.startswith(_PASSED)}
    env |= {"HOME": str(home), "PATH": f"{home}/venv/bin:{os.defpath}"}
    return env | {"LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}
