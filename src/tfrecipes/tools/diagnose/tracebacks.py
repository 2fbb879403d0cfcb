"""Reads the frames of a traceback, as Python, IPython and pytest print them.

The text is an excerpt's `joined` form, which has no white space.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

#: How far before its error a traceback may start, and how long a frame's path may be.
_REACH, _LONGEST_PATH = 20_000, 400
_PATH_END = re.compile(
    r"""\.pyx?(?=["'],?line|in[\w<]|:\d)|<ipython-input-|CellIn\[|InputIn\[|<(?:stdin|string)>"""
)
_IMPORTING = re.compile(r"""(?:["'],line\d+,|:\d+[:,]?)?in<module>""")
_ERROR = re.compile(r"[a-zS]Error:")
_START = re.compile(r"Traceback\(mostrecentcalllast\)|Duringhandlingoftheabove|wasthedirectcause")
_INSTALLED = re.compile(r"(?:site|dist)-packages/(?:[^/]{1,99}\.egg/)?([\w/-]{1,300})\.pyx?$")
#: Frames that only pass an import or a look-up along.
_PLUMBING = re.compile(
    r"(?:/importlib/\w+|/imp|/runpy|_wrapper|/lazy_loader|/traceback_utils|/six"
    r"|_import_hook|/import_utils|/wrapt/\w+)\.py$"
)


@dataclass(frozen=True)
class Frame:
    #: The dotted name of a file under site-packages. Empty for the user's own code.
    module: str
    is_plumbing: bool
    #: Whether the file was being imported.
    is_import: bool

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


def frames(text: str) -> Iterator[Frame]:
    for end in _PATH_END.finditer(text):
        path = text[max(0, end.start() - _LONGEST_PATH) : end.end()]
        installed = _INSTALLED.search(path)
        module = installed[1].removesuffix("/__init__").replace("/", ".") if installed else ""
        # From 1.15 to 2.1, TensorFlow's files are in a folder of another name.
        module = module.replace("tensorflow_core", "tensorflow")
        yield Frame(module, bool(_PLUMBING.search(path)), bool(_IMPORTING.match(text, end.end())))


def frames_before(text: str, position: int) -> list[Frame]:
    """Return the frames that lead to the error at `position`, outermost first, without plumbing."""
    stretch = text[max(0, position - _REACH) : position]
    start = max((match.end() for match in _START.finditer(stretch)), default=0)
    return [frame for frame in frames(stretch[start:]) if not frame.is_plumbing]


def last_traceback(text: str) -> list[Frame]:
    """Return the frames that lead to the log's last error."""
    position = max((error.start() for error in _ERROR.finditer(text)), default=0)
    return frames_before(text, position)
