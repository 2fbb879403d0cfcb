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
        kind = bool if self.kind is bool else list if self.kind is tuple else str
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
            return tuple(map(self._choose, [value] if isinstance(value, str) else value))
        try:
            return _CONVERTERS[self.kind](self._choose(str(value)))
        except ValueError:
            what = {int: "a whole number", float: "a number"}.get(self.kind, "a path")
            raise BadInput(f"{self.spelling} takes {what}, not {value!r}.", self.help) from None

    def _choose(self, value: str) -> str:
        if not self.choices:
            return value
        for choice in self.choices:
            if choice.lower() == value.strip().lower().replace("_", "-") or choice == value:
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
    return Path(text if text == "-" else os.path.abspath(os.path.expanduser(text)))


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
    kind = parts[0] if type(None) in parts else typing.get_origin(hint) or hint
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
    return {
        flag.name: flag.convert(values[flag.name])
        for flag in flags_of(options)
        if values.get(flag.name) not in (None, [], flag.default if flag.kind is bool else None)
    }


def changed(options: type, values: object) -> dict[str, Any]:
    """Return the options of this class whose value in `values` is not the default."""
    pairs = ((flag, getattr(values, flag.name)) for flag in flags_of(options))
    return {flag.name: value for flag, value in pairs if value != flag.default}
