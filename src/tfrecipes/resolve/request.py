"""Resolving a user's requirements beside a lock's bounds, and naming the pins that cannot work."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

from packaging.specifiers import SpecifierSet

from tfrecipes.model import BadInput, Lock, Problem, Requirement, Requirements
from tfrecipes.model.requirements import entries, project_name
from tfrecipes.resolve.resolver import BUILD_FAILED, NoSolution, Resolver
from tfrecipes.resolve.ties import tie_of
from tfrecipes.system.text import redact
from tfrecipes.tables import releases

#: Building one of these takes a compiler and many minutes, so only their wheels count.
COMPILED = [
    "numpy",
    "scipy",
    "pandas",
    "h5py",
    "grpcio",
    "scikit-learn",
    "matplotlib",
    "pillow",
    "ml-dtypes",
    "optree",
    "libclang",
    "opencv-python",
    "opencv-python-headless",
    "opencv-contrib-python",
    "scikit-image",
    "pyarrow",
    "llvmlite",
]
#: The limit on retries. Each one relaxes the pins that uv's last explanation names.
_ROUNDS = 12


@dataclass(frozen=True)
class LockRequest:
    """A lock's bounds, and the user's packages, of which there may be none."""

    lock: Lock
    wanted: tuple[str, ...]
    user: Requirements
    #: The versions to keep unless a requirement rules them out.
    prefer: tuple[str, ...] = ()

    @property
    def may_change(self) -> bool:
        """Return whether the result can change over time, as with folders, files and URLs."""
        return "--find-links" in self.user.options or any("://" in x.text for x in self.user.items)

    def resolve(self, resolver: Resolver) -> str:
        """Return the hashed pins, or raise `BadInput` for the user's lines that cannot work."""
        resolver = self._prepared(resolver)
        try:
            pins = self._attempt(resolver)
        except NoSolution as error:
            problems = self._blame(resolver, str(error))
            if self.user.items:
                repair = "`tfrecipes setup --project DIR` moves such pins for you, and says which."
                problems[-1] = Problem(problems[-1].cause, f"{problems[-1].fix} {repair}")
            raise BadInput.of(problems) from error
        nightly = [name for name in _versions(pins) if name.startswith("tf-nightly")]
        if nightly:
            raise BadInput(
                f"{self.user.path} brings in {nightly[0]}, which would overwrite TensorFlow.",
                "Name a release in its place, such as tensorflow==2.20.0.",
            )
        return pins

    def versions(self, resolver: Resolver) -> dict[str, str]:
        """Return the version of each package, or raise `NoSolution`. This makes no lock."""
        return _versions(self._attempt(self._prepared(resolver), hashes=False))

    def _prepared(self, resolver: Resolver) -> Resolver:
        # A line's own path or URL outweighs whatever else was said about its name.
        placed = {x.name for x in (*self.user.items, *self.user.constraints) if x.is_direct}
        ties = tuple(tie for tie in self.user.ties if tie.name not in placed)
        return replace(resolver, flags=self._flags(), ties=ties)

    def _flags(self) -> tuple[str, ...]:
        if not self.user.items:
            built = (f"--no-binary={name}" for name in self.lock.from_source)
            return ("--only-binary=:all:", *built, *self.user.options)
        allowed = {*self.lock.from_source, *re.split("[ ,]", " ".join(self.user.options))}
        wheels = (f"--only-binary={name}" for name in COMPILED if name not in allowed)
        return (*wheels, *self.user.options)

    @property
    def _tensorflow(self) -> tuple[str, str]:
        """Return the package and the version that the bounds pin, if they pin one."""
        pins = _versions("\n".join(self.wanted)).items()
        return next((pin for pin in pins if pin[0] in releases.DISTRIBUTIONS), ("", ""))

    def _theirs(self, lines: Iterable[Requirement]) -> list[Requirement]:
        """Return the user's lines, except those that chose the TensorFlow release."""
        chosen = releases.DISTRIBUTIONS if self._tensorflow[0] else ()
        return [line for line in lines if line.name not in chosen]

    def _attempt(
        self,
        resolver: Resolver,
        freed: Collection[Requirement] = (),
        dropped: Collection[Requirement] = (),
        *,
        hashes: bool = True,
    ) -> str:
        """Resolve with the `freed` lines as preferences only, and without the `dropped` lines."""
        package, version = self._tensorflow
        items = self._theirs(self.user.items)
        items = [x for x in items if x not in dropped]
        theirs = [x.name if x in freed and not x.is_direct else x.text for x in items]
        limits = [x.text for x in self._theirs(self.user.constraints) if x not in freed]
        limits += [f"{name}=={version}" for name in releases.DISTRIBUTIONS if version]
        exact = {x.name: x.name + x.specifier for x in freed if x.version}
        prefer = [*exact.values(), *(x for x in self.prefer if project_name(x) not in exact)]
        resolve = partial(resolver.resolve, constraints=limits, prefer=prefer, hashes=hashes)
        pins = resolve([*self.wanted, *theirs])
        # A package such as tf-keras asks for `tensorflow` by name, which has the same files.
        other = [name for name in _versions(pins) if name in releases.DISTRIBUTIONS]
        if package and other != [package]:
            ours = [line for line in self.wanted if project_name(line) != package]
            pins = resolve([*ours, *theirs])
        return pins

    def _blame(self, resolver: Resolver, explanation: str) -> list[Problem]:
        """Find the lines at fault, by relaxing or dropping those uv names until all resolves."""
        lines = self._theirs((*self.user.items, *self.user.constraints))
        why: dict[Requirement, str] = {}
        dropped: list[Requirement] = []
        for _ in range(_ROUNDS):
            named = [x for x in lines if x not in dropped and mentions(explanation, x.name)]
            fresh = [x for x in named if x not in why and x.specifier]
            if not named:
                break
            # An explanation starts from the package that is at fault.
            hopeless = [] if fresh else [min(named, key=lambda x: explanation.index(x.name))]
            why.update(dict.fromkeys((*fresh, *hopeless), explanation))
            dropped += hopeless
            try:
                versions = _versions(self._attempt(resolver, why, dropped))
            except NoSolution as error:
                explanation = str(error)
                continue
            broken = [x for x in lines if x in dropped or (x in why and not _is_met(x, versions))]
            return [self._problem(line, why[line], versions) for line in broken or why]
        cause = f"{self._subject} cannot be installed on {self.lock.platform}"
        if self.user.items:
            cause += f" with {self.user.path}"
        fix = "Change what this names, or try another --tf or --python."
        return [
            *(self._problem(x, why[x], {}) for x in dropped),
            Problem(f"{cause}: {explanation}", fix),
        ]

    @property
    def _subject(self) -> str:
        version = self._tensorflow[1]
        name = f"TensorFlow {version}" if version else self.lock.label
        return f"{name} on Python {self.lock.python}"

    def _problem(self, line: Requirement, explanation: str, versions: dict[str, str]) -> Problem:
        broken = (bound for bound in self.lock.bounds if line.clashes_with(bound))
        reasons = [f"{bound.reason} It needs {bound.text}." for bound in broken]
        cause = f"{redact(line.text)} ({line.origin}) cannot work with {self._subject}."
        if BUILD_FAILED in explanation:
            fix = "Pin a version that has a wheel, install what the build needs, or drop the line"
            if line.name in versions and line.specifier:
                fix = f"Change it to {line.name}=={versions[line.name]}, or repair the build"
        elif line.is_direct:
            fix = "Change what that project requires, or drop the line"
        elif line.name not in versions and (tie := tie_of(line.name, self.user.ties)):
            fix = f"Check that it is where {tie.origin} says, or drop the line"
        elif line.name in versions:
            fix = f"Change it to {line.name}=={versions[line.name]}, or drop its version"
        else:
            fix = "Check its spelling, or drop the line"
        return Problem(
            f"{cause} {' '.join(reasons) or explanation}",
            f"{fix}; or try another --tf or --python.",
        )


def _versions(pins: str) -> dict[str, str]:
    return {entry.name: entry.version for entry in entries(pins) if entry.version}


def mentions(explanation: str, name: str) -> bool:
    """Look for `name` in the first line only, as a failed build's output names sound packages."""
    first = explanation.partition("\n")[0]
    return bool(name and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", first))


def _is_met(line: Requirement, versions: dict[str, str]) -> bool:
    version = versions.get(line.name)
    return version is None or SpecifierSet(line.specifier).contains(version, prereleases=True)
