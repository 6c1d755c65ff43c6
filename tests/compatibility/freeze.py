"""Records what a release offers and stores. From the folder `tests`:

    ../.venv/bin/python -m compatibility.freeze NAME /path/to/its/venv/bin/hames

The release must be installed with the `lab` extra.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import support.world

from compatibility import facts, homes
from compatibility.scenario import Day


def names_of(python):
    script = Path(__file__).with_name("names.py")
    return json.loads(subprocess.check_output([python, "-I", script]))


def freeze(release, command):
    python = command.with_name("python")
    facts.save(release, "names", names_of(python))
    asked = "import hames, sys; print(sys.prefix, sys.base_prefix, *hames.__path__, sep='\\n')"
    places = subprocess.check_output([python, "-I", "-c", asked], text=True).splitlines()
    neutral = ("/opt/venv", "/opt/python", "/opt/venv/hames")
    replacements = dict(reversed(list(zip(places, neutral, strict=True))))

    support.world.HAMES = str(command)
    homes.ORIGIN.mkdir()
    world = support.world.World(homes.ORIGIN)
    world.env |= {"PATH": os.defpath, "HAMES_USER": "user"}
    try:
        parts = {}
        for part in (Day.work, Day.look, Day.change):
            part(day := Day(world))
            parts[part.__name__] = day.facts
            if part is Day.work:
                homes.pack(facts.RELEASES / release / "home.tar.gz", replacements)
        facts.save(release, "outputs", parts)
    finally:
        world.close()
        shutil.rmtree(homes.ORIGIN)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    freeze(sys.argv[1], Path(sys.argv[2]).absolute())
