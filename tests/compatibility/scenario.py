"""A user's day with hames, which notes each command's exit status and the keys of its JSON.

`work` fills a home, `look` only reads it, and `change` runs the commands that alter it.
"""

import json
import re

from support.lab import answer, experiment, jsonl, sums
from support.server import Server, cell, fail
from support.world import until

GATE = "python3 -B -m unittest discover -s tests"
BROKEN, MENDED = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
TEST = """\
import unittest

from calc import add


class Add(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""
SKILL = (
    "rlm.harness.create_skill('Double', 'Doubles a number.', "
    "code='def run(n):\\n    return 2 * n\\n', check='assert run(2) == 4')"
)
ASK_CHILD = "print(await child.result())"
QUIET = ("--set", "auto_refine=false")
# The keys of these tables are data: paths, or the settings that were given.
DATA = ("tampered", "flagged", "changes", "changed", "settings", "parameters", "tools", "identity")


def keys(value, path=""):
    """Every path of keys in a JSON value. An event's paths start with its type."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    found = set()
    for key, item in value.items():
        inner = f"{path}.{'ID' if re.fullmatch('[0-9a-f]{8,}', key) else key}"
        found |= {inner} | (set() if key in DATA else keys(item, inner))
    return found


class Day:
    def __init__(self, world):
        self.world, self.facts = world, {}

    def note(self, subject, ran):
        try:
            values = [json.loads(ran.out)] if ran.out.strip() else []
        except ValueError:
            values = ran.events
        found = {f"exit {ran.code}"}
        for value in values:
            found |= keys(value, value.get("type", "") if isinstance(value, dict) else "")
        self.facts[subject] = sorted(found)
        print(f"{subject}: exit {ran.code}", ran.err.strip() if ran.code else "")
        return values[-1] if values else None

    def json(self, command, *more):
        """`more` holds the words that differ from run to run."""
        return self.note(command, self.world.hames(*command.split(), *more, "--json"))

    def run(self, subject, script, *flags, **options):
        """Only the result line is noted: names.py has the events."""
        with Server(script) as server:
            ran = self.world.run(server, *flags, **options)
        ran.out = json.dumps(ran.result)
        return self.note(subject, ran)

    def work(self):
        world = self.world
        world.write("calc.py", BROKEN)
        world.write("tests/test_calc.py", TEST)
        world.write("notes.txt", "first\n")
        steps = [
            cell("totals = {'apples': 3}\nchild = await rlm('Say hi.', name='helper')", ASK_CHILD),
            cell(SKILL, "rlm.harness.create_memory('Fruit', 'Apples come in threes.')"),
            cell("open('notes.txt', 'w').write('second\\n')", "await compact.run('Keep totals.')"),
            "Counted.",
        ]

        askers = []

        def model(seen):
            askers.append(seen.headers["x-hames-session"])
            if seen.purpose != "turn":
                return "The apples were counted."
            return steps.pop(0) if askers[-1] == askers[0] else "hi"

        self.run("done", model, "--name", "counting", *QUIET, input="apples: 3\n")
        third = [cell("open('notes.txt', 'w').write('third\\n')"), "Noted."]
        self.run("resumed", third, "-r", "counting", prompt="Note it.")
        mend = [cell(f"open('calc.py', 'w').write({MENDED!r})"), "Mended."]
        self.run("gated", mend, "--name", "gated", "--gate", GATE, "--protect", "tests/**", *QUIET)
        self.json("harness create memory Style Short.")
        self.json("harness promote Double --session counting")
        with Server(answer) as server:
            experiment(world, server, sums(2), '[variants.large]\nmodel = "openai-chat/large"')
            self.json("lab run lab.toml -q")
        export = ("export", "gated", "--format", "chat", "-o", "training.jsonl")
        assert world.hames(*export).code == 0
        self.json("schedule add counting", "every 3000d", "Count again.")
        self.json("status")
        self.json("shutdown")

    def look(self):
        for command in (
            "list",
            "search apples",
            "usage counting",
            "rewind counting",
            "rewind counting 1 --diff",
            "schedule list",
            "harness list --session counting",
            "harness show Style",
            "harness log",
            "harness version",
            "lab ledger",
            "lab report",
            "settings",
        ):
            self.json(command)
        for form in ("chat", "atif"):
            ran = self.world.hames("export", "gated", "--format", form, "-o", "-")
            self.note(f"export --format {form}", ran)

    def change(self):
        world = self.world
        for command in ("agents", "doctor", "models", "lab tasks tasks.jsonl"):
            self.json(command)
        self.json("attach counting", "--from", "0")  # which lines are the last 40 depends on timing
        world.hames("mcp", "add", "files", "--", "true")
        self.json("mcp list")
        world.hames("mcp", "remove", "files")
        self.json("harness search Short")
        self.json("harness update Style --content Brief.")
        self.json("harness diff Style")
        self.json("harness observe Style Helped.")
        self.json("harness rollback Style")
        self.json("harness promote Style --to user")
        self.json("harness export")
        self.json("harness import")
        world.cells(
            *(f"rlm.harness.create_memory({t!r}, 'x', scope='user')" for t in ("Yes", "No"))
        )
        self.json("harness review")
        self.json("harness approve Yes")
        self.json("harness reject No")
        self.json("harness prune")
        self.json("harness delete Double --scope project")
        (schedule,) = json.loads(world.hames("schedule", "list", "--json").out)
        for verb in ("pause", "resume", "cancel"):
            self.json(f"schedule {verb}", schedule["id"])
        self.json("revive")
        self.json("shutdown --force")
        self.json("rewind counting 2 --conversation")
        self.run("error", [fail(401)], *QUIET)
        self.run("limit", [cell("1"), cell("2")], "--max-turns", "1", *QUIET)
        failing = ("--gate", "false", "--set", "gate_retries=0", *QUIET)
        self.run("gate_failed", lambda seen: "Done.", *failing)
        block = [cell("await goal.block('No access.')"), "Blocked."]
        self.run("blocked", block, "--goal", "Ship it.", *QUIET)
        self.note("a wrong setting", world.hames("--mode", "json", "--set", "no=1", "-p", "x"))
        with Server(lambda seen: "Hello.") as server:
            world.run(server, "--name", "greeting", *QUIET)
            self.json("send greeting Hello")
            until(lambda: len(server.requests) > 1)
            self.json("send greeting Again --wait")
            world.hames("shutdown")
        self.json("delete greeting --yes")
        self.note("import", world.hames("import", prime_session(world), "--json"))
        with Server(learner) as server:
            world.write("more.jsonl", jsonl(sums(20)))
            flags = (*world.flags(server), "--repeats", 1, "--lessons", 2, "--rounds", 1)
            made = self.json("improve more.jsonl -q", *flags)
        self.json("lab promote", made["experiment"])


def learner(seen):
    """A model that is right once it has its own note."""
    if seen.purpose != "refine":
        return answer(seen, "Reply with digits." in seen.text)
    line = int(re.search(r"(?m)^\[(\d+)\] user", seen.text)[1])
    note = {"kind": "prompt_note", "title": "Sums", "content": "Reply with digits."}
    return json.dumps({"edits": [note | {"evidence": [line]}]})


def prime_session(world):
    header = {"type": "session", "version": 3, "id": "old", "cwd": str(world.project)}
    message = {"type": "message", "id": "1", "message": {"role": "user", "content": "Hello."}}
    return world.write("old.jsonl", jsonl([header, message]))
