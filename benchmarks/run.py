"""Run the benchmarks, or those named, one after another. The output is Markdown."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import measure
import race

HERE = Path(__file__).parent
SHARED = {"run", "measure", "stage", "contestants", "bare_loop", "lag_probe"}


def areas():
    found = sorted({path.stem for path in HERE.glob("[!_]*.py")} - SHARED)
    return sorted(found, key=lambda name: (name != "race", name != "core"))


def options_for(area, args):
    if area not in ("race", "core"):
        return []
    options = [f"--repeats={args.repeats}"]
    for peer in race.PEERS if area == "race" else ():
        key = peer.replace("-", "_")
        options += [f"--{peer}={command}" for command in [getattr(args, key)] if command]
        options += [f"--{peer}-files={folder}" for folder in getattr(args, f"{key}_files")]
    return options


def main():
    known = areas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"of: {', '.join(known)}")
    race.add_options(parser)
    args, failed = parser.parse_intermixed_args(), []
    if unknown := set(args.areas) - set(known):
        parser.error(f"no area is named {min(unknown)}; there are {', '.join(known)}")
    # Without stored bytecode, every start would be timed with a compilation in it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    print(measure.machine(), end="\n\n")
    for area in args.areas or known:
        print(f"### {area}\n", flush=True)
        began, script = time.monotonic(), HERE / f"{area}.py"
        if subprocess.run([sys.executable, script, *options_for(area, args)], env=env).returncode:
            failed.append(area)
        measure.progress(f"{area} took {time.monotonic() - began:.0f} s.")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
