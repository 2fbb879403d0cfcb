"""Names that released recipes import. New recipes import `tfrecipes.knowledge.bazel`."""

from tfrecipes.knowledge.bazel import Release

__all__ = ["Release"]
