"""Names that released recipes import. New recipes import `tfrecipes.knowledge.requested`."""

from tfrecipes.knowledge.requested import ReleaseRequest as Wish
from tfrecipes.knowledge.requested import requested_python as python_wish
from tfrecipes.knowledge.requested import requested_releases as release_wish

__all__ = ["Wish", "python_wish", "release_wish"]
