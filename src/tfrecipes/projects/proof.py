"""Proving that the imports and TensorFlow names of a project resolve in an environment."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs.payload import run_payload, scratch_folder
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import StepFailed
from tfrecipes.projects.facts import Project, Use
from tfrecipes.system.credentials import redact
from tfrecipes.system.process import Completed
from tfrecipes.system.work_context import WorkContext

#: With these, plotting and game libraries load on a machine that has no display.
_HEADLESS = {"MPLBACKEND": "Agg", "QT_QPA_PLATFORM": "offscreen", "SDL_VIDEODRIVER": "dummy"}
_LINES_SHOWN = 12


@dataclass(frozen=True)
class Failure:
    """A name that does not resolve, or the command of `--prove` that failed."""

    name: str
    #: The last line of the exception, or how Python ended.
    error: str
    #: The end of all that was printed about it.
    traceback: str = ""
    is_command: bool = False

    @property
    def what(self) -> str:
        return f"`{self.name}`" if self.is_command else f"Loading {self.name}"

    @property
    def message(self) -> str:
        """The error without the name of its class, which says little."""
        message = re.sub(r"^[\w.]+(Error|Exception): (?=\S)", "", self.error)
        return message if message.endswith(".") else f"{message}."

    @property
    def absent_module(self) -> str:
        """The top-level module that is not installed at all, if that is the error."""
        found = re.search(r"No module named '(\w+)'", self.error)
        return found[1] if found else ""

    @property
    def tail(self) -> str:
        return "\n".join(self.traceback.splitlines()[-_LINES_SHOWN:])


def check_imports(project: Project, prefix: Prefix, ctx: WorkContext) -> dict[str, Failure]:
    """Return the project's names that fail in an environment."""
    variables = {}
    if project.code.wants_keras_2 and "tf-keras" in prefix.packages():
        variables["TF_USE_LEGACY_KERAS"] = "1"  # As the project's own code does.
    return unresolved(prefix.python, project.folder, project.code.uses, ctx, variables=variables)


def unresolved(
    python: Path,
    folder: Path,
    uses: Sequence[Use],
    ctx: WorkContext,
    *,
    seconds: float = 180,
    variables: Mapping[str, str] | None = None,
) -> dict[str, Failure]:
    """Return the names that fail in `python`'s environment, allowing `seconds` for each.

    One process tries them all. If an import crashes or hangs it, a new one takes the rest.
    """
    # The main code's imports go first, so that no side file's can load a library before them.
    waiting: dict[str, str] = {}
    for use in sorted(uses, key=lambda use: (use.side, use.deferred)):
        for branch in (*use.alternatives, use):
            waiting.setdefault(branch.name, branch.module)
    env = {**_HEADLESS, **(variables or {})}
    failures = {}
    #: The modules that ended a process, with the error.
    fatal: dict[str, str] = {}
    while waiting:
        with scratch_folder() as scratch:
            journal = scratch / "journal"
            journal.touch()
            request = {
                "uses": list(waiting.items()),
                "failed": fatal,
                "folder": str(folder.resolve()),
                "journal": str(journal),
                "seconds": seconds,
            }
            reply = run_payload(python, "resolve_names", request, env=env, ctx=ctx)
            entries = [json.loads(line) for line in journal.read_text().split("\n")[:-1]]
        if not entries:
            raise StepFailed(f"Cannot check the project's imports: {reply.failure}", log=ctx.log)

        last = entries[-1]
        if "error" not in last:
            if "Timeout (" in reply.done.tail:
                last["error"] = f"Loading {last['step']} did not finish in {seconds:g} s."
            else:
                last["error"] = f"While loading {last['step']}, Python {reply.done.ending}."
            fatal[last["step"]] = last["error"]
        for entry in entries:
            if "error" not in entry:
                continue
            name = entry["name"]
            del waiting[name]
            if entry["error"]:
                traceback = redact(entry.get("traceback", ""))
                failures[name] = Failure(name, redact(entry["error"]), traceback)
    return failures


def command_failure(command: str, done: Completed) -> Failure | None:
    """Return how `--prove` failed, or None if it passed."""
    if done.ok:
        return None
    output = redact(done.tail)
    # pytest puts an E before the error, and its summary after it.
    errors = re.findall(r"(?m)^(?:E\s+)?([\w.]*(?:Error|Exception)\b: .*)$", output)
    error = errors[-1][:400] if errors else f"It {done.ending}."
    return Failure(command, error, output, is_command=True)
