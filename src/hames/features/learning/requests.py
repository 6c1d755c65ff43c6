"""What a kernel can ask of the continual harness: entries, skills and refinement."""

import asyncio
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from hames.agent import Session
from hames.agent.cells import CellMedia
from hames.agent.operations import Table
from hames.config import HamesError, UsageError, is_trusted, read_small
from hames.features.learning.learning import Learning
from hames.features.learning.refining import Refining
from hames.harness import SWITCHES, Edit, Entry, Evidence, Kind, Scope, Skill, kind_of
from hames.harness.entries import slug, validated, with_fields, without_secrets
from hames.harness.skills import code_files, copy_skill, write_module
from hames.harness.store import find, require_free_title, twin
from hames.harness.visible import VisibleEntries
from hames.journal import BYTES_PER_TOKEN
from hames.sandbox import available
from hames.wire.text import did_you_mean, one_line

requests = Table[Session]()
Natural = Annotated[int, Meta(ge=0, le=10**12)]
_DECIDES = "The user decides, with `hames harness review`."


@requests.add("harness.create")
async def _create(
    session: Session, kind: Kind, fields: dict[str, Any], scope: Scope, id: str, expected: str
) -> dict[str, Any]:
    learning = session.tree.part(Learning)
    entry = _filled(session, Entry(kind, "", "", id, scope, session.id), fields)
    visible = learning.visible(session)
    if kind == "skill" and entry.name in visible.folders:
        raise UsageError(f"A skill folder is named {entry.name!r} already. Choose another title.")
    if kind == "subagent" and (file := visible.files.get(f"spec.{entry.name}")):
        raise UsageError(f"The spec in {file} has that name already. Choose another title.")
    if scope != "session" and (same := twin(visible.entries.values(), entry)):
        entry = replace(entry, id=same.id)
    return await _write(session, learning.store.edit_for(entry), expected)


@requests.add("harness.update")
async def _update(
    session: Session, kind: Kind, id: str, fields: dict[str, Any], scope: Scope, expected: str
) -> dict[str, Any]:
    before = _learned(session, id, kind)
    after = _filled(session, before, fields)
    require_free_title(after, _visible(session).entries.values())
    edit = Edit(before=before, after=after)
    if scope not in ("session", before.scope):
        edit = session.tree.part(Learning).store.edit_for(replace(after, scope=scope))
    return await _write(session, edit, expected)


@requests.add("harness.delete")
async def _delete(session: Session, kind: Kind, id: str) -> dict[str, Any]:
    session.tree.part(Learning).store.require_not_frozen()
    return await _write(session, Edit(before=_learned(session, id, kind)), "")


@requests.add("harness.get")
async def _get(session: Session, id: str, kind: str | None) -> Entry:
    return _find(session, id, kind_of(kind) if kind else None)


@requests.add("harness.list")
async def _list(
    session: Session, kind: str | None, scope: Scope | None, query: str | None, limit: Natural
) -> list[Entry]:
    visible = _visible(session)
    wanted = kind and kind_of(kind)
    entries = visible.entries.values() if query is None else visible.search(query)
    found = [e for e in entries if wanted in (None, e.kind) and scope in (None, e.scope)]
    return found[: limit or None]


@requests.add("refine")
async def _refine(session: Session, instructions: str = "") -> None:
    session.tree.part(Refining).request(session, "agent", instructions)


@requests.add("skill.open")
async def _open_skill(
    session: Session, name: str, run: bool, reading: bool = False
) -> dict[str, Any]:
    """Put a skill where this kernel can read it."""
    tree = session.tree
    skill = _skill(session, name)
    folder = skill.file and skill.file.parent
    module = skill.module
    if run and not skill.has_code:
        raise UsageError(f"{skill.name} has no code. skills.read({skill.name!r}) shows it.")
    if run:
        _require_confinement(session, skill)
    policy = session.kernel.policy
    if folder and policy and not policy.can_read(folder):  # then it cannot redirect the copy
        copy = await asyncio.to_thread(copy_skill, folder, tree.folder.path / "skills")
        folder, module = copy, module and copy / module.relative_to(folder)
    elif skill.entry.code:
        module = write_module(skill.entry, tree.folder.path / "skills")
    text = skill.instructions(folder)
    if reading and (capture := session.part(CellMedia).capture):
        # Printed, it should not be cut like other output. A quarter of the window is the most.
        capture.widen(len(text.encode()), session.window * BYTES_PER_TOKEN // 4)
    return {
        "name": skill.name,
        "text": text,
        "folder": str(folder or ""),
        "module": str(module or ""),
        "usage": skill.usage,
        "packaged": skill.packaged,
    }


@requests.add("skill.names")
async def _skill_names(session: Session) -> list[str]:
    return _visible(session).callable


@requests.add("skill.used")
async def _used(session: Session, name: str, calls: Natural, failures: Natural) -> None:
    if not (skill := _skill(session, name)).file:
        session.tree.part(Learning).used(skill.entry, calls, min(failures, calls))


def _visible(session: Session) -> VisibleEntries:
    return session.tree.part(Learning).visible(session)


def _filled(session: Session, entry: Entry, fields: dict[str, Any]) -> Entry:
    session.tree.part(Learning).store.require_not_frozen()
    _require_on(session, entry.kind)
    return validated(with_fields(entry, fields), session.tree.redactor)


async def _write(session: Session, edit: Edit, expected: str) -> dict[str, Any]:
    learning = session.tree.part(Learning)
    cell = session.state.running
    if edit.after and edit.after.code:
        if not edit.after.check:
            raise UsageError(
                "A skill with code needs check=: Python that calls it on a small example and "
                'asserts the result, such as check="assert run(2) == 4".'
            )
        if failure := await learning.check(session, edit.after):
            raise HamesError(f"{failure}\nNothing was saved.")
        edit.checked = True
    edit.trigger = "written in a cell"
    edit.expected = _quoted(session, expected)
    if cell:
        edit.evidence = (Evidence(session.id, cell.seq, _quoted(session, cell.code)),)
    changes = learning.learn(session, edit, f"agent:{session.id}")
    learning.wrote(session, changes)
    notes = []
    for change in (change for change in changes if change.status != "applied"):
        state = f"is quarantined. {change.quarantine}" if change.quarantine else "is a proposal."
        notes.append(f"To {change.summary} in the {change.scope} scope {state} {_DECIDES}")
        session.notice(f"Waits for `hames harness review`: {change.summary}.", "refine", once=True)
    return {
        "entry": changes[0].entry if changes else edit.entry,
        "status": changes[0].status if changes else "applied",
        "note": " ".join(notes[-1:]),
    }


def _quoted(session: Session, text: str) -> str:
    return without_secrets(one_line(session.tree.redactor.text(text[:2000]), 300))


def _find(session: Session, id: str, kind: Kind | None) -> Entry:
    if kind:
        _require_on(session, kind)
    entries = _visible(session).entries.values()
    remedy = "rlm.harness.list() and rlm.harness.search(words) show what there is"
    return find([e for e in entries if kind in (None, e.kind)], id, remedy, kind or "entry")


def _learned(session: Session, id: str, kind: Kind) -> Entry:
    entry = _find(session, id, kind)
    if file := _visible(session).files.get(entry.id):
        raise UsageError(f"That {kind} is the user's own file, {file}, and not an entry.")
    return entry


def _skill(session: Session, name: str) -> Skill:
    _require_on(session, "skill")
    learning = session.tree.part(Learning)
    for again in (False, True):
        if again:  # the agent may have just written its folder
            learning.rescan()
        skills = learning.visible(session).skills
        by_module = (skill for skill in skills.values() if name == skill.entry.module)
        if skill := skills.get(slug(name)) or next(by_module, None):
            return skill
    hint = did_you_mean(name, list(skills))
    raise UsageError(
        f"There is no skill {name!r} in force.{hint} skills.list() shows them, skills.read(name) "
        "gives one's instructions, and skills.NAME(…) runs its code."
    )


def _require_on(session: Session, kind: Kind) -> None:
    if not getattr(session.settings, SWITCHES[kind]):
        raise UsageError(f"The setting {SWITCHES[kind]} is switched off in this session.")


def _require_confinement(session: Session, skill: Skill) -> None:
    """Refuse to run a repository's code without a sandbox, unless the user trusts it."""
    settings, home = session.settings, session.tree.home
    if skill.entry.scope != "project" or (settings.sandbox != "off" and available(settings)):
        return
    for file in code_files(skill):
        if (content := read_small(file)) and not is_trusted(home, file, content):
            raise UsageError(
                f"Skill {skill.name} would run {file} with no sandbox, and the user has not "
                "trusted it. The user can read it and run `hames trust`."
            )
