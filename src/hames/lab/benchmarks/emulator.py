"""Write a Game Boy emulator. It is graded by the test ROMs in a folder, which it never sees."""

from collections.abc import Iterator

from hames.config import UsageError
from hames.lab.benchmarks.source import Source, graded_by
from hames.lab.tasks import File, Task
from hames.lab.tasks.readers import Item, Note
from hames.wire.text import counted

_PROMPT = """\
Write an emulator of the original Game Boy (DMG) from scratch, in any language that this machine
has. Use no existing emulator. It needs no window, sound output, input or boot ROM.

`./emulate ROM FRAMES` must run the cartridge in the file ROM for FRAMES frames of 70,224 cycles, as
fast as it can, and write each byte that the program sends over the link port to standard output. If
the cartridge's RAM then holds DE B0 61 at $A001, also write the text at $A004, up to its zero byte.
If there is a `build.sh`, it is run once before.

Hidden test ROMs check the instructions, their timing, interrupts and other hardware. They use MBC1
or no mapper. Each gets {frames} frames and {seconds} seconds. Your score is the share that pass."""


def read(source: Source) -> Iterator[Item]:
    frames, seconds = source.count("frames", 4000), source.count("seconds", 120)
    paths = {
        path
        for pattern in source.option("roms", "**/*.gb").split(",")
        for path in source.path.glob(pattern)
        if path.is_file()
    }
    roms = {path.relative_to(source.path).as_posix(): path.read_bytes() for path in sorted(paths)}
    usable = {f"roms/{name}": File(data) for name, data in roms.items() if b"Passed" in data}
    if not usable:
        raise UsageError(f'{source.path} has no test ROM that reports "Passed", as Blargg\'s do.')
    if silent := len(roms) - len(usable):
        yield Note(f'Left out: {counted(silent, "ROM")} without the word "Passed" to report.')
    task = Task(
        id="emulator/game-boy",
        prompt=_PROMPT.format(frames=frames, seconds=seconds),
        checks=usable,
        timeout=len(usable) * seconds + 660,
        public="Game Boy test ROMs",
    )
    yield graded_by("emulator", {"frames": frames, "seconds": seconds}, task)
