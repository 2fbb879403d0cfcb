"""Checking stored JSON against the dataclass or type that describes it."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, TypeVar

import cattrs

from tfrecipes.system.credentials import redact

_T = TypeVar("_T")


class Invalid(ValueError):
    """The data has another shape. The message continues a sentence about its file."""

    @classmethod
    def value(cls, found: object, place: str, wanted: str) -> Invalid:
        return cls(f"has {json.dumps(found)[:60]} for `{place}`, which must be {wanted}")


class _WrongType(TypeError):
    """A value has the wrong type. The arguments are that value and what was expected, in words."""


def _only(wanted: str, *kinds: type, then: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Make a hook that refuses other types. By default cattrs converts them: None to "None"."""

    def hook(value: object, kind: object) -> Any:
        if type(value) not in kinds:
            raise _WrongType(value, wanted)
        return then(value, kind)

    return hook


def _collection(kind: Any) -> Callable[[Any, Any], Any]:
    items = _CONVERTER.get_structure_hook(list[kind.__args__[0]])
    return _only("a list", list, then=lambda value, _: kind(items(value, list)))


_CONVERTER = cattrs.Converter()
_CONVERTER.register_structure_hook(str, _only("text in quotes", str, then=lambda v, _: v))
_CONVERTER.register_structure_hook(bool, _only("true or false", bool, then=lambda v, _: v))
_CONVERTER.register_structure_hook(int, _only("a number", int, float, then=lambda v, _: int(v)))
_CONVERTER.register_structure_hook(float, _only("a number", int, float, then=lambda v, _: v))
_CONVERTER.register_structure_hook_factory(
    lambda kind: getattr(kind, "__origin__", None) in (tuple, frozenset), _collection
)


def structure(data: object, kind: type[_T], place: str = "") -> _T:
    """Return `data` as a `kind`, ignoring unknown keys. `place` is its name in messages."""

    def describe(error: BaseException, _: object) -> str:
        if isinstance(error, _WrongType):
            return str(Invalid.value(error.args[0], "\0", error.args[1]))
        return "has no `\0`" if isinstance(error, KeyError) else "has a wrong value for `\0`"

    try:
        return _CONVERTER.structure(data, kind)
    except (cattrs.BaseValidationError, AttributeError, TypeError) as error:
        message, _, path = cattrs.transform_error(error, place, describe)[0].rpartition(" @ ")
        raise Invalid(message.replace("\0", path.lstrip("."))) from error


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
