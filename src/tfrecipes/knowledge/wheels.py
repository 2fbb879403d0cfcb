"""How a recipe gets wheels that must be built from source: it composes `build-deps`.

    steps = (wheels.use("3.9", "numpy", "h5py"), ...)
    install = Install(lock, wheels=wheels.built("numpy", "h5py"))

A package is a name, or `name==version` where `build-deps` has more than one.
"""

from __future__ import annotations

from tfrecipes.model import Ref, Use


def use(python: str, *packages: str, jobs: int = 0) -> Use:
    """Return the steps that build these packages. The steps of other packages have no actions."""
    return Use("build-deps", options={"python": python, "package": packages, "jobs": jobs})


def built(*packages: str) -> tuple[Ref, ...]:
    """Return the paths that the packages' wheels will have once the steps from `use` have run."""
    return tuple(map(wheel, packages))


def wheel(package: str) -> Ref:
    return Ref(f"{package.partition('==')[0]} wheel")
