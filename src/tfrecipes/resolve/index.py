"""The client of the package index: each project's versions, their upload days and their files.

`Index` answers the questions. `Access` finds out where uv looks for packages, and reads a page
there with the user's login and proxy.
"""

from __future__ import annotations

import hashlib
import html
import json
import os
import re
import sys
import threading
import urllib.request
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

import tomli
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.envs.uvconfig import for_uv
from tfrecipes.fetch.network import Failed, Patience, Route
from tfrecipes.model import StepFailed, version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.system import surroundings
from tfrecipes.system.credentials import redact
from tfrecipes.system.work_context import QUIET, WorkContext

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
_THREADS = 12
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
# html.parser would take seconds for the ten thousand links of a project such as grpcio.
_LINK = re.compile(r"""<a\s((?:[^>"']|"[^"]*"|'[^']*')*)>""", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""([\w-]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*)))?""")


class IndexUnreachable(StepFailed):
    """An index gave no usable answer, so nothing is known about what it has."""


class Origin(NamedTuple):
    """Where a file is listed. Each part may hold a login."""

    #: The index, the page of links or the folder.
    place: str = ""
    #: The URL of the list, to which `link` is relative.
    page: str = ""
    link: str = ""


@dataclass(frozen=True)
class File:
    """A wheel or a source archive."""

    name: str
    requires_python: str = ""
    yanked: bool = False
    origin: Origin = field(default=Origin(), compare=False, repr=False)
    #: Empty if the index gives none.
    sha256: str = field(default="", compare=False, repr=False)
    #: In bytes; 0 if the index gives none.
    size: int = field(default=0, compare=False, repr=False)

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")

    def is_wheel_for(self, target: Target) -> bool:
        """Return whether it is a wheel whose tags and Requires-Python fit the target."""
        if not self.is_wheel:
            return False
        tag = "-".join(self.name.removesuffix(".whl").split("-")[-3:])
        return _fits(tag, target) and _allows(self.requires_python, target.python)

    def is_source_for(self, python: str) -> bool:
        """Return whether it is a source archive whose Requires-Python allows that Python."""
        return not self.is_wheel and _allows(self.requires_python, python)


@dataclass(frozen=True)
class Published:
    """One version of a project. Its yanked files count, because an exact pin still gets them."""

    version: Version
    #: The day of the version's first upload, or None where the index gives no dates.
    day: date | None
    files: tuple[File, ...]

    def has_wheel(self, target: Target) -> bool:
        return any(file.is_wheel_for(target) for file in self.files)

    def has_source(self, python: str) -> bool:
        return any(file.is_source_for(python) for file in self.files)

    def megabytes(self, target: Target) -> float:
        """Return the size of the file that the target would get, or 0 if the index gives none."""
        wheels = [file for file in self.files if file.is_wheel_for(target)]
        files = wheels or [file for file in self.files if not file.is_wheel]
        return max((file.size for file in files), default=0) / 1e6

    @property
    def yanked(self) -> bool:
        return all(file.yanked for file in self.files)

    @property
    def is_compiled(self) -> bool:
        """Return whether it has wheels for particular platforms."""
        return any(file.is_wheel and not file.name.endswith("-any.whl") for file in self.files)


class _Listed(NamedTuple):
    file: File
    #: It starts with the day. Empty if the index gives none.
    upload_time: str = ""


class Index:
    """All the places that uv would search, given `options` as in `Requirements.options`."""

    def __init__(
        self, options: Sequence[str] = (), ctx: WorkContext = QUIET, *, servers_only: bool = False
    ) -> None:
        self._options = tuple(options)
        self._ctx = ctx
        #: Whether to leave out this machine's folders, whose files nobody else can get.
        self._servers_only = servers_only
        self._known: dict[str, tuple[Published, ...]] = {}
        self._opening = threading.Lock()
        self._access: Access | None = None
        #: The files of all find-links places, which are read along with `_access`.
        self._linked: list[_Listed] = []

    def versions(self, name: str) -> tuple[Published, ...]:
        """Return a project's versions, lowest first, or nothing if no index has it."""
        name = canonicalize_name(name)
        if not _NAME.fullmatch(name):
            return ()
        if name not in self._known:
            self._known[name] = _published(name, self._files(name))
        return self._known[name]

    def release(self, name: str, version: str) -> Published | None:
        """Return one version of a project, or None if no index has it."""
        wanted = Version(version)
        for published in self.versions(name):
            if published.version == wanted:
                return published
        return None

    def prefetch(self, names: Iterable[str]) -> None:
        """Read several projects at once. The first failure cancels the others."""
        missing = sorted({canonicalize_name(name) for name in names} - self._known.keys())
        if not missing:
            return
        self._ctx.reporter.status("Reading the package index")
        cancelled = self.access.client.cancelled
        with ThreadPoolExecutor(_THREADS) as pool:
            try:
                list(pool.map(self.versions, missing))
            finally:
                # Otherwise Ctrl-C would wait for every thread's pauses and retries.
                cancelled.set()
                pool.shutdown(cancel_futures=True)
                cancelled.clear()

    def download(self, file: File) -> bytes | None:
        """Return the content of a file, or None if the index lists it but does not have it."""
        return self.access.download(file.origin.place, urljoin(file.origin.page, file.origin.link))

    def sha256(self, file: File) -> str | None:
        """Return a file's hash, downloading it if the index gives none. None if it is missing."""
        if file.sha256:
            return file.sha256
        self._ctx.reporter.status(f"Hashing {file.name}")
        content = self.download(file)
        return None if content is None else hashlib.sha256(content).hexdigest()

    @property
    def access(self) -> Access:
        """The way to the indexes. It is made on first use, because that takes a run of uv."""
        with self._opening:
            if self._access is None:
                access = Access(self._options, self._ctx)
                linked = []
                for place in self._searched(access.links):
                    linked += _linked(access, place)
                self._linked = linked
                self._access = access
            return self._access

    def _searched(self, places: list[str]) -> list[str]:
        if self._servers_only:
            return [place for place in places if local_path(place) is None]
        return places

    def _files(self, name: str) -> list[_Listed]:
        access = self.access
        files: list[_Listed] = []
        for index in self._searched(access.indexes):
            files += _listed(access.read(index, name))
            if files and not access.merges:
                break
        return [*files, *self._linked]


def _linked(access: Access, place: str) -> list[_Listed]:
    folder = local_path(place)
    if folder and folder.is_dir():
        url = f"{folder.absolute().as_uri()}/"
        files = [File(name, origin=Origin(place, url, quote(name))) for name in os.listdir(folder)]
        return [_Listed(file) for file in files]
    return _listed(access.read(place))


def _listed(page: Page | None) -> list[_Listed]:
    if page is None:
        return []
    if not page.is_json:
        return [_from_link(page, attributes) for attributes in _LINK.findall(page.text)]
    try:
        return [_from_json(page, entry) for entry in json.loads(page.text)["files"]]
    except (ValueError, LookupError, TypeError):
        raise IndexUnreachable(
            "The package index answered with something other than a list of files.",
            "Check the index's URL in your pip or uv settings. It usually ends in /simple.",
        ) from None


def _from_json(page: Page, entry: dict[str, Any]) -> _Listed:
    origin = Origin(page.place, page.url, str(entry["url"]))
    hashes = entry.get("hashes")
    size = entry.get("size")
    file = File(
        name=str(entry["filename"]),
        requires_python=str(entry.get("requires-python") or ""),
        yanked=bool(entry.get("yanked")),
        origin=origin,
        sha256=_valid_hash(hashes.get("sha256")) if isinstance(hashes, dict) else "",
        size=size if isinstance(size, int) else 0,
    )
    return _Listed(file, str(entry.get("upload-time") or ""))


def _from_link(page: Page, attributes: str) -> _Listed:
    values = {}
    for key, double_quoted, single_quoted, bare in _ATTRIBUTE.findall(attributes):
        values[key.lower()] = double_quoted or single_quoted or bare
    link, _, fragment = html.unescape(values.get("href", "")).partition("#")
    algorithm, _, digest = fragment.partition("=")
    file = File(
        name=unquote(link.partition("?")[0].rpartition("/")[2]),
        requires_python=html.unescape(values.get("data-requires-python", "")),
        yanked="data-yanked" in values,
        origin=Origin(page.place, page.url, link),
        sha256=_valid_hash(digest) if algorithm == "sha256" else "",
    )
    return _Listed(file, values.get("data-upload-time", ""))


def _valid_hash(value: object) -> str:
    """Return the SHA-256 that an index gives, or nothing if it is not one. It may enter a lock."""
    text = str(value).lower()
    return text if re.fullmatch(r"[0-9a-f]{64}", text) else ""


def _published(name: str, listed: Iterable[_Listed]) -> tuple[Published, ...]:
    """Group a project's files by version, leaving out eggs, installers and other projects."""
    start = name.replace("-", "[-_.]+")
    pattern = re.compile(rf"(?i){start}-(?:([^-]+)(?:-[^-]+){{3,4}}\.whl|(.+)\.(?:tar\.gz|zip))")
    groups: dict[Version, list[_Listed]] = defaultdict(list)
    for each in listed:
        match = pattern.fullmatch(each.file.name)
        if match and (version := _version(match[1] or match[2])):
            groups[version].append(each)

    published = []
    for version in sorted(groups):
        days = []
        files = []
        for each in groups[version]:
            if day := _day(each.upload_time):
                days.append(day)
            files.append(each.file)
        # Where several places list one file, the first counts.
        unique_files = tuple(dict.fromkeys(files))
        published.append(Published(version, min(days, default=None), unique_files))
    return tuple(published)


@cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _day(uploaded: str) -> date | None:
    try:
        return date.fromisoformat(uploaded[:10])
    except ValueError:
        return None


@cache
def _allows(requires_python: str, python: str) -> bool:
    """Return whether the first or the last patch release of that Python is allowed."""
    # Like uv, this reads `>=3.6.*` and a missing comma as they were meant.
    text = re.sub(r"([<>]=?\s*[\d.]+?)\.?\*", r"\1", requires_python)
    try:
        allowed = SpecifierSet(re.sub(r"(?<=[\d*])\s*(?=[<>!~=])", ",", text))
    except InvalidSpecifier:  # Installers ignore one that they cannot read.
        return True
    return any(f"{python}.{patch}" in allowed for patch in (0, 99))


@cache
def _fits(tag: str, target: Target) -> bool:
    try:
        return not tags.parse_tag(tag).isdisjoint(_supported(target))
    except ValueError:
        return False


@cache
def _supported(target: Target) -> frozenset[tags.Tag]:
    python = version_tuple(target.python)[:2]
    platforms = target.pip_platforms
    if target.os == "macos":
        major, minor = (*version_tuple(target.system), 0)[:2]
        platforms = list(tags.mac_platforms((major, minor), target.arch))
    interpreter = f"cp{python[0]}{python[1]}"
    abi = f"{interpreter}m" if python < (3, 8) else interpreter
    compiled = tags.cpython_tags(python, [abi], platforms)
    return frozenset((*compiled, *tags.compatible_tags(python, interpreter, platforms)))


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
        from tfrecipes.fetch.client import Client  # Slow to import.

        self._variables = {**os.environ, **surroundings.uv_variables(pipconfig.pip_settings())}
        self._settings = _uv_settings()
        #: The indexes, in the order of their priority.
        self.indexes: list[str] = []
        #: The folders and pages that list the files of all projects together.
        self.links: list[str] = []
        self._sort_places(_places(options, ctx))

        strategy = self._setting("UV_INDEX_STRATEGY", "index-strategy")
        #: Whether all indexes count. If not, the first that has a project hides the others.
        self.merges = any("unsafe-" in word for word in (strategy, *options))
        self._offline = "--offline" in options or self._setting("UV_OFFLINE", "offline") in _ON
        self._names = self._index_names()
        self._insecure = self._insecure_hosts(options)
        self.client = Client(self._patience(), self._route(), ctx.reporter)

    def _index_tables(self) -> list[dict[str, Any]]:
        """Return the `[[index]]` tables of uv's settings."""
        tables = self._settings.get("index", ())
        return [table for table in tables if isinstance(table, dict) and "url" in table]

    def _sort_places(self, places: Sequence[tuple[str, str]]) -> None:
        """Divide uv's places into indexes and links. uv calls a flat list of files an index too."""
        tables = self._index_tables()
        flat = {_address(table["url"]) for table in tables if table.get("format") == "flat"}
        default = []
        for flag, url in places:
            if flag == "--find-links" or _address(url) in flat:
                self.links.append(url)
            elif flag == "--extra-index-url":
                self.indexes.append(url)
            elif flag == "--index-url":
                default.append(url)
        self.indexes += default  # uv asks the default index last.

    def _index_names(self) -> dict[str, str]:
        """Return each named index's name by its address. The name finds its login's variables."""
        names = {}
        for table in self._index_tables():
            if "name" in table:
                names[_address(table["url"])] = table["name"]
        for variable in ("UV_INDEX", "UV_DEFAULT_INDEX"):
            value = self._variables.get(variable, "")
            for name, url in re.findall(r"(?<!\S)([\w.-]+)=(\S+)", value):
                names[_address(url)] = name
        return names

    def _insecure_hosts(self, options: Sequence[str]) -> set[str]:
        """Return the hosts whose certificates the user has told uv not to check."""
        hosts = self._variables.get("UV_INSECURE_HOST", "").split()
        hosts += self._settings.get("allow-insecure-host", ())
        for flag, value in zip(options, options[1:]):
            if flag == "--allow-insecure-host":
                hosts.append(value)
        return {host.rpartition("://")[2].rstrip("/") for host in hosts}

    @property
    def for_build(self) -> tuple[list[str], dict[str, str | None]]:
        """Return the flags and variables with which `uv build` searches these same places."""
        indexes = [self._with_login(url) for url in self.indexes]
        variables = {
            "UV_INDEX_URL": indexes[-1] if indexes else "",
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
        answer = self._fetch(place, url, _HEADERS)
        if answer is None:
            return None
        body, reply = answer
        media_type = reply.headers.get("Content-Type", "").partition(";")[0]
        is_json = media_type.strip().lower().endswith("json")
        return Page(body.decode("utf-8", "replace"), place, reply.url, is_json)

    def download(self, place: str, url: str) -> bytes | None:
        """Return a file that a place lists, or None if it is not there."""
        if file := local_path(url):
            # A server's page must not make us read this machine's files.
            if local_path(place) and file.is_file():
                return file.read_bytes()
            return None
        # The place's login goes to its own server alone.
        index = urlsplit(self._with_login(place))
        link = urlsplit(url)
        if link.scheme == index.scheme and link.netloc == index.netloc.rpartition("@")[2]:
            url = link._replace(netloc=index.netloc).geturl()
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
        user = self._variables.get(f"UV_INDEX_{name}_USERNAME", "")
        password = self._variables.get(f"UV_INDEX_{name}_PASSWORD", "")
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
        wanted = scratch / "nothing.in"
        output = scratch / "places.txt"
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
