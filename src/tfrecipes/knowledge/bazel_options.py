"""Names that released recipes import. New recipes import `tfrecipes.knowledge.bazel`."""

from tfrecipes.knowledge.bazel import BuildOptions, target

__all__ = ["BuildOptions", "target"]
