"""Run the agent's emulator on each test ROM, and score the share that pass.

A ROM's two verdicts are first replaced by random words, so printing "Passed" wins nothing, and
neither does printing the ROM.
"""

import json
import os
import secrets
import signal
import string
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

_BUILD_SECONDS = 600
_MOST_OUTPUT = 1_000_000


def output_of(command: list[str], seconds: float) -> bytes:
    """Return what a command has printed by its end or its time limit."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("HAMES_")}
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command, env=env, stdout=output, stderr=subprocess.STDOUT, process_group=0
            )
        except OSError as error:
            return str(error).encode()
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        output.seek(0)
        return output.read(_MOST_OUTPUT)


def failure_on(rom: bytes, frames: int, seconds: float) -> str | None:
    """Return the end of the emulator's output if the ROM does not pass."""
    passed, failed = _word(), _word()
    with tempfile.NamedTemporaryFile(suffix=".gb") as file:
        file.write(rom.replace(b"Passed", passed).replace(b"Failed", failed))
        file.flush()
        output = output_of(["./emulate", file.name, str(frames)], seconds)
    if passed in output and failed not in output:
        return None
    return " ".join(output.replace(failed, b"Failed").decode(errors="replace").split())[-80:]


def _word() -> bytes:
    return "".join(secrets.choice(string.ascii_letters) for _ in "Passed").encode()


def main() -> None:
    checks, reward = Path(os.environ["HAMES_CHECKS"]), Path(os.environ["HAMES_REWARD"])
    task = json.loads((checks / "task.json").read_bytes())
    paths = sorted(filter(Path.is_file, (checks / "roms").rglob("*")))
    roms = {str(path.relative_to(checks / "roms")): path.read_bytes() for path in paths}
    reward.write_text("0")
    if os.path.isfile("build.sh"):
        print(output_of(["bash", "build.sh"], _BUILD_SECONDS)[-300:].decode(errors="replace"))
    passes = 0
    for name, rom in roms.items():
        if (failure := failure_on(rom, task["frames"], task["seconds"])) is None:
            passes += 1
        else:
            print(f"{name}: {failure or 'no output'}")
    print(f"{passes} of {len(roms)} ROMs pass.")
    reward.write_text(str(passes / len(roms)))


if __name__ == "__main__":
    main()
