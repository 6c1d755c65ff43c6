"""Packs the home and project that a release wrote, and unpacks them somewhere else."""

import hashlib
import io
import tarfile
from pathlib import Path

# Where every stored home was written.
ORIGIN = Path("/tmp/hames-release")
_REBUILT = ("home/cache", "home/run/")


def pack(archive, replacements):
    """`replacements` takes this machine's paths out of the text files."""
    with tarfile.open(archive, "w:gz") as tar:
        for path in sorted([*ORIGIN.glob("home/**/*"), *ORIGIN.glob("project/**/*")]):
            name = str(path.relative_to(ORIGIN))
            if name.startswith(_REBUILT) or "__pycache__" in name:
                continue
            entry = tar.gettarinfo(path, name)
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            data = _replaced(path.read_bytes(), replacements) if entry.isfile() else b""
            if left := [old for old in replacements if old.encode() in data]:
                raise SystemExit(f"{name} is not text, and holds {left[0]}.")
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))


def unpack(archive, folder):
    """Some stores are named by a hash of the project's path, so those names change too."""
    old, new = (hashlib.sha256(bytes(top / "project")).hexdigest() for top in (ORIGIN, folder))
    moved = {str(ORIGIN): str(folder), old[:24]: new[:24], old[:12]: new[:12]}
    with tarfile.open(archive) as tar:
        for entry in tar:
            path = folder / _replaced(entry.name.encode(), moved).decode()
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if entry.isdir():
                path.mkdir(exist_ok=True)
            else:
                path.write_bytes(_replaced(tar.extractfile(entry).read(), moved))
            path.chmod(entry.mode)


def _replaced(data, replacements):
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return data
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text.encode()
