"""Who is at the other end, and what their client can show."""

from dataclasses import dataclass

from acp import schema

from hames.config import Settings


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
        return settings.acp_ask and self.name != "hames-lab"
