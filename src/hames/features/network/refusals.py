"""Why the proxy does not serve a request."""

from hames.config.hosts import Host


class Refusal(Exception):
    """An answer of the proxy's own. Its text is for a person or a model."""

    def __init__(self, status: int, text: str, reason: str = "") -> None:
        super().__init__(text)
        self.status = status
        from http import HTTPStatus

        self.reason = reason or HTTPStatus(status).phrase


class NotListed(Refusal):
    """A host that the user could allow."""

    def __init__(self, host: Host, reached_as: str = "") -> None:
        on_the_web = host.port in (80, 443) and not host.is_local
        self.host = host
        self.wanted = str(Host(host.name) if on_the_web else host)
        self.name = self.wanted + (reached_as and f" (where {reached_as} leads)")
        super().__init__(403, f"The sandbox of hames does not allow the host {self.name}.")


class NobodyListens(Exception):
    """The proxy then hangs up, since a script that waits for a server takes any answer as its."""
