"""The `clean` task."""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

from tfrecipes.cli.command import Result, command
from tfrecipes.model import option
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
    from tfrecipes.envs import cleanup, environments
    from tfrecipes.envs.user_changes import listed
    from tfrecipes.system import keeping
    from tfrecipes.system.storage import exclusive, is_home_busy, using_home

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
        moved = [item for item in going if item.theirs or item.added]
        kept_folder = keeping.kept_folder("clean")
        if not options.plan:
            cleanup.remove(going, kept_folder)
    going = [item for item in going if item.theirs != (item.path.name,)]
    verb = "Would delete" if options.plan else "Deleted"
    logs = Counter(item.path.parent for item in going if item.what == "log")
    lines = [f"{verb} {item.what} {item.path}" for item in going if item.what != "log"]
    lines += [f"{verb} {count} logs in {folder}" for folder, count in logs.items()]
    for item in moved:
        what = [*item.theirs, "a list of your packages and settings"] if item.added else item.theirs
        lines.append(
            f"{'Would move' if options.plan else 'Moved'} to {kept_folder}: {listed(what)}"
        )
    lines += [f"Kept {item.what} {item.path}: {item.kept}" for item in items if item.kept]
    lines.append(f"{'Would free' if options.plan else 'Freed'} {freed / 1e6:,.0f} MB.")
    kept = [{"path": item.path, "reason": item.kept} for item in items if item.kept]
    data = {"deleted": [item.path for item in going], "kept": kept, "bytes": freed}
    return Result({**data, "moved_to": kept_folder if moved else None, "plan": options.plan}, lines)
