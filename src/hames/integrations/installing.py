"""Installing hames and its settings in a task's container."""

import base64
import hashlib
import io
import shlex
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hames.config import UsageError, check
from hames.lab.toml_text import toml_pairs
from hames.version import __version__
from hames.wire.text import user_path

_WHEEL = "Wheel-Version: 1.0\nGenerator: hames\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
# Its own Python and packages, all under one folder, so that the task's are not disturbed.
_SCRIPT = """\
set -eu
[ ! -e "$prefix/ready" ] || exit 0
PATH="$PATH:${HOME:-}/.local/bin:$prefix/uv/bin"
if ! command -v uv >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    python3 -m pip --version >/dev/null 2>&1 ||
        { apt-get update -qq && apt-get install -yqq python3-pip; } ||
        apk add --no-cache py3-pip || dnf install -y python3-pip
    python3 -m pip install --quiet --target "$prefix/uv" uv
fi
export UV_PYTHON_INSTALL_DIR="$prefix/python"
rm -rf "$prefix/venv"
uv venv --quiet --no-project --python '>=3.11' "$prefix/venv"
uv pip install --quiet --compile-bytecode --python "$prefix/venv/bin/python" "$requirement"
chmod -R a+rX "$prefix"
touch "$prefix/ready"
"""


@dataclass(frozen=True)
class Installation:
    """Copy `wheel`, if there is one, to `wheel_path`; then run `script` with sh."""

    prefix: str
    requirement: str
    wheel: bytes = b""
    wheel_path: str = ""

    @property
    def script(self) -> str:
        given = f"prefix={shlex.quote(self.prefix)}; requirement={shlex.quote(self.requirement)}"
        return f"{given}\n{_SCRIPT}"

    @property
    def command(self) -> str:
        return f"{self.prefix}/venv/bin/hames"


@cache
def installation(source: str | None, folder: str, extras: str = "") -> Installation:
    """Plan an installation from a URL, a local wheel or checkout, or (None) the running hames."""
    name = f"hames[{extras}]" if extras else "hames"
    if source and "://" in source:
        return Installation(f"{folder}/{_digest(f'{name}{source}'.encode())}", f"{name} @ {source}")
    path = user_path(source or "")
    if not source:
        file = f"hames-{__version__}-py3-none-any.whl"
        data = _own_wheel()
    elif path.suffix == ".whl" and path.is_file():
        file = path.name
        data = path.read_bytes()
    elif (path / "src" / "hames").is_dir():
        parts = [path / part for part in ("pyproject.toml", "README.md", "LICENSE", "src")]
        files = {f"hames/{inner}": content for inner, content in _files(path, *parts).items()}
        file = "hames.zip"
        data = _zipped(files)
    else:
        raise UsageError(
            f"source={source!r} is no wheel, no checkout of hames and no URL. Leave it out to "
            "install the hames that is running."
        )
    prefix = f"{folder}/{_digest(name.encode() + data)}"
    copy = f"{prefix}/{file}"
    return Installation(prefix, f"{name} @ file://{quote(copy)}", data, copy)


def config_file(settings: Mapping[str, Any]) -> str:
    pairs = toml_pairs(check(settings, "hames's settings"), skip_none=True)
    return "".join(f"{pair}\n" for pair in pairs)


def _own_wheel() -> bytes:
    """Pack the running hames as a wheel, since it is on no package index."""
    package = Path(__file__).parents[1]
    own = metadata.distribution("hames")
    info = f"hames-{__version__}.dist-info"
    files = _files(package.parent, package) | {f"{info}/WHEEL": _WHEEL.encode()}
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (own.read_text(name) or "").encode()
    record = [f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in files.items()]
    return _zipped(files | {f"{info}/RECORD": "".join([*record, f"{info}/RECORD,,\n"]).encode()})


def _files(top: Path, *parts: Path) -> dict[str, bytes]:
    paths = [path for part in parts for path in (part, *sorted(part.rglob("*")))]
    kept = [path for path in paths if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(top).as_posix(): path.read_bytes() for path in kept}


def _zipped(files: Mapping[str, bytes]) -> bytes:
    """Zip files without dates, so that equal files give equal bytes and are installed once."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
