"""The one HTTP client: requests and urllib3, as in pip. Import it only when it is needed.

They follow redirects, keep a login to its host, and retry until a reply begins. This module adds
what they lack: a deadline for a reply that drips, and another attempt after one that breaks off.
"""

from __future__ import annotations

import http.client
import io
import logging
import os
import socket
import ssl
import time
import urllib.request
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from threading import Event
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

from tfrecipes import __version__
from tfrecipes.fetch.network import Failed, Interrupted, Patience, Route
from tfrecipes.system.credentials import encode_logins
from tfrecipes.system.work_context import Reporter

with warnings.catch_warnings():
    # urllib3 warns about Apple's LibreSSL, whose defaults it cannot vouch for. We use none of
    # urllib3's defaults for a server's TLS: `_tls` gives it a context that Python made.
    warnings.filterwarnings("ignore", "urllib3 v2 only supports OpenSSL")
    import requests
    import urllib3
    from urllib3.connection import HTTPConnection, HTTPSConnection
    from urllib3.exceptions import HTTPError, InsecureRequestWarning, InvalidHeader, MaxRetryError
    from urllib3.util.ssl_match_hostname import CertificateError

# Its log quotes URLs, which may hold tokens, and Nox would print it.
logging.getLogger("urllib3").propagate = False

#: The statuses of passing faults. Those from 520 on are Cloudflare's.
_BUSY = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 527})
_LONGEST_PAUSE = 4
_LONGEST_RETRY_AFTER = 300
#: A reply drips if this much of it takes longer than the longest silence that is allowed.
_LEAST_BYTES = 4096
#: The connections kept for each host: enough for every thread that reads the index.
_CONNECTIONS = 16
#: With LibreSSL it is urllib3 that checks the host's name, and it has an error of its own.
_UNTRUSTED = (ssl.SSLCertVerificationError, CertificateError)
_Result = TypeVar("_Result")


class Client:
    """Makes GET requests. Threads may share one."""

    def __init__(self, patience: Patience, route: Route, reporter: Reporter) -> None:
        #: While this is set, no request pauses for another attempt: it fails instead.
        self.cancelled = Event()
        self._seconds = patience.stall_seconds
        self._retry = _Retry(
            total=patience.attempts - 1,
            status_forcelist=_BUSY,
            backoff_factor=patience.pause_seconds,
            backoff_max=_LONGEST_PAUSE,
            raise_on_status=False,
        )
        self._retry.reporter = reporter
        self._retry.cancelled = self.cancelled
        # Until something answers, the machine may be offline, so it gives up sooner. A proxy that
        # cannot get through counts as "other".
        retries = patience.first_attempts - 1
        self._adapter = _Adapter(route, self._retry.new(connect=retries, other=retries))
        self._session = requests.Session()
        self._session.trust_env = False  # The adapter chooses the proxy, certificates and netrc.
        self._session.headers["User-Agent"] = f"tfrecipes/{__version__}"
        self._session.headers["Accept-Encoding"] = "identity"
        self._session.mount("http://", self._adapter)
        self._session.mount("https://", self._adapter)

    @contextmanager
    def open(self, url: str, headers: Mapping[str, str]) -> Iterator[requests.Response]:
        """Yield a successful reply, whose body is still to be read from `raw`."""
        try:
            address, login = _split_login(url)
            reply = self._session.get(
                address, headers=headers, auth=login, timeout=self._seconds, stream=True
            )
        except ValueError:  # Its message can quote a password.
            raise Failed("is not a valid URL, or its proxy or redirect is not") from None
        except (requests.RequestException, HTTPError) as error:
            raise Failed(self._explain(error)) from None
        self._adapter.max_retries = self._retry  # The machine is online, so waiting is worth it.
        with reply:
            if reply.status_code >= 300:
                why = f"answered {reply.status_code} {reply.reason}"
                if self._retry.is_too_long(reply.raw):
                    why += f", and asks for a wait of over {_LONGEST_RETRY_AFTER} s"
                raise Failed(why, status=reply.status_code)
            try:
                yield reply
            except HTTPError as error:
                raise Interrupted(self._explain(error)) from None

    def read(self, url: str, headers: Mapping[str, str]) -> tuple[bytes, requests.Response]:
        """Return a whole body, and the reply that it came in."""
        # Some servers call a .tar.gz file gzip-encoded, though no encoding was asked for.
        unpack = "Accept-Encoding" in headers

        def attempt() -> tuple[bytes, requests.Response]:
            with self.open(url, headers) as reply:
                return reply.raw.read(decode_content=unpack), reply

        return self.repeat(attempt)

    def repeat(
        self, attempt: Callable[[], _Result], size: Callable[[], int] = lambda: 0
    ) -> _Result:
        """Call `attempt` until it is not interrupted. `size` gives the bytes kept so far."""
        retry = self._retry
        furthest = size()
        while True:
            try:
                return attempt()
            except Interrupted as error:
                # A few bytes are no progress, or a server that drips would be resumed for ever.
                if size() >= furthest + _LEAST_BYTES:
                    furthest = size()
                    retry = self._retry
                try:
                    retry = retry.increment(error=error)
                except MaxRetryError:
                    raise error from None
                retry.sleep()

    def _explain(self, error: Exception) -> str:
        cause = _root_cause(error)
        if isinstance(cause, _UNTRUSTED):
            why = getattr(cause, "verify_message", cause)
            advice = "SSL_CERT_FILE can name your network's own"
            return f"has a certificate that is not trusted ({why}; {advice})"
        if isinstance(cause, _Dripping):
            return f"sent less than {_LEAST_BYTES} bytes in {self._seconds:g} s"
        if isinstance(cause, socket.timeout):
            return f"sent nothing for {self._seconds:g} s"
        if isinstance(cause, (http.client.HTTPException, ConnectionResetError)):
            return "cut the connection"
        if isinstance(cause, requests.TooManyRedirects):
            return "redirects without end"
        if isinstance(error, urllib3.exceptions.DecodeError):
            return "sent damaged compressed data"
        return f"cannot be reached: {getattr(cause, 'strerror', None) or cause}"


def _split_login(url: str) -> tuple[str, Any]:
    """Return the URL without its login, and the login as bytes: requests would send Latin-1."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    if not login:
        return url, None
    user, _, password = login.partition(":")
    address = parts._replace(netloc=host).geturl()
    return address, (unquote_to_bytes(user), unquote_to_bytes(password))


def _root_cause(error: BaseException) -> BaseException:
    """Return the system's own error, from inside the libraries' layers of wrappers."""
    for inner in (error.__cause__, *error.args):
        if isinstance(inner, BaseException):
            return _root_cause(inner)
    return error


class _Retry(urllib3.Retry):
    """Says that it waits, and gives up at once where waiting is of no use."""

    reporter: Reporter
    cancelled: Event

    def new(self, **changes: Any) -> _Retry:
        retry = super().new(**changes)
        retry.reporter = self.reporter
        retry.cancelled = self.cancelled
        return retry

    def increment(self, *args: Any, **details: Any) -> _Retry:
        retry = super().increment(*args, **details)
        error = details.get("error")
        reply = details.get("response")
        if error and isinstance(_root_cause(error), _UNTRUSTED):
            raise error
        if reply and self.is_too_long(reply):
            raise MaxRetryError(details["_pool"], "")  # urllib3 then returns the reply.
        return retry

    def is_too_long(self, reply: urllib3.BaseHTTPResponse) -> bool:
        return (self.get_retry_after(reply) or 0) > _LONGEST_RETRY_AFTER

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        try:
            return super().get_retry_after(response)
        except (InvalidHeader, ValueError, OverflowError):  # The usual pause will do.
            return None

    def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
        asked = self.get_retry_after(response) if response else None
        seconds = asked or self.get_backoff_time()
        if seconds:
            self.reporter.status(f"A request failed; trying again in {seconds:.1f} s")
        if self.cancelled.wait(seconds):
            raise Failed("was not asked again")


class _Adapter(requests.adapters.HTTPAdapter):
    """Applies the route to each request, as a redirect may lead to a host with other settings."""

    def __init__(self, route: Route, retry: _Retry) -> None:
        super().__init__(pool_maxsize=_CONNECTIONS, max_retries=retry)
        self._route = route
        self._proxies = {**urllib.request.getproxies(), **route.proxies}

    def send(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        if self._route.netrc and "Authorization" not in request.headers:
            with suppress(ValueError):  # uv also goes on without a file that it cannot read.
                if login := requests.utils.get_netrc_auth(request.url):
                    request.prepare_auth((login[0].encode(), (login[1] or "").encode()))
        options["proxies"] = self._proxy_for(request.url)
        return super().send(request, *args, **options)

    def _proxy_for(self, url: str) -> dict[str, str]:
        parts = urlsplit(url)
        proxy = self._proxies.get(parts.scheme)
        if not proxy or requests.utils.should_bypass_proxies(url, no_proxy=None):
            return {}
        direct = {"no": ",".join(self._route.no_proxy)}
        if urllib.request.proxy_bypass_environment(parts.netloc, direct):  # type: ignore[attr-defined]
            return {}
        if "://" not in proxy:
            proxy = f"http://{proxy}"
        return {parts.scheme: encode_logins(proxy)}

    def build_connection_pool_key_attributes(self, request: Any, *args: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, *args)
        parts = urlsplit(request.url)
        if parts.scheme != "https":
            return host, {}
        names = {"*", parts.hostname, parts.netloc, f"{parts.hostname}:{parts.port or 443}"}
        insecure = not names.isdisjoint(self._route.insecure)
        if insecure:  # The user asked for it.
            urllib3.disable_warnings(InsecureRequestWarning)
        context = _tls(self._route.roots, self._route.client_certificate, insecure)
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def cert_verify(self, *args: Any, **options: Any) -> None:
        """Leave the checks to the context from `_tls`, to which requests would add its roots."""

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        pool.ConnectionCls = _PACED.get(pool.ConnectionCls, pool.ConnectionCls)
        return pool


@cache
def _tls(roots: str, client_certificate: str, insecure: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=os.path.expanduser(roots) or None)
        if client_certificate:
            context.load_cert_chain(os.path.expanduser(client_certificate))
    except OSError as error:
        files = " or ".join(file for file in (roots, client_certificate) if file)
        raise Failed(f"needs the certificates in {files}: {error}") from None
    if not roots:  # python.org's builds for the Mac come with none, so add certifi's, as pip does.
        context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


class _Dripping(socket.timeout):
    """A reply comes too slowly ever to end. urllib3 treats this as any other timeout."""


class _PacedStream(io.RawIOBase):
    """A socket's bytes, at a least speed. A socket's own timeout starts afresh with each byte."""

    def __init__(self, stream: io.RawIOBase, seconds: float) -> None:
        self._stream = stream
        self._seconds = seconds
        self._received = 0
        self._deadline = 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._received and time.monotonic() > self._deadline:
            raise _Dripping
        count = self._stream.readinto(buffer) or 0
        if not self._received:
            self._deadline = time.monotonic() + self._seconds
        self._received += count
        if self._received >= _LEAST_BYTES:
            self._received = 0
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()


class _PacedReply(http.client.HTTPResponse):
    """Paces the stream below the parser, so that headers which drip have a deadline too."""

    def __init__(self, sock: Any, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self.fp = io.BufferedReader(_PacedStream(self.fp.detach(), sock.gettimeout()))


class _PacedHTTP(HTTPConnection):
    response_class = _PacedReply


class _PacedHTTPS(HTTPSConnection):
    response_class = _PacedReply


_PACED = {HTTPConnection: _PacedHTTP, HTTPSConnection: _PacedHTTPS}
