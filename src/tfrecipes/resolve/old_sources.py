"""Building an old source package with the build tools of its time, after current ones failed.

The wheel is kept in the tool's own cache. uv's cache would not do: it drops a build whenever the
index's server sends no caching headers, as many mirrors do. Nor would a retry with build
constraints: uv refuses the malformed requirements in what such tools build, as with gym 0.21.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from email import message_from_string
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tfrecipes.envs import installer
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.envs.uvconfig import for_uv, private_config
from tfrecipes.model import version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.resolve.index import Index, IndexUnreachable, Published
from tfrecipes.system.home import cache
from tfrecipes.system.process import Completed
from tfrecipes.system.storage import write_atomically
from tfrecipes.system.work_context import WorkContext

NO_BUILD = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
NO_NETWORK = re.compile(r"error sending request|Request failed after|network was disabled")
_TOOLS = ("setuptools", "wheel", "cython", "numpy", "setuptools-scm", "pip")
#: The oldest version of a tool that is used, from each Python on. Older setuptools has no PEP 517
#: backend or fails to import there, and older wheel and Cython do not know that Python.
_OLDEST = {
    "setuptools": {(3, 0): "44.1.1", (3, 12): "66.1.0"},
    "wheel": {(3, 0): "0.37.1"},
    "cython": {(3, 0): "0.29.37", (3, 13): "3.0.11"},
    "setuptools-scm": {(3, 0): "3.5.0"},
}
#: The versions that broke most old packages, for an index that gives no dates. setuptools 58
#: dropped use_2to3, wheel 0.39 refuses malformed requirements, and Cython 3 changed the language.
_BREAKING = {"setuptools": "58", "wheel": "0.38", "cython": "3", "numpy": "2"}
#: Before build isolation, a setup.py could count on these being installed.
_UNDECLARED = re.compile(r"No module named '(numpy|Cython|pip|setuptools_scm)['.]")
#: The day of setuptools 58.
_WITHOUT_2TO3 = date(2021, 9, 4)
_NOTE = "note.txt"
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_VALID_EXTRA = re.compile(r"[^\W_]([\w.-]*[^\W_])?")


def failed_build(output: str) -> tuple[str, str] | None:
    """Return the name and version of the package from an index that uv says it could not build."""
    said = " ".join(output.split())
    found = NO_BUILD.search(said)
    if found is None or NO_NETWORK.search(said):
        return None
    pin = re.fullmatch(r"([\w.-]+)==([\w.!+]+)", found[1])
    if pin is None:  # It is a folder or a URL.
        return None
    return canonicalize_name(pin[1]), pin[2]


@dataclass(frozen=True)
class _Archive:
    name: str
    content: bytes
    sha256: str


@dataclass(frozen=True)
class Built:
    """A wheel that older tools have built."""

    wheel: Path
    #: The SHA-256 of the source archive.
    source_hash: str
    #: The sentence for the user.
    note: str


@dataclass(frozen=True)
class OldSources:
    """Builds one package at a time, so that its old tools reach no other package's build."""

    interpreter: Path
    #: The interpreter's version and platform.
    target: Target
    #: The flags of the uv command that failed.
    flags: Sequence[str]
    ctx: WorkContext

    def cached(self, hashes: Collection[str]) -> Built | None:
        """Return an earlier build of the source archive that has one of these hashes."""
        for digest in hashes:
            note = self._folder(digest) / _NOTE
            if note.is_file() and (wheel := next(note.parent.glob("*.whl"), None)):
                return Built(wheel, digest, note.read_text("utf-8", "replace"))
        return None

    def build(
        self, name: str, version: str, output: str, *, hashes: Collection[str] | None = None
    ) -> Built | None:
        """Build a package whose build has failed with `output`. Return None if it fails again.

        Given a lock's `hashes`, only an archive that has one of them is built, and always anew.
        """
        index = Index(self.flags, self.ctx)
        try:
            index.prefetch((name, *_TOOLS))
            release = index.release(name, version)
            if release is None:
                return None
            archive = _download_source(index, release, hashes)
        except IndexUnreachable:
            return None
        if archive is None:
            return None
        if hashes is None:
            earlier = self.cached([archive.sha256])
            if earlier and zipfile.is_zipfile(earlier.wheel):
                return earlier

        self.ctx.reporter.status(f"Building {name} {version} with older build tools")
        with scratch_folder() as scratch:
            source = scratch / archive.name
            source.write_bytes(archive.content)
            how = self._build_wheel(index, source, release.day, output)
            if how is None:
                return None
            wheel = next(scratch.glob("wheel/*.whl"))
            _correct_requirements(wheel)
            folder = self._folder(archive.sha256)
            write_atomically(folder / wheel.name, wheel.read_bytes())
            # The note comes last, because `cached` takes it to mean that the wheel is there.
            write_atomically(folder / _NOTE, f"{name} {version} was built {how}.")
        return self.cached([archive.sha256])

    def _folder(self, digest: str) -> Path:
        return cache("old-sources") / f"{digest}-{self.target.python}-{self.target.arch}"

    def _build_wheel(self, index: Index, source: Path, day: date | None, output: str) -> str | None:
        """Build into the folder `wheel` beside the source. Return how, or None if it failed."""
        if "use_2to3" in output and day and day >= _WITHOUT_2TO3:
            day = None  # Its author still had an older setuptools.
        tools = {}
        for tool in _TOOLS:
            if release := self._tool_at_date(index, tool, day):
                tools[tool] = release
        setuptools = tools.get("setuptools")
        if setuptools is None:
            return None

        # The tools that its setup.py imports without declaring them.
        supplied = _undeclared(output) & tools.keys()
        exact = True
        while True:
            limits = [f"{tool}<={release.version}" for tool, release in tools.items()]
            if exact:
                limits.append(f"setuptools=={setuptools.version}")
            done = self._attempt(index, source, limits, sorted(supplied))
            if done.ok:
                return _describe(setuptools, exact, day, supplied)
            missing = (_undeclared(done.tail) & tools.keys()) - supplied
            if missing:
                supplied |= missing
            elif exact and "No solution found" in done.tail:  # It may limit setuptools itself.
                exact = False
            else:
                return None

    def _tool_at_date(self, index: Index, tool: str, day: date | None) -> Published | None:
        """Return the tool's newest version on that day, or else the oldest that works here."""
        oldest = Version("0")
        for python, version in _OLDEST.get(tool, {}).items():
            if version_tuple(self.target.python) >= python:
                oldest = Version(version)
        usable = []
        for release in index.versions(tool):
            if release.version < oldest or release.yanked or release.version.is_prerelease:
                continue
            if release.has_wheel(self.target):
                usable.append(release)
        if not usable:
            return None

        if day and any(release.day for release in usable):
            old_enough = [release for release in usable if release.day and release.day <= day]
        elif tool in _BREAKING:
            breaking = Version(_BREAKING[tool])
            old_enough = [release for release in usable if release.version < breaking]
        else:
            old_enough = usable
        return old_enough[-1] if old_enough else usable[0]

    def _attempt(
        self, index: Index, source: Path, limits: Sequence[str], supplied: Sequence[str]
    ) -> Completed:
        flags, variables = index.access.for_build
        constraints = source.with_name("build.txt")
        tools = source.with_name("tools")
        constraints.write_text("\n".join(limits), encoding="utf-8")
        shared: list[str | Path] = ["--python", self.interpreter, *flags]
        if supplied:
            args: list[str | Path] = ["pip", "install", *supplied, "--only-binary=:all:", *shared]
            args += ["-c", constraints, "--target", tools]
            done = installer.uv(args, ctx=self.ctx, check=False, env=variables)
            if not done.ok:
                return done
            variables["PYTHONPATH"] = str(tools)
        args = ["build", "--wheel", source, "-b", constraints, "-o", source.with_name("wheel")]
        return installer.uv([*args, *shared], ctx=self.ctx, check=False, env=variables)


def _undeclared(output: str) -> set[str]:
    return {canonicalize_name(module) for module in _UNDECLARED.findall(output)}


def _download_source(
    index: Index, release: Published, hashes: Collection[str] | None
) -> _Archive | None:
    """Return the release's first source archive, or the first that has one of the `hashes`."""
    for file in release.files:
        if file.is_wheel:
            continue
        content = index.download(file)
        if not content:
            continue
        digest = hashlib.sha256(content).hexdigest()
        if hashes is None or digest in hashes:
            return _Archive(file.name, content, digest)
    return None


def _describe(setuptools: Published, exact: bool, day: date | None, supplied: set[str]) -> str:
    """Say how and why a package was built, in words that follow "was built"."""
    how = f"with setuptools {setuptools.version}"
    if not exact:
        how += " or older"
    if day and setuptools.day and setuptools.day > day:
        how += ", the nearest to its time that works here"
    elif day:
        how += ", of its time"
    if supplied:
        return f"{how}: its build needs {' and '.join(sorted(supplied))} but does not say so"
    return f"{how}: it fails with a current one"


def _correct_requirements(wheel: Path) -> None:
    """Rewrite the malformed requirements that old tools let through, such as `opencv>=3.`."""
    path, text = _metadata(wheel)
    headers, gap, description = text.partition("\n\n")
    corrected = re.sub(
        r"(?m)^(Requires-Dist: )(.+)", lambda match: match[1] + _valid(match[2]), headers
    )
    if corrected == headers:
        return
    metadata = (corrected + gap + description).encode(errors="surrogateescape")

    # RECORD lists each file's hash and size, so its row must follow.
    record_path = path.removesuffix("METADATA") + "RECORD"
    digest = base64.urlsafe_b64encode(hashlib.sha256(metadata).digest()).decode().rstrip("=")
    row = f"{path},sha256={digest},{len(metadata)}".encode()
    with zipfile.ZipFile(wheel) as archive:
        members = [(info, archive.read(info)) for info in archive.infolist()]
    with zipfile.ZipFile(wheel, "w") as archive:
        for info, content in members:
            if info.filename == path:
                content = metadata
            elif info.filename == record_path:
                content = re.sub(rb"(?m)^%b,[^\r\n]*" % re.escape(path.encode()), row, content)
            archive.writestr(info, content)


def _valid(requirement: str) -> str:
    """Return the requirement as it was meant, or without its versions if that is not clear."""
    wanted, semicolon, marker = requirement.partition(";")
    meant = re.sub(r"([<>]=?\s*[\d.]*\d)\.?\*", r"\1", wanted)  # `>=3.*`
    meant = re.sub(r"(?<=\d)\.(?=\s*([,)]|$))", "", meant)  # `>=3.`
    bare = re.split(r"[(<>=!~]", wanted)[0]
    for candidate in (wanted, meant, bare):
        try:
            Requirement(candidate + semicolon + marker)
        except InvalidRequirement:
            continue
        return candidate + semicolon + marker
    return requirement


@contextmanager
def known_to_uv(wheels: Sequence[Path]) -> Iterator[dict[str, str | None]]:
    """Yield variables with which uv takes these packages' requirements and builds none of them."""
    if not wheels:
        yield {}
        return
    text = f"dependency-metadata = [{', '.join(map(_table, wheels))}]\n"
    with for_uv() as usual:
        if settings := usual.get("UV_CONFIG_FILE"):
            text += Path(settings).read_text("utf-8")
    with private_config(text) as file:
        yield {"UV_CONFIG_FILE": file, "UV_NO_CONFIG": None}


def _table(wheel: Path) -> str:
    """Return the wheel's entry for uv's `dependency-metadata`, as an inline TOML table."""
    headers = message_from_string(_metadata(wheel)[1])
    extras = headers.get_all("Provides-Extra", [])
    table = {
        "name": headers["Name"],
        "version": headers["Version"],
        "requires-dist": headers.get_all("Requires-Dist", []),
        "provides-extra": [extra for extra in extras if _VALID_EXTRA.fullmatch(extra)],
    }
    return "{" + ", ".join(f"{key} = {json.dumps(value)}" for key, value in table.items()) + "}"


def _metadata(wheel: Path) -> tuple[str, str]:
    """Return the path of METADATA in the wheel, and its text."""
    with zipfile.ZipFile(wheel) as archive:
        path = next(filter(_METADATA.fullmatch, archive.namelist()))
        return path, archive.read(path).decode(errors="surrogateescape").replace("\r\n", "\n")
