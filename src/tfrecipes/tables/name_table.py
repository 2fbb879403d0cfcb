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
from typing import Any, NamedTuple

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
_OBJECT = "<object>"
_UNKNOWN = "<unknown>"
#: The parts of the public API that only repeat others.
_REPEATED_API = re.compile(r"\.compat\.v2|\.v1\.(compat|keras)\b")


class Origin(NamedTuple):
    """Where an object is defined."""

    module: str
    name: str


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
        found = []
        for column in self.columns:
            name, version = column.split()
            if name == project:
                found.append(version)
        return sorted(found, key=version_tuple)

    def closest(self, project: str, version: str) -> str:
        """Return the release itself, or the newest that is not of a later minor, or nothing."""
        known = self.versions(project)
        if version in known:
            return version
        wanted = version_tuple(minor(version))
        if not wanted:
            return ""
        for other in reversed(known):
            if version_tuple(other)[: len(wanted)] <= wanted:
                return other
        return ""

    def view(self, *columns: str) -> View:
        """Return the installation that consists of these columns."""
        mask = 0
        for position, column in enumerate(self.columns):
            if column in columns:
                mask |= 1 << position
        return View(self, mask)


@cache
def stored() -> Table:
    return Table.read(PATH)


class View:
    """One installation: a TensorFlow together with one Keras."""

    def __init__(self, table: Table, mask: int) -> None:
        self._table = table
        self._mask = mask
        self._entries: dict[str, dict[str, list[str]]] = {}
        self._public: dict[str, list[tuple[str, str]]] = {}

    def entries(self, module: str) -> dict[str, list[str]]:
        """Return what follows each name in the module's entries; nothing if it does not exist."""
        if module not in self._entries:
            found: dict[str, list[str]] = {}
            for mask, entries in self._table.modules.get(module, {}).items():
                if int(mask, 16) & self._mask:
                    for name, value in _ENTRY.findall(entries):
                        found.setdefault(name, []).append(value)
            self._entries[module] = found
        return self._entries[module]

    def has(self, name: str) -> bool | None:
        """Return whether the name exists, or None if the table cannot tell."""
        found = self._find(name)
        if not found:
            parent, _, member = name.rpartition(".")
            for module in self._import(parent):
                # A lazy loader hides this module, so the name can be imported but is no attribute.
                if member in self.entries(module):
                    return None
        return _answer(found)

    def importable(self, name: str) -> bool | None:
        """Return whether `import NAME` works, or None if the table cannot tell."""
        return _answer(self._import(name))

    def _import(self, name: str) -> set[str]:
        """Return the modules that `import NAME` may load."""
        first, *rest = name.split(".")
        found = {first} if self.entries(first) else set()
        for part in rest:
            if found and part.endswith("_test"):  # The table leaves tests out.
                return {_UNKNOWN}
            children: set[str] = set()
            for module in found:
                children |= self._submodules(module, part)
            found = children
        return found

    def members(self, name: str) -> set[str]:
        """Return the names that are known to be in a module."""
        modules = self._with_stars(self._find(name))
        found: set[str] = set()
        for module in modules:
            found.update(self.entries(module))
        found -= {".", "*"}
        for module in self._table.modules:
            parent, _, child = module.rpartition(".")
            if parent in modules and self.entries(module):
                found.add(child)
        return found

    def origin(self, name: str) -> Origin | None:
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
                for name, origin in self._walk(root, root):
                    self._public.setdefault(origin.name, []).append((name, origin.module))
        return self._public

    def _walk(self, name: str, module: str) -> Iterator[tuple[str, Origin]]:
        """Yield every public object under a module that is reached as `name`."""
        for member, values in self.entries(module).items():
            path = f"{name}.{member}"
            if member.startswith(("_", ".", "*")) or _REPEATED_API.search(path):
                continue
            value = values[0]
            if value.startswith("="):
                yield path, _origin(module, member, value)
            elif value.startswith(">"):
                for inner in self._find(value[1:]):
                    if _is_public(inner, path):
                        yield from self._walk(path, inner)

    def _find(self, name: str) -> set[str]:
        """Return all that a name may mean. An attribute and a submodule can share a name."""
        first, *rest = name.split(".")
        found = {first} if self.entries(first) else set()
        for part in rest:
            members: set[str] = set()
            for outer in found:
                members |= self._member(outer, part)
            found = members
        return found

    def _member(self, module: str, name: str) -> set[str]:
        """Return all that the attribute `name` of a module may mean."""
        if module in (_OBJECT, _UNKNOWN):
            return {_UNKNOWN}
        found = set()
        # In the generated API, a lazy loader can take the place of a submodule.
        replaced = "._api." in module and name in self.entries(module)
        child = f"{module}.{name}"
        if self.entries(child) and not replaced:
            found.add(child)
        sources = self._with_stars({module})
        if name != "*":  # That entry is the table's own mark, and no member.
            for source in sources:
                for value in self.entries(source).get(name, ()):
                    found |= self._follow(value)
        if found:
            return found

        # The name is absent only if the table would have listed it.
        is_hidden = name.startswith("_") and not LISTS_HIDDEN_NAMES.match(module)
        is_open = any(self._has_unknown_names(source) for source in sources)
        if is_open or is_hidden or UNLISTED.fullmatch(name):
            return {_UNKNOWN}
        return set()

    def _follow(self, value: str) -> set[str]:
        """Return what an entry stands for, given the text that follows its name."""
        if not value.startswith(">"):
            return {_OBJECT}
        target = value[1:]
        if self.entries(target):
            return {target}
        return self._find(target) or {_OBJECT}

    def _has_unknown_names(self, module: str) -> bool:
        return module == _UNKNOWN or "" in self.entries(module).get("*", ())

    def _with_stars(self, modules: set[str]) -> set[str]:
        """Add the modules of other packages from which these import everything."""
        found = set(modules)
        for module in modules:
            for value in self.entries(module).get("*", ()):
                if value:
                    found |= self._find(value[1:])
        return found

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


def _answer(found: set[str]) -> bool | None:
    if found == {_UNKNOWN}:
        return None
    return bool(found)


def _origin(module: str, name: str, value: str) -> Origin:
    """Return the origin that an entry `NAME` or `NAME=MODULE[:OLD]` of a module gives."""
    source, _, defined = value[1:].partition(":")
    return Origin(source or module, defined or name)


def _is_public(module: str, name: str) -> bool:
    """Return whether a module that was reached under this name is part of the public API."""
    return module == name or bool(re.search(r"\.(_api|api|_tf_keras)\.", module))


#: From the release notes of TensorFlow 1.0 and Keras 2.0.
_REMOVED_EARLY = {
    "tensorflow.mul": "`tf.multiply`",
    "tensorflow.sub": "`tf.subtract`",
    "tensorflow.neg": "`tf.negative`",
    "tensorflow.inv": "`tf.math.reciprocal`",
    "tensorflow.pack": "`tf.stack`",
    "tensorflow.unpack": "`tf.unstack`",
    "tensorflow.select": "`tf.where`",
    "tensorflow.concat_v2": "`tf.concat`",
    "tensorflow.batch_matmul": "`tf.matmul`",
    "tensorflow.complex_abs": "`tf.abs`",
    "tensorflow.scalar_summary": "`tf.summary.scalar`",
    "tensorflow.histogram_summary": "`tf.summary.histogram`",
    "tensorflow.image_summary": "`tf.summary.image`",
    "tensorflow.audio_summary": "`tf.summary.audio`",
    "tensorflow.merge_summary": "`tf.summary.merge`",
    "tensorflow.merge_all_summaries": "`tf.summary.merge_all`",
    "tensorflow.train.SummaryWriter": "`tf.summary.FileWriter`",
    "tensorflow.image.per_image_whitening": "`tf.image.per_image_standardization`",
    "tensorflow.nn.seq2seq": "`tf.contrib.legacy_seq2seq`",
    "tensorflow.nn.rnn": "`tf.nn.static_rnn`",
    "tensorflow.nn.bidirectional_rnn": "`tf.nn.static_bidirectional_rnn`",
    "tensorflow.models": "the code in the repository tensorflow/models",
    "tensorflow.tensorboard": "the package tensorboard",
    "keras.initializations": "`keras.initializers`",
    "keras.layers.Merge": "`keras.layers.Concatenate` or `Add`",
    "keras.layers.core.Merge": "`keras.layers.Concatenate` or `Add`",
    "keras.layers.core.TimeDistributedDense": "`TimeDistributed(Dense(...))`",
    "keras.models.Graph": "`keras.Model`",
    "keras.utils.visualize_util": "`keras.utils.plot_model`",
}
_ELSEWHERE = {
    "tensorflow.contrib.slim": "tf_slim",
    "tensorflow.examples": "tensorflow.keras.datasets.mnist",
    "keras.wrappers": "scikeras.wrappers",
    "tensorflow.keras.wrappers": "scikeras.wrappers",
}


def successor(name: str) -> str:
    """Return, in words, what replaced a name of the time before the table; or nothing."""
    for old, new in _REMOVED_EARLY.items():
        if _is_under(name, old):
            return new
    return ""


def replacement(name: str) -> tuple[str, ...]:
    """Return the module that took over the name's work, if one did."""
    for old, new in _ELSEWHERE.items():
        if _is_under(name, old):
            return (new,)
    return ()


def _is_under(name: str, module: str) -> bool:
    return f"{name}.".startswith(f"{module}.")
