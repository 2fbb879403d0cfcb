"""Running one of our scripts inside a target environment, and reading its answer."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrecipes.model import BadInput, StepFailed
from tfrecipes.system import process, surroundings
from tfrecipes.system.credentials import redact
from tfrecipes.system.home import PACKAGE
from tfrecipes.system.work_context import QUIET, WorkContext

#: The payloads run from a copy under this name, so that they shadow none of the user's modules
#: and leave no bytecode in our own folder.
_COPY = "tfrecipes_payloads"
#: A line of a payload's output that starts with this is shown as the status.
_STATUS = "[tfrecipes] "


@dataclass(frozen=True)
class Reply:
    """What a payload answered, and how its process ended."""

    #: The result of the payload's `main`; None if it raised, crashed or hung.
    data: dict[str, Any] | None
    done: process.Completed
    #: The exception that it raised, as Python would print it.
    error: str = ""
    #: Whether the payload refused the user's input.
    bad_input: bool = False

    @property
    def failure(self) -> str:
        """Say why there is no answer."""
        return self.error or f"Python {self.done.ending}.\n{self.done.last_lines(8)}".rstrip()

    def require(self, what: str, *, log: Path | None = None) -> dict[str, Any]:
        """Return the answer, or raise an error whose message starts with `what`."""
        if self.data is not None:
            return self.data
        if self.bad_input:
            cause, _, fix = self.error.partition("\n")
            raise BadInput(cause, fix)
        raise StepFailed(f"{what}: {self.failure}", log=log)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tfrecipes-") as name:
        yield Path(name)


def copy_payloads(folder: Path) -> str:
    """Put the payloads into a folder, as a package. Return its name."""
    (folder / _COPY).mkdir()
    for source in (PACKAGE / "payloads").glob("*.py"):
        shutil.copyfile(source, folder / _COPY / source.name)
    return _COPY


def run_payload(
    python: Path,
    payload: str | Path,
    request: Mapping[str, Any],
    *,
    env: Mapping[str, str | None] | None = None,
    cwd: Path | None = None,
    launcher: Sequence[str] = (),
    ctx: WorkContext = QUIET,
    timeout: float | None = None,
) -> Reply:
    """Call `main(request)` of a payload in a fresh process of `python`.

    A payload is a name in `payloads/`, or a file of a recipe's own, which can import those.

    It runs in a throwaway folder, with Keras on its defaults and on TensorFlow, unless `cwd` and
    `env` say otherwise. `launcher` goes before the interpreter: an emulator, for instance.
    """

    def show(line: str) -> None:
        if line.startswith(_STATUS):
            ctx.reporter.status(line[len(_STATUS) :])

    with scratch_folder() as scratch:
        copy_payloads(scratch)
        if isinstance(payload, Path):
            name = "of_the_recipe"
            shutil.copyfile(payload, scratch / _COPY / f"{name}.py")
        else:
            name = payload
        (scratch / "request.json").write_text(json.dumps(request))
        variables = {
            # PYTHONDONTWRITEBYTECODE is removed too: importing TensorFlow takes twice as long until
            # its bytecode is written, and uv writes none.
            **surroundings.for_python(),
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8:backslashreplace",
            "KERAS_BACKEND": "tensorflow",
            "KERAS_HOME": str(scratch / "keras-home"),
            "TMPDIR": str(scratch),
            **(env or {}),
        }
        done = process.run(
            [*launcher, python.absolute(), scratch / _COPY / "launch.py", name],
            env=variables,
            cwd=cwd or scratch,
            log=ctx.log,
            on_line=show,
            timeout=timeout,
            check=False,
        )
        return reply_in(scratch, done)


def reply_in(folder: Path, done: process.Completed) -> Reply:
    """Read the reply that a payload left in its folder. One that crashed may have left none."""
    try:
        answer = json.loads((folder / "reply.json").read_bytes())
    except (OSError, ValueError):
        answer = {}
    return Reply(
        data=answer.get("data") if done.ok else None,
        done=done,
        error=redact(answer.get("error", "")),
        bad_input=answer.get("bad_input", False),
    )
