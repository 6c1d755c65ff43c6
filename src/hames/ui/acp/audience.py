"""Who is at the other end, and what their client can show."""

import re
from dataclasses import dataclass

from acp import schema

from hames.config import Settings

# The protocol does not say whether a person is there. Benchmarks offer the same capabilities as
# editors, and approve every request by themselves. So only a known name counts.
_EDITORS = re.compile(r"zed|jetbrains\b.*|.+\.nvim|agent-shell", re.I)


@dataclass(frozen=True)
class Audience:
    name: str = ""  # the client's, if it gave one
    shows_notices: bool = False
    shows_forms: bool = False

    @classmethod
    def of(
        cls, info: schema.Implementation | None, offers: schema.ClientCapabilities | None
    ) -> "Audience":
        session = offers.session if offers else None
        elicitation = offers.elicitation if offers else None
        return cls(
            name=info.name if info else "",
            shows_notices=bool(session and session.notices is not None),
            shows_forms=bool(elicitation and elicitation.form is not None),
        )

    def can_answer(self, settings: Settings) -> bool:
        if settings.acp_ask is None:
            return bool(_EDITORS.fullmatch(self.name))
        return settings.acp_ask

    def advice(self, settings: Settings) -> str:
        """What to tell a client that may be an editor which hames does not know."""
        if not self.name or settings.acp_ask is not None or self.can_answer(settings):
            return ""
        return (
            f"Agents will not ask you anything, since hames does not know {self.name!r:.60} as an "
            "editor. If you are there to answer, add `--set acp_ask=true` to its command."
        )
