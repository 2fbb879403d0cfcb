"""What an action or a job can reach while its plan runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfrecipes.model import (
    CACHE,
    ENV,
    PATH,
    PYTHON,
    Install,
    Machine,
    Ref,
    StepFailed,
    Text,
    Values,
)
from tfrecipes.model.refs import refs_in
from tfrecipes.runtime import process
from tfrecipes.runtime.home import home
from tfrecipes.runtime.prefixes import Prefix
from tfrecipes.runtime.reporter import Reporter


@dataclass(frozen=True)
class Settings:
    """The flags that every recipe shares and that do not change its plan."""

    #: System packages may be installed.
    yes: bool = False
    #: A base URL or a folder that is tried, by file name, before each download's own URL.
    mirror: str = ""
    #: Install from this bundle alone, with no network. `mirror` is then its folder of files.
    bundle: Path | None = None
    #: Build the environment anew, and carry nothing over.
    fresh: bool = False


def starting_values() -> dict[Ref, str]:
    """The references that have a value before any step runs."""
    return {CACHE: str(home() / "cache"), PATH: os.environ.get("PATH", os.defpath)}


@dataclass
class Execution:
    """One run of one plan."""

    machine: Machine
    log: Path
    reporter: Reporter = field(default_factory=Reporter)
    settings: Settings = field(default_factory=Settings)
    #: Finds a job by its name. It is called with this execution and the job's arguments.
    job: Callable[[str], Callable[..., Any]] | None = None
    known: dict[Ref, str] = field(default_factory=dict)
    #: The hashed requirements file behind each `Install`, settled before any step runs.
    lock_files: dict[Install, Path] = field(default_factory=dict)
    #: Goes into the receipt and the `--json` result.
    record: dict[str, Any] = field(default_factory=dict)
    #: The environment is in use and is only being proven again, so no install may touch it.
    as_it_stands: bool = False

    def point_at(self, path: Path, name: str) -> None:
        """Make `ENV` and `PYTHON` mean the environment at this path."""
        python = Prefix(path).python if Prefix(path).exists else path / "bin" / "python"
        self.known.update({ENV: str(path), PYTHON: str(python)})
        self.record.update(env=name, prefix=str(path), python=str(python))

    @property
    def index_flags(self) -> list[str]:
        """Where uv finds packages, beyond the user's pip settings."""
        if self.settings.bundle:
            return ["--offline", "--no-index", "--find-links", Path(self.settings.mirror).as_uri()]
        extras = (action.extra for action in self.lock_files if action.extra)
        return [word for extra in extras for word in extra.options]

    def text(self, text: Text) -> str:
        missing = sorted(ref.name for ref in refs_in(text) - self.known.keys())
        if missing:
            raise StepFailed(
                f"No earlier step gives <{missing[0]}>.", "Mend the recipe's `saves` or `needs`."
            )
        return Values(self.known).text(text)

    def path(self, text: Text) -> Path:
        return Path(self.text(text))

    def call(self, job: str, **arguments: object) -> Any:
        """Run one of the jobs that the command line handed over."""
        if self.job is None:
            raise StepFailed(f"This plan needs the job {job}, and the executor was given no jobs.")
        return self.job(job)(self, **arguments)

    def record_hash(self, path: Path, sha256: str) -> None:
        """Put a lock's, a wheel's or a download's hash in the receipt."""
        self.record.setdefault("hashes", {})[path.name] = sha256

    def run(
        self,
        argv: Sequence[str | Path],
        *,
        env: Mapping[str, str | None] | None = None,
        cwd: Path | None = None,
        capture: bool = False,
        check: bool = True,
    ) -> process.Completed:
        """Run a command into this run's log, showing its newest line."""
        return process.run(
            argv,
            env=env,
            cwd=cwd,
            log=self.log,
            on_line=self.reporter.status,
            capture=capture,
            check=check,
        )
