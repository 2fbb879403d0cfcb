"""The implementations of the actions. Each module registers its own when it is imported."""

from tfrecipes.engine.actions import (  # noqa: F401
    bazel,
    carrying,
    checks,
    commands,
    compilers,
    conda,
    files,
    packages,
    preflight,
    proving,
    sources,
    wheels,
)
from tfrecipes.engine.actions.dispatch import examine, is_known, perform

__all__ = ["examine", "is_known", "perform"]
