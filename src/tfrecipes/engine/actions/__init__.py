"""How each kind of action is done. Each module registers its kinds when it is imported."""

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
