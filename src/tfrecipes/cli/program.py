"""The installed `tfrecipes` program: Invoke, with our namespace built in."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from invoke.exceptions import Exit, ParseError
from invoke.program import Program

from tfrecipes import __version__
from tfrecipes.cli.command import program_name
from tfrecipes.cli.tasks import build_namespace
from tfrecipes.cli.terminal import printable
from tfrecipes.model import BadInput


class _Program(Program):
    def execute(self) -> None:
        sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)  # Invoke turned it off.
        super().execute()

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as error:
            raise Exit(printable(f"error: {error}"), code=BadInput.exit_code) from error


def run(words: Sequence[str]) -> int:
    """Run a command line in this process, and return its exit status."""
    name = program_name()
    argv = [name, *words]
    try:
        namespace = build_namespace(argv)
        _Program(__version__, namespace, "tfrecipes", name, binary_names=[name]).run(argv)
    except (Exit, SystemExit) as ending:
        return int(ending.code or 0)
    return 0


def main() -> None:
    sys.exit(run(sys.argv[1:]))
