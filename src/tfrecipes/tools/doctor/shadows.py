"""Checks that `import tensorflow` reaches the installed package, and that there is only one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from tfrecipes.tools.doctor.checks import CheckResult, Need, error, suspect
from tfrecipes.tools.doctor.inventory import Inventory, infos_in, read_package

_MODULES = ("tensorflow", "keras", "tf_keras", "numpy")


def shadows(inventory: Inventory) -> Iterator[CheckResult]:
    """Look in the folders that come before the environment's own when a script is run from here."""
    listed = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    own = inventory.prefix.site_packages.resolve()
    for folder in dict.fromkeys((Path.cwd(), *map(Path, listed))):
        # A folder without `__init__.py` yields to an installed package.
        forms = (form for name in _MODULES for form in (f"{name}.py", f"{name}/__init__.py"))
        found = next((form for form in forms if os.path.isfile(folder / form)), "")
        if found and folder.resolve() != own:
            path = folder / found.removesuffix("/__init__.py")
            yield error(
                "tensorflow-shadowed",
                f"{path} is imported in place of the environment's own {path.stem}.",
                "Rename it, start Python in another folder, or take its folder off PYTHONPATH.",
            )


def double_installs(inventory: Inventory) -> Iterator[CheckResult]:
    """Find two records of one project, which an interrupted or forced upgrade leaves."""
    current = inventory.tensorflow
    infos = (info for info in infos_in(current.info.parent) if info.name.startswith("t"))
    for other in (read_package(info, inventory.markers, current.origin) for info in infos):
        if other and other.name == current.name and other.version != current.version:
            yield suspect(
                "several-tensorflows",
                f"{current.name} is installed twice, as {current.version} and {other.version}, so "
                "files of both may be mixed.",
                f"Uninstall it until none is left, then install {current.pin}.",
                Need(current.name, f"=={current.version}", "reinstall"),
            )
