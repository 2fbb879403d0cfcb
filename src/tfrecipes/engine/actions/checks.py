"""Checks that the recipe decided while planning, and probes of the real machine."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
from pathlib import Path

from tfrecipes.engine.actions.dispatch import examine
from tfrecipes.engine.execution import Execution
from tfrecipes.model import Probe, Problem, Require, version_tuple
from tfrecipes.system import process

_MAX_READ = 1 << 22
_TIMEOUT_SECONDS = 120
#: The exit status for a program that does not exist, as in a shell.
_NOT_FOUND = 127


@examine.register
def _require(check: Require, run: Execution) -> list[Problem]:
    return [] if check.holds else [Problem(check.cause, check.fix)]


@examine.register
def _probe(check: Probe, run: Execution) -> list[Problem]:
    failure = _failure(check, run)
    if not failure:
        return []
    command = _as_root(check.install) if check.install else ()
    if not command:
        advice = ""
    elif check.get_installer and not shutil.which(check.install[0]):
        advice = f"{check.get_installer} Then run `{shlex.join(check.install)}`."
    elif not run.settings.yes:
        advice = f"Run `{shlex.join(command)}`, or add --yes."
    else:
        run.ctx.reporter.note(f"Installing {check.what}: {shlex.join(command)}")
        done = run.run(command, env={"DEBIAN_FRONTEND": "noninteractive"}, check=False)
        failure = _failure(check, run) if done.ok else f"its installation {done.ending}"
        if not failure:
            return []
        advice = f"Run `{shlex.join(command)}`."
    return [Problem(f"This needs {check.what}, but {failure}.", f"{check.fix} {advice}".strip())]


def _as_root(command: tuple[str, ...]) -> tuple[str, ...]:
    """Drop `sudo` when running as root, who does not need it and in a container often lacks it."""
    return command[1:] if command[0] == "sudo" and os.geteuid() == 0 else command


def _failure(check: Probe, run: Execution) -> str:
    """Return why the probe fails, or an empty string if it passes."""
    if check.argv:
        argv = [run.text(word) for word in check.argv]
        done = process.run(argv, log=run.ctx.log, timeout=_TIMEOUT_SECONDS, check=False)
        source = f"`{shlex.join(argv)}`"
        text = done.tail
        if done.status == _NOT_FOUND:
            return f"{argv[0]} was not found"
        if not done.ok:
            return f"{source} {done.ending}"
    else:
        source = run.text(check.path or "")
        text = ""
        paths = [source] if os.path.exists(source) else sorted(glob.glob(source))
        if not paths:
            return f"{source} is missing"
        if check.pattern and os.path.isfile(paths[0]):
            with Path(paths[0]).open(errors="replace") as stream:
                text = stream.read(_MAX_READ)
    match = re.search(check.pattern, text, re.MULTILINE)
    if match is None:
        return f"{source} does not show it"
    if check.at_least or check.at_most:
        found = (*version_tuple(match[1]), 0, 0)  # The zeros make 12 as late as 12.0.
        most = version_tuple(check.at_most)
        if found < version_tuple(check.at_least) or found[: len(most)] > most:
            return f"{source} shows {match[1]}"
    return ""
