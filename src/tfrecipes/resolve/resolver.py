"""uv as a resolver: for every lock that pip-tools does not compile, and the proof of any lock."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker

from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.model import Requirement, StepFailed, Tie
from tfrecipes.model.problems import BUILD_FAILED
from tfrecipes.model.requirements import entries, project_name
from tfrecipes.model.targets import Target
from tfrecipes.resolve import tied_indexes
from tfrecipes.resolve.local_builds import building_elsewhere
from tfrecipes.resolve.old_sources import (
    NO_BUILD,
    NO_NETWORK,
    Built,
    OldSources,
    failed_build,
    known_to_uv,
)
from tfrecipes.resolve.ties import is_vendors, refusal_of, tie_of
from tfrecipes.system import surroundings
from tfrecipes.system.credentials import expand
from tfrecipes.system.process import Completed
from tfrecipes.system.work_context import QUIET, WorkContext

_NO_SOLUTION = re.compile(r"No solution found|conflicting URLs")


class NoSolution(StepFailed):
    """The requirements cannot all be met. The first line of its text names those at fault.

    If the cause is a package that could not be built, it has the kind `BUILD_FAILED`.
    """

    #: The name and version of the package from an index whose build failed, if that is the cause.
    unbuildable: tuple[str, str] | None = None


class _Build(NamedTuple):
    name: str
    version: str
    python: str


@dataclass(frozen=True)
class _Request:
    requirements: Sequence[str]
    constraints: Sequence[str]
    prefer: Sequence[str]
    pylock: bool
    hashes: bool
    #: The names that are needed, and must come from their own index.
    tied: Mapping[str, Tie] = field(default_factory=dict)


@dataclass(frozen=True)
class Resolver:
    """Resolves for one Python and platform."""

    python: str
    #: None resolves for every platform, and for `python` and later.
    target: Target | None
    #: The Python that builds the metadata of source archives. If given, its version is the target.
    interpreter: Path | None = None
    flags: tuple[str, ...] = ()
    #: Whether others will install the lock. If so, local folders of wheels are a last resort.
    public: bool = False
    ctx: WorkContext = QUIET
    #: The names that only one index may give, or that none may.
    ties: tuple[Tie, ...] = ()
    #: A sentence for each package that needed older build tools. `replace` shares the list.
    built: list[str] = field(default_factory=list, compare=False)
    #: The outcome of each such build, so that none is tried twice. `replace` shares this too.
    _builds: dict[_Build, Built | None] = field(default_factory=dict, compare=False, repr=False)

    def resolve(
        self,
        requirements: Sequence[str],
        *,
        constraints: Sequence[str] = (),
        prefer: Sequence[str] = (),
        pylock: bool = False,
        hashes: bool = True,
    ) -> str:
        """Return a hashed lock, or with `pylock` the TOML form that lists each file's URL.

        A trial is quicker without `hashes`, which can take a download of every file.
        """
        # These names have a URL or a path, so no index is asked for them.
        direct = {project_name(line) for line in (*requirements, *constraints) if "://" in line}
        refused = self._refused_names()
        # Where a name has no index, a constraint that nothing meets keeps every namesake out.
        bans = [f"{name}<0" for name in refused if name not in direct]
        constraints = [*constraints, *bans]

        # uv takes an index only for a name that is asked for. So when a tied name turns up as
        # another's dependency, it is asked for too, and all is resolved again.
        names = [project_name(line) for line in requirements if "://" not in line]
        tied = self._tied_among(names, direct)
        while True:
            request = _Request(requirements, constraints, prefer, pylock, hashes, tied)
            try:
                lock = self._with_tie_flags(tied)._run_on_servers_first(request)
            except NoSolution as error:
                words = re.findall(r"[a-z\d]+(?:-[a-z\d]+)*", str(error).partition("\n")[0])
                newly_tied = self._tied_among(words, {*direct, *tied})
                if not newly_tied:
                    reasons = [refusal_of(name, self.ties) for name in refused if name in words]
                    if reasons:
                        kind = error.problems[0].kind
                        raise NoSolution(" ".join([*reasons, str(error)]), kind=kind) from error
                    raise
            else:
                found = [entry.name for entry in entries(lock) if entry.version]
                newly_tied = self._tied_among(found, {*direct, *tied})
                if not newly_tied:
                    return lock
            tied = {**tied, **newly_tied}

    def _refused_names(self) -> list[str]:
        """Return the names that no index may give. A pattern cannot be told to uv."""
        names = [tie.name for tie in self.ties if "*" not in tie.name]
        return [name for name in names if refusal_of(name, self.ties)]

    def _tied_among(self, names: Iterable[str], apart_from: Collection[str]) -> dict[str, Tie]:
        tied = {}
        for name in names:
            tie = tie_of(name, self.ties)
            if tie and tie.index and name not in apart_from:
                tied[name] = tie
        return tied

    def _with_tie_flags(self, tied: Mapping[str, Tie]) -> Resolver:
        """Return the resolver with the flags that go with the ties in force."""
        indexes: list[str] = []
        for tie in tied.values():
            if tie.with_dependencies and not is_vendors(tie.index) and tie.index not in indexes:
                indexes.append(tie.index)
        flags: list[str] = []
        for index in indexes:
            flags += ["--index", expand(index)]
        # Until a name is tied, uv may meet its namesake, whose build must never run.
        for tie in self.ties:
            if tie.index and tie.name not in tied and "*" not in tie.name:
                flags.append(f"--only-binary={tie.name}")
        return replace(self, flags=(*flags, *self.flags))

    def _run_on_servers_first(self, request: _Request) -> str:
        hidden = self._without_local_sources()
        if hidden:
            with suppress(NoSolution):  # A private package may be in a local folder alone.
                return self._run(request, hidden)
        return self._run(request, {})

    def _without_local_sources(self) -> dict[str, str | None]:
        """Return variables that hide local indexes, where a file masks others of its version."""
        settings = pipconfig.pip_settings()
        if surroundings.no_index(settings):
            return {}
        variables = {**surroundings.uv_variables(settings), **os.environ}
        separators = {"UV_EXTRA_INDEX_URL": " "}
        if self.public:
            separators["UV_FIND_LINKS"] = ","
        changes: dict[str, str | None] = {}
        for name, separator in separators.items():
            value = variables.get(name, "")
            servers = [place for place in value.split(separator) if place.startswith("http")]
            if separator.join(servers) != value:
                changes[name] = separator.join(servers) or None
        return changes

    def _run(self, request: _Request, variables: Mapping[str, str | None]) -> str:
        """Resolve, and again after each package that older build tools are able to build."""
        while True:
            builds = self._successful_builds()
            with known_to_uv([built.wheel for built in builds.values()]) as metadata:
                done, lock = self._compile(request, {**variables, **metadata})
            if done.ok:
                lock = tidy(tied_indexes.with_index_comments(lock, request.tied.values()))
                return _with_source_hashes(lock, builds) if request.hashes else lock
            package = failed_build(done.tail)
            if package is None:
                raise self._failure(done)
            name, version = package
            if not self._build(name, version, done.tail, request):
                raise self._failure(done)

    def _successful_builds(self) -> dict[_Build, Built]:
        builds = {}
        for build, built in self._builds.items():
            if built and build.python == self.python:
                builds[build] = built
        return builds

    def _compile(
        self, request: _Request, variables: Mapping[str, str | None]
    ) -> tuple[Completed, str]:
        with scratch_folder() as scratch, ExitStack() as stack:
            output = scratch / ("pylock.toml" if request.pylock else "lock.txt")
            files = {
                "wanted.in": request.requirements,
                "limits.in": request.constraints,
                "lock.txt": request.prefer,  # uv keeps the versions in its output file if it can.
            }
            env = dict(variables)
            if request.tied:
                files["pyproject.toml"], logins = tied_indexes.as_project(request.tied)
                env.update(logins)
            if any("file://" in line for line in request.requirements):
                env.update(stack.enter_context(building_elsewhere()))
            for name, lines in files.items():
                (scratch / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
            args = ["pip", "compile", "--directory", str(scratch), "wanted.in", "-c", "limits.in"]
            args += ["-o", output.name, "--no-header", "--quiet"]
            if request.hashes:
                args.append("--generate-hashes")
            if request.tied:
                args += ["pyproject.toml", "--emit-index-annotation"]
            if self.target and self.target.os == "macos":
                major, minor = f"{self.target.system}.0".split(".")[:2]
                env["MACOSX_DEPLOYMENT_TARGET"] = f"{major}.{minor}"
            done = installer.uv(
                [*args, *self._target_flags(), *self.flags],
                ctx=self.ctx,
                check=False,
                env=env,
            )
            lock = output.read_text(encoding="utf-8") if done.ok else ""
            return done, lock

    def _build(self, name: str, version: str, output: str, request: _Request) -> bool:
        """Try older build tools, unless they were tried before. Return whether they built it."""
        build = _Build(name, version, self.python)
        if build in self._builds:
            return False
        target = self.target or Target.of(self.python, "linux-x86_64")
        if not self.interpreter:  # Then the tool's own Python builds it.
            target = replace(target, python="{}.{}".format(*sys.version_info))
        flags = list(self.flags)
        if name in request.tied:
            flags = tied_indexes.with_index(flags, request.tied[name].index)
        elif tie_of(name, self.ties):  # This is a namesake.
            return False
        sources = OldSources(self.interpreter or Path(sys.executable), target, flags, self.ctx)
        built = sources.build(name, version, output)
        self._builds[build] = built
        if built and built.note not in self.built:
            self.built.append(built.note)
            self.ctx.reporter.note(built.note)
        return built is not None

    def _failure(self, done: Completed) -> StepFailed:
        """Return `NoSolution` if the requirements are at fault, and otherwise a plain failure."""
        without_drawing = re.sub(r"[×╰─▶├│]", " ", done.tail)
        said = tied_indexes.without_holder(" ".join(without_drawing.split()))
        if not NO_NETWORK.search(said):
            if build := NO_BUILD.search(said):
                error = NoSolution(_build_failure(build[1], done.tail), kind=BUILD_FAILED)
                error.unbuildable = failed_build(said)
                return error
            if _NO_SOLUTION.search(said):
                explanation = re.sub(r"^.*No solution found[^:]*: (cause: )?", "", said)
                return NoSolution(explanation[:1500])
        return StepFailed(f"uv {done.ending}.\n{done.last_lines()}", log=self.ctx.log)

    def _target_flags(self) -> list[str]:
        flags = ["--python", str(self.interpreter or sys.executable)]
        if self.target is None:
            return [*flags, "--universal", "--python-version", self.python]
        flags += ["--python-platform", self.target.uv_platform]
        if not self.interpreter:
            # To uv, `3.9` means 3.9.0, which some packages rule out.
            flags += ["--python-version", f"{self.python}.99"]
        return flags


def wheels_only(from_source: Iterable[str]) -> tuple[str, ...]:
    """Return the flags with which pip or uv takes wheels, and source archives for these names."""
    return ("--only-binary=:all:", *(f"--no-binary={name}" for name in from_source))


def applies(entry: Requirement, target: Target) -> bool:
    """Return whether a lock's entry is for the target, according to its marker."""
    facts = {**target.markers, "python_full_version": f"{target.python}.99"}
    return not entry.marker or Marker(entry.marker).evaluate(facts)


def _with_source_hashes(lock: str, builds: Mapping[_Build, Built]) -> str:
    """Add the hashes that uv lacks, where the index gives none and uv fetched no archive."""
    for build, built in builds.items():
        pin = re.escape(f"{build.name}=={build.version}")
        bare = rf"(?m)^{pin}( ;.*[^\\\n])?$"
        lock = re.sub(bare, rf"\g<0> \\\n    --hash=sha256:{built.source_hash}", lock)
    return lock


def _build_failure(package: str, output: str) -> str:
    """Name the package and what asked for it, then give the last lines that its build printed."""
    output, _, hints = output.partition("\nhint: ")
    chain = re.search(r"was included because (.+)", hints)
    why = f" It is needed because {chain[1]}." if chain else ""
    lines = [line.strip().removeprefix("cause: ") for line in output.splitlines() if line.strip()]
    last_lines = [line[:200] for line in lines[-2:]]
    return "\n".join([f"{package} could not be built from source.{why}", *last_lines])


def tidy(lock: str) -> str:
    """Return a resolver's output without the names of the scratch files that it read."""
    lock = re.sub(r"(?m)^ +# +(via )?-[rc] .*\n", "", lock)
    return re.sub(r"(?m)^ +# via\n(?! +#)", "", lock)
