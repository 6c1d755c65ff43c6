"""The names in `allow_hosts` and in grants: checking them, and what each covers."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

from hames.config.errors import UsageError

REGISTRIES = "registries"
LOCALHOST = "localhost"  # stands for 127.0.0.1 and ::1 too

_PARTS = r"(?s)(?:\w+://)?(\[[^]]*\]|[^:/]*)(?::([0-9]{1,5}))?(?:/.*)?"
_NAME = r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*"


class Host(NamedTuple):
    """A name, `*.` and a name, or an address without brackets. No port means every port."""

    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Host":
        """Read NAME or NAME:PORT, also out of a URL. Raises UsageError."""
        try:
            if address := _address(text.strip()):
                return cls(address)
            parts = re.fullmatch(_PARTS, text.strip())
            if parts and not (parts[2] and not 0 < int(parts[2]) < 65536):
                return cls(_name(parts[1]), int(parts[2]) if parts[2] else None)
        except ValueError:
            pass
        raise UsageError(
            f"{text[:300]!r} is not a host. Name one, such as docs.python.org, *.example.org, "
            f"localhost:3000 or {REGISTRIES}."
        )

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_local(self) -> bool:
        return self.name in (LOCALHOST, "127.0.0.1", "::1")

    def is_among(self, allowed: Iterable["Host"]) -> bool:
        return any(each.port in (None, self.port) and each._covers(self) for each in allowed)

    def _covers(self, other: "Host") -> bool:
        if self.name.startswith("*."):
            return other.name.endswith(self.name[1:]) and not _address(other.name)
        return self.name == other.name or (self.is_local and other.is_local)


def _address(text: str) -> str | None:
    """The usual form of an IP address. One with a zone, such as %eth0, does not count."""
    try:
        return None if "%" in text else str(ipaddress.ip_address(text))
    except ValueError:
        return None


def _name(text: str) -> str:
    if text.startswith("[") and (address := _address(text[1:-1])):
        return address
    name = text.encode("idna").decode().lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(_NAME, name):
        raise ValueError(text)
    return name
