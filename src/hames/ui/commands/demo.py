"""`hames demo`: have the agent repair a small project in a temporary folder."""

import os
import tempfile
from pathlib import Path

from hames.agent import Opening, Tree
from hames.config import Home, load_settings, saved_keys
from hames.models import default_model
from hames.sandbox import available
from hames.ui import flags, headless
from hames.ui.demo import Replay, bundled, python
from hames.ui.launch import Launch
from hames.ui.terminal import Parser, warn

_TASK = (
    "The tests of this project fail. Give each failing module to a sub-agent of its own, "
    "then check the whole and say what was wrong."
)


def demo(argv: list[str]) -> int:
    parser = Parser(prog="hames demo", description=__doc__)
    parser.add_argument("--replay", action="store_true", help="use the recording, not your model")
    parser.add_argument("--mode", choices=("text", "json"), default="text")
    flags.add_settings(parser)
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    chosen = flags.settings_of(args)
    folder = Path(tempfile.mkdtemp(prefix="hames-demo-")).resolve()
    project = folder / "pantry"
    for name, text in bundled("project").items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)

    settings = load_settings(home, project, chosen)[0]
    model = default_model(settings, os.environ, saved_keys(home))
    replay = args.replay or not model
    terms = {
        "gates": [f"{python()} -m unittest", f"{python()} -m doctest README.md"],
        "protect": ["tests", "README.md"],
        "max_turns": 40,
    }
    warn(f"A small broken project is in {project}.")
    if replay:
        home = Home(folder / "home", folder / "home")  # keep a replay out of the user's history
        if not available(settings):
            terms["sandbox"] = "off"  # a replay runs only our own code
        warn(
            "This is a replay: the model's replies come from a model-written recording. The "
            "kernels, edits and tests are real. With a key (`hames login`), a model does the work."
        )
    else:
        warn(f"{model} will repair it, in at most 40 turns. --replay costs nothing.")

    def prepare(tree: Tree) -> None:
        if replay:
            tree.models = Replay(tree)

    opening = Opening(cwd=str(project), settings=terms | chosen, needs_model=not replay)
    launch = Launch(home, opening, prompt=_TASK)
    return headless.run(launch, json=args.mode == "json", prepare=prepare)
