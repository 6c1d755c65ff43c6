"""Grading by a command that has questions for the judge, which its sandbox cannot reach.

The command finds `answers.json` among its checks, and writes the prompts that have no answer yet
to `questions.json` beside its reward. It is run again until it has none.
"""

import asyncio
import dataclasses
import json
from collections import Counter
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from hames.config import HamesError
from hames.lab.tasks import File
from hames.lab.trials.folders import TrialFolder, read_plain, remove
from hames.lab.trials.grading import Grade
from hames.lab.trials.judging import MARK
from hames.lab.trials.spec import Versions
from hames.models import Reply

_MOST_ROUNDS = 10
_MOST_BYTES = 50_000_000


async def with_answers(
    dirs: TrialFolder,
    grade: Callable[[TrialFolder], Awaitable[Grade]],
    ask: Callable[[str], Awaitable[Reply]],
) -> Grade:
    answers: dict[str, str] = {}
    versions: Versions = {}
    for _ in range(_MOST_ROUNDS):
        checks = dirs.task.checks | {"answers.json": File(json.dumps(answers).encode())}
        result = await grade(dataclasses.replace(dirs, task=replace(dirs.task, checks=checks)))
        written = read_plain(dirs.path / "logs/verifier/questions.json", _MOST_BYTES)
        if not (questions := msgspec.json.decode(written or b"[]", type=list[str])):
            return replace(result, versions=versions)
        await asyncio.to_thread(remove, dirs.path / "logs")
        for question in dict.fromkeys(questions):
            reply = await ask(question)
            if reply.flaw:
                raise HamesError(f"The judge's answer {reply.flaw}.")
            answers[question] = reply.message.text
            if reply.version:
                calls = Counter(versions.get(reply.model + MARK)) + Counter([reply.version])
                versions[reply.model + MARK] = dict(calls)
    raise HamesError(f"The grader still had questions for the judge after {_MOST_ROUNDS} rounds.")
