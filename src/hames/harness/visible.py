"""The harness entries visible to one session, and how they are shown to its model in a budget."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice

from hames.harness.entries import KINDS, Entry, Kind, version_of
from hames.harness.ranking import Ranker
from hames.harness.skills import Skill
from hames.harness.spec_files import SpecFile
from hames.harness.store import overlay
from hames.wire.text import one_line

SHORT = 700  # characters up to which an entry is shown whole; a prompt note may be three times it
_SHORTEST_LINE = 10

_HEADINGS: dict[Kind, tuple[str, str]] = {
    "prompt_note": ("Notes to follow", ""),
    "memory": ("Memories, which may be out of date", ""),
    "skill": ("Skills", "; prefer one that fits. `skills.read(name)` (no await) explains one"),
    "subagent": ("Sub-agent specs", ", for `rlm(task, spec=name)`"),
}


class VisibleEntries:
    """An immutable set of visible entries, so that sessions which see the same ones can share
    it.
    """

    def __init__(
        self,
        layers: Sequence[Iterable[Entry]],
        folders: Sequence[Skill] = (),
        kinds: Sequence[Kind] = KINDS,
        servers: Sequence[str] = (),
        specs: Sequence[SpecFile] = (),
    ) -> None:
        """`layers` go from the widest scope to the narrowest."""
        self._learned = overlay(*layers)
        self.folders = {skill.name: skill for skill in folders if "skill" in kinds}
        # The files of entries that are the user's own, and were not learned.
        self.files = {id: skill.file for id, skill in self.folders.items()}
        self.files |= {spec.entry.id: spec.file for spec in specs}
        listed = [skill.entry for skill in self.folders.values() if skill.listed]
        listed += [spec.entry for spec in specs]
        self.entries = overlay(self._learned.values(), listed) if listed else self._learned
        if len(kinds) < len(KINDS):
            self.entries = {id: entry for id, entry in self.entries.items() if entry.kind in kinds}
        self.servers = tuple(servers)
        self._lines: dict[str, str] = {}

    @cached_property
    def version(self) -> str:
        return version_of(self._learned.values())

    @cached_property
    def skills(self) -> dict[str, Skill]:
        learned = (Skill(entry) for entry in self.entries.values() if entry.kind == "skill")
        return {skill.name: skill for skill in learned} | self.folders

    @cached_property
    def callable(self) -> list[str]:
        """The Python names of the skills that have code."""
        return [s.entry.module for s in self.skills.values() if s.has_code]

    @cached_property
    def _ranker(self) -> Ranker:
        return Ranker(self.entries.values())

    @cached_property
    def _newest_first(self) -> dict[Kind, list[Entry]]:
        groups: dict[Kind, list[Entry]] = {kind: [] for kind in KINDS}
        for entry in reversed(self.entries.values()):
            groups[entry.kind].append(entry)
        return {kind: group for kind, group in groups.items() if group}

    def search(self, query: str) -> list[Entry]:
        return self._ranker.best(query)

    def briefing(self, query: str, room: int, *, kernel: bool = True) -> tuple[str, set[str]]:
        """Return a message of about `room` bytes, and the ids of the entries that it shows in
        full.
        """
        ranked = self.search(query)
        groups = self._newest_first
        most = room // _SHORTEST_LINE
        sections: dict[Kind, str] = {}
        whole: set[str] = set()
        left = room - 400
        cut = False
        # The kinds with few entries go first, and leave the rest of their share to the others.
        for done, kind in enumerate(sorted(groups, key=lambda kind: len(groups[kind]))):
            first = islice((entry for entry in ranked if entry.kind == kind), most)
            ordered = {entry.id: entry for entry in chain(first, groups[kind][:most])}
            lines, shown = self._fit(
                list(ordered.values()), left // (len(groups) - done), len(groups[kind])
            )
            whole |= shown
            cut |= len(shown) < len(groups[kind])
            title, how = _HEADINGS[kind]
            sections[kind] = "\n".join([f"{title}{how if kernel else ''}:", *lines])
            left -= len(sections[kind].encode())
        parts = [sections[kind] for kind in KINDS if kind in sections]
        if cut and kernel:
            parts.append("`rlm.harness.search(words)` and `.get(id)` give the rest, whole.")
        if self.servers and kernel:
            parts.append(_servers(self.servers))
        return "\n\n".join(parts), whole

    def reminder(self, query: str, room: int, shown: Container[str]) -> tuple[str, set[str]]:
        """Return a message with the unshown entries that best fit a later request, and their
        ids.
        """
        unseen = [entry for entry in self.search(query)[:5] if entry.id not in shown]
        lines = self._fit(unseen, room)[0]
        text = "\n".join(["Entries that may bear on this request:", *lines]) if lines else ""
        return text, {entry.id for entry in unseen}

    def news(self, old: "VisibleEntries", known: Mapping[str, Entry | None], room: int) -> str:
        """Describe the changes since `old`, except the session's own, which are in `known`."""
        had = {id: entry for id, entry in (old.entries | dict(known)).items() if entry}
        fresh = [
            entry
            for id, entry in self.entries.items()
            if id not in had or (had[id] is not entry and had[id].substance != entry.substance)
        ]
        gone = [entry for id, entry in had.items() if id not in self.entries]
        parts = []
        for kind in KINDS:
            if lines := self._fit([e for e in fresh if e.kind == kind], room // 4)[0]:
                title, how = _HEADINGS[kind]
                parts.append("\n".join([f"New or changed. {title}{how}:", *lines]))
        if gone:
            listed = one_line("; ".join(f"{e.title} [{e.id}]" for e in gone[:100]), room // 4)
            parts.append(f"Withdrawn, so rely on them no longer: {listed}")
        if added := [name for name in self.servers if name not in old.servers]:
            parts.append(_servers(added))
        return "\n\n".join(parts)

    def _fit(
        self, entries: Sequence[Entry], room: int, count: int = 0
    ) -> tuple[list[str], set[str]]:
        """List entries in full while there is room, keeping up to a third of it to name the rest.

        `count` is how many there are, if `entries` are only the first.
        """
        lines = list[str]()
        whole = set[str]()
        used = 0
        index = 0  # the bytes that naming the rest takes, counted only as far as it matters
        for entry in entries:
            if (index := index + len(_brief(entry).encode()) + 1) > 2 * room:
                break
        for entry in entries:
            line = self._line(entry)
            short = _brief(entry)
            index -= len(short.encode()) + 1
            if line and used + len(line.encode()) <= room - min(max(index, 0), room // 3):
                whole.add(entry.id)
            elif used + len((line := short).encode()) > room:
                break
            lines.append(line)
            used += len(line.encode()) + 1
        more = (count or len(entries)) - len(lines)
        if more > 0:
            lines.append(f"({more:,} more)")
        return lines, whole

    def _line(self, entry: Entry) -> str:
        """Return an entry's full line, or "" if it is too long to show."""
        if entry.id not in self._lines:
            if entry.kind == "skill":
                line = f"- {entry.name}: {_about(self.skills[entry.name])}"
            elif entry.kind == "subagent":
                line = f"- {entry.name}: {one_line(entry.description or entry.content, 300)}"
            elif len(entry.content) <= SHORT * (3 if entry.kind == "prompt_note" else 1):
                line = f"- {entry.title} [{entry.id}]: {entry.content}"
            else:
                line = ""
            self._lines[entry.id] = line.replace("\n", "\n  ")
        return self._lines[entry.id]


def _brief(entry: Entry) -> str:
    if entry.kind in ("skill", "subagent"):
        return f"- {entry.name}: {one_line(entry.description or entry.content, 60)}"
    return f"- {entry.title} [{entry.id}] …"


def _about(skill: Skill) -> str:
    entry = skill.entry
    if call := skill.usage:
        return f"{one_line(skill.description, 400)} Ready in the kernel: `{call}`"
    if not skill.file and len(entry.content) <= SHORT:
        return f"{entry.description}\n{entry.content}".strip()
    return one_line(skill.description, 400)


def _servers(names: Sequence[str]) -> str:
    return (
        f"MCP servers: {one_line(', '.join(names), 1000)}. Use `await mcp.list_tools(server)` and "
        "`await mcp.call_tool(server, tool, arguments)`; `help(mcp)` has more."
    )
