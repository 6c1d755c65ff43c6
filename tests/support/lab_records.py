"""Experiments with made-up outcomes, written straight into the ledger. No trial runs."""

from support.lab import jsonl

from hames.config import Home
from hames.journal import new_id
from hames.lab.experiment import read_experiment
from hames.lab.ledger import Ledger
from hames.lab.prepare import prepare
from hames.lab.tasks import load_tasks
from hames.lab.trials import Trial
from hames.lab.user import User
from hames.lab.verdicts.history import reported
from hames.models import Usage

BASE = '[baseline]\nmodel = "openai-chat/small"\nbase_url = "http://127.0.0.1:1/v1"\n'


class Records:
    def __init__(self, world):
        self.world = world
        self.user = User(Home(world.home, world.home), world.project, {"PATH": ""})
        self.ledger = Ledger(self.user.home)

    def prepared(self, rows, rest="", top=""):
        self.world.write("tasks.jsonl", jsonl(rows))
        path = self.world.write("lab.toml", f'tasks = "tasks.jsonl"\n{top}\n{BASE}{rest}')
        read = read_experiment(path)
        return prepare(read, load_tasks(read.sources, self.world.project), self.user)

    def record(self, plan, outcome=lambda variant, number, repeat: (1, 100)):
        """`outcome` gives a score, tokens and perhaps more fields; or None, if it did not run."""
        run = self.ledger.run_of(plan, again=True)
        self.ledger.begin(run)
        trials = []
        for variant, task, repeat in plan.schedule():
            if found := outcome(variant, int(task.lstrip("t")), repeat):
                score, tokens, *more = found
                fields = {"status": "done", "session": new_id(), "gradable": True} | dict(*more)
                key = {"variant": variant, "task": task, "repeat": repeat}
                trials.append(Trial(**key, score=float(score), usage=Usage(tokens), **fields))
        run.add(*trials)
        self.ledger.note(run.id, "ended", ending="finished")
        return run

    def report(self, rows, rest, outcome, top=""):
        return reported(self.ledger, self.record(self.prepared(rows, rest, top).plan, outcome))
