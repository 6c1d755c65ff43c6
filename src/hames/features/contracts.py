"""What one feature may ask of another, with `tree.part(Contract)`.

The feature that can answer names its subclass in `hames.parts`. Without it, these defaults hold.
"""

import asyncio
from collections.abc import Collection, Sequence
from pathlib import Path

from hames import workspace
from hames.agent import Session, Tree
from hames.agent.hooks import Command
from hames.config import HamesError, UsageError
from hames.config.hosts import Host
from hames.harness import Entry
from hames.harness.places import Places
from hames.journal.events import Access, Question, QuestionClosed
from hames.workspace import Files


def places_of(session: Session) -> Places:
    """Start a search for the files that people keep for agents."""
    tree = session.tree
    return Places(tree.home, session.cwd, tree.env, session.settings, tree.project)


async def files_now(root: Session) -> str | None:
    """Fingerprint the workspace without hames's home, whose journals change every turn."""
    home = root.tree.home
    return await asyncio.to_thread(workspace.fingerprint, root.cwd, [home.config, home.data])


class Failures(list[str]):
    """How the user's extensions and hooks have broken in a tree. The lab stops at the first."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()


class Contract:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree


class FileHistory(Contract):
    """What has happened to the workspace since the first checkpoint."""

    def originals(self) -> Files | None:
        """The changed files as they were; None without a checkpoint. It blocks on I/O."""
        return None

    async def changed_by_others(self) -> set[str]:
        """The files that only the user, or another session, has changed."""
        return set()


class FileOwners(Contract):
    """Who owns the protected files. No method changes a file."""

    def limit_on(self, path: Path) -> str:
        """If this real path is or holds a protected file, what the model should know of that."""
        return ""

    def users_files(self) -> frozenset[str]:
        """The protected paths, present or deleted, that hold none of the agent's work."""
        return frozenset()

    async def before_rewind(self) -> frozenset[str]:
        """Returns the protected paths that hold no work of the agent's."""
        return frozenset()

    async def after_rewind(self, paths: Collection[str]) -> None:
        pass


class NotAllowed(HamesError):
    """The user has refused a request for access, or cannot be asked."""


class Questions(Contract):
    """Questions to the user. Check `tree.can_ask` first."""

    def open(
        self,
        session: Session,
        text: str,
        options: Sequence[str] = (),
        *,
        access: Access | None = None,
        details: str = "",
        topic: str = "",
    ) -> Question:
        """Journal a question. The session takes no step until it is closed.

        Whoever gives a `topic` tells the model the outcome, which is in the root's `answers`.
        """
        raise NotImplementedError

    async def wait(self, session: Session, question: Question) -> QuestionClosed:
        raise NotImplementedError

    def find(self, session: Session, id: str) -> Question:
        """The open question with this id; without an id, the only one. Raises UsageError."""
        raise NotImplementedError

    def close(self, question: Question, outcome: str, text: str = "") -> None:
        raise NotImplementedError


class Permissions(Contract):
    """What the user has allowed beyond the settings is in `tree.granted`."""

    async def request(self, session: Session, access: Access, reason: str) -> None:
        """Ask the user, unless it is granted already. Raises NotAllowed."""
        raise NotAllowed("Nobody can allow that here.")


class Children(Contract):
    async def start_for_user(self, role: str, model: str | None = None) -> Session:
        """Make a read-only child of the root, which waits for a message from the user.

        Its answer to such a message reaches the root without setting it to work.
        """
        raise NotImplementedError


class Network(Contract):
    def allows(self, host: Host) -> bool:
        """Whether the settings or a grant let cells connect to it."""
        named = map(Host.parse, self.tree.allowed_hosts)
        return self.tree.settings.open_network or host.is_among(named)


class Knowledge(Contract):
    """The notes, skills and sub-agent specs that agents are told of."""

    def spec(self, session: Session, name: str) -> Entry:
        raise UsageError(f"There is no sub-agent spec {name!r}.")

    def rescan(self) -> object:
        """Look again for skill folders and tool servers."""
        return None


class Instructions(Contract):
    """What the user and the project have written down: instruction files and commands."""

    def commands(self) -> dict[str, Command[Session]]:
        return {}

    def project_files(self) -> list[Path]:
        """Those that lie in the project, where an agent can change them."""
        return []


class ToolServers(Contract):
    def names(self) -> list[str]:
        return []
