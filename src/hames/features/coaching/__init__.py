"""Help for a model that guesses: previews of files, and questions about a doubtful answer."""

import asyncio

from hames.agent import Hames, Session
from hames.agent.hooks import Delivery
from hames.agent.prompt_style import style_of
from hames.features.coaching import questions


def setup(hames: Hames) -> None:
    hames.before_delivery(_add_previews)
    hames.on_answer(questions.question)


async def _add_previews(session: Session, delivery: Delivery) -> None:
    asked = "\n".join(message.text for message in delivery.messages if message.wakes_stopped)
    if asked and session.settings.previews and style_of(session).lean:
        from hames.features.coaching.previews import describe

        first = not session.state.turns
        before, after = await asyncio.to_thread(describe, session, asked, with_listing=first)
        if before:
            delivery.ids.insert(0, session.tell(before, "passive"))
        if after:
            delivery.ids.append(session.tell(after, "passive"))
