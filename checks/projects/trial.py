"""One project's trial: its scratch folder, its log, and the commands that run there."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

import cattrs
import tomli

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.system import process
from tfrecipes.system.home import cache
from tfrecipes.system.storage import file_sha256
from tfrecipes.tables import releases

T = TypeVar("T")
DATA = Path(__file__).resolve().parent / "data"
SETUP_SECONDS = 1200
COMMAND_SECONDS = 300


class Failed(Exception):
    """The project was not revived. The message says at which point."""


def read_table(file: str, kind: type[T]) -> dict[str, T]:
    """Return the entries of a data file by name. A misspelt key is an error."""
    converter = cattrs.Converter(forbid_extra_keys=True)
    converter.register_structure_hook(date, lambda day, _: day)
    table = tomli.loads((DATA / file).read_text(encoding="utf-8"))
    return {name: converter.structure(entry, kind) for name, entry in table.items()}


@dataclass(frozen=True)
class Trial:
    name: str
    scratch: Path
    log: Path

    @property
    def project(self) -> Path:
        return self.scratch / self.name

    def setup(self, *flags: str, status: int = 0, path: str = "") -> tuple[dict[str, Any], float]:
        """Run `setup --project` in a home of its own. Return its JSON and its seconds.

        It must exit with `status`. A `path` takes the place of PATH.
        """
        argv = [sys.executable, "-m", "tfrecipes", "setup", "--project", str(self.project), *flags]
        variables = {
            "TFRECIPES_HOME": str(self.scratch / "home"),
            "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or str(cache("uv")),
        }
        if path:
            variables["PATH"] = path
        before, started = self._contents(), time.monotonic()
        done = process.run(
            [*argv, "--json"],
            env=variables,
            cwd=self.scratch,
            log=self.log,
            capture=True,
            timeout=SETUP_SECONDS,
            check=False,
        )
        seconds = time.monotonic() - started
        with self.log.open("ab") as log:
            log.write(done.stdout.encode())
            for own in sorted(self.scratch.glob("home/logs/*.log")):
                log.write(own.read_bytes())
        what = " ".join(["setup", *flags])
        if done.status != status or done.timed_out:
            raise Failed(f"{what} {done.ending}")
        if changed := {file for file, _ in before.items() ^ self._contents().items()}:
            raise Failed(f"{what} changed the project: {', '.join(sorted(changed)[:3])}")
        return json.loads(done.stdout), seconds

    def run(self, prefix: Prefix, argv: Sequence[str]) -> str:
        """Run the project's own command in its folder, and return the end of its output."""
        temporary = self.scratch / "tmp"
        temporary.mkdir(exist_ok=True)
        variables = {
            "PATH": f"{prefix.path / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "KERAS_HOME": str(temporary),  # The user's keras.json may name another backend.
            "TMPDIR": str(temporary),
        }
        done = process.run(
            argv,
            env=variables,
            cwd=self.project,
            log=self.log,
            timeout=COMMAND_SECONDS,
            check=False,
        )
        if not done.ok:
            raise Failed(f"{describe(prefix)}: the project's command {done.ending}")
        return done.tail

    def _contents(self) -> dict[str, str]:
        return {
            str(path.relative_to(self.project)): file_sha256(path) if path.is_file() else ""
            for path in self.project.rglob("*")
        }


def installed(prefix: Prefix) -> dict[str, str]:
    """Return the environment's versions, with any TensorFlow distribution as `tensorflow`."""
    return {
        "tensorflow" if name in releases.DISTRIBUTIONS else name: version
        for name, version in prefix.packages().items()
    }


def describe(prefix: Prefix) -> str:
    tensorflow = installed(prefix).get("tensorflow", "missing")
    return f"TensorFlow {tensorflow}, Python {prefix.python_version}"
