"""Where uv looks for packages, and reading a page there with the user's login and proxy."""

from __future__ import annotations

import os
import re
import sys
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import tomli

from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.envs.uvconfig import for_uv
from tfrecipes.fetch.network import Failed, Patience, Route
from tfrecipes.model import StepFailed
from tfrecipes.system import surroundings
from tfrecipes.system.credentials import redact
from tfrecipes.system.work_context import WorkContext

if TYPE_CHECKING:
    from requests import Response

_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2,"
    " text/html;q=0.01",
    "Accept-Encoding": "gzip",
}
#: The silence is pip's. An offline machine gives up soon, because a plan can do without an index.
_PATIENCE = Patience(stall_seconds=15, first_attempts=3)
_ON = ("1", "true", "yes", "on", "y", "t")


class IndexUnreachable(StepFailed):
    """An index gave no usable answer, so nothing is known about what it has."""


@dataclass(frozen=True)
class Page:
    """A list of files, as HTML or JSON."""

    text: str
    #: The index or page of links that it belongs to, and the URL that its links are relative to.
    place: str = field(repr=False)
    url: str = field(repr=False)
    is_json: bool = False


class Access:
    """The places that uv would search with these options, and the way to reach them."""

    def __init__(self, options: Sequence[str], ctx: WorkContext) -> None:
        from tfrecipes.fetch.client import Client

        self._variables = {**os.environ, **surroundings.uv_variables(pipconfig.pip_settings())}
        self._settings = _uv_settings()
        pairs = _places(options, ctx)
        named = [x for x in self._settings.get("index", ()) if isinstance(x, dict) and "url" in x]
        flat = {_address(x["url"]) for x in named if x.get("format") == "flat"}
        order = ("--extra-index-url", "--index-url")
        listed = [url for flag in order for kind, url in pairs if kind == flag]
        #: The indexes, in the order of their priority.
        self.indexes = [url for url in listed if _address(url) not in flat]
        #: The folders and pages that list the files of all projects together.
        self.links = [url for kind, url in pairs if kind == "--find-links" or _address(url) in flat]
        strategy = self._setting("UV_INDEX_STRATEGY", "index-strategy")
        #: Whether all indexes count. If not, the first that has a project hides the others.
        self.merges = any("unsafe-" in word for word in (strategy, *options))
        self._offline = "--offline" in options or self._setting("UV_OFFLINE", "offline") in _ON
        self._names = {_address(x["url"]): x["name"] for x in named if "name" in x}
        for variable in ("UV_INDEX", "UV_DEFAULT_INDEX"):
            found = re.findall(r"(?<!\S)([\w.-]+)=(\S+)", self._variables.get(variable, ""))
            self._names.update((_address(url), name) for name, url in found)
        insecure = self._variables.get("UV_INSECURE_HOST", "").split()
        insecure += self._settings.get("allow-insecure-host", ())
        insecure += [b for a, b in zip(options, options[1:]) if a == "--allow-insecure-host"]
        self._insecure = {host.rpartition("://")[2].rstrip("/") for host in insecure}
        self.client = Client(self._patience(), self._route(), ctx.reporter)

    @property
    def for_build(self) -> tuple[list[str], dict[str, str | None]]:
        """Return the flags and variables with which `uv build` searches these same places."""
        indexes = [self._with_login(url) for url in self.indexes]
        variables = {
            "UV_INDEX_URL": "".join(indexes[-1:]),
            "UV_EXTRA_INDEX_URL": " ".join(indexes[:-1]),
            "UV_FIND_LINKS": ",".join(map(self._with_login, self.links)),
            "UV_INSECURE_HOST": " ".join(self._insecure),
            "UV_INDEX_STRATEGY": "unsafe-best-match" if self.merges else "",
            "UV_OFFLINE": "1" if self._offline else "",
        }
        flags = [] if indexes else ["--no-index"]
        return flags, {name: value or None for name, value in variables.items()}

    def read(self, place: str, project: str = "") -> Page | None:
        """Return a project's page on an index, or a page of links. None means it is not there."""
        if folder := local_path(place):
            file = folder / project / "index.html" if project else folder
            if not file.is_file():
                return None
            return Page(file.read_text("utf-8", "replace"), place, file.absolute().as_uri())
        url = self._with_login(place)
        if project:
            base, mark, query = url.partition("?")
            url = f"{base.rstrip('/')}/{project}/{mark}{query}"
        if not (answer := self._fetch(place, url, _HEADERS)):
            return None
        body, reply = answer
        media_type = reply.headers.get("Content-Type", "").partition(";")[0]
        is_json = media_type.strip().lower().endswith("json")
        return Page(body.decode("utf-8", "replace"), place, reply.url, is_json)

    def download(self, place: str, url: str) -> bytes | None:
        """Return a file that a place lists. The place's login goes to its own server alone."""
        if file := local_path(url):
            return file.read_bytes() if local_path(place) and file.is_file() else None
        ours, theirs = urlsplit(self._with_login(place)), urlsplit(url)
        if (ours.scheme, ours.netloc.rpartition("@")[2]) == (theirs.scheme, theirs.netloc):
            url = theirs._replace(netloc=ours.netloc).geturl()
        answer = self._fetch(url, self._with_login(url), {})
        return answer[0] if answer else None

    def _fetch(
        self, place: str, url: str, headers: dict[str, str]
    ) -> tuple[bytes, Response] | None:
        if self._offline:
            raise _unreachable(place, "is not asked, as uv is set to work offline")
        try:
            return self.client.read(url, headers)
        except Failed as error:
            if error.status in (404, 410):
                return None
            # An extra index on a file store answers 403 for a project that it lacks.
            if error.status == 403 and place in self.indexes[:-1]:
                return None
            raise _unreachable(place, str(error)) from None

    def _setting(self, variable: str, key: str) -> str:
        return str(self._variables.get(variable) or self._settings.get(key, "")).lower()

    def _with_login(self, url: str) -> str:
        """Add the login that the index's variables give, if the URL has none."""
        parts = urlsplit(url)
        if "@" in parts.netloc or local_path(url):
            return url
        name = re.sub(r"\W", "_", self._names.get(_address(url), "")).upper()
        user, password = (
            self._variables.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")
        )
        if not (user or password):
            return url
        return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)

    def _patience(self) -> Patience:
        """Return our limits, with the timeout and retries that pip or uv is set to."""
        patience = _PATIENCE
        seconds = self._variables.get("UV_HTTP_TIMEOUT", "")
        if seconds.isdecimal() and int(seconds):
            patience = replace(patience, stall_seconds=int(seconds))
        retries = self._variables.get("UV_HTTP_RETRIES", "")
        if retries.isdecimal():
            attempts = int(retries) + 1
            patience = replace(patience, attempts=attempts, first_attempts=attempts)
        return patience

    def _route(self) -> Route:
        system = urllib.request.getproxies()
        for_all = self._variables.get("ALL_PROXY") or system.get("all", "")
        proxies = {}
        for scheme in ("http", "https"):
            proxies[scheme] = self._settings.get(f"{scheme}-proxy") or system.get(scheme) or for_all
        return Route(
            proxies=proxies,
            no_proxy=self._settings.get("no-proxy", ()),
            insecure=self._insecure,
            roots=self._variables.get("SSL_CERT_FILE", ""),
            client_certificate=self._variables.get("SSL_CLIENT_CERT", ""),
            netrc=True,
        )


def local_path(place: str) -> Path | None:
    """Return the file or folder that a place names, or None if it is on a server."""
    if place.startswith("file:"):
        return Path(urllib.request.url2pathname(urlsplit(place).path))
    return None if "://" in place else Path(place)


def _address(place: str) -> str:
    """Return a form in which two spellings of one place are equal."""
    return str(local_path(place) or re.sub(r"(?<=://)[^/]*@", "", place).rstrip("/"))


def _places(options: Sequence[str], ctx: WorkContext) -> list[tuple[str, str]]:
    """Ask uv for its indexes and links, each with its flag. They go to a file and not the log."""
    with scratch_folder() as scratch:
        wanted, output = scratch / "nothing.in", scratch / "places.txt"
        wanted.touch()
        args: list[str | Path] = ["pip", "compile", wanted, "-o", output, "--no-header", "--quiet"]
        args += ["--python", sys.executable, "--emit-index-url", "--emit-find-links", *options]
        # When it is offline, uv lists a page of links without fetching it.
        installer.uv(args, ctx=ctx, env={"UV_OFFLINE": "1"})
        return re.findall(r"(?m)^(--[\w-]+) (.+)$", output.read_text("utf-8"))


def _uv_settings() -> Mapping[str, Any]:
    """Return the settings from uv's files, as `uv pip` sees them."""
    with for_uv() as variables:
        file = variables.get("UV_CONFIG_FILE")
        settings = tomli.loads(Path(file).read_text("utf-8")) if file else {}
    return {**settings, **settings.get("pip", {})}


def _unreachable(place: str, why: str) -> IndexUnreachable:
    return IndexUnreachable(
        redact(f"The package index at {urlsplit(place).hostname} {why}."),
        "Check the network, and the index, login, proxy and certificates that pip or uv is set to.",
    )
