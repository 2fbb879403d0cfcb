"""What is known about the person's machine and packages, from their log or their environment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfrecipes.model import minor


@dataclass(frozen=True)
class Situation:
    """Each field is empty where nothing tells."""

    #: `linux`, `macos` or `windows`.
    os: str = ""
    #: `x86_64` or `arm64`.
    arch: str = ""
    #: `X.Y`.
    python: str = ""
    #: Colab, Kaggle or the like, where there is no tfrecipes and no choice of Python.
    is_hosted: bool = False
    is_conda: bool = False
    #: Installed versions, by normalised name. Every build of TensorFlow is `tensorflow`.
    versions: Mapping[str, str] = field(default_factory=dict)
    #: The TensorFlow minors that it could be, oldest first.
    releases: tuple[str, ...] = ()
    #: Whether anything shows that an NVIDIA GPU is wanted.
    wants_gpu: bool = False
    #: The value of `--env`. `versions` then lists all that is installed.
    env: str = ""
    #: The specifiers that the environment's packages and pins put on each package.
    limits: Mapping[str, str] = field(default_factory=dict)

    @property
    def release(self) -> str:
        """Return TensorFlow's minor version, if it is certain."""
        if version := self.versions.get("tensorflow"):
            return minor(version)
        return self.releases[0] if len(self.releases) == 1 else ""

    @property
    def has_tfrecipes(self) -> bool:
        """Return whether a `tfrecipes` command is of use to the reader."""
        return not self.is_hosted
