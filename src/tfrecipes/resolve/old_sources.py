"""Building an old source package with the build tools of its time, after current ones failed.

The wheel is kept in the tool's own cache. uv's cache would not do: it drops a build whenever the
index's server sends no caching headers, as many mirrors do.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from zipfile import is_zipfile

from packaging.utils import canonicalize_name
from packaging.version import Version

from tfrecipes.envs import installer
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.model import version_tuple
from tfrecipes.model.targets import Target
from tfrecipes.resolve.index import Index, IndexUnreachable
from tfrecipes.resolve.old_metadata import correct_requirements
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
_WITHOUT_2TO3 = date(2021, 9, 4)
_NOTE = "note.txt"


def failed_build(output: str) -> tuple[str, str] | None:
    """Return the name and version of the package from an index that uv says it could not build."""
    said = " ".join(output.split())
    found = NO_BUILD.search(said)
    pin = re.fullmatch(r"([\w.-]+)==([\w.!+]+)", found[1]) if found else None
    return (canonicalize_name(pin[1]), pin[2]) if pin and not NO_NETWORK.search(said) else None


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
            release = next((x for x in index.versions(name) if x.version == Version(version)), None)
            if release is None:
                return None
            for file in release.files:
                data = None if file.is_wheel else index.download(file)
                digest = hashlib.sha256(data or b"").hexdigest()
                if data and (hashes is None or digest in hashes):
                    break
            else:
                return None
        except IndexUnreachable:
            return None
        if hashes is None and (built := self.cached([digest])) and is_zipfile(built.wheel):
            return built
        self.ctx.reporter.status(f"Building {name} {version} with older build tools")
        with scratch_folder() as scratch:
            source = scratch / file.name
            source.write_bytes(data)
            if not (how := self._build_wheel(index, source, release.day, output)):
                return None
            wheel = next(scratch.glob("wheel/*.whl"))
            correct_requirements(wheel)
            write_atomically(self._folder(digest) / wheel.name, wheel.read_bytes())
            write_atomically(self._folder(digest) / _NOTE, f"{name} {version} was built {how}.")
        return self.cached([digest])

    def _folder(self, digest: str) -> Path:
        return cache("old-sources") / f"{digest}-{self.target.python}-{self.target.arch}"

    def _build_wheel(self, index: Index, source: Path, day: date | None, output: str) -> str:
        """Build into the folder `wheel` beside the source. Return how, or nothing if it failed."""
        if "use_2to3" in output and day and day >= _WITHOUT_2TO3:
            day = None  # Its author still had an older setuptools.
        tools = {tool: found for tool in _TOOLS if (found := self._version(index, tool, day))}
        if "setuptools" not in tools:
            return ""
        supplied, exact = _undeclared(output) & tools.keys(), True
        while True:
            limits = [f"{tool}<={found}" for tool, found in tools.items()]
            if exact:
                limits.append(f"setuptools=={tools['setuptools']}")
            done = self._attempt(index, source, limits, sorted(supplied))
            if done.ok:
                break
            if missing := (_undeclared(done.tail) & tools.keys()) - supplied:
                supplied |= missing
            elif exact and "No solution found" in done.tail:  # It may limit setuptools itself.
                exact = False
            else:
                return ""
        how = f"with setuptools {tools['setuptools']}{'' if exact else ' or older'}"
        if day:
            chosen = next(
                x for x in index.versions("setuptools") if x.version == tools["setuptools"]
            )
            is_later = chosen.day and chosen.day > day
            how += ", the nearest to its time that works here" if is_later else ", of its time"
        if supplied:
            return f"{how}: its build needs {' and '.join(sorted(supplied))} but does not say so"
        return f"{how}: it fails with a current one"

    def _version(self, index: Index, tool: str, day: date | None) -> Version | None:
        """Return the tool's newest version on that day, or else the oldest that works here."""
        python = version_tuple(self.target.python)
        floors = [floor for since, floor in _OLDEST.get(tool, {}).items() if python >= since]
        usable = [
            x
            for x in index.versions(tool)
            if x.version >= Version(floors[-1] if floors else "0")
            and not (x.yanked or x.version.is_prerelease)
            and x.has_wheel(self.target)
        ]
        if day and any(x.day for x in usable):
            then = [x for x in usable if x.day and x.day <= day]
        else:
            limit = _BREAKING.get(tool)
            then = [x for x in usable if not limit or x.version < Version(limit)]
        return (then or usable[:1])[-1].version if usable else None

    def _attempt(
        self, index: Index, source: Path, limits: Sequence[str], supplied: Sequence[str]
    ) -> Completed:
        flags, variables = index.access.for_build
        constraints, tools = source.with_name("build.txt"), source.with_name("tools")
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
