"""Build a task set for `hames lab`: python build.py tuning FOLDER"""

import argparse
import collections
import functools
import importlib
import json
import tempfile
from pathlib import Path

from kinds import Package

COMMAND = '"$HAMES_PYTHON" -I -B "$HAMES_CHECKS/check.py"'
# Without a reward, the lab would take exit code 0 for a pass.
FIX_COMMAND = f'echo 0 > "$HAMES_REWARD"; {COMMAND}'


def write(tasks, folder):
    counts, rows = collections.Counter(), []
    for task in tasks:
        counts[task.group] += 1
        id = f"{task.group}-{counts[task.group]:02}"
        row = {"id": id, "group": task.group, "cluster": task.cluster, "prompt": task.prompt}
        row |= {"answer": task.answer, "command": FIX_COMMAND if task.solution else COMMAND}
        solution = {f"fixed-{name}": text for name, text in task.solution.items()}
        parts = {"workspace": task.files, "checks": {"check.py": task.check} | solution}
        for part, files in parts.items():
            for name, text in files.items():
                (folder / id / part).mkdir(parents=True, exist_ok=True)
                (folder / id / part / name).write_text(text, "utf-8")
        row |= {part: f"{id}/{part}" for part, files in parts.items() if files}
        if task.context:
            (folder / id / "input.txt").write_text(task.context, "utf-8")
            row["context_file"] = f"{id}/input.txt"
        rows.append((counts[task.group], json.dumps(row)))
    # The kinds take turns, so the start of a run is a sample of all four.
    rows.sort(key=lambda row: row[0])
    (folder / "tasks.jsonl").write_text("".join(f"{row}\n" for _, row in rows))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=("tuning", "held_out"))
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        package = functools.partial(Package, cache=Path(cache))
        counts = write(importlib.import_module(options.set).tasks(package), options.folder)
    assert len(counts) == 4 and len(set(counts.values())) == 1, f"uneven kinds: {counts}"
    print(f"{counts.total()} tasks in {options.folder / 'tasks.jsonl'}")


if __name__ == "__main__":
    main()
