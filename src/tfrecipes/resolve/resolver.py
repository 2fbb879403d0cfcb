"""uv as a resolver: for locks made on demand, universal locks, and the proof of any lock."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.model import StepFailed, Tie
from tfrecipes.model.requirements import entries, project_name
from tfrecipes.model.targets import Target
from tfrecipes.resolve import tied_indexes
from tfrecipes.resolve.local_builds import building_elsewhere
from tfrecipes.resolve.old_metadata import known_to_uv
from tfrecipes.resolve.old_sources import NO_BUILD, NO_NETWORK, Built, OldSources, failed_build
from tfrecipes.resolve.ties import is_vendors, refusal_of, tie_of
from tfrecipes.system import surroundings
from tfrecipes.system.credentials import expand
from tfrecipes.system.process import Completed
from tfrecipes.system.work_context import QUIET, WorkContext

_NO_SOLUTION = re.compile(r"No solution found|conflicting URLs")
#: The first line of an explanation has this if a package could not be built.
BUILD_FAILED = "could not be built from source"


class NoSolution(StepFailed):
    """The requirements cannot all be met. The first line of its text names those at fault."""

    #: The name and version of the package from an index whose build failed, if that is the cause.
    unbuildable: tuple[str, str] | None = None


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
    #: The outcome of each such build by name, version and Python, so that none is tried twice.
    _builds: dict[tuple[str, str, str], Built | None] = field(
        default_factory=dict, compare=False, repr=False
    )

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
        # Where a name has no index, a constraint that nothing meets keeps every namesake out.
        placed = {project_name(x) for x in (*requirements, *constraints) if "://" in x}
        refused = [x.name for x in self.ties if "*" not in x.name and refusal_of(x.name, self.ties)]
        constraints = [*constraints, *(f"{name}<0" for name in refused if name not in placed)]
        # uv takes an index only for a name that is asked for. So when a tied name turns up as
        # another's dependency, it is asked for too, and all is resolved again.
        names = [project_name(line) for line in requirements if "://" not in line]
        tied = self._tied_among(names, placed)
        while True:
            request = _Request(requirements, constraints, prefer, pylock, hashes, tied)
            try:
                lock = self._for(tied)._run_on_servers_first(request)
            except NoSolution as error:
                words = re.findall(r"[a-z\d]+(?:-[a-z\d]+)*", str(error).partition("\n")[0])
                more = self._tied_among(words, {*placed, *tied})
                if not more:
                    reasons = [refusal_of(name, self.ties) for name in refused if name in words]
                    if reasons:
                        raise NoSolution(" ".join([*reasons, str(error)])) from error
                    raise
            else:
                found = [entry.name for entry in entries(lock) if entry.version]
                more = self._tied_among(found, {*placed, *tied})
                if not more:
                    return lock
            tied = {**tied, **more}

    def _tied_among(self, names: Iterable[str], apart_from: Collection[str]) -> dict[str, Tie]:
        tied = {}
        for name in names:
            tie = tie_of(name, self.ties)
            if tie and tie.index and name not in apart_from:
                tied[name] = tie
        return tied

    def _for(self, tied: Mapping[str, Tie]) -> Resolver:
        """Return the resolver with the flags that go with the ties in force."""
        flags: list[str] = []
        for index in dict.fromkeys(tie.index for tie in tied.values() if tie.with_dependencies):
            if not is_vendors(index):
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
        known = {**surroundings.uv_variables(settings), **os.environ}
        lists = {"UV_EXTRA_INDEX_URL": " ", **({"UV_FIND_LINKS": ","} if self.public else {})}
        remote = {
            name: gap.join(place for place in known[name].split(gap) if place.startswith("http"))
            for name, gap in lists.items()
            if name in known and not surroundings.no_index(settings)
        }
        return {name: value or None for name, value in remote.items() if value != known[name]}

    def _run(self, request: _Request, variables: Mapping[str, str | None]) -> str:
        """Resolve, and again after each package that older build tools are able to build."""
        while True:
            builds = {k[:2]: x for k, x in self._builds.items() if x and k[2] == self.python}
            with known_to_uv([built.wheel for built in builds.values()]) as known:
                done, lock = self._compile(request, {**variables, **known})
            if done.ok:
                lock = tied_indexes.with_index_comments(lock, request.tied.values())
                return _with_hashes(tidy(lock), builds) if request.hashes else tidy(lock)
            package = failed_build(done.tail)
            if not (package and self._build(*package, done.tail, request)):
                raise self._failure(done)

    def _compile(
        self, request: _Request, variables: Mapping[str, str | None]
    ) -> tuple[Completed, str]:
        with scratch_folder() as scratch, ExitStack() as stack:
            output = scratch / ("pylock.toml" if request.pylock else "lock.txt")
            files = {
                "wanted.in": request.requirements,
                "limits.in": request.constraints,
                "lock.txt": request.prefer,
            }
            env = dict(variables)
            if request.tied:
                files["pyproject.toml"], logins = tied_indexes.as_project(request.tied)
                env.update(logins)
            if any("file://" in line for line in request.requirements):
                env.update(stack.enter_context(building_elsewhere()))
            for name, lines in files.items():
                (scratch / name).write_text("".join(f"{x}\n" for x in lines), encoding="utf-8")
            args = ["pip", "compile", "--directory", str(scratch), "wanted.in", "-c", "limits.in"]
            args += ["-o", output.name, "--no-header", "--quiet"]
            if request.hashes:
                args.append("--generate-hashes")
            if request.tied:
                args += ["pyproject.toml", "--emit-index-annotation"]
            if self.target and self.target.os == "macos":
                env["MACOSX_DEPLOYMENT_TARGET"] = ".".join(f"{self.target.system}.0".split(".")[:2])
            done = installer.uv(
                [*args, *self._target_flags(), *self.flags],
                ctx=self.ctx,
                check=False,
                env=env,
            )
            return done, output.read_text(encoding="utf-8") if done.ok else ""

    def _build(self, name: str, version: str, output: str, request: _Request) -> bool:
        """Try older build tools, unless they were tried before. Return whether they built it."""
        if (name, version, self.python) in self._builds:
            return False
        target = self.target or Target.of(self.python, "linux-x86_64")
        if not self.interpreter:
            target = replace(target, python="{}.{}".format(*sys.version_info))
        flags = list(self.flags)
        if name in request.tied:
            flags = tied_indexes.with_index(flags, request.tied[name].index)
        elif tie_of(name, self.ties):  # This is a namesake.
            return False
        sources = OldSources(self.interpreter or Path(sys.executable), target, flags, self.ctx)
        built = self._builds[name, version, self.python] = sources.build(name, version, output)
        if built and built.note not in self.built:
            self.built.append(built.note)
            self.ctx.reporter.note(built.note)
        return built is not None

    def _failure(self, done: Completed) -> StepFailed:
        said = " ".join(re.sub(r"[×╰─▶├│]", " ", done.tail).split())
        said = tied_indexes.without_holder(said)
        if (build := NO_BUILD.search(said)) and not NO_NETWORK.search(said):
            error = NoSolution(_build_failure(build[1], done.tail))
            error.unbuildable = failed_build(said)
            return error
        if _NO_SOLUTION.search(said) and not NO_NETWORK.search(said):
            return NoSolution(re.sub(r"^.*No solution found[^:]*: (cause: )?", "", said)[:1500])
        return StepFailed(f"uv {done.ending}.\n{done.last_lines()}", log=self.ctx.log)

    def _target_flags(self) -> list[str]:
        flags = ["--python", str(self.interpreter or sys.executable)]
        if self.target is None:
            return [*flags, "--universal", "--python-version", self.python]
        flags += ["--python-platform", self.target.uv_platform]
        # To uv, `3.9` means 3.9.0, which some packages rule out.
        return flags if self.interpreter else [*flags, "--python-version", f"{self.python}.99"]


def _with_hashes(lock: str, builds: Mapping[tuple[str, str], Built]) -> str:
    """Add the hashes that uv lacks, where the index gives none and uv fetched no archive."""
    for (name, version), built in builds.items():
        bare = rf"(?m)^{re.escape(f'{name}=={version}')}( ;.*[^\\\n])?$"
        lock = re.sub(bare, rf"\g<0> \\\n    --hash=sha256:{built.source_hash}", lock)
    return lock


def _build_failure(package: str, output: str) -> str:
    """Name the package and what asked for it, then give the last lines that its build printed."""
    output, _, hints = output.partition("\nhint: ")
    chain = re.search(r"was included because (.+)", hints)
    why = f" It is needed because {chain[1]}." if chain else ""
    last = [line.strip().removeprefix("cause: ") for line in output.splitlines() if line.strip()]
    return "\n".join([f"{package} {BUILD_FAILED}.{why}", *(line[:200] for line in last[-2:])])


def tidy(lock: str) -> str:
    """Return a resolver's output without the names of the scratch files that it read."""
    lock = re.sub(r"(?m)^ +# +(via )?-[rc] .*\n", "", lock)
    return re.sub(r"(?m)^ +# via\n(?! +#)", "", lock)
