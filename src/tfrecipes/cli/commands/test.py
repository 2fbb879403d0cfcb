"""The `test` task."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.cli.command import Result, command
from tfrecipes.model import BadInput, option
from tfrecipes.system.home import shipped_content
from tfrecipes.system.work_context import Reporter


@dataclass(frozen=True)
class TestOptions:
    only: str = option("", "A test file or folder. Its slow tests run too.", positional=True)
    quick: bool = option(False, "Leave out the tests that download, train or run Bazel.")
    all: bool = option(False, "Run the slow tests too, and fail one that lacks a system tool.")


@command("test", TestOptions)
def test(options: TestOptions, reporter: Reporter) -> Result:
    """Run the project's tests with pytest, in Nox's `tests` session."""
    noxfile = shipped_content() / "noxfile.py"
    if not noxfile.is_file():
        raise BadInput("The tests are not installed with the tool.", "In a checkout: ./run test")
    argv = [sys.executable, "-m", "nox", "-f", str(noxfile), "-s", "tests", "--"]
    if options.only:
        argv.append(options.only)
    if options.quick:
        argv.append("--quick")
    if options.all:
        argv.append("--all")
    # pytest talks to the terminal itself. With --json, standard output is the result's alone.
    output = sys.stderr if "--json" in sys.argv else None
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "closing-line")  # Printed here, so that it follows Nox's last line.
        status = subprocess.call([*argv, f"--closing-line={file}"], stdout=output)
        summary = file.read_text(encoding="utf-8") if file.exists() else "The tests did not finish."
    return Result({"status": status, "summary": summary}, [summary], ok=status == 0)
