"""The overview that `help`, `--help` and the bare program print."""

from __future__ import annotations

import inspect
import textwrap

from invoke.collection import Collection

from tfrecipes.cli.command import program_name
from tfrecipes.cli.commands import COMMANDS, GROUPS

_WIDTH = 80


def overview(namespace: Collection) -> str:
    """Return each command with its summary, then the names of the recipes and the user's tasks."""
    program = program_name()
    lines = [f"Usage: {program} TASK [ARGUMENT] [--flags]      Start with: {program} setup"]
    for heading, commands in GROUPS.items():
        lines += ["", f"{heading}:"]
        for command in commands:
            summary = inspect.cleandoc(command.help).partition("\n")[0]
            lines += _wrap(summary, label=f"  {command.name:12}")
    lines += ["", "Recipes, which `list` describes:", *_wrap(", ".join(namespace.collections))]
    if added := [name for name in namespace.tasks if name not in COMMANDS]:
        lines += ["", *_wrap(", ".join(added), label="From tasks.py: ")]
    lines += [
        "",
        f"{program} help TASK     shows a task's argument and flags",
        f"{program} --list        lists every task, and every step of each recipe",
        f"{program} help options  shows Invoke's own options, such as --dry",
    ]
    return "\n".join(lines)


def _wrap(text: str, label: str = "  ") -> list[str]:
    indent = " " * len(label)
    return textwrap.wrap(
        text, _WIDTH, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False
    )
