"""Harness entries: their type, their validation and the version hash of a set of them."""

import hashlib
import keyword
import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from hames.config import Redactor, Settings, Thinking, UsageError
from hames.journal.events import Workspace
from hames.wire.text import one_line

Kind = Literal["prompt_note", "memory", "skill", "subagent"]
Scope = Literal["session", "project", "user"]
KINDS: tuple[Kind, ...] = get_args(Kind)
SCOPES: tuple[Scope, ...] = get_args(Scope)  # narrowest first
SWITCHES: dict[Kind, str] = {
    "prompt_note": "prompt_notes",
    "memory": "memories",
    "skill": "skills",
    "subagent": "subagent_specs",
}
WRITABLE = ("title", "content", "description", "code", "check", "model", "thinking", "workspace")
TITLE_LIMIT = 200
ENTRY_LIMIT = 100_000  # characters, of all fields together

_ALIASES: dict[str, Kind] = {"prompt": "prompt_note", "note": "prompt_note", "spec": "subagent"}
_CHOICES = {"thinking": get_args(Thinking), "workspace": get_args(Workspace)}
# Compiled on first use, which most sessions never reach. A model writes the text, so no attempt
# that fails may read far: each of many starts would.
_SECRET = (
    r"-----BEGIN [A-Z ]{0,40}PRIVATE KEY|\b(?:sk|pk|rk)[-_](?=[\w-]{0,99}\d)[\w-]{20,}"
    r"|\b(?:gh[pousr]|github_pat|hf|gsk)_\w{30,}|\b(?:xox[abprs]|glpat)-[\w-]{16,}|\bAIza[\w-]{35}"
    r"|\bAKIA[0-9A-Z]{16}\b|(?<![\w-])eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\."
    r"|://[^\s/:@]{1,100}:(?![$<{*])[^\s/@]{6,200}@"
    r"|(?i:(?:password|passwd|secret|token|api[_ -]?key)[\"']?\s{0,3}(?:[:=]|is)\s{0,3}[\"']?"
    r"|bearer )(?=[\w+/=-]{0,99}\d)(?=[\w+/=-]{0,99}[a-z])(?!/)"
    r"(?:[\w+/=-]{300,}|[\w+/=-]{12,}+(?![(.\[]))"
)


class Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One thing that was learned. An empty `id` is filled in when it is stored."""

    kind: Kind
    title: str
    content: str
    id: str = ""
    scope: Scope = "session"
    session: str = ""  # whose it is, in the session scope
    description: str = ""  # when to use a skill or a spec
    code: str = ""  # a skill's Python module
    check: str = ""  # Python that raises unless that module works
    model: str = ""  # these three are a spec's defaults for its child
    thinking: Thinking | None = None
    workspace: Workspace | None = None

    @property
    def name(self) -> str:
        return slug(self.title)

    @property
    def module(self) -> str:
        return module_name(self.title)

    @property
    def substance(self) -> tuple[str | None, ...]:
        """Every field except those that say where the entry is stored."""
        fields = msgspec.structs.astuple(self)
        return fields[:3] + fields[6:]

    @property
    def text(self) -> str:
        head = ("title", "description", "model", "thinking", "workspace")
        parts = ["\n".join(f"{key}: {value}" for key in head if (value := getattr(self, key)))]
        parts += [self.content, self.code and f"--- code\n{self.code}"]
        parts += [self.check and f"--- check\n{self.check}"]
        return "\n\n".join(filter(None, parts))


def slug(title: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", title.casefold()))[:64].strip("-")


def module_name(title: str) -> str:
    name = slug(title).replace("-", "_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"skill_{name}"


def fresh_id(prefix: str) -> str:
    return prefix + os.urandom(4).hex()


def kind_of(word: str) -> Kind:
    word = word.strip().lower().replace("-", "_")
    singular = word.removesuffix("s")
    for kind in KINDS:
        if word == SWITCHES[kind] or _ALIASES.get(singular, singular) == kind:
            return kind
    raise UsageError(f"Unknown kind of entry {word!r:.60}. Choose from {', '.join(KINDS)}.")


def kinds_on(settings: Settings) -> tuple[Kind, ...]:
    return tuple(kind for kind in KINDS if getattr(settings, SWITCHES[kind]))


def version_of(entries: Iterable[Entry]) -> str:
    """Hash the entries' contents, ignoring their order, ids and scopes."""
    encoded = sorted(msgspec.json.encode(entry.substance) for entry in entries)
    return hashlib.sha256(b"\n".join(encoded)).hexdigest()[:16]


def without_secrets(text: str) -> str:
    return re.sub(_SECRET, "[redacted]", text)


def with_fields(entry: Entry, fields: Mapping[str, Any]) -> Entry:
    """Return the entry with these fields replaced, after checking their names and types."""
    if unknown := sorted(set(fields) - set(WRITABLE)):
        raise UsageError(f"An entry has no {unknown[0]}=. It takes: {', '.join(WRITABLE)}.")
    for name, value in fields.items():
        choices = _CHOICES.get(name)
        if not isinstance(value, str) or (choices and value not in choices):
            remedy = f"Choose from {', '.join(choices)}" if choices else "It takes a string"
            raise UsageError(f"An entry's {name} cannot be {value!r:.60}. {remedy}.")
    return msgspec.structs.replace(entry, **fields)


def validated(entry: Entry, redactor: Redactor) -> Entry:
    """Normalise an entry for storage, or raise UsageError with the reason why it is invalid."""
    if sum(len(field or "") for field in entry.substance) > ENTRY_LIMIT:
        raise UsageError(f"An entry holds at most {ENTRY_LIMIT:,} characters. Use a file for more.")
    entry = msgspec.structs.replace(
        entry,
        title=" ".join(entry.title.split()),
        content=entry.content.strip(),
        description=one_line(entry.description, 1024),
        code=_source(entry.code),
        check=_source(entry.check),
    )
    if not 0 < len(entry.title) <= TITLE_LIMIT:
        raise UsageError(f"An entry needs a title of 1 to {TITLE_LIMIT} characters.")
    if not (entry.content or entry.code):
        raise UsageError(f"{entry.title!r} has no content. Say what is to be remembered.")
    if entry.id and not re.fullmatch(r"[\w.-]{1,100}", entry.id):
        raise UsageError(f"The id {entry.id!r:.60} is not 1 to 100 letters, digits, '-' or '_'.")
    if entry.kind in ("skill", "subagent") and not entry.name:
        raise UsageError("A skill or a spec is named by its title, which needs letters or digits.")
    if entry.code and entry.kind != "skill":
        raise UsageError(f"Only a skill has code, and this is a {entry.kind}.")
    if entry.check and not entry.code:
        raise UsageError("A check tests a skill's code, and there is none. Give code too.")
    if (entry.model or entry.thinking or entry.workspace) and entry.kind != "subagent":
        raise UsageError("Only a sub-agent spec has a model, thinking or a workspace.")
    text = entry.text
    if redactor.text(text) != text or re.search(_SECRET, text):
        raise UsageError(
            "The entry holds what looks like a secret (a key, token or password), so it is "
            "refused. Name the variable or file that holds the secret instead."
        )
    return entry


def _source(code: str) -> str:
    """Dedent code, which is often indented as a whole in a triple-quoted string."""
    indented = re.match(r"(?:[ \t]*\n)*[ \t]+\S", code)
    return (textwrap.dedent(code) if indented else code).strip()
