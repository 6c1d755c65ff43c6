"""`hames login chatgpt` and `hames logout chatgpt`."""

import os

from hames.config import HamesError, Home, chatgpt_login
from hames.config.chatgpt_login import COMMAND, Registration, Tokens
from hames.models.chatgpt import USAGE_PAGE
from hames.models.chatgpt.oauth import Authorization, Service, find_issuer
from hames.ui.commands.browser import ask_for_callback, has_browser, say
from hames.ui.commands.loopback import Loopback
from hames.ui.terminal import print_text

_CALLBACK = "http://127.0.0.1:{}/auth/callback"  # OpenAI lets only the port vary
_PASTE_PORT = 47113  # nothing listens there


def login(home: Home, label: str | None, no_browser: bool) -> None:
    service = Service(find_issuer(os.environ), os.environ)
    before = chatgpt_login.read(home)
    label = label or before.account
    known = before.registrations.get(label)
    known = known if known and known.issuer == service.issuer else None
    say(f"Continue with ChatGPT, at {service.issuer}")
    attempt, address = _authorize(service, known, chatgpt_login.machine_id(home), no_browser)
    registration, code = attempt.read_callback(address)
    # Saved first, so that a failed exchange does not make the next attempt register again.
    with chatgpt_login.changing(home) as saved:
        saved.registrations[label] = registration

    registration, tokens = attempt.finish(registration, code)
    with chatgpt_login.changing(home) as saved:
        saved.registrations[label] = registration
        replaced = saved.tokens
        if tokens:
            saved.account, saved.tokens = label, tokens
    if not tokens:
        raise HamesError(
            f"hames was not allowed to use your ChatGPT plan. To allow it, run `{COMMAND}` again. "
            "Or use an API key: `hames login openai`."
        )
    # Not for the same client: the pages do not say that its new tokens would survive that.
    if replaced and replaced.client_id != tokens.client_id:
        print(f"Signed out of the previous account.{_revoke(replaced)}")
    print_text(f"Signed in to ChatGPT as {registration.email or label}.")
    print(f"`hames -m chatgpt` uses your ChatGPT plan. Manage its usage at {USAGE_PAGE}")
    if names := service.models(tokens):
        print_text(f"Models: {', '.join(f'chatgpt/{name}' for name in names)}")


def logout(home: Home) -> None:
    with chatgpt_login.changing(home) as saved:
        rest = _revoke(saved.tokens) if saved.tokens else ""
        saved.tokens = None
    print(f"Signed out of ChatGPT.{rest}")


def _authorize(
    service: Service, known: Registration | None, machine_id: str, no_browser: bool
) -> tuple[Authorization, str]:
    if no_browser or not has_browser():
        attempt = Authorization(service, known, _CALLBACK.format(_PASTE_PORT))
        return attempt, ask_for_callback(attempt.url(machine_id))
    with Loopback() as listener:
        attempt = Authorization(service, known, _CALLBACK.format(listener.port))
        return attempt, listener.wait_for_callback(attempt.url(machine_id), attempt.state)


def _revoke(tokens: Tokens) -> str:
    """Revoke the tokens. Return what to tell the user if that failed."""
    if Service(tokens.issuer, os.environ).revoke(tokens):
        return ""
    return (
        " The tokens are deleted here, but OpenAI did not confirm that they are revoked. "
        "You can disconnect hames in ChatGPT's settings."
    )
