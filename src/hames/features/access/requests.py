"""An agent's requests for access, and the user's yes."""

from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from hames.agent import Hames, Session, Tree, kernels, sandboxes
from hames.agent.operations import Trait
from hames.config import UsageError
from hames.config.hosts import Host
from hames.features.access.grants import Grants, checked_path, real_path, to_be_made
from hames.features.contracts import FileOwners, Network, NotAllowed, Permissions, Questions
from hames.journal import Event
from hames.journal import events as e
from hames.journal.questions import described, outcome
from hames.wire.text import one_line

_FLAGS = {"write": "--allow-write ", "read": "--set allow_read=", "host": "--allow-host "}
_NEXT_CELL = (
    "It takes effect with your next cell, in a new kernel that has your variables and jobs."
)


def setup(hames: Hames) -> None:
    hames.parts[Permissions] = Requests
    hames.requests.add("permit")(_permit)
    hames.operations.add("allow", Trait.REPEATABLE | Trait.STARTS_HOST | Trait.DURABLE)(_allow)

    @hames.on_open
    async def load_grants(tree: Tree) -> None:
        tree.part(Grants).apply()

    @hames.before_cell
    async def follow_other_sessions(session: Session, code: str) -> None:
        session.tree.part(Grants).apply()

    @hames.on_event.of(e.Ended)
    def end_grants_for_once(session: Session, event: Event) -> None:
        if session.tree.granted and not session.parent:
            session.tree.part(Grants).apply()


class Requests(Permissions):
    async def request(self, session: Session, access: e.Access, reason: str) -> None:
        if access not in self.tree.part(Grants).all():
            await ask_for(session, access, reason)


async def ask_for(session: Session, access: e.Access, reason: str, details: str = "") -> str:
    """Wait for the user's yes, and return it in words. Raises NotAllowed."""
    tree = session.tree
    if not tree.can_ask:
        how = f"start with {_FLAGS[access.kind]}{access.target}" if access.kind in _FLAGS else ""
        raise NotAllowed(
            f"Nobody is there in this run to allow you to {described(access)}. Do without it, and "
            f"say so in your answer: the user can {how or 'run it'}. If nothing else can be done, "
            "call `await goal.block(reason)`."
        )
    reason = one_line(reason, 500) or "none given"
    questions = tree.part(Questions)
    question = questions.open(session, reason, access=access, details=details)
    closed = await questions.wait(session, question)
    if closed.outcome != "allowed":
        raise NotAllowed(outcome(question, closed))
    return outcome(question, closed)


def access_to(tree: Tree, kind: Literal["read", "write", "host"], target: str) -> e.Access:
    """Check a path or a host's name, and put it into its one form."""
    if kind != "host":
        return e.Access(kind, str(checked_path(tree, target)))
    return e.Access(kind, str(Host.parse(target)))


def grant(tree: Tree, access: e.Access, scope: e.Scope) -> None:
    """Allow something, and let every agent that asks for it go on."""
    tree.part(Grants).add(access, scope)
    asking = [each for each in tree.root.state.questions.values() if each.access == access]
    for question in asking if access.kind != "command" else ():
        tree.part(Questions).close(question, "allowed", scope)


async def _allow(session: Session, scope: e.Scope = "once", id: str = "") -> None:
    """Allow an open request."""
    tree = session.tree
    if any((each.id, each.outcome) == (id, "allowed") for _, each in tree.root.state.answers):
        return  # a retry
    questions = tree.part(Questions)
    question = questions.find(session, id)
    if not question.access:
        raise UsageError(
            f"That is a question, not a request for access. Use `hames answer {tree.root.id}`."
        )
    grant(tree, question.access, scope)
    questions.close(question, "allowed", scope)


async def _permit(
    session: Session, kind: Literal["read", "write", "host"], target: str, reason: str
) -> str:
    tree = session.tree
    # Its own worktree lies in hames's folder, which is no reason to refuse what it may do already.
    access = e.Access(kind, str(Host.parse(target) if kind == "host" else real_path(target)))
    limit = tree.part(FileOwners).limit_on(Path(access.target)) if kind == "write" else ""
    if limit and not Path(access.target).is_dir():
        raise NotAllowed(limit)
    if _is_allowed(session, access):
        said = f"You may {described(access)} already."
    elif kind == "write" and session.read_only:
        refusal = "You work read-only, so you cannot ask to write. Say what should change."
        raise NotAllowed(session.with_reason(refusal))
    else:
        access = access_to(tree, kind, target)
        made = to_be_made(Path(access.target)) if kind == "write" else ""
        details = made and f"It does not exist yet. If you allow it, hames makes {made} there."
        said = await ask_for(session, access, reason, details)
        said += made and f" hames has made {made} there."
    said = f"{said} {limit}".strip()
    return said if await sandboxes.widen(session) else f"{said} {_NEXT_CELL}"


def _is_allowed(session: Session, access: e.Access) -> bool:
    tree = session.tree
    if access.kind == "host":
        return tree.part(Network).allows(Host.parse(access.target))
    policy, _ = kernels.sandbox_of(session)
    path = Path(access.target)
    if access.kind == "read":
        return policy.can_read(path)
    # Strict mode has temporary folders of its own, and no mode opens the sockets there.
    own_temp = policy.mode == "strict" or path.is_socket()
    return (replace(policy, temp=()) if own_temp else policy).can_write(path)
