"""`--export`: writing the lock that a plan installed."""

from __future__ import annotations

from pathlib import Path

from tfrecipes.engine.request import Choice
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.user_changes import user_changes
from tfrecipes.model import ENV, BadInput, Install, Requirements
from tfrecipes.system.keeping import check_output, write_output

#: An exported lock ends with this and a list, if the user has changed the environment's packages.
_DIFFERENCES = "\n# The environment that this lock was exported from differs from it:\n"


def check(choice: Choice) -> None:
    """Refuse an `--export` that could not be written, before any step is spent."""
    file = choice.flags.export
    if file is None:
        return
    if len(_locked_installs(choice)) != 1:
        raise BadInput(
            "--export needs a plan that installs exactly one pip lock.", "Drop --export."
        )
    inputs = []
    for value in choice.options.values():
        if isinstance(value, Requirements):
            inputs.append(Path(value.path).resolve())
    if file.is_dir() or file.resolve() in inputs:
        raise BadInput(f"--export would overwrite {file}.", "Name a new file.")
    check_output(file, "--export")


def write(choice: Choice) -> None:
    """Write the lock. It and the receipt's notes say how the environment differs from it."""
    file = choice.flags.export
    if file is None:
        return
    receipt = choice.run.receipt
    (install,) = _locked_installs(choice)
    text = choice.run.lock_files[install].read_text("utf-8")
    # A lock that was exported before may describe the environment that it came from.
    text = text.partition(_DIFFERENCES)[0]

    differences = _package_differences(Prefix(Path(receipt.prefix).resolve()))
    if differences:
        text += _DIFFERENCES + "".join(f"#   {each}\n" for each in differences)
        note = (
            f"The lock is in {file}, but it differs from what is installed: "
            f"{'; '.join(differences)}. "
            "To lock your own packages too, list them in a file for --requirements."
        )
    else:
        note = f"The lock is in {file}."
    receipt.notes += write_output(file, text.encode())
    receipt.notes.append(note)


def _locked_installs(choice: Choice) -> list[Install]:
    installs = []
    for action in choice.selected.actions():
        if isinstance(action, Install) and action.lock and action.into == ENV:
            installs.append(action)
    return installs


def _package_differences(prefix: Prefix) -> list[str]:
    if not prefix.has_packages:  # The run stopped before the step that makes the environment.
        return []
    changes = user_changes(prefix)
    differences = []
    for name, version in changes.added.items():
        differences.append(f"{name}=={version} is installed, and is not in the lock")
    for name, (locked, version) in changes.changed.items():
        differences.append(f"{name}=={version} is installed, and the lock has {locked}")
    for name in changes.removed:
        differences.append(f"{name} is in the lock, and is not installed")
    return differences
