"""Background hosts in a throw-away world: starting them, finding their processes, killing them."""

import asyncio
import contextlib
import json
import os
import signal

import psutil
from support import forked
from support.server import cell
from support.world import is_running, until

from hames.agent import Opening
from hames.config import Home
from hames.host import connect, fleet
from hames.host.discovery import registration_of
from hames.journal import catalog


class Hosts:
    def __init__(self, world):
        self.world, self.home = world, Home.find(world.env)
        forked.allow(forked.allowed - {"fork-server"})  # so that kernels descend from their host

    def detach(self, server, *args, prompt="Do the task.", **options):
        ran = self.world.hames("--detach", *self.world.flags(server), *args, prompt, **options)
        assert ran.code == 0, ran.err
        return ran.out.strip()

    def opening(self, server, **settings):
        settings = {"model": "openai-chat/m", "base_url": server.url} | settings
        return Opening(cwd=str(self.world.project), settings=settings)

    async def connect(self, server, listener=None, **settings):
        return await connect(self.home, self.world.env, self.opening(server, **settings), listener)

    def json(self, *args, **options):
        ran = self.world.hames(*args, "--json", **options)
        assert ran.code == 0, ran.err
        return json.loads(ran.out)

    def row(self, root):
        return catalog.sessions(self.home, root=root)[0]

    def events(self, session, kind):
        return [event for event in self.world.journal(session) if event["type"] == kind]

    def question(self, root):
        """Waits for the tree's one open question."""
        (question,) = until(lambda: self.row(root).questions)
        return question

    def outputs(self, root):
        """Waits for the root's run to end, and returns what its cells gave the model."""
        until(lambda: self.row(root).status not in ("working", "asking", "unfinished"))
        return [event["text"] for event in self.events(root, "output")]

    def pid(self, name):
        """Of a root's host, or of "keeper"; None if there is none."""
        registration = registration_of(self.home, name)
        return registration and registration.pid

    def kill(self, name, number=signal.SIGKILL):
        """Returns the processes that it had."""
        pid = until(lambda: self.pid(name))
        family = [child.pid for child in psutil.Process(pid).children(recursive=True)]
        os.kill(pid, number)
        until(lambda: not is_running(pid))
        return family

    def processes(self):
        """This home's hosts, keeper and standby, and all that they have started."""
        found = []
        for process in psutil.process_iter(["cmdline"]):
            words = process.info["cmdline"] or []
            if any("hames.host.entry" in word for word in words) and self._is_ours(words[-1]):
                with contextlib.suppress(psutil.Error):
                    found += [process, *process.children(recursive=True)]
        return sorted({process.pid for process in found if is_running(process.pid)})

    def _is_ours(self, label):
        return label == str(self.home.data) or (
            label.isalnum() and (self.home.sessions / label).is_dir()
        )

    def reboot(self):
        """All die at once: none gets to start another."""
        while pids := self.processes():
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in pids:
                    with contextlib.suppress(OSError):
                        os.kill(pid, number)
            until(lambda: not any(map(is_running, pids)))

    def close(self):
        asyncio.run(fleet.shut_down(self.home, 10))
        assert [
            log.read_text() for log in self.home.sessions.glob("*/*.log") if log.read_text()
        ] == []


def by_turn(*steps, then="done"):
    """A script that answers by the replies so far, so a request that is repeated gets the same."""

    def answer(seen):
        turn = sum(item.get("role") == "assistant" for item in seen.items)
        return steps[turn] if turn < len(steps) else then

    return answer


def blocked_on(name, before=""):
    """A cell that makes the file `started`, and ends when the file `name` exists."""
    return cell(
        f"import os, time\n{before}\nopen('started', 'a').write('x')\n"
        f"while not os.path.exists({name!r}): time.sleep(0.02)"
    )
