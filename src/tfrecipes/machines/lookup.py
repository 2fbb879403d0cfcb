"""The machine that `--machine` names: this one, a built-in profile, or a saved report."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfrecipes.knowledge.profiles import PROFILES
from tfrecipes.model import BadInput, Machine


def machine_for(name_or_file: str) -> Machine:
    """Return a profile, or the machine in a `doctor --json` file. No name means this machine."""
    if not name_or_file:
        from tfrecipes.machines.detect import detect

        return detect()
    profile = name_or_file.strip().lower().replace("_", "-")
    if profile in PROFILES:
        return PROFILES[profile]
    from tfrecipes.machines.machine_files import read_machine

    path = Path(os.path.expanduser(name_or_file))
    if not os.path.lexists(path):
        raise BadInput(
            f"{name_or_file[:200]!r} is neither a built-in machine nor a file.",
            f"Choose from: {', '.join(PROFILES)}. "
            "Or save `tfrecipes doctor --json` on that machine, and name the file.",
        )
    return read_machine(path)


def machine_json(machine: Machine) -> dict[str, Any]:
    """Return the machine as `doctor --json` and receipts hold it."""
    return {
        **asdict(machine),
        "cpu_features": sorted(machine.cpu_features),
        "gpus": [asdict(gpu) for gpu in machine.gpus],
        "pythons": [asdict(python) for python in machine.pythons],
    }
