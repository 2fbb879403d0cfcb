"""Conversion between typed options and Invoke's flags."""

from __future__ import annotations

import dataclasses
import math
import os
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from invoke.parser.argument import Argument

from tfrecipes.model import BadInput, Requirements


@dataclass(frozen=True)
class Flag:
    """One field of an options dataclass."""

    name: str
    kind: type
    default: object
    help: str
    choices: tuple[str, ...]
    positional: bool

    @property
    def spelling(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    def argument(self) -> Argument:
        """Return Invoke's argument for this flag.

        Invoke converts values badly, so all but switches are received as text, or as None.
        """
        text = self.help
        if self.choices:
            text += f" One of: {', '.join(self.choices)}."
        if self.kind not in (bool, tuple) and self.default not in (None, "", 0):
            text += f" Default: {self.default}."
        kind: type = str
        if self.kind is bool:
            kind = bool
        elif self.kind is tuple:
            kind = list
        return Argument(
            names=(self.spelling[2:],),
            kind=kind,
            default=self.default if kind is bool else None,
            help=text,
            attr_name=self.name if "_" in self.name else None,
        )

    def convert(self, value: Any) -> object:
        if self.kind is bool:
            return value
        if self.kind is tuple:
            values = [value] if isinstance(value, str) else value  # `call` may pass just one.
            return tuple(self._choose(each) for each in values)
        try:
            return _CONVERTERS[self.kind](self._choose(str(value)))
        except ValueError:
            what = {int: "a whole number", float: "a number"}.get(self.kind, "a path")
            raise BadInput(f"{self.spelling} takes {what}, not {value!r}.", self.help) from None

    def _choose(self, value: str) -> str:
        if not self.choices:
            return value
        normalised = value.strip().lower().replace("_", "-")
        for choice in self.choices:
            if choice == value or choice.lower() == normalised:
                return choice
        fix = f"Choose from: {', '.join(self.choices)}."
        raise BadInput(f"{self.spelling} cannot be {value!r}.", fix)


def _number(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(text)
    return float(text)


def _path(text: str) -> Path:
    if not text:
        raise ValueError(text)
    if text == "-":  # Standard input.
        return Path(text)
    return Path(os.path.abspath(os.path.expanduser(text)))


def _requirements(text: str) -> Requirements:
    from tfrecipes.projects.readers.declarations import read_requirements_file

    return read_requirements_file(_path(text))


_CONVERTERS: Mapping[type, Callable[[str], object]] = {
    str: str,
    int: int,
    float: _number,
    Path: _path,
    Requirements: _requirements,
}


@lru_cache
def flags_of(options: type) -> tuple[Flag, ...]:
    hints = typing.get_type_hints(options)
    return tuple(_flag(item, hints[item.name]) for item in dataclasses.fields(options))


def _flag(item: dataclasses.Field[Any], hint: Any) -> Flag:
    parts = typing.get_args(hint)
    if type(None) in parts:  # Optional[kind]
        kind = parts[0]
    else:
        kind = typing.get_origin(hint) or hint
    if kind not in (bool, tuple, *_CONVERTERS) or item.default is dataclasses.MISSING:
        raise TypeError(f"the option {item.name} needs a default, and a type that `option` lists")
    details = item.metadata
    return Flag(
        item.name,
        kind,
        item.default,
        details.get("help", ""),
        details.get("choices", ()),
        details.get("positional", False),
    )


def given(options: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of this class that the user set, converted to their types."""
    found = {}
    for flag in flags_of(options):
        value = values.get(flag.name)
        if value is None or value == []:
            continue
        if flag.kind is bool and value == flag.default:  # Invoke passes every switch.
            continue
        found[flag.name] = flag.convert(value)
    return found


def changed(options: type, values: object) -> dict[str, Any]:
    """Return the options of this class whose value in `values` is not the default."""
    found = {}
    for flag in flags_of(options):
        value = getattr(values, flag.name)
        if value != flag.default:
            found[flag.name] = value
    return found
