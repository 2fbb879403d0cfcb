"""The table in `import_names.toml`: which distribution, or which Python, gives each import."""

from __future__ import annotations

import sys
from functools import cache
from pathlib import Path
from typing import Any

import tomli


@cache
def _file() -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name("import_names.toml").read_text(encoding="utf-8"))


@cache
def table() -> dict[str, tuple[str, ...]]:
    """Return the distributions of each module. Their names are normalised."""
    same = {name: (name.lower().replace("_", "-"),) for name in _file()["same"].split()}
    return {**same, **{name: tuple(text.split()) for name, text in _file()["other"].items()}}


def providers(module: str) -> tuple[str, ...]:
    """Return every distribution that gives a module, or a name in it. The usual one is first."""
    while module and module not in table():
        module = module.rpartition(".")[0]
    return table().get(module, ())


def distribution(module: str) -> str | None:
    """Return the distribution to install for a module. One that the table lacks has none."""
    return next(iter(providers(module)), None)


@cache
def _words(key: str) -> frozenset[str]:
    return frozenset(_file()[key].split())


@cache
def _top_levels() -> frozenset[str]:
    return frozenset(module.partition(".")[0] for module in table())


def is_known(top_level: str) -> bool:
    """Whether a distribution in the table has modules under this top-level name."""
    return top_level in _top_levels()


def is_standard(top_level: str) -> bool:
    """Whether the standard library of Python 2.7, or of any Python 3, has the module."""
    return (
        top_level in _words("python3")
        or top_level in getattr(sys, "stdlib_module_names", ())
        or is_python2_only(top_level)
    )


def is_python2_only(top_level: str) -> bool:
    return top_level in _words("python2")
