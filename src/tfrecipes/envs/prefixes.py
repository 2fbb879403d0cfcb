"""Reading any virtualenv or conda prefix, ours or the user's, without running it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs.distributions import Distribution, distributions
from tfrecipes.model import BadInput, version_tuple

#: The packages that a new virtualenv starts with.
SEED_PACKAGES = frozenset({"pip", "setuptools", "wheel", "pkg-resources"})


@dataclass(frozen=True)
class Prefix:
    """A Python environment on disk."""

    #: Its real path. A virtualenv must be changed through this, never through a link.
    path: Path
    #: The name by which the user refers to the environment.
    name: str = ""

    @property
    def python(self) -> Path:
        python = self.path / "bin" / "python"
        return python if python.exists() else python.with_name("python3")

    @property
    def exists(self) -> bool:
        return self.python.exists() and self.has_packages

    @property
    def has_packages(self) -> bool:
        """Return whether there is a `site-packages`, which is readable even without Python."""
        return bool(self._site_folders())

    @property
    def is_conda(self) -> bool:
        return (self.path / "conda-meta").is_dir()

    @property
    def site_packages(self) -> Path:
        folders = self._site_folders()
        if not folders:
            raise BadInput(f"{self.path} has no site-packages folder.", "Name an environment.")
        return max(folders, key=lambda path: version_tuple(path.parent.name[len("python") :]))

    @property
    def python_version(self) -> str:
        """Return the Python version as `X.Y`."""
        return self.site_packages.parent.name[len("python") :]

    def packages(self) -> dict[str, str]:
        """Return the version of each installed project, by normalised name."""
        return {name: each.version for name, each in self.distributions().items()}

    def distributions(self) -> dict[str, Distribution]:
        return distributions(self.site_packages) if self.has_packages else {}

    def _site_folders(self) -> list[Path]:
        return list(self.path.glob("lib/python3.*/site-packages"))
