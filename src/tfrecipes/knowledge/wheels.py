"""How a recipe gets wheels that must be built from source: it composes `build-deps`.

    steps = (wheels.use("3.9", "numpy", "h5py", libraries=options), ...)
    install = Install(lock, wheels=wheels.built("numpy", "h5py"))

A package is a name, or `name==version` where `build-deps` has more than one.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Optional

from tfrecipes.model import Ref, Use, option


@dataclass(frozen=True)
class Libraries:
    """The flags that `build-deps` advises. A recipe that uses it adds them to its own options."""

    openblas: Optional[Path] = option(None, "Your own OpenBLAS: a folder with include/ and lib/.")
    hdf5: Optional[Path] = option(None, "Your own HDF5: a folder with include/ and lib/.")
    openssl: Optional[Path] = option(None, "Your own OpenSSL: a folder with include/ and lib/.")


def use(python: str, *packages: str, jobs: int = 0, libraries: Libraries | None = None) -> Use:
    """Return the steps that build these packages. The steps of other packages have no actions."""
    options: dict[str, object] = {"python": python, "package": packages, "jobs": jobs}
    if libraries:
        for flag in fields(Libraries):
            options[flag.name] = getattr(libraries, flag.name)
    return Use("build-deps", options=options)


def built(*packages: str) -> tuple[Ref, ...]:
    """Return the paths that the packages' wheels will have once the steps from `use` have run."""
    return tuple(wheel(package) for package in packages)


def wheel(package: str) -> Ref:
    """Return the path that one package's wheel will have."""
    name = package.partition("==")[0]
    return Ref(f"{name} wheel")
