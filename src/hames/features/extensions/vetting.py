"""Keeping code that the user has not vouched for out of the host.

A file that the project names needs `hames trust`. So does one that cells can write, if it changed
while a session had a kernel. For that, a marker holds its hash from the first kernel on, and is
removed if the file is the same at the end. Modules that an extension imports are not followed.
"""

import hashlib
import shlex
from collections.abc import Mapping
from pathlib import Path

from hames.agent import Hames, Session, Tree
from hames.base.files import write_whole
from hames.config import Home, Settings, UsageError, is_trusted, read_small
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
        markers = self._markers.glob(f"{_digest(file)}.*")
        outdated = [marker for marker in markers if read_small(marker) != checksum(content)]
        if is_trusted(self._home, file, content):
            for marker in outdated:
                marker.unlink(missing_ok=True)
        elif outdated or file in self._projects:
            why = "changed while an agent could write it" if outdated else "is the project's"
            raise Refused(
                f"The extension {file} {why}, and would run outside the sandbox. Read it, then "
                f"run: hames trust {shlex.quote(str(file))}"
            )
        self.contents[file] = content

    def setup(self, hames: Hames, env: Mapping[str, str], settings: Settings) -> None:
        policy = policy_for(settings, self._home, env, workspace=self._cwd, own=[])
        exposed = [f for f in self.contents if policy.mode != "off" and policy.can_write(f)]

        @hames.before_kernel
        async def mark(session: Session, kernel: Setup) -> None:
            for file in exposed:
                write_whole(self._marker(file, session.tree), checksum(self.contents[file]))

        @hames.on_close
        async def unmark(tree: Tree) -> None:
            for file in exposed:
                if read_small(file) == self.contents[file]:
                    self._marker(file, tree).unlink(missing_ok=True)

    def _marker(self, file: Path, tree: Tree) -> Path:
        return self._markers / f"{_digest(file)}.{tree.folder.root}"


def _digest(file: Path) -> str:
    return hashlib.sha256(bytes(file)).hexdigest()
