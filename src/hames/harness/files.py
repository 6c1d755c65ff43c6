"""Export a scope as plain files for review in git, and read such files back as proposals.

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
from hames.harness.entries import SWITCHES, Entry, Kind, Scope
from hames.harness.skill_file import front_matter, read_text

FORMAT = 1
_FIELDS = ("id", "title", "description", "model", "thinking", "workspace")


def export(entries: Sequence[Entry], folder: Path) -> int:
    """Write `entries` over any earlier export, touching no other file. Return their count."""
    files = _files_of(entries)
    earlier = _written(folder)
    stale = [name for name in earlier or () if name not in files]
    files["FORMAT"] = "\n".join([f"hames harness {FORMAT}", *sorted(files), ""])
    # An agent can write a project's folders, so a link there must not redirect these writes.
    for name in (*files, *stale):
        if (folder / name).resolve() != folder.absolute() / name:
            raise UsageError(
                f"{folder / name} leads through a link. Remove it, or export elsewhere."
            )
        if earlier is None and (folder / name).exists():
            raise UsageError(f"No export wrote {folder / name}. Move it, or export elsewhere.")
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
    """Read the entries of an export. Raises UsageError, naming the file, if one cannot be read."""
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. `hames harness export` writes one.")
    _written(folder)
    entries = []
    for kind, name in SWITCHES.items():
        pattern = "*/[sS][kK][iI][lL][lL].[mM][dD]" if kind == "skill" else "*.[mM][dD]"
        for path in sorted((folder / name).glob(pattern)):
            try:
                entries.append(_entry_in(path, folder, kind, scope))
            except ValueError as error:
                raise UsageError(f"Cannot read {path}: {error}.") from None
    return entries


def _files_of(entries: Sequence[Entry]) -> dict[str, str]:
    files: dict[str, str] = {}
    for entry in sorted(entries, key=lambda entry: entry.id):
        head = {key: value for key in _FIELDS if (value := getattr(entry, key))}
        name = f"{SWITCHES[entry.kind]}/{entry.name[:50] or entry.id}"
        if f"{name}.md" in files or f"{name}/SKILL.md" in files:
            name += f"-{entry.id}"
        if entry.kind == "skill":
            head = {"name": entry.name, "description": entry.title} | head
            extra = zip(_code_files(entry), (entry.code, entry.check), strict=True)
            files |= {f"{name}/{file}": f"{text}\n" for file, text in extra if text}
        lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in head.items())
        path = f"{name}/SKILL.md" if entry.kind == "skill" else f"{name}.md"
        files[path] = f"---\n{''.join(lines)}---\n{entry.content}\n"
    return files


def _code_files(skill: Entry) -> tuple[str, str]:
    return f"{skill.module}.py", "check_check.py" if skill.module == "check" else "check.py"


def _entry_in(path: Path, folder: Path, kind: Kind, scope: Scope) -> Entry:
    head, body = front_matter(_read(path, folder))
    title = (head.get("name") or path.parent.name) if kind == "skill" else path.stem
    given = {key: head[key] for key in _FIELDS if head.get(key)}
    whole = {"kind": kind, "title": title, "content": body, "scope": scope} | given
    entry = msgspec.convert(whole, Entry)
    if kind != "skill":
        return entry
    code, check = (_read(path.with_name(name), folder) for name in _code_files(entry))
    about = "" if entry.description == entry.title else entry.description
    return replace(entry, code=code, check=check, description=about)


def _read(path: Path, folder: Path) -> str:
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ValueError("a link leads out of the folder")
    return read_text(path) if path.exists() else ""


def _written(folder: Path) -> list[str] | None:
    """List the files of the last export, or return None if there was none."""
    try:
        first, *names = _read(folder / "FORMAT", folder).strip().splitlines() or [""]
    except ValueError as error:
        raise UsageError(f"Cannot read {folder / 'FORMAT'}: {error}.") from None
    if not (found := re.match(r"hames harness (\d{1,9})", first)):
        return None
    if int(found[1]) > FORMAT:
        raise UsageError(f"{folder} has format version {found[1]}. Upgrade hames to read it.")
    ours = rf"({'|'.join(SWITCHES.values())})(/\w[\w.-]*){{1,2}}"
    return [name for name in names if re.fullmatch(ours, name)]
