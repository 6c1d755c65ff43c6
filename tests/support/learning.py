"""For tests of the continual harness: its commands run in this process, and a scripted refiner."""

import contextlib
import importlib
import io
import json
import os
import re
from unittest import mock

from support.world import Ran

from hames.config import HamesError, Home
from hames.harness import Harness


def store(world, cwd=None, **options):
    return Harness(Home.find(world.env), cwd or world.project, env=world.env, **options)


def command(world, name, *args, cwd=None):
    """`hames NAME ARGS`, without the cost of a process."""
    module = importlib.import_module(f"hames.ui.commands.{name.replace('trust', 'settings')}")
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with (
        mock.patch.dict(os.environ, world.env, clear=True),
        contextlib.chdir(cwd or world.project),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            code = getattr(module, name)(list(map(str, args)))
        except HamesError as error:
            code = error.exit_code
            err.write(str(error))
    return Ran(code, out.buffer.getvalue().decode(), err.getvalue())


def harness(world, *args, cwd=None):
    """The JSON that a `hames harness` command prints. It must succeed."""
    ran = command(world, "harness", *args, "--json", cwd=cwd)
    assert ran.code == 0, ran.err
    return json.loads(ran.out)


def edits(seen, *wishes):
    """A refiner's answer. Each edit cites the record's first line unless it says otherwise."""
    first = int(re.search(r"^# Record\n\[(\d+)\]", seen.last, re.M)[1])
    cited = [{"evidence": [first]} | wish if isinstance(wish, dict) else wish for wish in wishes]
    return json.dumps({"edits": cited})


def memory(title, content, **more):
    return {"action": "create", "kind": "memory", "title": title, "content": content} | more


def notices(ran, kind=None):
    return "\n".join(e["text"] for e in ran.of("notice") if kind in (None, e.get("kind")))
