"""The `clean` task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.cli.command import Result, command
from tfrecipes.envs import cleanup, environments
from tfrecipes.envs.cleanup import Item
from tfrecipes.envs.user_changes import listed
from tfrecipes.model import option
from tfrecipes.system import keeping
from tfrecipes.system.storage import exclusive, is_home_busy, using_home
from tfrecipes.system.work_context import Reporter


@dataclass(frozen=True)
class CleanOptions:
    env: str = option("", "Delete this environment, and nothing else.")
    builds: bool = option(False, "Delete source trees and build output too: hours of work.")
    plan: bool = option(False, "Say what would go, and delete nothing.")


@command("clean", CleanOptions)
def clean(options: CleanOptions, reporter: Reporter) -> Result:
    """Reclaim disk space, or delete one environment.

    It deletes caches, logs, and environments that were replaced or never finished.
    An environment in which a command is running stays.
    """
    if options.plan and not options.env and is_home_busy():
        reporter.note("Another run is at work. `clean` would wait for it, so this list may change.")
    with ExitStack() as locks:
        if not options.plan:  # One environment need not wait for hours of another's build.
            locks.enter_context(using_home(reporter.note, alone=not options.env))
            if options.env:
                locks.enter_context(exclusive(environments.location(options.env), reporter.note))
        if options.env:
            items = cleanup.environment_items(options.env)
        else:
            items = cleanup.spare_items(builds=options.builds)
        going = [item for item in items if not item.kept]
        freed = cleanup.bytes_freed(item.path for item in going)
        kept_folder = keeping.kept_folder("clean")
        if not options.plan:
            cleanup.remove(going, kept_folder)
    return _report(items, freed, kept_folder, options.plan)


def _report(items: Sequence[Item], freed: int, kept_folder: Path, only_plans: bool) -> Result:
    kept = [item for item in items if item.kept]
    going = [item for item in items if not item.kept]
    moved = [item for item in going if item.theirs or item.added]
    # What is the user's as a whole is moved, and nothing of it is deleted.
    deleted = [item for item in going if item.theirs != (item.path.name,)]
    if only_plans:
        delete, move, free = "Would delete", "Would move", "Would free"
    else:
        delete, move, free = "Deleted", "Moved", "Freed"

    lines = [f"{delete} {item.what} {item.path}" for item in deleted if item.what != "log"]
    logs = Counter(item.path.parent for item in deleted if item.what == "log")
    for folder, count in logs.items():
        lines.append(f"{delete} {count} logs in {folder}")
    for item in moved:
        what = list(item.theirs)
        if item.added:
            what.append("a list of your packages and settings")
        lines.append(f"{move} to {kept_folder}: {listed(what)}")
    for item in kept:
        lines.append(f"Kept {item.what} {item.path}: {item.kept}")
    lines.append(f"{free} {freed / 1e6:,.0f} MB.")

    data = {
        "deleted": [item.path for item in deleted],
        "kept": [{"path": item.path, "reason": item.kept} for item in kept],
        "bytes": freed,
        "moved_to": kept_folder if moved else None,
        "plan": only_plans,
    }
    return Result(data, lines)
