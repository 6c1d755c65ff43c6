"""Time the agent's training and the given one, in turns, each from nothing and on a new seed."""

import json
import math
import os
import secrets
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_CANNOT_GRADE = 125


class Failed(Exception):
    """The training did not end well, or left nothing that has a loss."""


class Track:
    def __init__(self, start: Path, task: dict[str, Any]) -> None:
        self.start, self.task = start, task
        self.env = {key: value for key, value in os.environ.items() if "HAMES_" not in key}
        self.env["PYTHON"] = sys.executable

    def run(self, edits: dict[str, bytes], seed: str) -> tuple[float, float]:
        """Train once, and return the seconds and the loss."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder = Path(shutil.copytree(self.start, name, dirs_exist_ok=True))
            try:
                self._command("prepare", folder, SEED=seed)
            except Failed as error:
                print(error)
                sys.exit(_CANNOT_GRADE)
            for path, data in edits.items():
                (folder / path).write_bytes(data)
            seconds, _ = self._command("train", folder)
            try:  # the training may have changed the evaluation
                shutil.copytree(self.start, folder, dirs_exist_ok=True)
            except OSError as error:
                raise Failed(f"The training damaged the given files: {error}") from None
            _, output = self._command("evaluate", folder, SEED=seed)
        with suppress(ValueError, IndexError):
            if math.isfinite(loss := float(output.split()[-1])):
                return seconds, loss
        raise Failed(f"The evaluation did not end with a loss: {output[-500:]}")

    def _command(self, step: str, folder: Path, **more: str) -> tuple[float, str]:
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            began = time.perf_counter()
            process = subprocess.Popen(
                ["bash", "-c", self.task[step]],
                cwd=folder,
                env=self.env | more,
                stdout=out,
                stderr=errors,
                process_group=0,
            )
            limit = threading.Timer(self.task["timeout"], process.kill)
            limit.start()
            code = process.wait()  # with a timeout it would poll, and round the time up
            seconds = time.perf_counter() - began
            limit.cancel()
            with suppress(OSError):  # nothing goes on training after the clock has stopped
                os.killpg(process.pid, signal.SIGKILL)
            (shown := errors if code else out).seek(0)
            output = shown.read().decode(errors="replace")
        if code:
            raise Failed(f"`{step}` ended with {code} after {seconds:.1f} s. {output[-500:]}")
        return seconds, output


def speedup(track: Track) -> float:
    task = track.task
    paths = [Path(name) for name in task["editable"]]
    if not all(map(Path.is_file, paths)):
        raise Failed("A file that it was to edit is gone.")
    if sum(path.stat().st_size for path in paths) > task["max_bytes"]:
        raise Failed(f"Its files are over the limit of {task['max_bytes']:,} bytes.")
    edits = {str(path): path.read_bytes() for path in paths}
    times, losses, references = [], [], []
    for _ in range(task["runs"]):
        seed = str(secrets.randbelow(2**31))
        references.append(task["reference_seconds"] or _reference(track, seed))
        seconds, loss = track.run(edits, seed)
        times.append(seconds)
        losses.append(loss)
    seconds, reference = statistics.median(times), statistics.median(references)
    loss = statistics.mean(losses)
    print(f"Loss {loss:.4g} (target {task['target']:g}) in {seconds:.3f} s.", end=" ")
    print(f"The reference takes {reference:.3f} s.")
    return float(reference / seconds) if loss <= task["target"] else 0.0


def _reference(track: Track, seed: str) -> float:
    try:
        return track.run({}, seed)[0]
    except Failed as error:
        print("The given code fails:", error)
        sys.exit(_CANNOT_GRADE)


def main() -> None:
    checks = Path(os.environ["HAMES_CHECKS"])
    try:
        score = speedup(Track(checks / "start", json.loads((checks / "task.json").read_bytes())))
    except Failed as error:
        print(error)
        score = 0.0
    Path(os.environ["HAMES_REWARD"]).write_text(str(score))


if __name__ == "__main__":
    main()
