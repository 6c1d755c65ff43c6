"""Write one request as a task's folder."""

import os
import re
import stat
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hames.agent.stored_flags import restored_flags
from hames.config import Redactor, Settings, load_settings, saved_secrets, split_environment
from hames.journal import Folder
from hames.lab.sessions.files import Content, LeftOut, RecordedFiles
from hames.lab.sessions.requests import Request
from hames.lab.tasks import digest
from hames.lab.tasks.from_session import (
    CONTEXT,
    OF_THE_GATES,
    OF_THE_SANDBOX,
    SOLUTION,
    WORKSPACE,
    SessionTask,
)
from hames.lab.tasks.task import Checkout
from hames.lab.trials.folders import remove
from hames.lab.user import User, as_plain, not_default
from hames.wire.encodings import decode
from hames.wire.text import clip, encodable, size
from hames.workspace import Checkpoints, ProtectedPaths
from hames.workspace.folder import SafeFolder, covers, relative
from hames.workspace.store import raw

_MOST_INPUT = 100_000_000
_MOST_EARLIER = 5  # requests that are quoted before a later one
_DOTENV = re.compile(r"(?:^|/)\.env(?:\.\w+)?(?:\.local)?$")
_DOTENV_SAMPLES = (".example", ".sample", ".template", ".dist", ".test")


def settings_of(request: Request, user: User) -> Settings:
    """The session's flags, over the settings files as they are now."""
    flags = restored_flags(user.home, user.env, request.flags)
    return load_settings(user.home, request.cwd, flags | {"gates": request.gates})[0]


def kept_settings(settings: Settings) -> dict[str, Any]:
    return not_default(as_plain(settings), (*OF_THE_GATES, *OF_THE_SANDBOX))


@dataclass
class TaskWriter:
    request: Request
    user: User
    settings: Settings
    checkout: Checkout
    folder: Path
    lacking: tuple[str, ...] = ()  # files that were withheld, or too large for the checkpoint

    def drafts(self) -> Generator[SessionTask, None, None]:
        """Write the task, once for each solution that is worth trying. Raises LeftOut."""
        request, user = self.request, self.user
        context = self._context()
        checkpoints = Checkpoints(user.home, request.workspace, self.settings, env=user.env)
        if not request.checkpoint:
            off = not self.settings.checkpoints or self.settings.sandbox == "read-only"
            raise LeftOut("checkpoints were off" if off else "no checkpoint was taken at its start")
        if not checkpoints.exists:
            raise LeftOut("its checkpoints have been deleted")
        protected = ProtectedPaths(request.cwd, self.settings.protect, self.settings.may_change)
        secrets = split_environment(user.env, self.settings)[1]
        redactor = Redactor([*secrets, *saved_secrets(user.home)])
        with checkpoints.reading() as store:
            files = RecordedFiles(request, checkpoints, store, protected)
            start = ((path, files.read(path, entry)) for path, entry in files.start.items())
            withheld = self._write(WORKSPACE, start, redactor)
            self.lacking = (*sorted(withheld), *files.too_large)
            if context:
                (self.folder / CONTEXT).write_bytes(context.encode())
            entries = sorted((raw(path), entry.content) for path, entry in files.start.items())
            for solution in files.solutions() if request.passed else [{}]:
                written = ((path, content) for path, content in solution.items() if content)
                secret = self._write(SOLUTION, written, redactor)
                tests = filter(files.is_test, files.start.keys() - solution.keys())
                yield SessionTask(
                    project=str(user.cwd),
                    session=request.session,
                    prompt=self._prompt(),
                    settings=kept_settings(self.settings),
                    checkout=self.checkout,
                    passed=request.passed,
                    tests=sorted(map(encodable, tests)),
                    changed=sorted(map(encodable, solution.keys() - secret)),
                    withheld=sorted(map(encodable, withheld)),
                    request=digest([request.words, context]),
                    start=digest([entries, request.gates]),
                )

    def _write(
        self, name: str, files: Iterator[tuple[str, Content]], redactor: Redactor
    ) -> set[str]:
        """Write the files to a new folder of this name, and return those that were withheld."""
        remove(top := self.folder / name)
        top.mkdir(parents=True)
        target = SafeFolder(top)
        denied = (Path(os.path.expanduser(path)) for path in self.settings.deny_read)
        hidden = relative(denied, self.request.cwd)
        withheld = set()
        for path, (mode, data) in files:
            is_dotenv = _DOTENV.search(path) and not path.endswith(_DOTENV_SAMPLES)
            if is_dotenv or covers(hidden, path) or redactor.found_in(data):
                withheld.add(path)
            elif stat.S_ISLNK(mode):
                target.put(path, mode, [self._link(path, data)])
            else:
                target.put(path, mode | 0o600, [data])
        return withheld

    def _link(self, path: str, target: bytes) -> bytes:
        """Make a link into the user's folder lead to the trial's own file."""
        place = Path(os.fsdecode(target))
        for top in filter(place.is_relative_to, (self.request.workspace, self.request.cwd)):
            return os.fsencode(os.path.relpath(place, (top / path).parent))
        return target

    def _prompt(self) -> str:
        request = self.request
        parts = [request.text]
        if earlier := request.earlier[-_MOST_EARLIER:]:
            quoted = "\n".join(f"- {clip(text, 2000)}" for text in earlier)
            before = f"For background, my earlier requests, which need no more work:\n{quoted}"
            parts = [before, f"My request now:\n{request.text}"]
        if request.inputs:
            parts.append(f"[Attached: {', '.join(part.name for part in request.inputs)}]")
        return "\n\n".join(parts)

    def _context(self) -> str:
        request = self.request
        if request.has_images:
            raise LeftOut("it came with an image, which a task cannot hold")
        folder = Folder.of(self.user.home, request.session)
        texts = {}
        for part in request.inputs:
            if not (path := folder.path / part.file).is_file():
                raise LeftOut(f"its input {part.name} has been deleted")
            if part.kind != "text" or path.stat().st_size > _MOST_INPUT:
                raise LeftOut(f"its input {part.name} is not a text of up to {size(_MOST_INPUT)}")
            texts[part.name] = encodable(decode(path.read_bytes()))
        if len(texts) == 1:
            return "".join(texts.values())
        return "\n".join(f"==> {name} <==\n{text}" for name, text in texts.items())
