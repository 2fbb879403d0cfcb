"""Whether to install a package that only side or optional code imports.

The main code runs without it, so it is not worth gigabytes, a compiler or another package's move.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfrecipes.model import Requirement
from tfrecipes.projects.changes import Change
from tfrecipes.projects.facts import Use
from tfrecipes.projects.preferences import Preferences

#: Other frameworks, and the GPU libraries that they bring.
_FRAMEWORKS = re.compile(
    r"torch(vision|audio|text)?|(pytorch-)?lightning|jax(lib)?|flax|dm-haiku|optax|theano|mxnet.*"
    r"|cntk|chainer|cupy.*|paddlepaddle.*|mindspore|mlx|plaidml.*|tensorrt|openvino|nvidia-.*"
)
#: The largest wheel for side code, in MB. It admits pandas and matplotlib.
_SIDE_MB = 20
#: The same for what main code imports inside a function. It admits scipy and OpenCV.
_MAIN_MB = 100


def why_not(line: Requirement, use: Use, preferences: Preferences | None) -> str:
    """Return what the package itself has against it, as far as the index is known."""
    if _FRAMEWORKS.fullmatch(line.name):
        return "It is another framework."
    if line.is_direct:
        return "It would be built from source."
    if preferences is None:
        return ""
    target = preferences.candidate.target
    published = preferences.first_choice(line.name)
    if published is None:  # The index gives no dates, so the resolver takes the newest.
        published = next(reversed(preferences.usable(line.name)), None)
    if published is None:
        return f"It has no version for Python {target.python} on {target.platform}."
    if not published.has_wheel(target):
        return "It would be built from source."
    megabytes = published.megabytes(target)
    if megabytes > (_SIDE_MB if use.side else _MAIN_MB):
        return f"It is {megabytes:.0f} MB."
    return ""


def why_not_with(new: Mapping[str, str], preferences: Preferences) -> str:
    """Return what speaks against the packages that an optional one would bring with it."""
    target = preferences.candidate.target
    for name, version in new.items():
        published = preferences.index.release(name, version)
        if _FRAMEWORKS.fullmatch(name):
            return f"It brings {name}, of another framework."
        if published and not published.has_wheel(target):
            return f"It brings {name}, which would be built from source."
        if published and published.megabytes(target) > _MAIN_MB:
            return f"It brings {name}, which is {published.megabytes(target):.0f} MB."
    return ""


def left_out(line: Requirement, use: Use, why: str) -> Change:
    kind = "side" if use.side else "optional"
    text = f"Left out {line.text}, which only {kind} code imports ({use.origin}): {why}"
    return Change("optional", line.name, text)
