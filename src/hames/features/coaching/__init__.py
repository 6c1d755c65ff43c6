"""Help for a model that guesses: previews of files, and questions about a doubtful answer."""

from hames.agent import Hames
from hames.features.coaching import previews, questions


def setup(hames: Hames) -> None:
    hames.before_delivery(previews.add_previews)
    hames.on_answer(questions.question)
