"""Keeping code that the user has not vouched for out of the host.

A file that the project names needs `hames trust`. So does one that cells can write, if it changed
while a session had a kernel. For that, a marker holds its hash from the first kernel on, and is
removed if the file is the same at the end. Sessions that do not load the file mark it too, once
any session has loaded it. Modules that an extension imports are not followed.
"""

import contextlib
import hashlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from hames.agent import Hames, Session, Tree
from hames.base.files import write_whole
from hames.config import Home, Settings, UsageError, is_trusted, make_private, read_small
from hames.config.load import project_extensions
from hames.config.trust import checksum
from hames.sandbox import policy_for
from hames.wire.messages import Setup


class Refused(UsageError):
    """The user must trust the file first."""


class Vetting:
    def __init__(self, home: Home, cwd: Path) -> None:
        self._home = home
        self._cwd = cwd
        self._markers = home.data / "extensions"
        self._projects = project_extensions(cwd)
        self.contents: dict[Path, bytes] = {}  # of the files that may be loaded

    def admit(self, file: Path, content: bytes) -> None:
        """Raise Refused if this content must not be loaded."""
        if is_trusted(self._home, file, content):
            self.forget_changes(file, content)
        elif (outdated := self._outdated(file, content)) or file in self._projects:
            why = "changed while an agent could write it" if outdated else "is the project's"
            raise Refused(
                f"The extension {file} {why}, and would run outside the sandbox. Read it, then "
                f"run: hames trust {shlex.quote(str(file))}"
            )
        self.contents[file] = content

    def forget_changes(self, file: Path, content: bytes) -> None:
        """The user has trusted this content, so a later edit of their own is not in doubt."""
        for marker in self._outdated(file, content):
            marker.unlink(missing_ok=True)

    def _outdated(self, file: Path, content: bytes) -> list[Path]:
        markers = self._markers.glob(f"{_digest(file)}.*")
        return [marker for marker in markers if read_small(marker) != checksum(content)]

    def setup(self, hames: Hames, env: Mapping[str, str], settings: Settings) -> None:
        policy = policy_for(settings, self._home, env, workspace=self._cwd, own=[])
        for file in self.contents:
            if not (record := self._markers / "known" / _digest(file)).is_symlink():
                with contextlib.suppress(OSError):
                    make_private(record.parent)
                    record.symlink_to(file)
        known = {Path(os.readlink(record)) for record in self._markers.glob("known/*")}
        known |= self.contents.keys()
        exposed = [f for f in known if policy.mode != "off" and policy.can_write(f) and f.is_file()]

        @hames.before_kernel
        async def mark(session: Session, kernel: Setup) -> None:
            for file in exposed:
                if not (marker := self._marker(file, session.tree)).exists():
                    write_whole(marker, checksum(self.contents.get(file) or read_small(file)))

        @hames.on_close
        async def unmark(tree: Tree) -> None:
            for file in exposed:
                marker = self._marker(file, tree)
                if read_small(marker) == checksum(read_small(file)):
                    marker.unlink(missing_ok=True)

    def _marker(self, file: Path, tree: Tree) -> Path:
        return self._markers / f"{_digest(file)}.{tree.folder.root}"


def _digest(file: Path) -> str:
    return hashlib.sha256(bytes(file)).hexdigest()
