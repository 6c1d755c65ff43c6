"""The model's API for harness entries and refinement."""

import builtins
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from hames.guest.api.skills import bind
from hames.guest.awaiting import Finished
from hames.guest.link import link
from hames.wire.text import clip

_KINDS = ("prompt", "prompt_note", "memory", "skill", "subagent")


class _Deleted(int, Finished):
    """A bool, which cannot be subclassed."""

    def __repr__(self) -> str:
        return repr(bool(self))


class Entry(dict[str, Any], Finished):
    """An entry's id, kind, title, content and scope, by attribute or by key."""

    def __getattr__(self, name: str) -> Any:
        if name in ("description", "code", "check") or name in self:
            return self.get(name, "")
        raise AttributeError(f"An entry has {', '.join(self)}, and no {name}.")

    def __repr__(self) -> str:
        status = f", {self.status}" if self.get("status", "applied") != "applied" else ""
        field = "description" if self.description else "content"
        text = clip(self.get(field, ""), 1500, whole=f"rlm.harness.get({self.id!r}).{field}")
        return f"<{self.kind} {self.id} ({self.scope}{status}) {self.title!r}: {text}>"


def _creator(kind: str) -> Callable[..., Entry]:
    def create(
        self: "Harness",
        title: str,
        content: str = "",
        *,
        scope: str = "session",
        id: str | None = None,
        expected: str = "",
        **fields: Any,
    ) -> Entry:
        scope = "user" if fields.pop("global_", False) else scope
        fields = _fields(title=title, content=content, **fields)
        return _write(
            "create", kind=kind, fields=fields, scope=scope, id=id or "", expected=expected
        )

    create.__name__ = create.__qualname__ = f"create_{kind}"
    return create


def _updater(kind: str) -> Callable[..., Entry]:
    def update(
        self: "Harness",
        id: "str | Entry",
        *title_and_content: str | None,
        scope: str = "session",
        expected: str = "",
        **fields: Any,
    ) -> Entry:
        """Change the fields that you name, such as content= or title=."""
        fields = dict(zip(("title", "content"), title_and_content, strict=False)) | fields
        if len(title_and_content) > 2 or (title_and_content and "content" not in fields):
            raise TypeError(f"Name what changes: update_{kind}(id, content=…), or title=….")
        given = _fields(**fields)
        return _write("update", kind=kind, id=_id(id), fields=given, scope=scope, expected=expected)

    update.__name__ = update.__qualname__ = f"update_{kind}"
    return update


def _deleter(kind: str) -> Callable[..., int]:
    def delete(self: "Harness", id: "str | Entry", *, global_: bool = False) -> int:
        return _Deleted(_write("delete", kind=kind, id=_id(id)).status == "applied")

    delete.__name__ = delete.__qualname__ = f"delete_{kind}"
    return delete


class Harness:
    """What you keep for later. No call here needs await.

        e = rlm.harness.create_memory("Test command", "Run make check; plain pytest misses lint.")
        rlm.harness.update_memory(e.id, content="…"); rlm.harness.delete_memory(e.id)
        rlm.harness.create_prompt_note(title, rule)           # how to behave
        rlm.harness.create_subagent("reviewer", instructions, description=, model=, workspace=)
        rlm.harness.create_skill(title, instructions, description=, code=, check=)
        rlm.harness.save_skill(function, check="assert function(2) == 4")
        rlm.harness.search("words"); rlm.harness.get(id); rlm.harness.list(kind)

    Each kind has create_, update_ and delete_. A title that you have used replaces that entry.
    Entries outlast compaction, and your children see them. With scope="project" or "user" one is
    also proposed for future sessions, which a person decides. Keep lasting facts and methods:
    no progress notes, no secrets.
    """

    create_memory, create_prompt_note = _creator("memory"), _creator("prompt_note")
    create_skill, create_subagent = _creator("skill"), _creator("subagent")
    update_memory, update_prompt_note = _updater("memory"), _updater("prompt_note")
    update_skill, update_subagent = _updater("skill"), _updater("subagent")
    delete_memory, delete_prompt_note = _deleter("memory"), _deleter("prompt_note")
    delete_skill, delete_subagent = _deleter("skill"), _deleter("subagent")

    def save_skill(
        self,
        function: Callable[..., Any],
        check: str = "",
        *,
        name: str | None = None,
        description: str = "",
        scope: str = "session",
        expected: str = "",
    ) -> Entry:
        """Keep a function of yours, with the imports, helpers and small constants that it uses.

        `check` is Python that calls it on a small example and asserts the result. It runs in a
        fresh kernel that can write only $TMPDIR, and the skill is kept only if it passes. The
        description, or else the docstring, should say when to use it. It is then callable by its
        name. With scope="project" it is also proposed for future sessions, which the user decides.
        """
        from hames.guest.skill_source import module_for

        code = module_for(function)
        about = inspect.getdoc(function) or description
        if not about:
            raise ValueError("Say when to use it: give it a docstring, or pass description=.")
        first = description or about.partition("\n\n")[0]
        title = name or function.__name__
        return self.create_skill(
            title, about, description=first, code=code, check=check, scope=scope, expected=expected
        )

    def get(self, id: str, title: str | None = None, **_: Any) -> Entry:
        """An entry, whole, by its id or title."""
        kind, id = (id, title) if title and id in _KINDS else ("", id)
        return _entry(link.ask_now("harness.get", id=_id(id), kind=kind or None))

    def list(
        self, kind: str | None = None, scope: str | None = None, **_: Any
    ) -> builtins.list[Entry]:
        """All that you can see. `kind` is prompt_note, memory, skill or subagent."""
        found = link.ask_now("harness.list", kind=kind, scope=scope, query=None, limit=0)
        return [_entry(each) for each in found]

    def search(
        self, query: str, kind: str | None = None, limit: int = 10, scope: str | None = None
    ) -> builtins.list[Entry]:
        """The entries that share the most telling words with `query`, best first."""
        found = link.ask_now("harness.list", kind=kind, scope=scope, query=query, limit=limit)
        return [_entry(each) for each in found]

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"rlm.harness has no {name}. It has get, list, search and save_skill; and create_KIND, "
            "update_KIND and delete_KIND for memory, prompt_note, skill and subagent."
        )

    def __repr__(self) -> str:
        return "<rlm.harness; see help(rlm.harness)>"


class Refine:
    """await refine.run("what made the build work") has your recent work reviewed for lessons.

    It returns at once. The user is told what is kept, and so are you if you are still at work.
    """

    async def run(self, instructions: str | None = "", **_: Any) -> None:
        await link.ask("refine", instructions=instructions or "")
        link.notes.append("A refinement has begun in the background. Go on with your work.")

    __call__ = run

    def __repr__(self) -> str:
        return "<refine; see help(refine)>"


def _fields(**given: Any) -> dict[str, Any]:
    """Prime Agent's further arguments are accepted, and its `reference` becomes code."""
    fields = {key: value for key, value in given.items() if value is not None}
    for ignored in ("path", "metadata", "arguments", "global_"):
        fields.pop(ignored, None)
    for name in ("code", "check"):
        if not isinstance(fields.get(name, ""), str):
            raise TypeError(
                f"{name}= is Python source in a string. To keep a function: "
                'rlm.harness.save_skill(function, check="assert function(2) == 4").'
            )
    if reference := fields.pop("reference", None):
        module, name = reference.get("import"), reference.get("callable", "run")
        fields |= {"code": f"from {module} import {name} as run", "check": "assert callable(run)"}
    return fields


def _write(op: str, **args: Any) -> Entry:
    reply = link.ask_now(f"harness.{op}", **args)
    if reply["note"]:
        link.note_once(reply["note"])
    if args["kind"] == "skill":
        bind(link.ask_now("skill.names"))
    return _entry(reply["entry"] | {"status": reply["status"]})


def _entry(fields: dict[str, Any]) -> Entry:
    return Entry({"scope": "session"} | fields)


def _id(entry: Any) -> Any:
    return entry.id if isinstance(entry, Entry) else entry


harness = Harness()
refine = Refine()
