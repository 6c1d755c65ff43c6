"""Run harnesses on a task set against one server, or report on that. README.md has the method."""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path

from harnesses import NAMES, RIVALS, harnesses
from kinds import WINDOW
from referee import RULES, Referee
from results import Results, report
from trial import Track

from hames.config import HamesError, Home, UsageError
from hames.kernel import Launcher
from hames.lab.tasks import load_tasks
from hames.lab.trials.folders import WorkerFolder
from hames.lab.trials.worker import require_sandbox
from hames.sandbox.stores import credential_stores


async def race(options, results, referee):
    found = load_tasks([options.tasks], Path.cwd())
    require_sandbox({})
    results.begin(
        {
            "task_set": found.version,
            "rules": RULES,
            "model": _served(referee, options.url),
            "tasks": [[task.id, task.group, task.cluster] for task in found.tasks],
        }
    )
    transcripts = results.path.with_suffix(".transcripts")
    # This folder has the code that computes the answers.
    hidden = (*found.hidden, str(transcripts), str(Path(__file__).resolve().parent))
    hidden += tuple(credential_stores(os.environ))  # a trial's own HOME would not lead to them
    track = Track(
        referee, WorkerFolder(Home.find(os.environ)), Launcher(os.environ, warm=False), hidden
    )
    entrants = harnesses(options.peers.resolve())
    try:
        for name in options.only:
            (transcripts / name).mkdir(parents=True, exist_ok=True)
            for task in found.tasks[: options.first]:
                if (name, task.id) in results.trials:
                    continue
                results.require_build(name, build := entrants[name].version())
                result, transcript = await track.run(entrants[name], task)
                (transcripts / name / f"{task.id}.json").write_text(
                    json.dumps(transcript, indent=1)
                )
                results.add({"harness": name, "build": build, "task": task.id} | result)
                print(name, task.id, json.dumps(result), file=sys.stderr)
    finally:
        await track.launcher.close()
        track.grounds.close()


def _served(referee, url):
    try:
        model = referee.served()
    except (OSError, ValueError, LookupError) as error:
        raise UsageError(f"{url} lists no model ({error!r}). Start serve.py first.") from None
    if model.get("n_ctx", WINDOW) != WINDOW:
        raise UsageError(f"The server's window is {model['n_ctx']}, and must be {WINDOW}.")
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("results", type=Path, help="a JSON Lines file; the trials that it has are not run again")
    add("--tasks", help="the tasks.jsonl that build.py made; without it, only report")
    add("--url", default="http://127.0.0.1:8080/v1", help="the model's server")
    add("--peers", type=Path, default=Path("peers"), help="the folder of install_peers.sh")
    add("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help=", ".join(NAMES))
    add("--first", type=int, metavar="N", help="only the first N tasks")
    options = parser.parse_args()
    if options.tasks and set(options.only) & set(RIVALS) and not options.peers.is_dir():
        parser.error(f"there is no folder {options.peers}: run install_peers.sh, and pass --peers")
    try:
        results = Results(options.results.resolve())
        if options.tasks:
            with Referee(options.url) as referee:
                asyncio.run(race(options, results, referee))
        print(report(results))
    except (HamesError, OSError) as error:
        sys.exit(f"{error} Finished trials are kept.")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")


if __name__ == "__main__":
    main()
