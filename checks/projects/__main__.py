"""Revives old projects with `setup --project`, and counts those whose own code then runs.

The samples must all give their right result. The real projects are source distributions from the
package index, and each must pass some of its own tests. Each environment is deleted after use,
but the wheels stay in uv's cache.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from checks.projects.real import Real, baseline, revive_real
from checks.projects.samples import Sample, revive_sample
from checks.projects.trial import Failed, Trial, read_table
from tfrecipes.model import RecipesError
from tfrecipes.system.home import folder, new_log
from tfrecipes.system.process import unwinding_on_signals

T = TypeVar("T")


def count_failures(
    label: str,
    projects: Mapping[str, T],
    revive: Callable[[T, Trial], str],
    *,
    keep: bool,
    jobs: int = 1,
) -> int:
    """Try each project in a scratch folder, and print a line for each and a count."""

    def fails(name: str) -> bool:
        scratch = Path(tempfile.mkdtemp(prefix="tfrecipes-projects-")).resolve()
        trial, started = Trial(name, scratch, new_log(f"{label}-{name}")), time.monotonic()
        try:
            verdict, details = "passed", revive(projects[name], trial)
        except (Failed, RecipesError) as error:
            verdict, details = "FAILED", f"{str(error).splitlines()[0]} (see {trial.log})"
        finally:
            if not keep:
                deleter.submit(shutil.rmtree, scratch)
        kept = f" (kept in {scratch})" if keep else ""
        seconds = time.monotonic() - started
        # The newline is part of the text, so that two jobs cannot mix their lines.
        print(f"{name:30} {verdict} {seconds:4.0f} s  {details}{kept}\n", end="", flush=True)
        return verdict == "FAILED"

    with ThreadPoolExecutor(1) as deleter, ThreadPoolExecutor(jobs) as pool:
        # One job stays in the main thread, where Ctrl-C ends its command at once.
        outcomes = map(fails, projects) if jobs == 1 else pool.map(fails, projects)
        failures = sum(outcomes)
        if projects:
            print(f"{label}: {len(projects) - failures} of {len(projects)} passed.\n", flush=True)
    return failures


def main(arguments: Sequence[str] | None = None) -> int:
    samples = read_table("samples.toml", Sample)
    real = read_table("real.toml", Real)

    sysconfig.get_config_vars()  # uv reads these, and two threads must not be the first at once.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the projects to try; default: all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--samples", action="store_true", help="only the samples")
    mode.add_argument("--real", action="store_true", help="only the real projects")
    mode.add_argument("--baseline", action="store_true", help="the real ones, with uv and a date")
    parser.add_argument("--keep", action="store_true", help="keep the folders and environments")
    parser.add_argument("--jobs", type=int, default=1, help="how many projects to try at once")
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if options.samples:
        real = {}
    if options.real or options.baseline:
        samples = {}
    if unknown := set(options.names) - {*samples, *real}:
        parser.error(f"no {', '.join(sorted(unknown))} among: {', '.join([*samples, *real])}")
    if options.names:
        samples = {name: each for name, each in samples.items() if name in options.names}
        real = {name: each for name, each in real.items() if name in options.names}

    print(f"Each project's output goes to {folder('logs')}.\n", flush=True)
    if options.baseline:  # This is a measurement, so it has no count to reach.
        count_failures("baseline", real, baseline, keep=options.keep, jobs=options.jobs)
        return 0
    wrong = count_failures("samples", samples, revive_sample, keep=options.keep, jobs=options.jobs)
    failed = count_failures("real", real, revive_real, keep=options.keep, jobs=options.jobs)
    return 1 if wrong or failed else 0


if __name__ == "__main__":
    with unwinding_on_signals():
        sys.exit(main())
