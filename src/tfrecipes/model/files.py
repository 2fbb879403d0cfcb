"""Actions that fetch and unpack files, and that install from conda-forge."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.model.actions import Action
from tfrecipes.model.locks import Requirements
from tfrecipes.model.refs import ENV, Ref, Text, Values


@dataclass(frozen=True)
class Download(Action):
    """Fetch a file into the cache, which keeps it by hash."""

    url: str
    #: Empty if the publisher gives none: the first download's hash is then recorded and enforced.
    sha256: str
    #: Receives the file's path.
    saves: Ref
    executable: bool = False
    max_mb: int = 2048

    def describe(self, values: Values) -> list[str]:
        check = f"sha256 {self.sha256}" if self.sha256 else "sha256 recorded on first download"
        return [f"download {self.url} ({check})  # gives <{self.saves.name}>"]


@dataclass(frozen=True)
class Unpack(Action):
    """Extract a tar or zip archive as the folder `into`, which appears whole or not at all."""

    archive: Text
    into: Text
    #: Leading folders to drop from each path.
    strip: int = 0
    max_mb: int = 4096

    def describe(self, values: Values) -> list[str]:
        return [f"unpack {values.text(self.archive)} into {values.text(self.into)}"]


@dataclass(frozen=True)
class CondaLock:
    """Names, versions, builds and hashes in `constraints/<recipe>/<row>.conda.txt`."""

    recipe: str
    row: str


@dataclass(frozen=True)
class ConnectCuda(Action):
    """Make a release load the environment's own CUDA, after adding any that is not in wheels."""

    release: str
    #: conda-forge's libraries, for a release that NVIDIA has no wheels for.
    lock: CondaLock | None = None
    #: The same where no lock is shipped. They are solved when the step runs.
    specs: tuple[str, ...] = ()

    def describe(self, values: Values) -> list[str]:
        connect = f"make TensorFlow load the CUDA, cuDNN and ptxas in {values.text(ENV)}"
        source = " and ".join(self.specs)
        if self.lock:
            source = f"constraints/{self.lock.recipe}/{self.lock.row}.conda.txt"
        link = f"link the libraries of {source} from conda-forge into {values.text(ENV)}"
        return [link, connect] if source else [connect]


@dataclass(frozen=True)
class CondaEnvironment(Action):
    """Make a conda prefix from a lock of conda-forge packages."""

    lock: CondaLock
    at: Text = ENV
    #: Python packages that neither `extra` nor a later `pip install` may change.
    fixed: tuple[str, ...] = ()
    #: The user's packages, which come from their package index and go on top.
    extra: Requirements | None = None

    def describe(self, values: Values) -> list[str]:
        lock = f"constraints/{self.lock.recipe}/{self.lock.row}.conda.txt"
        line = f"install {lock} from conda-forge into {values.text(self.at)}"
        if self.extra is None:
            return [line]
        install = ("uv", "pip", "install", "--python", self.at, "--no-deps", "-r")
        return [
            f"resolve {self.extra.path} with the locked {', '.join(self.fixed)}",
            line,
            values.command((*install, Ref("resolved lock"))),
        ]
