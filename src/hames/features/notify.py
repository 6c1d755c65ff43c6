"""The setting `notify`: run the user's command when a session asks, ends or fails.

It runs once for each event, as that is journaled, and so never again after a restart. Its task
keeps the tree busy, so no host exits before it has run.
"""

import asyncio
from typing import Any

from hames.agent import Hames, Session, Tree
from hames.agent.sandboxes import users_environment
from hames.config.notifying import Notifier
from hames.journal import Event
from hames.journal import events as e
from hames.journal.questions import headline
from hames.kernel import Capture
from hames.sandbox import Policy


def setup(hames: Hames) -> None:
    hames.on_event.of(e.Question, e.Ended, e.Notice)(_follow)


def notifier_of(tree: Tree) -> Notifier | None:
    settings, root = tree.settings, tree.root
    if not settings.notify:
        return None
    facts = {"session": root.id, "name": root.state.name, "task": root.state.title}
    facts["cwd"] = str(tree.project)
    path = users_environment(root)["PATH"]
    return Notifier(settings.notify, settings.notify_timeout, path, tree.redactor.value(facts))


def _follow(root: Session, event: Event) -> None:
    if root.parent or not root.settings.notify:
        return
    facts: dict[str, Any]
    match event:
        case e.Question():
            facts = {"status": "asking", "text": headline(event), "question": event.id}
            facts["options"] = event.options
        case e.Ended() if event.status != "interrupted":
            seconds = round(event.time - root.state.begun_at)
            facts = {"status": event.status, "text": root.state.outcome_text, "seconds": seconds}
        case e.Notice(kind="error", seq=-1) if root.tree.broken:  # the journal cannot be written
            facts = {"status": "error", "text": event.text}
        case _:
            return
    root.tree.tasks.start(_run(root, facts))


async def _run(root: Session, facts: dict[str, Any]) -> None:
    tree = root.tree
    async with tree.part(_one_at_a_time):
        is_outdated = "question" in facts and facts["question"] not in root.state.questions
        if is_outdated or not (notifier := notifier_of(tree)):
            return
        env = notifier.environment(tree.env, tree.redactor.value(facts))
        policy, capture = Policy("off", notifier.folder(env)), Capture(500, tree.redactor)
        code = await tree.trusted_launcher.run(
            policy, notifier.script, env, capture, notifier.timeout
        )
    if code is None:
        root.notice(f"`notify` was ended after {notifier.timeout:g} s (notify_timeout).", "warning")
    elif code:
        text = f"`notify` failed with exit code {code}. {capture.text()}"
        root.notice(text.strip(), "warning", once=True)


def _one_at_a_time(tree: Tree) -> asyncio.Lock:
    return asyncio.Lock()
