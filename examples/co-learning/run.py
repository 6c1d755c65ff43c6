"""The whole loop: tasks, a teacher's trials, their export, fine-tuning, and a grid in the lab.

After a kill, the same command goes on. To repeat a step, delete its output and all later ones.
"""

import argparse
import contextlib
import csv
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import tasks
import teacher

HERE = Path(__file__).resolve().parent
STUDENT = "HuggingFaceTB/SmolLM2-135M-Instruct"
HAMES = ("-m", "hames")
# Otherwise glibc gives each large tensor back to the system, and every step faults it in again.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}


def python(*words: object, output: str | None = None, env: dict[str, str] | None = None) -> None:
    """Run a step in the working folder. If it succeeds, `output` gets what it printed."""
    command = list(map(str, words))
    print("+ python", shlex.join(command), flush=True)
    done = subprocess.run(
        [sys.executable, *command],
        stdout=subprocess.PIPE if output else None,
        env=os.environ | (env or {}),
    )
    if done.returncode:
        sys.exit("That step failed. Once its cause is mended, the same command goes on from here.")
    if output:
        Path(output).write_bytes(done.stdout)


def teach(model: str | None, rows: list[tasks.Row]) -> None:
    """Run the training tasks, and export the trials that passed."""
    with contextlib.ExitStack() as stack:
        if model:
            lines = f"model = {json.dumps(model)}\n"
        else:
            url = stack.enter_context(teacher.serving(rows))
            lines = f'model = "openai-chat/script"\nbase_url = "{url}"\ncontext_window = 8192\n'
        Path("teach.toml").write_text((HERE / "teach.toml").read_text() + lines)
        python(*HAMES, "lab", "run", "teach.toml", "--json", output="teach.json")
    run = json.loads(Path("teach.json").read_text())["id"]
    passed = ("--lab", run, "--min-reward", 1)
    python(*HAMES, "export", *passed, "--format", "chat", "--merge", "-o", "trajectories.jsonl")


def download() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(STUDENT, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


def grid(name: str, sets: list[str]) -> None:
    """Run the grid on these sets. The lab takes over the trials that it has run before."""
    files = json.dumps([f"{each}.jsonl" for each in sets])
    experiment = re.sub(r"(?m)^tasks = .*", f"tasks = {files}", (HERE / "grid.toml").read_text())
    Path(f"{name}.toml").write_text(experiment)
    forms = ("--json", "--trials", f"{name}.csv", "--html", f"{name}.html")
    python(*HAMES, "lab", "run", f"{name}.toml", *forms, output=f"{name}.json")


def summary(name: str) -> str:
    report = json.loads(Path(f"{name}.json").read_text())
    with open(f"{name}.csv", encoding="utf-8") as file:
        solved = [row for row in csv.DictReader(file) if float(row["score"] or 0) == 1]
    lines = [f"{name}: {report['tasks']} tasks in {report['clusters']} clusters"]
    for variant, result in report["variants"].items():
        cells = [int(row["used_cells"]) for row in solved if row["variant"] == variant]
        low, high = result["score_interval"]
        lines.append(
            f"  {variant:12} solved {len(cells)} [{low:.2f}, {high:.2f}], "
            f"{sum(map(bool, cells))} by running code"
        )
    effect = report["grid"][0]["interaction"]
    low, high = effect["interval"]
    return "\n".join([*lines, f"  interaction  {effect['delta']:+.2f} [{low:+.2f}, {high:+.2f}]"])


def enter(folder: Path, options: dict[str, object]) -> None:
    """Make it the working folder, unless it holds other files or another run's."""
    record = folder / "options.json"
    if folder.exists() and not record.exists() and (folder.is_file() or any(folder.iterdir())):
        sys.exit(f"{folder} is in use for something else. Name a new folder.")
    if record.exists() and (earlier := json.loads(record.read_text())) != options:
        sys.exit(f"{folder} was begun with other options, {earlier}. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps(options))
    os.chdir(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="for the tasks, the weights and the reports")
    add("--teacher", metavar="MODEL", help="as for hames -m. Default: the scripted one")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--held-out", action="store_true", help="judge on the held-out tasks, not the dev set")
    add("--smoke", action="store_true", help="a few tasks and steps, to see that the parts fit")
    args = parser.parse_args()
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1")
    enter(args.folder, {"version": 1, "teacher": args.teacher, "smoke": args.smoke})

    sets = tasks.task_sets(1 if args.smoke else tasks.PER_QUESTION)
    if args.smoke:
        sets = {"train": sets["train"][::4], "dev": sets["dev"][:1]}
    for name, rows in sets.items():
        tasks.write(Path(f"{name}.jsonl"), rows)
    if not Path("trajectories.jsonl").exists():
        teach(args.teacher, sets["train"])
    if not Path("base.gguf").exists():
        python(HERE / "to_gguf.py", download(), "base.gguf")
    if not Path("tuned/training.json").exists():
        few = ("--steps", 3, "--batch", 2) if args.smoke else ()
        python(HERE / "train.py", download(), "trajectories.jsonl", "tuned", *few, env=KEEP_MEMORY)
    if not Path("tuned.gguf").exists():
        python(HERE / "to_gguf.py", "tuned", "tuned.gguf")
    python(HERE / "same_tokens.py", "tuned", "tuned.gguf", "trajectories.jsonl")

    parts = ["same-kinds", "unseen-kind"]
    grids = {"held-out": parts} | {part: [part] for part in parts}
    grids = grids if args.held_out else {"dev": ["dev"]}
    for name, chosen in grids.items():
        grid(name, chosen)
    print(*map(summary, grids), sep="\n")


if __name__ == "__main__":
    main()
