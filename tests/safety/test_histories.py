"""Seeded histories of user edits, agent edits, gates, kills and rewinds lose nothing of the user's.

Each runs the real command. HAMES_TEST_HISTORIES=1000 sets how many the slow test tries.
"""

import contextlib
import os
import random
import socketserver
import threading

import psutil
import pytest
from support.server import Server, cell
from support.world import UNWATCHED, is_running, until

QUICK = 1
MOST = int(os.environ.get("HAMES_TEST_HISTORIES", "40"))
PROTECTED = ("tests/a", "tests/b", "tests/deep/c", "tests/d", "tests/deep/e")
# The agent never writes these, so only hames could change them.
NOTES = ("notes/f", "notes/g")
AGENT_EDITS = (
    "echo agent {n} > {path}",
    "echo agent {n} >> {path}",
    "echo agent {n} > draft; mv draft {path}",
    "printf 'agent {n}' 1<> {path}",
    "rm -f {path}",
    "mv {path} moved-{n}",
    "ln -sf /dev/null {path}",
    "rm -rf tests/deep",
    "mv tests old-{n}",
    "git stash -uq -- tests; git checkout -q -- tests",
    "echo agent {n} > tests/new-{n}",
    "echo agent {n} > code",
)


class History:
    """The user's last version of each file must be in place, or else where hames keeps files."""

    def __init__(self, world, seed):
        self.world, self.random, self.log = world, random.Random(seed), []
        self.watched = seed % 3 != 2
        self.mine = {}  # the user's last bytes, by path
        self.may_be_kept = set()  # paths that hames could have moved aside since
        self.agent_wrote = set()  # in the cell under way
        self.git_wrote = set()  # the agent's own files, which `git checkout` writes anew
        self.host, self.turns = None, 0
        self.lock = threading.Lock()
        for path in (*PROTECTED[:3], NOTES[0]):
            self.user_writes(path)
        world.commit()

    def note(self, text):
        self.log.append(text)
        return len(self.log)

    def user_writes(self, path):
        content = b"user %d" % self.note(f"the user writes {path}")
        draft = self.world.write(f"{path}.swap", content)
        if self.random.random() < 0.5 or (self.world.project / path).is_symlink():
            draft.replace(self.world.project / path)
        else:
            draft.unlink()
            self.world.write(path, content)
        self.mine[path] = content
        self.may_be_kept.discard(path)

    def user_edits(self, during=""):
        # Two writers of one file at one time have no order, whatever the harness does.
        path = self.random.choice([p for p in PROTECTED + NOTES if p not in self.agent_wrote])
        if self.random.random() < 0.15:
            self.note(f"the user deletes {path}")
            (self.world.project / path).unlink(missing_ok=True)
            self.mine.pop(path, None)
        else:
            self.user_writes(path)
        if during and (path in NOTES or path in self.git_wrote or not self.watched):
            self.may_be_kept.add(path)  # taken for the agent's, as the manual says

    def interrupt(self, during):
        """The agent's cell or the gate waits while this runs."""
        with self.lock:
            if (chance := self.random.random()) < 0.12:
                self.kill(during)
            elif chance < 0.7:
                self.note(f"during a {during}:")
                self.user_edits(during)

    def kill(self, during):
        how = self.random.choice(["the host", "everything", "gently"])
        self.note(f"kill {how}, during a {during}")
        host = psutil.Process(self.host.pid)
        self.doomed = host.children(recursive=True)
        host.terminate() if how == "gently" else host.kill()
        for process in self.doomed if how == "everything" else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def reply(self, seen):
        with self.lock:
            self.agent_wrote, self.git_wrote = set(), set()
            if seen.purpose != "turn" or self.turns <= 0:
                return "done"
            self.turns -= 1
            if (chance := self.random.random()) < 0.05:
                self.kill("model call")
            elif chance < 0.4:
                self.user_edits()
            path = self.random.choice(PROTECTED)
            edit = self.random.choice(AGENT_EDITS)
            command = edit.format(path=path, n=self.note(f"the agent runs {edit} on {path}"))
            self.agent_wrote = {path} if "{path}" in edit else set()
            self.git_wrote = set(PROTECTED) - self.mine.keys() if "git" in edit else set()
            if not self.watched or "1<>" in edit:  # if it is cut off, hames keeps a copy
                self.may_be_kept |= set(PROTECTED) if "{path}" not in edit else {path}
                self.agent_wrote |= set(PROTECTED) if "{path}" not in edit else set()
            return cell(f"await bash({f'{command}; {self.call_user} cell'!r})")

    def run(self, server, first):
        flags = ["--gate", f"{self.call_user} gate", "--protect", "tests/**", "--name", "s"]
        flags += ["--set", "auto_refine=false", *(() if self.watched else UNWATCHED)]
        flags += ["--set", "checkpoints=false"] if self.random.random() < 0.15 else []
        self.note("a run starts")
        self.turns, self.doomed = self.random.randint(1, 4), []
        with self.lock:
            flags = [*self.world.flags(server), *(flags if first else ["-c"]), "-p", "Go."]
            self.host = self.world.start(*flags)
        ran = self.world.finish(self.host)
        assert ran.code in (0, 3, 130, -9, -15), ran.err
        until(lambda: not any(is_running(process.pid) for process in self.doomed))
        self.agent_wrote, self.git_wrote = set(), set()
        if ran.code < 0 and self.may_be_kept:
            # What a killed agent overwrote is in the guard's store, until a host copies it out.
            assert self.world.hames("rename", "s", "s").code == 0

    def command(self):
        looking = [("rewind", "s", 1, "--diff"), ("stop", "s"), ("rename", "s", "s")]
        rewinds = [("rewind", "s", 1), ("rewind", "s", 1, "--files"), ("rewind", "s", "--undo")]
        forced = [("rewind", "s", 1, "--force"), ("rewind", "s", 1, "--all")]
        command = self.random.choice(looking + rewinds * 2 + forced)
        self.note(f"hames {command}")
        before = self.contents(self.world.project)
        self.world.hames(*command)
        if command in looking:
            assert self.contents(self.world.project) == before, self.log
        elif command in forced or "--undo" in command:
            self.may_be_kept |= self.mine.keys()

    def contents(self, folder):
        files = (p for p in folder.rglob("*") if ".git" not in p.parts and p.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}

    def check(self):
        present = self.contents(self.world.project)
        kept = self.contents(self.world.home / "kept").values()
        for path, content in list(self.mine.items()):
            if present.get(path) != content:
                assert path in self.may_be_kept and content in kept, "\n".join([path, *self.log])
                del self.mine[path]

    def play(self):
        history = self

        class Waiting(socketserver.StreamRequestHandler):
            def handle(self):
                history.interrupt(self.rfile.readline().decode().strip())

        with (
            socketserver.TCPServer(("127.0.0.1", 0), Waiting) as user,
            Server(self.reply) as server,
        ):
            threading.Thread(target=user.serve_forever, args=(0.01,), daemon=True).start()
            call = f"exec 3<>/dev/tcp/127.0.0.1/{user.server_address[1]}; echo $0 >&3; cat <&3"
            self.call_user = f"bash -c '{call}'"
            try:
                self.run(server, first=True)
                self.check()
                for _ in range(self.random.randint(1, 3)):
                    if self.random.random() < 0.6:
                        self.user_edits()
                    self.run(server, False) if self.random.random() < 0.4 else self.command()
                    self.check()
            finally:
                user.shutdown()


# In 65 the user adds a file during an unwatched cell, and the next cell overwrites it. In 514 the
# user edits a file during a cell whose write to it is refused.
@pytest.mark.parametrize("seed", [*range(QUICK), 65, 514])
def test_no_byte_of_the_users_is_lost(world, seed):
    History(world, seed).play()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(QUICK, MOST))
def test_nor_in_many_more_histories(world, seed):
    History(world, seed).play()
