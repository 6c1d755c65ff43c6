"""Variables that were moved to disk to save memory."""

import sys
from pathlib import Path
from typing import Any

from hames.guest import pickling
from hames.guest.link import link


class Stored:
    """Variables on disk. The host moves stale ones here when the kernel grows large.

    stored.list()         # their names
    stored.load("df")     # puts `df` back, and returns it
    stored.save("df")     # moves it there yourself
    """

    def list(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("*.pickle"))

    def load(self, name: str) -> Any:
        if name not in self.list():
            raise ValueError(f"{name!r} is not stored. These are: {self.list()}")
        namespace = vars(sys.modules["__main__"])
        with (self._folder / f"{name}.pickle").open("rb") as file:
            namespace[name] = pickling.load(file)
        return namespace[name]

    def save(self, name: str) -> None:
        namespace = vars(sys.modules["__main__"])
        if name not in namespace or not name.isidentifier():
            raise ValueError(f"There is no variable {name!r}. Pass a variable's name, as a str.")
        pickling.save(namespace[name], self._folder / f"{name}.pickle", verify=True)
        del namespace[name]

    @property
    def _folder(self) -> Path:
        return Path(link.setup.scratch, "stored")


stored = Stored()
