"""The table in `import_names.toml`: which distribution, or which Python, gives each import."""

from __future__ import annotations

import sys
from functools import cache

from tfrecipes.model.requirements import project_name
from tfrecipes.tables import load


@cache
def table() -> dict[str, tuple[str, ...]]:
    """Return the distributions of each module. Their names are normalised."""
    rows = load("import_names")
    found: dict[str, tuple[str, ...]] = {}
    for module in rows["same"].split():
        found[module] = (project_name(module),)
    for module, distributions in rows["other"].items():
        found[module] = tuple(distributions.split())
    return found


def providers(module: str) -> tuple[str, ...]:
    """Return every distribution that gives a module, or a name in it. The usual one is first."""
    while module and module not in table():
        module = module.rpartition(".")[0]
    return table().get(module, ())


def distribution(module: str) -> str | None:
    """Return the distribution to install for a module. One that the table lacks has none."""
    found = providers(module)
    return found[0] if found else None


@cache
def _words(key: str) -> frozenset[str]:
    return frozenset(load("import_names")[key].split())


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
