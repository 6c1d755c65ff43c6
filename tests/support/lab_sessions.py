"""An engineer's project, and gated sessions in it."""

import json
import re
import subprocess
import sys

from support.server import Server, cell

GATE = "python -m unittest discover -q -s tests"
GATED = ("--gate", GATE, "--protect", "tests/**")
QUIET = ("--set", "auto_refine=false", "--set", "gate_retries=0")
LESSON = "Functions here return their own name."


def check_of(name):
    return (
        f"import unittest, needed\nfrom shop import {name}\n\n"
        f"class Test(unittest.TestCase):\n    def test_it(self):\n"
        f"        self.assertEqual({name}.run(), {name!r})\n"
    )


def solution(name):
    code = f"def run(): return {name!r}  # solved\n"
    return cell(f"open('src/shop/{name}.py', 'w').write({code!r})")


def needs_the_lesson(seen, lesson=LESSON):
    """A model that solves a request only if it has the lesson."""
    if seen.turn or lesson not in seen.text:
        return "Done."
    return solution(re.findall(r"Write (\w+)", seen.text)[-1])


class Engineer:
    """The project has an ignored environment, with a package and an editable install of `src`."""

    def __init__(self, world, venv=None):
        self.world = world
        self.venv = venv or world.project / ".venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.venv], check=True)
        (self.site,) = self.venv.glob("lib/*/site-packages")
        (self.site / "needed.py").write_text("")
        (self.site / "_shop.pth").write_text(f"{world.project}/src\n")
        world.write(".gitignore", ".venv\n.env\ndist/\n__pycache__/\n")
        world.write("src/shop/__init__.py", "")
        world.write("tests/__init__.py", "")
        world.commit()

    def add_test(self, name):
        self.world.write(f"tests/test_{name}.py", check_of(name))

    def session(self, script, *flags, prompt, gated=GATED, **options):
        with Server(script) as server:
            return self.world.run(server, *gated, *QUIET, *flags, prompt=prompt, **options).result

    def solve(self, name, *flags, first=(), **options):
        """Add a failing test, and have a session make it pass. Returns the session's id."""
        self.add_test(name)
        options.setdefault("prompt", f"Write {name}.")
        result = self.session([*first, solution(name), "Done."], *flags, **options)
        assert result["status"] == "done", result
        return result["session"]

    def learn(self, name, *flags, **options):
        code = f"rlm.harness.create_prompt_note('Names', {LESSON!r}, scope='project')"
        return self.solve(name, *flags, first=[cell(code)], **options)

    def command(self, *flags, **options):
        return self.world.hames("lab", "tasks", "from-sessions", *flags, **options)

    def tasks(self, *flags, code=0, **options):
        ran = self.command("--json", *flags, **options)
        assert ran.code == code, ran.err + ran.out
        return json.loads(ran.out)
