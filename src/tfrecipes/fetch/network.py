"""The HTTP client's settings and errors, kept apart from it because it is slow to import."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Patience:
    """The limits on waiting and retrying."""

    #: The silence after which a connection counts as stalled.
    stall_seconds: float = 30
    #: The number of attempts in a row that may fail without progress.
    attempts: int = 8
    #: The scale of the pauses, which double from one attempt to the next.
    pause_seconds: float = 0.25
    #: The attempts to connect while nothing has answered yet: the machine may be offline.
    first_attempts: int = 6


@dataclass(frozen=True)
class Route:
    """The way to the servers, where it differs from the system's."""

    #: The proxy for each scheme. Its URL may hold a login.
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)
    no_proxy: Collection[str] = ()
    #: The hosts whose certificates are not checked, each as `host`, `host:port` or `*`.
    insecure: Collection[str] = ()
    #: The file of trusted certificates, and that of the client's own.
    roots: str = ""
    client_certificate: str = ""
    #: Whether a request without a login takes one from the user's netrc file.
    netrc: bool = False


class Failed(Exception):
    """A source did not give the file. The message follows the source's name in a sentence."""

    def __init__(self, why: str, *, status: int | None = None) -> None:
        super().__init__(why)
        #: The HTTP status, if the server refused.
        self.status = status


class Interrupted(Failed):
    """A reply began and was of no use, so that another may be."""
