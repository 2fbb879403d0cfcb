"""The implementations of the actions. Each module registers its own when it is imported."""

from tfrecipes.engine.actions import carrying, checks, commands, conda, packages, wheels  # noqa: F401
from tfrecipes.engine.actions.dispatch import examine, is_known, perform
from tfrecipes.engine.bazel import compilers, preflight, source_tree, steps  # noqa: F401

__all__ = ["examine", "is_known", "perform"]
