"""Grading by a model. It sees the task and the reply, and never which variant gave that."""

import re
from importlib.resources import files

import msgspec

from hames.config import HamesError, Settings
from hames.lab.tasks import Task, digest
from hames.lab.trials.grading import Grade
from hames.lab.trials.spec import OnSpend, TrialSpec
from hames.models import ModelError, Models, Reply, Request, Usage, User
from hames.wire.text import clip

MARK = " (the judge)"  # after its name, among the models of a trial
_SCORE = re.compile(r"[\W_]*score[*_]*:[\s*_`]*(\d+(?:\.\d+)?)[\s*_`.]*(?:/ ?1[\W_]*)?", re.I)


async def ask(
    spec: TrialSpec, session: str, models: Models, on_spend: OnSpend, text: str, system: str = ""
) -> Reply:
    """Put one question to the judge. Raises if it cannot be reached."""
    settings = msgspec.convert(spec.judge, Settings)
    endpoint = models.resolve(settings)
    request = Request(
        session=f"{session}-judge",
        purpose="llm",
        system=system,
        messages=[User(text)],
        thinking=settings.thinking,
    )
    try:
        await models.describe(settings, endpoint)
        answer = await models.call(settings, endpoint, request, _Watcher(on_spend))
    except ModelError as error:
        raise HamesError(f"The judge's call failed: {error}") from None
    finally:
        models.forget(request.session)
    on_spend(answer.usage, True)
    return answer


async def by_model(
    spec: TrialSpec, session: str, reply: str, models: Models, on_spend: OnSpend
) -> Grade:
    """Ask the judge. Raises if it cannot be reached, or gives no score."""
    system = files(__package__).joinpath("judge.md").read_text("utf-8")
    answer = await ask(spec, session, models, on_spend, _question(spec.task, reply), system)
    text = answer.message.text.strip()
    # Only the last line counts, since the reasons may quote a score that the reply gave itself.
    found = None if answer.flaw else _SCORE.fullmatch(text.rpartition("\n")[2])
    if not (found and spec.task.allows(float(found[1]))):
        raise HamesError(f"The judge gave no score from 0 to 1. It said: {clip(text, 1000)}")
    versions = {answer.model + MARK: {answer.version: 1}} if answer.version else {}
    return Grade(float(found[1]), text, versions=versions)


def _question(task: Task, reply: str) -> str:
    tag = f"reply-{digest(reply)[:8]}"  # which the reply cannot hold, and so cannot close
    parts = {
        "task": task.prompt,
        "reference-answer": task.answer,
        "rubric": task.rubric,
        tag: reply,
    }
    return "\n\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in parts.items() if text)


class _Watcher:
    """Charges failed tries, and shows nothing."""

    def __init__(self, on_spend: OnSpend) -> None:
        self._on_spend = on_spend

    def wasted(self, model: str, usage: Usage) -> None:
        self._on_spend(usage, True)

    def admit(self) -> None: ...

    def delta(self, kind: str, text: str) -> None: ...

    def retrying(self, error: ModelError, wait: float) -> None: ...

    def notice(self, text: str) -> None: ...
