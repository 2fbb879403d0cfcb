"""The record that each run leaves."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any

from tfrecipes import __version__
from tfrecipes.runtime.context import Execution
from tfrecipes.runtime.home import folder
from tfrecipes.runtime.machines import machine_json
from tfrecipes.runtime.storage import write_json
from tfrecipes.runtime.text import redact


def plain(value: object) -> Any:
    """A value as JSON holds it, without credentials."""
    if dataclasses.is_dataclass(value):
        value = {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, Mapping):
        return {redact(str(name)): plain(item) for name, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, (int, float)) else redact(str(value))


def write_receipt(run: Execution, options: object) -> None:
    """Store the machine, the options and all that the run recorded, under its log's name."""
    path = folder("receipts") / f"{run.log.stem}.json"
    run.record["receipt"] = str(path)
    receipt = {"tool": __version__, "machine": machine_json(run.machine), "options": options}
    write_json(path, plain({**run.record, **receipt}))
