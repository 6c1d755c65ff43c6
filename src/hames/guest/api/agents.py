"""Sub-agents, and messages within the family."""

import asyncio
import os
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import msgspec

from hames.guest import values
from hames.guest.api.harness import harness
from hames.guest.link import ChildFailed, link
from hames.wire.messages import Answer
from hames.wire.schema import to_schema, to_type, validate

_Paths = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


class Child:
    """A handle on a sub-agent, with .id, .name and .path, the folder that it works in.

    await child.result()       # waits for its answer; raises ChildFailed if it has none
    await child.send(text)     # a follow-up to the same history and variables; then .result()
    await child.status()       # "queued", "working", "done", "error"…
    await child.stop()         # ends its work, and its own children's; it can be sent more
    await child.diff(); await child.merge()    # with workspace="worktree"
    """

    def __init__(self, id: str, name: str, returns: Any = None) -> None:
        self.id, self.name, self._returns = id, name, returns

    @property
    def path(self) -> Path:
        """The folder that it works in. A worktree is gone between a merge and the next send."""
        return Path(link.ask_now("rlm.path", child=self.id))

    # As Prime Agent names them.
    rlm_child_id = session_id = property(lambda self: self.id)
    session_name = property(lambda self: self.name)

    async def result(self) -> Any:
        """Wait until the child is done, and return its latest answer. It can be asked again."""
        reply = await link.ask("rlm.result", child=self.id)
        if reply["answer"] is None:
            return reply["text"]
        answer = msgspec.convert(reply["answer"], Answer)
        value = values.load_answer(answer, may_run_code=not reply["read_only"])
        return to_type(value, self._returns) if reply["checked"] else value

    async def send(self, text: str, *, returns: Any = None, delivery: str = "steer") -> "Child":
        """Give the child more to do. Get its next answer with `await child.result()`.

        That answer is checked if you pass returns= here. Otherwise it is a value if it fits the
        earlier returns=, and text if not.
        """
        schema = {} if returns is str else to_schema(returns)
        await link.ask("agent.send", text=text, to=self.id, delivery=delivery, returns=schema)
        self._returns = self._returns if returns is None else returns
        return self

    async def status(self) -> str:
        return str(await link.ask("rlm.status", child=self.id))

    async def stop(self) -> None:
        await link.ask("rlm.stop", child=self.id)

    async def diff(self) -> str:
        """What a worktree child has changed since it began, or was last merged."""
        return str(await link.ask("rlm.diff", child=self.id))

    async def merge(self, *, keep: _Paths = (), take: _Paths = ()) -> list[str]:
        """Apply that diff to your files, and return the changed paths.

        On a conflict nothing changes, and the error says what to do. At the paths in keep= your
        files stay as they are; at those in take= the child's replace them. Afterwards the worktree
        is removed. If you send the child more, it gets a new copy of your files.
        """
        reply = await link.ask("rlm.merge", child=self.id, keep=_paths(keep), take=_paths(take))
        link.notes += filter(None, [reply["note"]])
        return list(reply["changed"])

    def __await__(self) -> Generator[Any, None, Any]:
        return self.result().__await__()

    def __repr__(self) -> str:
        return f"<child {self.name!r} {self.id}>"


@dataclass
class Collected:
    """How one child stands. `answer` is what its .result() gives, once it is done."""

    rlm_child_id: str
    session_name: str
    status: str  # "queued", "running", "done", "error" or "cancelled"
    settled: bool = False
    answer: Any = None
    error: str | None = None

    @property
    def answer_preview(self) -> str | None:
        return None if self.answer is None else str(self.answer)


_OPTIONS = {"name", "model", "thinking", "spec", "workspace"}
_OPTIONS |= {"max_tokens", "max_cost", "max_turns"}
_WORKTREE = "A worktree's changes reach you by `await child.diff()` and `await child.merge()`."
_NOTHING: Any = object()


class Rlm:
    """Start a sub-agent: a whole session with its own kernel. It returns a handle at once.

        kids = [await rlm(f"Review {f}", name=f, returns=list[str]) for f in files]
        answers = await asyncio.gather(*(k.result() for k in kids), return_exceptions=True)
        await kids[0].send("Why?"); print(await kids[0].result())   # text, or pass returns=

    The child sees none of your conversation: put all it needs in the task, or in context=.
    An answer that you don't await reaches you as a message, so you may simply end your turn.

    context=    any picklable value; it is `context` in the child's kernel
    returns=    the answer is checked against it: a type (list[str], a dataclass), fields
                ({"bugs": [{"line": int}], "notes": str}), choices (["yes", "no"]) or a JSON schema
    workspace=  "shared" (default), "read-only", or "worktree" (its own copy of the repository;
                see help(child) for diff and merge)
    Also name=; model="provider/name" and thinking="low"|"high"… (default: yours); spec=, a saved
    sub-agent spec's name; and max_tokens=, max_cost=, max_turns= for it and its own children.
    rlm.list_subagents(), rlm.collect(timeout_ms=) and rlm.delete_subagent(child) manage them.
    If you are a child: await rlm.answer(value) hands back a variable too large to type.
    """

    harness = harness

    async def __call__(
        self, task: str, *, context: Any = _NOTHING, returns: Any = None, **options: Any
    ) -> Child:
        if unknown := sorted(set(options) - _OPTIONS):
            known = ", ".join(sorted(_OPTIONS | {"context", "returns"}))
            raise TypeError(f"rlm() has no option {unknown[0]!r}. It takes: {known}.")
        options = {key: value for key, value in options.items() if value is not None}
        options |= {k: int(v) for k, v in options.items() if isinstance(v, float) and v % 1 == 0}
        if context is not _NOTHING and context is not None:
            options |= {"context": values.export(context), "about": values.describe(context)}
        child = await link.ask("rlm.spawn", task=task, returns=to_schema(returns), **options)
        if options.get("workspace") == "worktree":
            link.note_once(_WORKTREE)
        return Child(child["id"], child["name"], returns)

    async def spawn(self, prompt: str = "", **options: Any) -> Child:
        """The same as calling rlm(...)."""
        return await self(options.pop("task", prompt), **options)

    run = spawn

    async def collect(
        self, targets: Any = None, *, timeout_ms: float | None = 0
    ) -> list[Collected]:
        """How some children stand, or all: .status, .settled, .answer and .error of each.

        It waits up to timeout_ms for them to end, or with None for as long as they take.
        """
        if isinstance(targets, str | Child | dict | Collected):
            targets = [targets]
        children = [
            each if isinstance(each, Child) else await self.get(each) for each in targets or ()
        ]
        children = children or await self.list_subagents()
        seconds = None if timeout_ms is None else timeout_ms / 1000
        statuses = await link.ask("rlm.wait", children=[c.id for c in children], seconds=seconds)
        return list(await asyncio.gather(*map(_collected, children, statuses)))

    async def progress_note(self, message: str) -> SimpleNamespace:
        """Show the user, in a line, what you are doing. It wakes nobody."""
        await link.ask("progress", text=message)
        return SimpleNamespace(accepted=True, retry_after_ms=None)

    async def rename(self, new_name: str, *, session_id: "Child | str | None" = None) -> str:
        """Rename yourself, or with session_id= one of your children."""
        child = None if session_id is None else _name(session_id)
        await link.ask("rlm.rename", name=new_name, child=child)
        if isinstance(session_id, Child):
            session_id.name = new_name
        return new_name

    async def find_models(self, query: str = "", limit: int = 8) -> list[SimpleNamespace]:
        """The models that the user has set up. Pass one's .selector as model=."""
        words = query.lower().split()
        found = []
        for selector in await link.ask("rlm.models"):
            if all(word in selector.lower() for word in words):
                provider, _, id = selector.partition("/")
                found.append(SimpleNamespace(selector=selector, provider=provider, id=id, name=id))
        if not found:
            link.notes.append('No model that is set up matches. model= takes any "provider/name".')
        return found[:limit]

    async def create_session(self, *_: Any, **__: Any) -> NoReturn:
        """Not available here."""
        raise RuntimeError(
            "Only the user can start a separate session, with `hames --detach`. "
            "For a sub-agent, use await rlm(task, name=...)."
        )

    async def end_turn(self) -> None:
        """A turn ends with a reply that has no call. This reminds you of that."""
        link.notes.append("To end your turn, reply now without a call. That reply is your answer.")

    async def answer(self, value: Any) -> None:
        """Make a variable your answer, in place of your final text. Then end your turn."""
        terms = await link.ask("answer.terms")
        if as_json := bool(terms["returns"] or terms["json"]):
            try:
                value = msgspec.to_builtins(value, str_keys=True, enc_hook=_plain)
                value = msgspec.json.decode(msgspec.json.encode(value))
            except (TypeError, NotImplementedError) as error:
                raise ValueError(f"Your answer must be JSON data: {error}.") from None
        checked = False
        if terms["returns"]:
            try:
                validate(value, terms["returns"])
                checked = True
            except ValueError as error:
                if terms["insist"]:
                    raise ValueError(f"That does not fit the schema asked for, {error}") from None
        file = values.export(value, as_json=as_json)
        await link.ask("answer.set", file=file, preview=values.describe(value), checked=checked)
        link.notes.append("That is your answer. End your turn with a short note on it.")

    async def list_subagents(self) -> list[Child]:
        """Handles on your children. agent_message.list_agents() says how they are doing."""
        return [Child(child["id"], child["name"]) for child in await link.ask("rlm.list")]

    async def get(self, child: "Child | str") -> Child:
        """The handle for a child's name or id."""
        found = await link.ask("rlm.get", child=_name(child))
        return Child(found["id"], found["name"])

    async def delete_subagent(self, child: "Child | str") -> None:
        """Stop a child for good, with its descendants and its worktree."""
        await link.ask("rlm.delete", child=_name(child))

    def __repr__(self) -> str:
        return "<rlm; see help(rlm)>"


class AgentMessage:
    """Messages to your parent, children and siblings. They arrive as messages, like a user's.

        await agent_message.send("The schema changed", receiver_role="parent")
        await agent_message.send("Skip tests/", receiver_role="child", receiver_name="reviewer")
        await agent_message.broadcast("Main is frozen")     # the whole family, or one role
        await agent_message.list_agents()                   # name, id, role, status, tokens

    delivery="steer" (default) arrives after the receiver's running cell; "follow_up" waits for
    the end of its turn. Your final answer goes to your parent by itself: don't send it too.
    """

    async def send(
        self,
        text: str,
        receiver_role: str | None = None,
        receiver_name: "Child | str | None" = None,
        *,
        delivery: str = "steer",
    ) -> dict[str, Any]:
        """Returns a receipt once the message is in the receiver's journal."""
        to = None if receiver_name is None else _name(receiver_name)
        return dict(
            await link.ask("agent.send", text=text, role=receiver_role, to=to, delivery=delivery)
        )

    async def broadcast(
        self, text: str, receiver_role: str | None = None, *, delivery: str = "steer"
    ) -> list[dict[str, Any]]:
        return list(
            await link.ask("agent.broadcast", text=text, role=receiver_role, delivery=delivery)
        )

    async def list_agents(self) -> list[dict[str, Any]]:
        return list(await link.ask("agent.list"))


class AgentObserve:
    """await agent_observe.recent_messages(name, limit=10): what a family member did last.

    name is a handle, name or id, or "parent". You get dicts of role and text, oldest first.
    """

    async def recent_messages(self, name: "Child | str", limit: int = 10) -> list[dict[str, str]]:
        return list(await link.ask("agent.recent", to=_name(name), limit=limit))


async def _collected(child: Child, status: str) -> Collected:
    if status in ("queued", "working", "waiting", "asking"):
        return Collected(child.id, child.name, "queued" if status == "queued" else "running")
    try:
        return Collected(child.id, child.name, "done", True, await child.result())
    except ChildFailed as error:
        status = "cancelled" if status == "interrupted" else "error"
        return Collected(child.id, child.name, status, True, error=str(error))


def _paths(given: _Paths) -> list[str]:
    many = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(path) for path in many]


def _name(agent: object) -> str:
    if isinstance(agent, Collected):
        return agent.rlm_child_id
    if isinstance(agent, dict) and "id" in agent:
        return str(agent["id"])
    if not isinstance(agent, Child | str):
        raise TypeError(f"Name an agent by its handle, name or id, not by {agent!r:.60}.")
    return agent.id if isinstance(agent, Child) else agent


def _plain(value: Any) -> Any:
    for method in ("model_dump", "tolist"):  # pydantic, numpy
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} is not")


rlm = Rlm()
agent_message = AgentMessage()
agent_observe = AgentObserve()
