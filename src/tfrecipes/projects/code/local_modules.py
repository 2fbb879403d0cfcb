"""Telling an import of the project's own code from an import of a package."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from posixpath import dirname

from tfrecipes.projects.code.uses import FOLLOWED
from tfrecipes.tables import import_names

_ROOTS = ("", "src")


class LocalModules:
    def __init__(self, paths: Iterable[str]) -> None:
        #: For each name, the folders that have a module or a regular package of that name.
        self._homes: dict[str, set[str]] = defaultdict(set)
        #: The same for every folder with code in it, which Python takes as a namespace package.
        self._namespaces: dict[str, set[str]] = defaultdict(set)
        self._packages: set[str] = set()
        #: Each `folder.module` and `folder.subfolder`.
        self._pairs: set[str] = set()
        for path in paths:
            if path.endswith(".ipynb"):
                continue
            *folders, file = path.split("/")
            module = file.partition(".")[0]
            if file.endswith(".proto"):
                self._homes[f"{module}_pb2_grpc"].add(dirname(path))
                module += "_pb2"
            if module == "__init__" and folders:
                self._packages.add(dirname(path))
                self._homes[folders[-1]].add("/".join(folders[:-1]))
            else:
                self._homes[module].add(dirname(path))
            for depth, (name, child) in enumerate(zip(folders, [*folders[1:], module])):
                self._namespaces[name].add("/".join(folders[:depth]))
                self._pairs.add(f"{name}.{child}")

    def top_level(self) -> set[str]:
        """Return the names that can be imported from the project's root or from `src`."""
        names = {name for name, homes in self._homes.items() if not homes.isdisjoint(_ROOTS)}
        for name, homes in self._namespaces.items():
            if not homes.isdisjoint(_ROOTS) and not _is_package_name(name):
                names.add(name)
        return {name for name in names if name.isidentifier() and name != "__init__"}

    def holds(self, name: str, importer: str, *, is_script: bool, changes_path: bool) -> bool:
        """Whether the project has the module that the file `importer` imports as `name`."""
        top = name.partition(".")[0]
        if top not in self._homes and top not in self._namespaces:
            return False
        if not _is_package_name(top):
            return True  # Some `sys.path` or PYTHONPATH reaches it, wherever it lies.
        # A well-known package has the same name, so the project's module has to be within reach.
        homes = self._homes.get(top, set())
        beside = dirname(importer)
        if importer.rpartition("/")[2] == f"{top}.py":
            homes = homes - {beside}
        if not homes.isdisjoint(_ROOTS):
            return True
        if beside in homes and (is_script or beside not in self._packages):
            return True
        if top in FOLLOWED:
            return False
        if changes_path and homes - self._packages:
            return True
        is_outermost = bool(self._namespaces.get(top, set()) - self._packages)
        return is_outermost and ".".join(name.split(".")[:2]) in self._pairs


def _is_package_name(name: str) -> bool:
    return name in FOLLOWED or import_names.is_known(name)
