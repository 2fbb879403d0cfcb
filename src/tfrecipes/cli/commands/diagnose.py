"""`diagnose`: the cause and the fix for an error log."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.cli.command import Result, command
from tfrecipes.model import BadInput, option
from tfrecipes.system.work_context import Reporter

_NEXT = "`tfrecipes doctor --env PATH` checks the environment itself."


@dataclass(frozen=True)
class Options:
    file: Optional[str] = option(None, "The log. Default: standard input.", positional=True)
    machine: str = option(
        "", "The machine that wrote the log: `this`, a profile, or the output of `doctor --json`."
    )
    env: str = option("", "The environment that wrote the log. Its versions sharpen the answer.")


@command("diagnose", Options)
def diagnose(options: Options, reporter: Reporter) -> Result:
    """Name the cause and the fix for an error log."""
    from tfrecipes.cli.findings import finding_lines
    from tfrecipes.envs import environments
    from tfrecipes.machines.lookup import machine_for
    from tfrecipes.tools.diagnose import diagnose_file, diagnose_stream

    env = environments.find(options.env) if options.env else None
    machine = None
    if options.machine or env:
        machine = machine_for("" if options.machine == "this" else options.machine)

    if options.file is not None and options.file != "-":
        findings = diagnose_file(Path(options.file).expanduser(), machine, env)
    elif sys.stdin is None:
        raise BadInput("There is no log to read.", "Name a file, or pipe the log in.")
    else:
        if sys.stdin.isatty():
            reporter.note("Paste the log, then press Ctrl-D on an empty line.")
        findings = diagnose_stream(sys.stdin.buffer, machine, env)

    lines = finding_lines(findings)
    if not findings:
        lines = [f"This log is not recognised: it holds no known fault. {_NEXT}"]
    elif all(finding.severity == "harmless" for finding in findings):
        lines += ["", f"If something failed, its cause is not recognised. {_NEXT}"]
    return Result({"findings": [finding.as_finding() for finding in findings]}, lines)
