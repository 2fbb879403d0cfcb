"""All that a recipe needs to build TensorFlow from source with Bazel.

A build recipe reads its `Release` from `pins.toml`, decides the few things that a `Build` asks
for, and returns `Build(...).plan()`. The plan has every step from the checks to the smoke test.
`tfrecipes new-recipe NAME --build` writes a working example.

- The release: `Release`, `load_pins` and `Patch`. `release_for` applies `--tf`, `--ref` and
  `--source` to it, and `other_releases` lists those others that have a shipped lock.
- The flags: `BuildOptions`, or `GccOptions`, which adds `--compiler`.
- What to build for: `python_for`, `target` and `cpu_flags`.
- The compiler: `gcc_for` on Linux (clang from 2.13 on), `xcode` on a Mac, or your own `Compiler`.
- The fix for a machine of the wrong kind: `other_build`.
"""

from tfrecipes.knowledge.bazel import xcode
from tfrecipes.knowledge.bazel.build import Build, other_build, python_for
from tfrecipes.knowledge.bazel.choice import other_releases, release_for
from tfrecipes.knowledge.bazel.compilers import (
    ERA_GCC,
    Compiler,
    cpu_flags,
    era_gcc,
    gcc_for,
    system_gcc,
)
from tfrecipes.knowledge.bazel.options import BuildOptions, GccOptions, target
from tfrecipes.knowledge.bazel.release import Release
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model.bazel import Patch

__all__ = [
    "ERA_GCC",
    "Build",
    "BuildOptions",
    "Compiler",
    "GccOptions",
    "Patch",
    "Release",
    "cpu_flags",
    "era_gcc",
    "gcc_for",
    "load_pins",
    "other_build",
    "other_releases",
    "python_for",
    "release_for",
    "system_gcc",
    "target",
    "xcode",
]
