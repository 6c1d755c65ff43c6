"""Record which project files the user trusts, by their exact content."""

import hashlib
from pathlib import Path

from hames.base.files import write_whole
from hames.config.paths import Home


def _mark(home: Home, path: Path) -> Path:
    name = hashlib.sha256(bytes(path.absolute())).hexdigest()
    return home.config / "trusted" / name


def checksum(content: bytes) -> bytes:
    return b"1 sha256 " + hashlib.sha256(content).hexdigest().encode()  # 1: the format's version


def is_trusted(home: Home, path: Path, content: bytes) -> bool:
    """Whether the user trusts this content.

    Pass the bytes that you will use, so that the file cannot change after the check.
    """
    try:
        return _mark(home, path).read_bytes() == checksum(content)
    except OSError:
        return False


def trust(home: Home, path: Path, content: bytes) -> None:
    write_whole(_mark(home, path), checksum(content))


def distrust(home: Home, path: Path) -> None:
    _mark(home, path).unlink(missing_ok=True)
