"""The one Invoke program behind `tfrecipes`, `./run` and `invoke`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from invoke.collection import Collection
from invoke.exceptions import CollectionNotFound, Exit, ParseError
from invoke.loader import FilesystemLoader
from invoke.parser.parser import Parser
from invoke.program import Program
from invoke.tasks import Task

from tfrecipes import __version__
from tfrecipes.cli.command import program_name, started_by_invoke
from tfrecipes.cli.help import overview
from tfrecipes.cli.output import Display, as_failure, reader_left, show_failure
from tfrecipes.cli.read_ahead import pack_command, spell_out, unknown_task
from tfrecipes.cli.tasks import build_namespace
from tfrecipes.cli.terminal import say
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model import BadInput, RecipesError
from tfrecipes.system.home import shipped_content
from tfrecipes.system.shells import shell


class _Program(Program):
    """Invoke, with short help, optional arguments, and errors that name a fix."""

    has_started = False

    def parse_core(self, argv: list[str] | None) -> None:
        _Program.has_started = True
        super().parse_core(argv)
        sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)  # Invoke turned it off.
        self.config["command_line"] = " ".join([program_name(), *map(shell.quote, self.argv[1:])])
        if self.args.help.value is True:  # Invoke would print its help before it loads our tasks.
            self.load_collection()

    def load_collection(self) -> None:
        """Load the checkout's tasks.py. An installed copy has none, and builds the namespace."""
        start = self.args["search-root"].value
        if not (start or started_by_invoke()):
            if not (shipped_content() / "tasks.py").is_file():
                self.collection = build_namespace()
                return
            start = str(shipped_content())
            sys.path.append(start)  # Invoke would put it first, where a stray file hides a library.
        try:
            module, folder = FilesystemLoader(start, config=self.config).load(
                self.args.collection.value
            )
        except (CollectionNotFound, ImportError) as error:
            raise Exit(f"error: The tasks could not be loaded: {error!r}") from error
        self.config.set_project_location(folder)
        self.config.load_project()
        self.collection = Collection.from_module(module, loaded_from=folder)
        self._add_plain_tasks(module)

    def _add_plain_tasks(self, module: object) -> None:
        """Invoke ignores the plain tasks of a module that has a namespace."""
        known = list(self._tasks().values())
        for value in vars(module).values():
            if isinstance(value, Task) and value not in known:
                if self.collection.transform(value.name) in self._tasks():
                    say(f"warning: tasks.py must rename {value.name}, because that name is taken.")
                else:
                    self.collection.add_task(value)
                known.append(value)

    def parse_tasks(self) -> None:
        try:
            self._read_help_or_tasks()
            super().parse_tasks()
        except (ParseError, RecipesError) as error:
            failure = error if isinstance(error, RecipesError) else _as_bad_input(error)
            show_failure(failure, Display(json="--json" in self.argv))
            raise Exit(code=failure.exit_code) from None
        for problem in catalogue().faults.values():
            say(f"warning: {problem.cause}")

    def _make_parser(self) -> Parser:
        """Give the parser only the tasks that were typed: it copies every flag of each one."""
        if self.args.complete.value:
            return super()._make_parser()
        typed = {*self.core.unparsed, self.args.help.value}
        contexts = []
        for context in self.collection.to_contexts(self.config.tasks.ignore_unknown_help):
            if typed.intersection([context.name, *context.aliases]):
                contexts.append(context)
        return Parser(contexts, self.initial_context)

    def _read_help_or_tasks(self) -> None:
        tasks = self._tasks()
        words = self.core.unparsed
        if words[:1] == ["help"] and "help" not in tasks:
            # `help TASK` is Invoke's `--help TASK`, and a bare `--help` has the value True.
            self.args.help.set_value(words[1] if len(words) > 1 else True, cast=False)
            words = []
        topic = self.args.help.value
        if isinstance(topic, str) and topic not in tasks:
            if topic == "options":
                self.print_columns(self.initial_context.help_tuples())
            elif topic in ("help", "--help", "-h"):
                self.print_help()
            else:
                raise unknown_task(topic, tasks)
            raise Exit
        self.core.unparsed = spell_out(words, tasks, self.initial_context)

    def _tasks(self) -> dict[str, Task[Any]]:
        """Return every task, keyed by each of its names."""
        tasks = {}
        for name, aliases in self.collection.task_names.items():
            for each in (name, *aliases):
                tasks[each] = self.collection[name]
        return tasks

    def print_help(self) -> None:
        print(overview(self.collection))


def _as_bad_input(error: ParseError) -> BadInput:
    return BadInput(str(error), "`tfrecipes help TASK` shows a task's arguments.")


def run(words: Sequence[str]) -> int:
    """Run a command line in this process, and return its exit status."""
    name = program_name()
    program = _Program(__version__, name="tfrecipes", binary=name, binary_names=[name])
    try:
        try:
            program.run([name, *pack_command(words)])
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except SystemExit as ending:
        if isinstance(ending.code, str):  # A plain task called sys.exit with a message.
            raise
        if ending.code == 1 and isinstance(ending.__context__, KeyboardInterrupt):
            # Invoke takes Ctrl-C outside our own tasks for a failure, and says nothing.
            failure = as_failure(ending.__context__)
            show_failure(failure, Display(json="--json" in words))
            return failure.exit_code
        return int(ending.code or 0)
    except BrokenPipeError:
        return reader_left()
    return 0


def main() -> None:
    sys.exit(run(sys.argv[1:]))


def take_over_from_invoke() -> None:
    """When `invoke` is loading tasks.py, run its command line with this program, and exit."""
    if started_by_invoke() and not _Program.has_started:
        main()
