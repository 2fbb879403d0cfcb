"""Writing and checking conda locks: `<row>.conda.in` is solved to `<row>.conda.txt`.

A row ends in its platform, such as `linux-x86_64`. The `.in` file holds one conda spec a line.
`__glibc 2.17` or `__osx 11.0` there gives the oldest system that the lock must serve.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.conda import install as conda
from tfrecipes.conda.locks import CondaPackage, lock_text, read_lock
from tfrecipes.model import BadInput, CondaLock, Problem, RecipesError, StepFailed
from tfrecipes.system.home import constraint_file, content_roots
from tfrecipes.system.storage import key_of, write_atomically
from tfrecipes.system.text import read_text
from tfrecipes.system.work_context import QUIET, WorkContext

_SUFFIX = ".conda.in"


@dataclass(frozen=True)
class _Specs:
    """An `.in` file."""

    path: Path
    platform: str
    specs: tuple[str, ...]
    #: The versions of virtual packages, such as `__glibc`.
    system: dict[str, str]

    @property
    def output(self) -> Path:
        return self.path.with_suffix(".txt")

    @property
    def inputs(self) -> str:
        return key_of(self.platform, sorted(self.specs), self.system)

    def solve(self, pinned: Iterable[CondaPackage] = ()) -> tuple[CondaPackage, ...]:
        exact = [f"{package.name} =={package.version} {package.build}" for package in pinned]
        fix = f"Change the specs in {self.path}."
        return conda.solve([*self.specs, *exact], self.platform, self.system, fix=fix)


def find(recipe: str = "") -> list[CondaLock]:
    """Return the conda locks in one folder of `constraints`, or in all."""
    rows = set()
    for root in content_roots():
        for path in root.glob(f"constraints/*/*{_SUFFIX}"):
            if not recipe or path.parent.name == recipe:
                rows.add((path.parent.name, path.name.removesuffix(_SUFFIX)))
    return [CondaLock(folder, row) for folder, row in sorted(rows)]


def compile_lock(lock: CondaLock, *, upgrade: bool = False, ctx: WorkContext = QUIET) -> Path:
    """Write the lock, unless it already matches its specs and no upgrade is requested."""
    wanted = _read_specs(lock)
    if not upgrade and not check(lock, offline=True):
        return wanted.output
    ctx.reporter.status(f"Solving {wanted.path.name}")
    packages = wanted.solve()
    if unhashed := [package.file_name for package in packages if not package.sha256]:
        raise StepFailed(
            f"The channel gives no sha256 for {', '.join(unhashed)}.",
            f"Ask for newer builds in {wanted.path}.",
        )
    write_atomically(wanted.output, lock_text(packages, wanted.inputs))
    return wanted.output


def check(lock: CondaLock, *, offline: bool = False, ctx: WorkContext = QUIET) -> list[Problem]:
    """Return the problems with a lock.

    Offline, the lock need only match its specs. Otherwise the solver, constrained to the locked
    builds, must find that they meet the specs, need nothing more, and have the channel's hashes.
    """
    fix = f"Run `tfrecipes lock {lock.recipe} --upgrade`."
    try:
        wanted = _read_specs(lock)
        locked = read_lock(wanted.output)
        if locked.inputs != wanted.inputs:
            return [Problem(f"{wanted.output} was solved from other specs than its .in's.", fix)]
        if offline:
            return []
        ctx.reporter.status(f"Checking {wanted.output.name}")
        solved = {package.name: package for package in wanted.solve(locked.packages)}
    except RecipesError as error:
        return [Problem(problem.cause, problem.fix or fix) for problem in error.problems]
    have = {package.name: package for package in locked.packages}
    problems = []
    for name, package in solved.items():
        if name not in have:
            problems.append(Problem(f"{wanted.output} lacks {name}.", fix))
        elif have[name] != package:
            cause = f"{wanted.output} differs from the channel in {package.file_name}."
            problems.append(Problem(cause, fix))
    return problems


def _read_specs(lock: CondaLock) -> _Specs:
    path = constraint_file(lock.recipe, lock.row + _SUFFIX)
    platform = next((name for name in conda.SUBDIRS if lock.row.endswith(name)), None)
    if path is None or platform is None:
        raise BadInput(
            f"constraints/{lock.recipe}/{lock.row}{_SUFFIX} is missing or names no platform.",
            f"Its name must end in one of {', '.join(conda.SUBDIRS)}, and then {_SUFFIX}.",
        )
    specs = []
    system = {}
    for number, line in enumerate(read_text(path, "list of conda specs").split("\n"), 1):
        spec, _, reason = line.partition("#")
        spec = " ".join(spec.split())
        if spec and not reason.strip():
            raise BadInput(f"{path}:{number} gives no reason for {spec}.", "Add one after a `#`.")
        if match := re.fullmatch(r"(__\w+)[ =]+([\w.]+)", spec.lower()):
            system[match[1]] = match[2]
        elif spec:
            specs.append(spec)
    if not specs:
        raise BadInput(f"{path} names no packages.", "Add a line such as `python 3.9.*  # Why`.")
    return _Specs(path, platform, tuple(specs), system)
