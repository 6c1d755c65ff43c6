"""A family of agents at work, under SIGKILL at random moments; then an audit of what it left.

The seed fixes the choice of victims and pauses. What each kill hits also depends on timing.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import re
import signal
import time

import psutil
from support.hosts import Hosts
from support.server import Server, cell, drip
from support.world import World, is_running, until

from hames.journal import load

VICTIMS = {"kernel": 6, "host": 5, "keeper": 3, "standby": 1, "fork server": 1, "client": 4}

# Every cell has a mark of its own, so one that ran twice shows.
WORK = """
import asyncio, subprocess
def effect(text):
    with open('effects', 'a') as file:
        file.write(text + '\\n')
effect('ran {mark}')
await asyncio.sleep({pause})
"""
LEAD = """
busy = [await child.status() for child in await rlm.list_subagents()]
if sum(status in ('working', 'queued', 'waiting', 'asking') for status in busy) < 3:
    await rlm('Child task {mark}')
if not await rlm_heartbeat.list():
    await rlm_heartbeat.create('Tick', interval='1s', delivery='steer')
"""
TELL = """
await agent_message.send('note-{mark}.', receiver_role='parent')
effect('acknowledged note-{mark}.')
"""
ASK = "answer = await ask('Question {mark}?')\n"
REQUEST = "await bash('echo outside {mark} >> effects', outside=True, reason='{mark}')\n"
STRAY = "subprocess.Popen(['sleep', '1000'], start_new_session=True)"
WIND_UP = "for beat in await rlm_heartbeat.list(): await rlm_heartbeat.delete(beat)\nprint('wound')"


class Round:
    def __init__(self, folder, seed):
        self.world, self.random = World(folder), random.Random(seed)
        self.hosts, self.dice = Hosts(self.world), random.Random(seed)
        self.kills, self.counts = collections.Counter(), collections.Counter()
        self.marks, self.turns = itertools.count(), collections.Counter()
        self.root, self.finishing, self.wound_up = None, False, False
        self.read, self.acknowledged = set(), []  # messages that a model saw; that a sender saw go
        self.sender = self.follower = self.answerer = None
        self.allowed = set()  # the commands to which the user has said yes, or tried to
        self.doubled = set()  # answers that one request held twice
        self.heard = collections.defaultdict(list)
        self.known = set()  # every process that was seen

    def model(self, seen):
        self.read |= set(re.findall(r"(?:note|mail)-\d+\.", seen.raw.decode()))
        answers = collections.Counter(re.findall(r"reply-\w+\.", seen.raw.decode()))
        self.read |= answers.keys()
        self.doubled |= {answer for answer, times in answers.items() if times > 1}
        self.root = self.root or seen.session
        self.turns[seen.session] += 1
        is_root, fields = seen.session == self.root, {"mark": next(self.marks)}
        if self.finishing and is_root and not self.wound_up:
            self.wound_up = seen.last.startswith("wound") or "\nwound" in seen.last
            return "done" if self.wound_up else cell(WIND_UP)
        if self.finishing or (not is_root and self.turns[seen.session] > 4):
            return "done"
        code = WORK + (LEAD if is_root else TELL) + STRAY * (self.dice.random() < 0.1)
        code += "\n" + {1: ASK, 3: REQUEST}.get(self.turns[seen.session] * (not is_root), "")
        step = cell(code.format(pause=self.dice.uniform(0, 0.3), **fields))
        return drip(step, 0.001) if self.dice.random() < 0.3 else step

    def run(self, kills):
        """Returns what went wrong."""
        with Server(self.model, record=False) as server:
            try:
                settings = ("host_restarts=1000", "host_linger=0.5", "context_window=10000000")
                self.root = self.hosts.detach(server, *(f"--set={each}" for each in settings))
                while self.kills.total() < kills:
                    self.pass_time(server)
                    self.strike()
                return self.finish() + [f"refused: {why}" for why in server.refusals]
            finally:
                self.world.close()

    def pass_time(self, server):
        """Half the kills come hard on the last one; the others, once work has resumed."""
        pause, count = self.random.expovariate(1 / 0.2), server.count
        resumed = self.random.random() < 0.5
        until(lambda: self.tend_clients() or not resumed or server.count > count, 120)
        end = time.monotonic() + pause
        until(lambda: self.tend_clients() or time.monotonic() > end, 120)

    def tend_clients(self):
        """One sends numbered messages, retrying by id. One follows, resuming from its cursors."""
        self.tend_answerer()
        if self.sender and self.sender.poll() is not None:
            if self.world.finish(self.sender).code == 0:
                self.acknowledged.append(f"mail-{len(self.acknowledged)}.")
            self.sender = None
        if not (self.sender or self.finishing):
            text = f"mail-{len(self.acknowledged)}."
            self.sender = self.world.start("send", self.root, "--id", text, text)
        if not self.follower or self.follower.poll() is not None:
            self.follow("--follow")

    def tend_answerer(self):
        """It answers each question, and allows every other request once."""
        if self.answerer and self.answerer.poll() is None:
            return
        if self.answerer:
            self.world.finish(self.answerer)
        self.answerer = None
        for question in self.hosts.row(self.root).questions[:1]:
            verb, *words = "answer", f"reply-{question.id}."
            if question.access and int(question.text) % 2:
                verb = "deny"
            elif question.access:
                verb, words = "allow", []
                self.allowed.add(question.access.target)
            self.answerer = self.world.start(verb, self.root, "--id", question.id, *words)

    def follow(self, *flags):
        self.take_down()
        cursor = ",".join(f"{id}:{lines[-1] + 1}" for id, lines in self.heard.items()) or "0"
        with (self.world.folder / "heard").open("wb") as file:
            self.follower = self.world.start(
                "attach", self.root, "--json", "--from", cursor, *flags, stdout=file
            )

    def take_down(self):
        if self.follower:
            self.follower.kill()
            assert b"Traceback" not in (said := self.follower.communicate()[1]), said
            self.follower = None
            for line in (self.world.folder / "heard").read_bytes().split(b"\n")[:-1]:
                if "seq" in (event := json.loads(line)):
                    self.heard[event["session"]].append(event["seq"])

    def strike(self):
        kind = self.random.choices(list(VICTIMS), VICTIMS.values())[0]
        choice = self.random.random()
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            self.known |= set(map(psutil.Process, self.hosts.processes()))
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if pids := self.candidates(kind):
                os.kill(pids[int(choice * len(pids))], signal.SIGKILL)
                self.kills[kind] += 1

    def candidates(self, kind):
        if kind == "client":
            clients = filter(None, (self.sender, self.follower, self.answerer))
            return [each.pid for each in clients if each.poll() is None]
        top = self.hosts.pid("keeper" if kind in ("keeper", "standby") else self.root)
        found = [psutil.Process(top)] if top else []
        for _ in range({"standby": 1, "fork server": 1, "kernel": 2}.get(kind, 0)):
            found = [child for parent in found for child in parent.children()]
        return [each.pid for each in found if each.name() != "sleep"]

    def finish(self):
        """Nothing is sent from here on: the work must come to its end by itself."""
        until(lambda: self.tend_clients() or self.acknowledged, 120)
        self.finishing = True
        until(lambda: self.tend_clients() or not self.sender, 120)
        self.take_down()
        if any(not tree["kept"] for tree in self.hosts.json("status")["waiting"]):
            self.counts["revived by hand"] += 1  # host, keeper and standby all went at once
            self.hosts.json("revive")
        until(lambda: self.tend_answerer() or (self.wound_up and not self.hosts.processes()), 120)
        self.follow()
        code = self.follower.wait(60)
        self.take_down()
        return [f"the run ended with exit status {code}"] * bool(code) + list(self.audit())

    def audit(self):
        effects = (self.world.project / "effects").read_text().splitlines()
        yield from (f"twice: {text}" for text, n in collections.Counter(effects).items() if n > 1)
        sent = self.acknowledged + [line.split()[1] for line in effects if "acknowledged" in line]
        received = collections.Counter(
            each["text"] for each in self.hosts.events(self.root, "message")
        )
        yield from (
            f"{text} is journaled {received[text]}×" for text in sent if received[text] != 1
        )
        yield from (f"{text} never reached the model" for text in sent if text not in self.read)
        yield from self.audit_questions(effects)
        for path in self.world.journals():
            yield from self.audit_journal(path)
        stayed = [each for each in self.known if each.is_running() and is_running(each.pid)]
        for each in psutil.process_iter(["cwd"]):
            stayed += [each] * (each.info["cwd"] == str(self.world.project))
        for each in set(stayed):
            yield f"left running: {each.cmdline()}"
            each.kill()
        for log in self.world.home.glob("sessions/*/*.log"):
            yield from [f"{log.name}: {log.read_text()}"] * bool(log.read_text())
        self.counts.update(messages=len(sent), sessions=len(self.world.journals()))

    def audit_questions(self, effects):
        questions, ends, grants = (
            self.hosts.events(self.root, kind)
            for kind in ("question", "question_closed", "granted")
        )
        texts = collections.Counter(question["text"] for question in questions)
        yield from (f"{text} was asked {n}×" for text, n in texts.items() if n > 1)
        yield from (f"the model was told {answer} twice" for answer in self.doubled)
        for question in questions:
            closed = [end for end in ends if end["id"] == question["id"]]
            if len(closed) != 1 or closed[0]["outcome"] == "withdrawn":
                yield f"{question['text']} ended as {closed}"
            elif closed[0]["outcome"] != "allowed" and closed[0]["text"] not in self.read:
                yield f"the answer to {question['text']} never reached the model"
            for reply in self.hosts.events(question["asker"], "reply") if closed else ():
                if question["time"] < reply["time"] < closed[0]["time"]:
                    yield f"the model was called while {question['text']} was open"
        ran = [f"echo {line} >> effects" for line in effects if line.startswith("outside")]
        for command in {*ran, *(grant["access"]["target"] for grant in grants)} - self.allowed:
            yield f"nobody allowed `{command}`"
        self.counts.update({"questions and requests": len(questions), "allowed runs": len(ran)})

    def audit_journal(self, path):
        folded, id = load(path), path.stem
        events = self.world.journal(id)
        numbers = list(range(len(events)))
        if folded.damaged or [event["seq"] for event in events] != numbers:
            yield f"journal {id} is damaged"
        if self.heard[id] != numbers:
            yield f"the follower heard lines {self.heard[id]} of {len(events)} in {id}"
        if folded.state.active or folded.state.outcome.status != "done":
            yield f"{id} ended as {folded.state.outcome}"
        outputs = [event for event in events if event["type"] == "output"]
        self.counts.update(cells=len(outputs))
        self.counts["cut off"] += sum(each["status"] in ("unknown", "died") for each in outputs)
        if id != self.root:
            ends = [event["seq"] for event in events if event["type"] == "ended"]
            reports = self.hosts.events(self.root, "message")
            told = [m["answer_seq"] for m in reports if m.get("sender") == id and "answer_seq" in m]
            if told != ends:
                yield f"{id} answered at lines {ends}, and its parent was told of {told}"
