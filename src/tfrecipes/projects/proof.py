"""Proving that the imports and TensorFlow names of a project resolve in an environment."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs.payload import run_payload, scratch_folder
from tfrecipes.model import StepFailed
from tfrecipes.projects.facts import Use
from tfrecipes.system.credentials import redact
from tfrecipes.system.work_context import WorkContext

#: With these, plotting and game libraries load on a machine that has no display.
_HEADLESS = {"MPLBACKEND": "Agg", "QT_QPA_PLATFORM": "offscreen", "SDL_VIDEODRIVER": "dummy"}


@dataclass(frozen=True)
class Unresolved:
    name: str
    origin: str
    #: The last line of the exception, or how the import ended Python.
    error: str


def unresolved(
    python: Path, folder: Path, uses: Sequence[Use], ctx: WorkContext, *, seconds: float = 180
) -> list[Unresolved]:
    """Return the uses that fail in `python`'s environment, allowing `seconds` for each.

    One process tries them all. If an import crashes or hangs it, a new one takes the rest.
    """
    by_name: dict[str, Use] = {}
    for use in uses:
        by_name.setdefault(use.name, use)
    errors: dict[str, str] = {}
    fatal: dict[str, str] = {}
    while waiting := [use for name, use in by_name.items() if name not in errors]:
        with scratch_folder() as scratch:
            journal = scratch / "journal"
            journal.touch()
            request = {
                "uses": [(use.name, use.module) for use in waiting],
                "failed": fatal,
                "folder": str(folder.resolve()),
                "journal": str(journal),
                "seconds": seconds,
            }
            reply = run_payload(python, "resolve_names", request, env=_HEADLESS, ctx=ctx)
            entries = [json.loads(line) for line in journal.read_text().split("\n")[:-1]]
        if not entries:
            raise StepFailed(f"Cannot check the project's imports: {reply.failure}", log=ctx.log)
        errors.update((entry["name"], entry["error"]) for entry in entries if "error" in entry)
        last = entries[-1]
        if "error" not in last:
            if "Timeout (" in reply.done.tail:
                error = f"Loading {last['step']} did not finish in {seconds:g} s."
            else:
                error = f"While loading {last['step']}, Python {reply.done.ending}."
            errors[last["name"]] = fatal[last["step"]] = error
    return [
        Unresolved(name, use.origin, redact(errors[name]))
        for name, use in by_name.items()
        if errors[name]
    ]
