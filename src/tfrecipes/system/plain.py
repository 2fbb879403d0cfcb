"""Converting values to JSON's types."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any

from tfrecipes.system.credentials import redact


def plain(value: object) -> Any:
    """Convert a value to JSON's types, and redact any credentials in it."""
    if dataclasses.is_dataclass(value):
        value = {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, Mapping):
        return {redact(str(name)): plain(item) for name, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, (int, float)) else redact(str(value))
