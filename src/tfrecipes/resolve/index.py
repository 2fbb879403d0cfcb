"""What the package index has: each project's versions, their upload days and their files."""

from __future__ import annotations

import html
import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from urllib.parse import quote, unquote, urljoin

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tfrecipes.model import version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.resolve.index_access import Access, Page, local_path
from tfrecipes.resolve.index_access import IndexUnreachable as IndexUnreachable
from tfrecipes.system.work_context import QUIET, WorkContext

_THREADS = 12
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
# html.parser would take seconds for the ten thousand links of a project such as grpcio.
_LINK = re.compile(r"""<a\s((?:[^>"']|"[^"]*"|'[^']*')*)>""", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""([\w-]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*)))?""")


@dataclass(frozen=True)
class File:
    """A wheel or a source archive."""

    name: str
    requires_python: str = ""
    yanked: bool = False
    #: The place that lists it, the URL of that list, and the link there. They may hold a login.
    origin: tuple[str, str, str] = field(default=("", "", ""), compare=False, repr=False)

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")


@dataclass(frozen=True)
class Published:
    """One version of a project. Its yanked files count, because an exact pin still gets them."""

    version: Version
    #: The day of the version's first upload, or None where the index gives no dates.
    day: date | None
    files: tuple[File, ...]

    def has_wheel(self, target: Target) -> bool:
        """Return whether a wheel's tags and Requires-Python fit that Python and platform."""
        return any(
            _fits("-".join(file.name[:-4].split("-")[-3:]), target)
            and _allows(file.requires_python, target.python)
            for file in self.files
            if file.is_wheel
        )

    def has_source(self, python: str) -> bool:
        """Return whether there is a source archive whose Requires-Python allows that Python."""
        return any(not x.is_wheel and _allows(x.requires_python, python) for x in self.files)

    @property
    def yanked(self) -> bool:
        return all(file.yanked for file in self.files)

    @property
    def is_compiled(self) -> bool:
        """Return whether it has wheels for particular platforms."""
        return any(file.is_wheel and not file.name.endswith("-any.whl") for file in self.files)


#: A file, and the text that starts with its upload day, which is empty if the index gives none.
_Listed = tuple[File, str]


class Index:
    """All the places that uv would search, given `options` as in `Requirements.options`."""

    def __init__(self, options: Sequence[str] = (), ctx: WorkContext = QUIET) -> None:
        self._options, self._ctx = tuple(options), ctx
        self._known: dict[str, tuple[Published, ...]] = {}
        self._opening = threading.Lock()
        self._opened: tuple[Access, list[_Listed]] | None = None

    def versions(self, name: str) -> tuple[Published, ...]:
        """Return a project's versions, lowest first, or nothing if no index has it."""
        name = canonicalize_name(name)
        if name not in self._known:
            self._known[name] = _published(name, self._files(name)) if _NAME.fullmatch(name) else ()
        return self._known[name]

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
        place, page, link = file.origin
        return self.access.download(place, urljoin(page, link))

    @property
    def access(self) -> Access:
        return self._open()[0]

    def _open(self) -> tuple[Access, list[_Listed]]:
        """Return the way to the indexes, and the files of all find-links places."""
        with self._opening:
            if self._opened is None:
                access = Access(self._options, self._ctx)
                self._opened = access, [x for place in access.links for x in _linked(access, place)]
            return self._opened

    def _files(self, name: str) -> list[_Listed]:
        access, linked = self._open()
        files: list[_Listed] = []
        for index in access.indexes:
            files += _listed(access.read(index, name))
            if files and not access.merges:
                break
        return [*files, *linked]


def _linked(access: Access, place: str) -> list[_Listed]:
    folder = local_path(place)
    if folder and folder.is_dir():
        url = f"{folder.absolute().as_uri()}/"
        return [(File(name, origin=(place, url, quote(name))), "") for name in os.listdir(folder)]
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


def _from_json(page: Page, entry: dict[str, object]) -> _Listed:
    origin = (page.place, page.url, str(entry["url"]))
    python = str(entry.get("requires-python") or "")
    file = File(str(entry["filename"]), python, bool(entry.get("yanked")), origin)
    return file, str(entry.get("upload-time") or "")


def _from_link(page: Page, attributes: str) -> _Listed:
    found = {key.lower(): a or b or c for key, a, b, c in _ATTRIBUTE.findall(attributes)}
    link = html.unescape(found.get("href", "")).partition("#")[0]
    name = unquote(link.partition("?")[0].rpartition("/")[2])
    python = html.unescape(found.get("data-requires-python", ""))
    file = File(name, python, "data-yanked" in found, (page.place, page.url, link))
    return file, found.get("data-upload-time", "")


def _published(name: str, listed: Iterable[_Listed]) -> tuple[Published, ...]:
    """Group a project's files by version, leaving out eggs, installers and other projects."""
    start = name.replace("-", "[-_.]+")
    pattern = re.compile(rf"(?i){start}-(?:([^-]+)(?:-[^-]+){{3,4}}\.whl|(.+)\.(?:tar\.gz|zip))")
    groups: dict[Version, list[_Listed]] = defaultdict(list)
    for file, uploaded in listed:
        match = pattern.fullmatch(file.name)
        if match and (version := _version(match[1] or match[2])):
            groups[version].append((file, uploaded))
    return tuple(
        Published(
            version,
            min(filter(None, (_day(uploaded) for _, uploaded in group)), default=None),
            tuple(dict.fromkeys(file for file, _ in group)),
        )
        for version, group in sorted(groups.items())
    )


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
