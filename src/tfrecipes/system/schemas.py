"""Converting between JSON and the dataclasses or types that describe it."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, TypeVar

import cattrs

from tfrecipes.system.credentials import redact

_T = TypeVar("_T")
#: cattrs gives a value's place only after the message is written, so this stands in for it.
_PLACE = "\0"


class Invalid(ValueError):
    """The data has another shape. The message continues a sentence about its file."""

    @classmethod
    def value(cls, found: object, place: str, wanted: str) -> Invalid:
        return cls(f"has {json.dumps(found)[:60]} for `{place}`, which must be {wanted}")


class _WrongType(TypeError):
    """A value has the wrong type. The arguments are that value and what was expected, in words."""


def _checked(value: object, wanted: str, *kinds: type) -> Any:
    """Refuse a value of any other type. By default cattrs converts it: None to "None"."""
    if type(value) not in kinds:
        raise _WrongType(value, wanted)
    return value


def _is_collection(kind: object) -> bool:
    return getattr(kind, "__origin__", None) in (tuple, frozenset)


def _collection_hook(kind: Any) -> Callable[[Any, Any], Any]:
    """Make a hook that reads a tuple or frozenset from a list, and never from a string."""
    read_items = _CONVERTER.get_structure_hook(list[kind.__args__[0]])

    def hook(value: object, _: object) -> Any:
        return kind(read_items(_checked(value, "a list", list), list))

    return hook


_CONVERTER = cattrs.Converter()
_CONVERTER.register_structure_hook(str, lambda value, _: _checked(value, "text in quotes", str))
_CONVERTER.register_structure_hook(bool, lambda value, _: _checked(value, "true or false", bool))
_CONVERTER.register_structure_hook(
    int, lambda value, _: int(_checked(value, "a number", int, float))
)
_CONVERTER.register_structure_hook(float, lambda value, _: _checked(value, "a number", int, float))
_CONVERTER.register_structure_hook_factory(_is_collection, _collection_hook)


def structure(data: object, kind: type[_T], place: str = "") -> _T:
    """Return `data` as a `kind`, ignoring unknown keys. `place` is its name in messages."""

    def describe(error: BaseException, _: object) -> str:
        if isinstance(error, _WrongType):
            found, wanted = error.args
            return str(Invalid.value(found, _PLACE, wanted))
        if isinstance(error, KeyError):
            return f"has no `{_PLACE}`"
        return f"has a wrong value for `{_PLACE}`"

    try:
        return _CONVERTER.structure(data, kind)
    except (cattrs.BaseValidationError, AttributeError, TypeError) as error:
        first_fault = cattrs.transform_error(error, place, describe)[0]
        message, _, path = first_fault.rpartition(" @ ")
        raise Invalid(message.replace(_PLACE, path.lstrip("."))) from error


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
    if value is None or isinstance(value, (int, float)):
        return value
    return redact(str(value))
