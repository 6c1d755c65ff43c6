"""Tell the model what the proxy has refused, since tools often hide a 403 or misname it."""

import contextlib

from hames.agent import Session, Tree
from hames.config.hosts import REGISTRIES
from hames.features.contracts import Network
from hames.features.network.refusals import NotListed, Refusal
from hames.features.network.registries import PUBLIC
from hames.journal import JournalError

_MOST_KEPT = 8  # for one session, between two of its cells
_MOST_NOTICES = 20
_USER = "user"  # the client that runs the user's own commands
_SHARED = ""  # stands for gates, hooks and tool servers


class Notes:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._untold: dict[str, dict[str, Refusal]] = {}  # by session
        self._noticed: set[str] = set()

    def add(self, client: str, refusal: Refusal) -> None:
        owner = client if client in self._tree.sessions else _SHARED
        if owner == _SHARED:
            self._notice(refusal)
        untold = self._untold.setdefault(owner, {})
        if client != _USER and len(untold) < _MOST_KEPT:
            untold[str(refusal)] = refusal

    def take(self, session: Session) -> list[str]:
        if not self._untold:
            return []
        refusals = (self._untold.pop(_SHARED, {}) | self._untold.pop(session.id, {})).values()
        network = self._tree.part(Network)
        unlisted = [each for each in refusals if isinstance(each, NotListed)]
        unlisted = [each for each in unlisted if not network.allows(each.host)]
        notes = [str(each) for each in refusals if not isinstance(each, NotListed)]
        return [self._how_to_ask(unlisted), *notes] if unlisted else notes

    def _how_to_ask(self, refusals: list[NotListed]) -> str:
        wanted = REGISTRIES if refusals[0].wanted in PUBLIC else refusals[0].wanted
        hosts = ", ".join(each.name for each in refusals)
        said = f"The sandbox refused to connect to {hosts}: it allows only named hosts."
        if self._tree.can_ask and self._tree.settings.tools == "ipython":
            ask = f'await permit(host="{wanted}", reason="…")'
            return f"{said} If the task needs it, ask the user: {ask}"
        return (
            f"{said} Nobody is here to answer permit(). If the task needs it, the user can restart "
            f"with --allow-host {wanted}."
        )

    def _notice(self, refusal: Refusal) -> None:
        """The user's own gates, hooks, servers and commands fail where no cell shows it."""
        text = str(refusal)
        if isinstance(refusal, NotListed):
            text += f" Allow it with /allow host {refusal.wanted}, or with --allow-host."
        if text not in self._noticed and len(self._noticed) < _MOST_NOTICES:
            self._noticed.add(text)
            with contextlib.suppress(JournalError):
                self._tree.root.notice(text, "warning")
