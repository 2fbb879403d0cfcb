"""The release that a build recipe pins, as its `pins.toml` gives it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfrecipes.knowledge.bazel.options import BuildOptions
from tfrecipes.model import Evidence, Lock, Requirement
from tfrecipes.tables import releases
from tfrecipes.tables.eras import Era, era_of


@dataclass(frozen=True)
class Release:
    """A TensorFlow release, the Bazel that builds it, and the packages that it needs."""

    #: The recipe's name, which is also the folder of its locks in `constraints`.
    recipe: str
    #: The release, such as `2.1.0`. The source comes from its tag.
    version: str
    #: The checksum of that tag's archive.
    sha256: str
    #: The lowest and the highest Bazel that its `configure` accepts.
    bazel_range: tuple[str, str]
    #: The version of Bazel to download.
    bazel: str
    #: The end of the binary's name, such as `linux-x86_64`.
    bazel_platform: str
    bazel_sha256: str
    #: Why a Bazel above the range is acceptable; empty if none is.
    waiver: str
    #: The Pythons that have a shipped lock, in order of preference.
    pythons: tuple[str, ...]
    #: The locks' platform, such as `linux-x86_64` or `macos11-arm64`.
    platform: str
    #: What the release's own `setup.py` asks for.
    requires: tuple[str, ...]
    #: What the build needs beyond that, each with its reason.
    build_requires: Mapping[str, str]
    #: The projects that have no wheel for the platform.
    from_source: tuple[str, ...]
    #: How far the shipped locks are proven.
    evidence: Evidence
    #: False for a release that the user chose from the table of eras.
    is_default: bool = True

    @property
    def era(self) -> Era:
        """Return how this release is built."""
        return era_of(self.version)

    @classmethod
    def from_pins(cls, recipe: str, pins: Mapping[str, Any]) -> Release:
        """Read the tables `tensorflow`, `bazel` and `lock` of a recipe's `pins.toml`.

        `recipes/build-old-cpu/pins.toml` explains each key.
        """
        source = pins["tensorflow"]
        bazel = pins["bazel"]
        lock = pins["lock"]
        return cls(
            recipe=recipe,
            version=source["version"],
            sha256=source["sha256"],
            bazel_range=(bazel["lowest"], bazel["highest"]),
            bazel=bazel["version"],
            bazel_platform=bazel["platform"],
            bazel_sha256=bazel["sha256"],
            waiver=bazel.get("waiver", ""),
            pythons=tuple(lock["pythons"]),
            platform=lock["platform"],
            requires=tuple(source["requires"]),
            build_requires=lock["build"],
            from_source=tuple(lock["from_source"]),
            evidence=Evidence(lock["evidence"]),
        )

    def is_pinned_source(self, options: BuildOptions) -> bool:
        """Return whether the build is of this release, so that what is known about it applies."""
        return not options.source and options.ref in ("", f"v{self.version}")

    @property
    def bazel_url(self) -> str:
        """Return the URL of the pinned Bazel."""
        name = f"bazel-{self.bazel}-{self.bazel_platform}"
        return f"https://github.com/bazelbuild/bazel/releases/download/{self.bazel}/{name}"

    @property
    def locks(self) -> tuple[Lock, ...]:
        """Return one lock for each of `pythons`, for `Recipe.locks`."""
        return tuple(self.lock(python) for python in self.pythons)

    def lock(self, python: str) -> Lock:
        """Return the lock for a Python.

        The build and the installed wheel share it, so the wheel runs on the numpy it was built
        with.
        """
        bounds = []
        for line in self.requires:
            bounds.append(Requirement.of(line, reason=f"TensorFlow {self.version} requires it."))
        for line, reason in self.build_requires.items():
            bounds.append(Requirement.of(line, reason=reason))
        bounds += releases.lock_bounds(self.version)
        label = f"tf{self.version}"
        evidence = self.evidence if python in self.pythons else Evidence.PLANNED
        return Lock(
            self.recipe, label, python, self.platform, tuple(bounds), self.from_source, evidence
        )


def source_url(ref: str) -> str:
    """Return the URL of TensorFlow's source archive at a tag, branch or commit."""
    return f"https://github.com/tensorflow/tensorflow/archive/{ref}.tar.gz"
