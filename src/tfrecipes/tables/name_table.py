"""The stored table of names, `names.json.gz`, and how a dotted name is looked up in it.

The table has one column for each release of a package. For each module it maps a set of columns,
written as a hexadecimal bit mask, to the entries that the module has in them:

    .                  the module exists
    NAME               an object
    NAME=MODULE[:OLD]  an object that MODULE defines, under the name OLD if that differs
    NAME>DOTTED        another name for DOTTED: a module, or something in another package
    *>DOTTED           everything that the module DOTTED has
    *                  names that reading the source cannot reveal
"""

from __future__ import annotations

import gzip
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from tfrecipes.model import minor, version_tuple

FORMAT = 1
#: The packages that the table knows.
PACKAGES = ("tensorflow", "tensorflow_estimator", "keras", "tf_keras")
PATH = Path(__file__).with_name("names.json.gz")
#: The table leaves these names out, and so cannot tell whether a module has one.
UNLISTED = re.compile(
    r"__\w+__|\w+_(test|eager_fallback)|absolute_import|division|print_function|unicode_literals"
)
#: Of the names that start with an underscore, only those of these packages are listed.
LISTS_HIDDEN_NAMES = re.compile(r"keras(?!\.src)\b|tensorflow\.python\.(keras|framework)\b")
#: The packages that extend their `__path__` with Keras, Estimator and the generated API.
API_ROOT = re.compile(r"tensorflow(\._api\.v[12](\.compat\.v[12])*)?")
_ENTRY = re.compile(r"([^=> ]+)(\S*)")
#: What a look-up finds besides modules: something that is no module, or no way to tell.
_OBJECT, _UNKNOWN = "<object>", "<unknown>"


class Table:
    """Every column of the table."""

    def __init__(self, data: dict[str, Any]) -> None:
        if data["format"] != FORMAT:
            raise ValueError(f"The table of names has format {data['format']}, not {FORMAT}.")
        #: Each is a project and a version, such as `keras 2.3.1`.
        self.columns: list[str] = data["columns"]
        #: The Keras that each TensorFlow release installs, if it installs one.
        self.own_keras: dict[str, str] = data["own_keras"]
        self.modules: dict[str, dict[str, str]] = data["modules"]

    @classmethod
    def read(cls, path: Path) -> Table:
        return cls(json.loads(gzip.decompress(path.read_bytes())))

    def versions(self, project: str) -> list[str]:
        """Return the project's releases in the table, oldest first."""
        pairs = (column.split() for column in self.columns)
        return sorted((version for name, version in pairs if name == project), key=version_tuple)

    def closest(self, project: str, version: str) -> str:
        """Return the release itself, or the newest that is not of a later minor, or nothing."""
        known, wanted = self.versions(project), version_tuple(minor(version))
        earlier = [x for x in known if version_tuple(x)[: len(wanted)] <= wanted]
        return version if version in known else earlier[-1] if earlier and wanted else ""

    def view(self, *columns: str) -> View:
        return View(self, sum(1 << n for n, name in enumerate(self.columns) if name in columns))


@cache
def stored() -> Table:
    return Table.read(PATH)


class View:
    """One installation: a TensorFlow together with one Keras."""

    def __init__(self, table: Table, mask: int) -> None:
        self._table, self._mask = table, mask
        self._read: dict[str, dict[str, list[str]]] = {}
        self._public: dict[str, list[tuple[str, str]]] = {}

    def entries(self, module: str) -> dict[str, list[str]]:
        """Return what follows each name in the module's entries; nothing if it does not exist."""
        if module not in self._read:
            found: dict[str, list[str]] = {}
            for mask, entries in self._table.modules.get(module, {}).items():
                if int(mask, 16) & self._mask:
                    for name, value in _ENTRY.findall(entries):
                        found.setdefault(name, []).append(value)
            self._read[module] = found
        return self._read[module]

    def has(self, name: str) -> bool | None:
        found = self._find(name)
        parent, _, member = name.rpartition(".")
        if not found and any(member in self.entries(x) for x in self._import(parent)):
            # A lazy loader hides this module, so the name can be imported but is no attribute.
            return None
        return None if found == {_UNKNOWN} else bool(found)

    def importable(self, name: str) -> bool | None:
        found = self._import(name)
        return None if found == {_UNKNOWN} else bool(found)

    def _import(self, name: str) -> set[str]:
        first, *rest = name.split(".")
        found = {first} if self.entries(first) else set()
        for part in rest:
            if found and part.endswith("_test"):
                return {_UNKNOWN}
            found = {child for module in found for child in self._submodules(module, part)}
        return found

    def members(self, name: str) -> set[str]:
        """Return the names that are known to be in a module."""
        modules = self._with_stars(self._find(name))
        found = {member for module in modules for member in self.entries(module)} - {".", "*"}
        for module in self._table.modules:
            parent, _, child = module.rpartition(".")
            if parent in modules and self.entries(module):
                found.add(child)
        return found

    def origin(self, name: str) -> tuple[str, str] | None:
        """Return the module that defines an object, and its name there."""
        parent, _, member = name.rpartition(".")
        for module in sorted(self._with_stars(self._find(parent))):
            for value in self.entries(module).get(member, ()):
                if not value.startswith(">"):
                    return _origin(module, member, value)
        return None

    def public_names(self) -> dict[str, list[tuple[str, str]]]:
        """Return the public names and the defining module of each object, by its defined name."""
        if not self._public:
            for root in ("tensorflow", "keras"):
                for name, (module, defined) in self._walk(root, root):
                    self._public.setdefault(defined, []).append((name, module))
        return self._public

    def _walk(self, name: str, module: str) -> Iterator[tuple[str, tuple[str, str]]]:
        for member, values in self.entries(module).items():
            path = f"{name}.{member}"
            if member[0] in "_.*" or re.search(r"\.compat\.v2|\.v1\.(compat|keras)\b", path):
                continue
            if values[0].startswith("="):
                yield path, _origin(module, member, values[0])
            elif values[0].startswith(">"):
                for inner in self._find(values[0][1:]):
                    if _is_public(inner, path):
                        yield from self._walk(path, inner)

    def _find(self, name: str) -> set[str]:
        """Return all that a name may mean. An attribute and a submodule can share a name."""
        first, *rest = name.split(".")
        found = {first} if self.entries(first) else set()
        for part in rest:
            found = {inner for outer in found for inner in self._member(outer, part)}
        return found

    def _member(self, module: str, name: str) -> set[str]:
        if module in (_OBJECT, _UNKNOWN):
            return {_UNKNOWN}
        # In the generated API, a lazy loader can take the place of a submodule.
        replaced = "._api." in module and name in self.entries(module)
        child = f"{module}.{name}"
        found = {child} if self.entries(child) and not replaced else set()
        sources = self._with_stars({module})
        for source in sources:
            for value in self.entries(source).get(name, ()) if name != "*" else ():
                if not value.startswith(">"):
                    found.add(_OBJECT)
                elif self.entries(value[1:]):
                    found.add(value[1:])
                else:
                    found |= self._find(value[1:]) or {_OBJECT}
        hidden = name.startswith("_") and not LISTS_HIDDEN_NAMES.match(module)
        is_open = _UNKNOWN in sources or any("" in self.entries(x).get("*", ()) for x in sources)
        return found or ({_UNKNOWN} if is_open or hidden or UNLISTED.fullmatch(name) else set())

    def _with_stars(self, modules: set[str]) -> set[str]:
        """Add the modules of other packages from which these import everything."""
        stars = (x for module in modules for x in self.entries(module).get("*", ()) if x)
        return modules.union(*(self._find(star[1:]) for star in stars))

    def _submodules(self, module: str, name: str) -> set[str]:
        if module == _UNKNOWN:
            return {_UNKNOWN}
        folders = [module]
        if module == "tensorflow":
            folders += ["tensorflow._api.v1", "tensorflow._api.v2"]
        found = {f"{folder}.{name}" for folder in folders if self.entries(f"{folder}.{name}")}
        if API_ROOT.fullmatch(module) and name in ("keras", "estimator", "v1", "v2"):
            found |= self._member(module, name)
        elif re.search(r"\.compat\.v[12]\.compat$", module):
            found |= self._member(module, name) - {_OBJECT}
        return found


def _origin(module: str, name: str, value: str) -> tuple[str, str]:
    source, _, defined = value[1:].partition(":")
    return source or module, defined or name


def _is_public(module: str, name: str) -> bool:
    """Return whether a module that was reached under this name is part of the public API."""
    return module == name or bool(re.search(r"\.(_api|api|_tf_keras)\.", module))
