"""A scope as plain files, to be reviewed in git, and those files as proposals again.

KIND/NAME.md        front matter, then the content
skills/NAME/        SKILL.md, NAME.py and check.py: a folder in the Agent Skills format
FORMAT              the format's version, and the files that the last export wrote
"""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hames.config import UsageError
from hames.harness.entries import SWITCHES, Entry, Scope
from hames.harness.skills import front_matter, read_text

FORMAT = 1
_FIELDS = ("id", "title", "description", "model", "thinking", "workspace")


def export(entries: Sequence[Entry], folder: Path) -> int:
    """Replaces an earlier export, and touches no other file. Returns the count of entries."""
    files: dict[str, str] = {}
    for entry in sorted(entries, key=lambda entry: entry.id):
        head = {key: value for key in _FIELDS if (value := getattr(entry, key))}
        name = f"{SWITCHES[entry.kind]}/{entry.name[:50] or entry.id}"
        name += f"-{entry.id}" * (f"{name}.md" in files or f"{name}/SKILL.md" in files)
        if entry.kind == "skill":
            head = {"name": entry.name, "description": entry.title} | head
            extra = {f"{entry.module}.py": entry.code, "check.py": entry.check}
            files |= {f"{name}/{file}": f"{text}\n" for file, text in extra.items() if text}
        lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in head.items())
        path = f"{name}/SKILL.md" if entry.kind == "skill" else f"{name}.md"
        files[path] = f"---\n{''.join(lines)}---\n{entry.content}\n"
    stale = [name for name in _written(folder) if name not in files]
    files["FORMAT"] = "\n".join([f"hames harness {FORMAT}", *sorted(files), ""])
    # An agent can write a project's folders, so a link there must not redirect these writes.
    for name in (*files, *stale):
        if (folder / name).resolve() != folder.absolute() / name:
            raise UsageError(
                f"{folder / name} leads through a link. Remove it, or export elsewhere."
            )
    for name in stale:
        (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            (folder / name).parent.rmdir()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)
        (folder / name).write_text(text, "utf-8")
    return len(entries)


def read_export(folder: Path, scope: Scope) -> list[Entry]:
    """Raises UsageError, naming the file, if one cannot be read."""
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. `hames harness export` writes one.")
    _written(folder)
    entries = []
    for kind, name in SWITCHES.items():
        pattern = "*/[sS][kK][iI][lL][lL].[mM][dD]" if kind == "skill" else "*.[mM][dD]"
        for path in sorted((folder / name).glob(pattern)):
            try:
                head, body = front_matter(_read(path, folder))
                title = head.get("name") or path.parent.name if kind == "skill" else path.stem
                given = {key: head[key] for key in _FIELDS if head.get(key)}
                whole = {"kind": kind, "title": title, "content": body, "scope": scope} | given
                entry = msgspec.convert(whole, Entry)
                if kind == "skill":
                    code, check = (path.with_name(f"{n}.py") for n in (entry.module, "check"))
                    about = entry.description * (entry.description != entry.title)
                    code_text, check_text = _read(code, folder), _read(check, folder)
                    entry = replace(entry, code=code_text, check=check_text, description=about)
            except ValueError as error:
                raise UsageError(f"Cannot read {path}: {error}.") from None
            entries.append(entry)
    return entries


def _read(path: Path, folder: Path) -> str:
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ValueError("a link leads out of the folder")
    return read_text(path) if path.exists() else ""


def _written(folder: Path) -> list[str]:
    try:
        first, *names = _read(folder / "FORMAT", folder).strip().splitlines() or [""]
    except ValueError as error:
        raise UsageError(f"Cannot read {folder / 'FORMAT'}: {error}.") from None
    if (found := re.search(r"\d{1,9}", first)) and int(found[0]) > FORMAT:
        raise UsageError(f"{folder} has format version {found[0]}. Upgrade hames to read it.")
    ours = rf"({'|'.join(SWITCHES.values())})(/\w[\w.-]*){{1,2}}"
    return [name for name in names if re.fullmatch(ours, name)]
