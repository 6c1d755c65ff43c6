"""What `hames login chatgpt` stores: hames's registration with each account, and one's tokens."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hames.base.files import write_whole
from hames.config.errors import HamesError, UsageError
from hames.config.load import read_small
from hames.config.login_files import locked, read_logins
from hames.config.paths import Home

COMMAND = "hames login chatgpt"
_VERSION = 1


class Registration(msgspec.Struct, frozen=True):
    """The client that OpenAI issued to hames for one account. It outlives a logout."""

    issuer: str
    client_id: str
    subject: str = ""  # empty until an ID token has been verified
    email: str = ""
    needs_consent: bool = False  # the user did not allow the use of their plan


class Tokens(msgspec.Struct, frozen=True):
    issuer: str
    client_id: str
    access_token: str
    refresh_token: str
    expires_at: float

    @property
    def secrets(self) -> list[str]:
        return [self.access_token, self.refresh_token]

    def __repr__(self) -> str:
        return f"<Tokens of {self.client_id}>"


class Login(msgspec.Struct):
    version: int = _VERSION
    account: str = "default"  # the label of the account that was signed in last
    registrations: dict[str, Registration] = {}  # by label
    tokens: Tokens | None = None


def read(home: Home) -> Login:
    return read_logins(home.chatgpt_login, Login, _VERSION, COMMAND) or Login()


def saved_tokens(home: Home) -> list[str]:
    """Return the stored tokens. A damaged file has none, so that other providers still work."""
    with contextlib.suppress(UsageError):
        if tokens := read(home).tokens:
            return tokens.secrets
    return []


@contextlib.contextmanager
def changing(home: Home) -> Iterator[Login]:
    """Lock the file and yield its content, which is written back unless the block raises."""
    path = home.chatgpt_login
    with _writing(path):
        login = read(home)
        before = msgspec.json.encode(login)
        yield login
        if (after := msgspec.json.encode(login)) != before:
            write_whole(path, after)


def machine_id(home: Home) -> str:
    """Return this machine's random id. It has its own file, as a login may be moved elsewhere."""
    import uuid

    path = home.chatgpt_login.with_name("machine-id")
    with _writing(path):
        if not (found := read_small(path).decode(errors="replace").strip()):
            write_whole(path, (found := uuid.uuid4().urn).encode())
    return found


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        with locked(path):
            yield
    except OSError as error:
        raise HamesError(f"Cannot write to {path}: {error.strerror}.") from None
