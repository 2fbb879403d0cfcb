"""Resolving a user's requirements beside a lock's bounds, and naming the pins that cannot work."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

from packaging.specifiers import SpecifierSet

from tfrecipes.model import BadInput, Lock, Problem, Requirement, Requirements
from tfrecipes.model.problems import BUILD_FAILED
from tfrecipes.model.requirements import entries, project_name
from tfrecipes.resolve.resolver import NoSolution, Resolver, wheels_only
from tfrecipes.resolve.ties import tie_of
from tfrecipes.system.credentials import redact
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
        if "--find-links" in self.user.options:
            return True
        return any("://" in line.text for line in self.user.items)

    def resolve(self, resolver: Resolver) -> str:
        """Return the hashed pins, or raise `BadInput` for the user's lines that cannot work."""
        resolver = self._prepared(resolver)
        try:
            pins = self._attempt(resolver)
        except NoSolution as error:
            problems = self._blame(resolver, error)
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
        direct = {line.name for line in self._all_lines if line.is_direct}
        ties = tuple(tie for tie in self.user.ties if tie.name not in direct)
        return replace(resolver, flags=self._flags(), ties=ties)

    def _flags(self) -> tuple[str, ...]:
        if not self.user.items:
            return (*wheels_only(self.lock.from_source), *self.user.options)
        # The user's own `--no-binary numpy` is obeyed.
        allowed = {*self.lock.from_source, *re.split("[ ,]", " ".join(self.user.options))}
        wheels = (f"--only-binary={name}" for name in COMPILED if name not in allowed)
        return (*wheels, *self.user.options)

    @property
    def _all_lines(self) -> tuple[Requirement, ...]:
        return (*self.user.items, *self.user.constraints)

    @property
    def _tensorflow(self) -> Requirement | None:
        """The bound that pins the TensorFlow release, if there is one."""
        for bound in entries("\n".join(self.wanted)):
            if bound.name in releases.DISTRIBUTIONS and bound.version:
                return bound
        return None

    def _without_tensorflow(self, lines: Iterable[Requirement]) -> list[Requirement]:
        """Return the user's lines, except those that chose the TensorFlow release."""
        if self._tensorflow is None:
            return list(lines)
        return [line for line in lines if line.name not in releases.DISTRIBUTIONS]

    def _attempt(
        self,
        resolver: Resolver,
        relaxed: Collection[Requirement] = (),
        dropped: Collection[Requirement] = (),
        *,
        hashes: bool = True,
    ) -> str:
        """Resolve with the `relaxed` lines as preferences only, and without the `dropped` lines."""
        user_lines = []
        for line in self._without_tensorflow(self.user.items):
            if line in dropped:
                continue
            if line in relaxed and not line.is_direct:
                user_lines.append(line.name)
            else:
                user_lines.append(line.text)

        user_constraints = self._without_tensorflow(self.user.constraints)
        constraints = [line.text for line in user_constraints if line not in relaxed]
        tensorflow = self._tensorflow
        if tensorflow:
            constraints += [f"{name}=={tensorflow.version}" for name in releases.DISTRIBUTIONS]

        former_pins = {line.name: line.name + line.specifier for line in relaxed if line.version}
        prefer = list(former_pins.values())
        prefer += [pin for pin in self.prefer if project_name(pin) not in former_pins]

        resolve = partial(resolver.resolve, constraints=constraints, prefer=prefer, hashes=hashes)
        pins = resolve([*self.wanted, *user_lines])
        # A package such as tf-keras asks for `tensorflow` by name, which has the same files.
        distributions = [name for name in _versions(pins) if name in releases.DISTRIBUTIONS]
        if tensorflow and distributions != [tensorflow.name]:
            bounds = [line for line in self.wanted if project_name(line) != tensorflow.name]
            pins = resolve([*bounds, *user_lines])
        return pins

    def _blame(self, resolver: Resolver, failure: NoSolution) -> list[Problem]:
        """Find the lines at fault, by relaxing or dropping those uv names until all resolves."""
        lines = self._without_tensorflow(self._all_lines)
        # Each line that is relaxed or dropped, with the failure that named it.
        suspects: dict[Requirement, NoSolution] = {}
        dropped: list[Requirement] = []
        for _ in range(_ROUNDS):
            explanation = str(failure)
            remaining = [line for line in lines if line not in dropped]
            named = [line for line in remaining if mentions(explanation, line.name)]
            if not named:
                break
            can_relax = [line for line in named if line.specifier and line not in suspects]
            for line in can_relax:
                suspects[line] = failure
            if not can_relax:
                # An explanation starts from the package that is at fault.
                first = min(named, key=lambda line: explanation.index(line.name))
                suspects[first] = failure
                dropped.append(first)
            try:
                versions = _versions(self._attempt(resolver, suspects, dropped))
            except NoSolution as error:
                failure = error
                continue
            # A relaxed line that the solution meets after all was not at fault.
            at_fault = []
            for line in lines:
                if line in dropped or (line in suspects and not _is_met(line, versions)):
                    at_fault.append(line)
            return [self._problem(line, suspects[line], versions) for line in at_fault or suspects]

        cause = f"{self._subject} cannot be installed on {self.lock.platform}"
        if self.user.items:
            cause += f" with {self.user.path}"
        fix = "Change what this names, or try another --tf or --python."
        problems = [self._problem(line, suspects[line], {}) for line in dropped]
        return [*problems, Problem(f"{cause}: {failure}", fix)]

    @property
    def _subject(self) -> str:
        name = f"TensorFlow {self._tensorflow.version}" if self._tensorflow else self.lock.label
        return f"{name} on Python {self.lock.python}"

    def _problem(self, line: Requirement, failure: NoSolution, versions: dict[str, str]) -> Problem:
        broken = [bound for bound in self.lock.bounds if line.clashes_with(bound)]
        reasons = [f"{bound.reason} It needs {bound.text}." for bound in broken]
        cause = f"{redact(line.text)} ({line.origin}) cannot work with {self._subject}."
        if failure.has(BUILD_FAILED):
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
            f"{cause} {' '.join(reasons) or failure}",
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
