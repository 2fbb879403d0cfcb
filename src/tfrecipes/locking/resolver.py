"""uv as a resolver: for locks made on demand, universal locks, and the proof of any lock."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.knowledge.targets import Target
from tfrecipes.model import StepFailed
from tfrecipes.system.work_context import QUIET, WorkContext

_NO_SOLUTION = re.compile(r"No solution found|conflicting URLs")
_NO_BUILD = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
#: The first line of an explanation has this if a package could not be built.
BUILD_FAILED = "could not be built from source"
_NO_NETWORK = re.compile(r"error sending request|Request failed after|network was disabled")


class NoSolution(StepFailed):
    """The requirements cannot all be met. The first line of its text names those at fault."""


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

    def resolve(
        self,
        requirements: Sequence[str],
        *,
        constraints: Sequence[str] = (),
        prefer: Sequence[str] = (),
        pylock: bool = False,
    ) -> str:
        """Return a hashed lock, or with `pylock` the TOML form that lists each file's URL."""
        hidden = self._without_local_sources()
        if hidden:
            with suppress(NoSolution):  # A private package may be in a local folder alone.
                return self._run(requirements, constraints, prefer, pylock, hidden)
        return self._run(requirements, constraints, prefer, pylock, {})

    def _without_local_sources(self) -> dict[str, str | None]:
        """Return variables that hide local indexes, where a file masks others of its version."""
        settings = pipconfig.pip_settings()
        known = {**pipconfig.uv_variables(settings), **os.environ}
        lists = {"UV_EXTRA_INDEX_URL": " ", **({"UV_FIND_LINKS": ","} if self.public else {})}
        remote = {
            name: gap.join(place for place in known[name].split(gap) if place.startswith("http"))
            for name, gap in lists.items()
            if name in known and not pipconfig.no_index(settings)
        }
        return {name: value or None for name, value in remote.items() if value != known[name]}

    def _run(
        self,
        requirements: Sequence[str],
        constraints: Sequence[str],
        prefer: Sequence[str],
        pylock: bool,
        variables: Mapping[str, str | None],
    ) -> str:
        with scratch_folder() as scratch:
            output = scratch / ("pylock.toml" if pylock else "lock.txt")
            files = {"wanted.in": requirements, "limits.in": constraints, "lock.txt": prefer}
            for name, lines in files.items():
                (scratch / name).write_text("".join(f"{x}\n" for x in lines), encoding="utf-8")
            args = ["pip", "compile", "--directory", str(scratch), "wanted.in", "-c", "limits.in"]
            args += ["-o", output.name, "--generate-hashes", "--no-header", "--quiet"]
            env = dict(variables)
            if self.target and self.target.os == "macos":
                env["MACOSX_DEPLOYMENT_TARGET"] = ".".join(f"{self.target.system}.0".split(".")[:2])
            done = installer.uv(
                [*args, *self._target_flags(), *self.flags],
                ctx=self.ctx,
                check=False,
                env=env,
            )
            if done.ok:
                return tidy(output.read_text(encoding="utf-8"))
        said = " ".join(re.sub(r"[×╰─▶├│]", " ", done.tail).split())
        if (build := _NO_BUILD.search(said)) and not _NO_NETWORK.search(said):
            raise NoSolution(_build_failure(build[1], done.tail))
        if _NO_SOLUTION.search(said) and not _NO_NETWORK.search(said):
            raise NoSolution(re.sub(r"^.*No solution found[^:]*: (cause: )?", "", said)[:1500])
        raise StepFailed(f"uv {done.ending}.\n{done.last_lines()}", log=self.ctx.log)

    def _target_flags(self) -> list[str]:
        flags = ["--python", str(self.interpreter or sys.executable)]
        if self.target is None:
            return [*flags, "--universal", "--python-version", self.python]
        flags += ["--python-platform", self.target.uv_platform]
        # To uv, `3.9` means 3.9.0, which some packages rule out.
        return flags if self.interpreter else [*flags, "--python-version", f"{self.python}.99"]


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
