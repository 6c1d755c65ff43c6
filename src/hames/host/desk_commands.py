"""All that a client can ask of a desk. A command that answers with a list sends it in parts."""

import asyncio
import contextlib
import hashlib
import itertools
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hames.agent.table import Table
from hames.config import Home, UsageError, load_settings
from hames.harness import Harness, visible_skills
from hames.host.reach import visit
from hames.host.review_commands import Decision, Objection, decide
from hames.journal import Event, Folder, State, catalog, load, read, read_branch_back


class Asker(NamedTuple):
    home: Home
    env: Mapping[str, str]
    send: Callable[[Iterable[object]], Awaitable[None]]  # it iterates in a thread

    def journal(self, root: str, session: str) -> Path:
        return Folder.of(self.home, root).existing(session)


commands = Table[Asker]()
CHANGING = ("visit", "harness.decide")  # these go on to their end, even if the client leaves


@commands.add("sessions")
async def _sessions(asker: Asker, children: bool = True) -> None:
    """Sends the catalog's rows."""
    await asker.send(await asyncio.to_thread(catalog.sessions, asker.home, children=children))


@commands.add("sessions.stamp")
async def _stamp(asker: Asker, joined: list[str], opened: list[str]) -> str:
    """Differs whenever `sessions` may, and is far cheaper.

    It leaves out the `joined` trees, which the client hears from. In those that were `opened` when
    last listed, any journal may grow; in the others, the root's does first.
    """

    def stamp() -> str:
        sizes: dict[str, object] = {}
        with contextlib.suppress(OSError):
            for root in sorted(set(os.listdir(asker.home.sessions)).difference(joined)):
                folder = f"{asker.home.sessions}/{root}"
                with contextlib.suppress(OSError):
                    sizes[root] = os.stat(f"{folder}/{root}.jsonl").st_size
                    if root in opened:
                        total = sum(entry.stat().st_size for entry in os.scandir(folder))
                        sizes[root] = (total, catalog.is_open(asker.home, root))
        return hashlib.sha256(ascii(sizes).encode()).hexdigest()

    return await asyncio.to_thread(stamp)


@commands.add("find")
async def _find(asker: Asker, name: str) -> catalog.Found:
    return await asyncio.to_thread(catalog.find, asker.home, name)


@commands.add("name.check")
async def _check_name(asker: Asker, name: str, root: str = "") -> None:
    """Refuses a name that any root but this one has."""
    await asyncio.to_thread(catalog.require_free_name, asker.home, name, root)


@commands.add("states")
async def _states(asker: Asker, root: str, session: str | None = None) -> None:
    """Sends the id and state of one session, or of all in the tree, deleted children too."""
    first = asker.journal(root, session or root)

    def state_of(path: Path) -> tuple[str, State]:
        return path.stem, load(path).state

    await asker.send(map(state_of, [first] if session else Folder(first.parent).journals()))


@commands.add("events")
async def _events(asker: Asker, root: str, session: str) -> None:
    """Sends every event, on all branches."""
    await asker.send(read(asker.journal(root, session)))


@commands.add("history")
async def _history(asker: Asker, root: str, session: str, limit: int = 200) -> None:
    """Sends the last events of the current branch."""

    def last(path: Path) -> list[Event]:
        folded = load(path)
        events = read_branch_back(path, folded.size, folded.state)
        return list(itertools.islice(events, limit))[::-1]

    await asker.send(await asyncio.to_thread(last, asker.journal(root, session)))


@commands.add("visit")
async def _visit(
    asker: Asker, root: str, session: str, op: Literal["rename", "stop"], args: dict[str, Any]
) -> Any:
    """A command of a tree's that starts no work, and so is no reason to start a host."""
    asker.journal(root, session)
    async with visit(asker.home, asker.env, root) as client:
        return await client.call(op, session, **args)


@commands.add("skills")
async def _skills(asker: Asker, cwd: str) -> None:
    """Sends the name and description of each skill that a new session in `cwd` would have."""
    skills = await asyncio.to_thread(visible_skills, asker.home, Path(cwd), asker.env)
    await asker.send((skill.name, skill.description) for skill in skills)


@commands.add("skills.prompt")
async def _skill_prompt(asker: Asker, cwd: str, name: str, request: str = "") -> str:
    """The message that calls up a skill."""
    for skill in await asyncio.to_thread(visible_skills, asker.home, Path(cwd), asker.env):
        if skill.name == name:
            return skill.prompt(request)
    raise UsageError(f"There is no skill {name!r} in {cwd}.")


@commands.add("harness.log")
async def _log(asker: Asker, cwd: str) -> None:
    """Sends every change that concerns `cwd`, oldest first."""
    await asker.send(await asyncio.to_thread(Harness(asker.home, Path(cwd), env=asker.env).log))


@commands.add("harness.decide")
async def _decide(
    asker: Asker, cwd: str, settings: dict[str, Any], decision: Decision
) -> Objection | None:
    """As a tree's host does, if the tree had this folder and these flags."""
    whole = load_settings(asker.home, Path(cwd), settings)[0]
    store = Harness(asker.home, Path(cwd), env=asker.env, settings=whole)
    return await asyncio.to_thread(decide, store, decision)
