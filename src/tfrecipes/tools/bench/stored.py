"""The settings that an earlier release's `tune --script` stored for a script."""

from __future__ import annotations

import os
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.model import BadInput, Machine
from tfrecipes.system.home import home
from tfrecipes.system.schemas import structure
from tfrecipes.system.storage import key_of, read_json
from tfrecipes.tables import releases


def file_for(script: str | Path, prefix: Prefix, machine: Machine) -> Path:
    """Settings hold for one script, on one kind of machine, with one release and its plugins."""
    packages = prefix.packages()
    release = {name: packages.get(name) for name in (*releases.OF_ONE_RELEASE, "keras")}
    hardware = (machine.cpu, machine.cpu_brand, machine.cores, [gpu.name for gpu in machine.gpus])
    return home() / "tuned" / f"{key_of(os.path.realpath(script), release, hardware)}.json"


def exist() -> bool:
    return any((home() / "tuned").glob("*.json"))


def variables(script: Path, prefix: Prefix, machine: Machine) -> dict[str, str] | None:
    """Return the script's variables, or None if it has no settings.

    XLA's are left out, because XLA drops the checks that TensorFlow makes as it runs.
    """
    file = file_for(script, prefix, machine)
    settings = read_json(file).get("settings")
    if settings is None:
        return None
    try:
        found = structure(settings["env"], dict[str, str])
    except (LookupError, TypeError, ValueError) as error:
        raise BadInput(f"{file} is damaged.", "Delete it.") from error
    found.pop(XLA_FLAGS, None)
    return found


def remove(script: Path | None, prefix: Prefix, machine: Machine) -> list[str]:
    """Remove the settings for one script in this environment, or for all. Return their names."""
    if script:
        scripts = [script]
    else:
        files = sorted((home() / "tuned").glob("*.json"))
        scripts = [Path(str(read_json(file).get("script", ""))) for file in files]
    removed = []
    for each in scripts:
        file = file_for(each, prefix, machine)
        if file.exists():
            file.unlink()
            removed.append(each.name)
    return removed
