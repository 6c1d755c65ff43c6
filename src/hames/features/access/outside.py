"""Run one exact command outside the sandbox, with the user's credentials."""

import re
from pathlib import Path

from hames.agent import Hames, Session, sandboxes
from hames.base.parsing import regex
from hames.config import UsageError
from hames.config.redaction import REDACTED
from hames.features.access.git_review import GitReview
from hames.features.access.grants import Grants
from hames.features.access.requests import ask_for
from hames.features.contracts import NotAllowed
from hames.journal import events as e
from hames.kernel import Capture
from hames.sandbox import Policy
from hames.sandbox.paths import resolve
from hames.wire.text import first_few

_LONGEST_COMMAND = 20_000
_LONGEST_OUTPUT = 2_000_000
_URL_PASSWORD = regex(r"(://[^\s/:@]*:)[^\s/]+@")


def setup(hames: Hames) -> None:
    hames.requests.add("outside")(_run_for_agent)


def command_access(session: Session, command: str, cwd: str) -> e.Access:
    """Check that the user can read a command just as the shell will."""
    if not command.strip() or len(command) > _LONGEST_COMMAND:
        raise UsageError(f"A command has 1 to {_LONGEST_COMMAND:,} characters.")
    if not re.sub(r"[\n\t]", "", command).isprintable():
        raise UsageError("The command has control or invisible characters. Leave them out.")
    folder = resolve(cwd)
    if not (folder and folder.is_dir() and str(folder).isprintable()):
        raise UsageError(f"There is no folder {cwd}.")
    return e.Access("command", session.tree.redactor.text(command.strip()), str(folder))


async def _run_for_agent(
    session: Session, command: str, reason: str, timeout: float | None, cwd: str
) -> tuple[int, str]:
    tree = session.tree
    if session.read_only:
        refusal = "You work read-only, so you cannot run a command outside the sandbox."
        raise NotAllowed(session.with_reason(refusal))
    access = command_access(session, command, cwd)
    await _get_permission(session, access, reason)
    seconds = timeout or session.settings.cell_timeout
    capture = Capture(_LONGEST_OUTPUT, tree.redactor)
    async with tree.hooks.working(session, "trusted_tool"):
        policy, env = Policy("off", Path(access.cwd)), sandboxes.users_environment(session)
        code = await tree.trusted_launcher.run(policy, command, env, capture, seconds)
    output = _URL_PASSWORD.sub(rf"\1{REDACTED}@", capture.text())
    if code is None:
        return 124, f"{output}\n[killed after timeout={seconds:g} s]\n"
    return code, output


async def _get_permission(session: Session, access: e.Access, reason: str) -> None:
    """A grant holds only while git has no hook or setting that the user has not seen."""
    tree = session.tree
    grants, review = tree.part(Grants), tree.part(GitReview)
    while True:
        changes = review.unreviewed(Path(access.cwd))
        details = _details(changes, review.hooks())
        scope = grants.all().get(access)
        if scope and (not changes or _was_shown(session, access, details)):
            break
        await ask_for(session, access, reason, details)
    if changes:
        review.accept()
    if scope == "once":
        grants.revoke(access, used=True)  # before it runs, so that no crash lets it run twice


def _was_shown(session: Session, access: e.Access, details: str) -> bool:
    shown = session.tree.redactor.text(details)
    return any(
        (question.access, question.details, closed.outcome) == (access, shown, "allowed")
        for question, closed in session.tree.root.state.answers
    )


def _details(changes: str, hooks: list[str]) -> str:
    lines = []
    if changes:
        lines.append(f"You have not reviewed these changes, and git runs what they name:{changes}")
    if hooks:
        lines.append(f"Git may run these hooks, with your rights too: {first_few(hooks, 10)}.")
    return "\n".join(lines)
