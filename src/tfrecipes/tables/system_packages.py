"""The table in `system_packages.toml`: which program or library an error shows to be missing."""

from __future__ import annotations

import re

from tfrecipes.model import Problem
from tfrecipes.tables import load

SYSTEM_PACKAGE = "system-package-missing"
_ANY_LIBRARY = re.compile(r"(lib[\w+.-]+\.so[.\d]*): cannot open shared object")
#: TensorFlow reports these as missing on every machine without a GPU, and runs nonetheless.
_FOR_A_GPU = ("libcu", "libnv")


def missing_in(output: str, os: str) -> Problem | None:
    """Return what the output shows the system to lack, with the command that installs it."""
    for need in load("system_packages")["need"]:
        if not re.search(need["sign"], output):
            continue
        if os == "linux":
            fix = f"Install it. On Debian or Ubuntu: sudo apt-get install {need['apt']}"
        elif os == "macos" and "brew" in need:
            fix = f"Install it: brew install {need['brew']}"
        else:
            fix = "Install it, and put it on the PATH."
        cause = f"It needs {need['what']}, which this machine lacks."
        return Problem(cause, fix, kind=SYSTEM_PACKAGE, name=need["what"])

    for library in _ANY_LIBRARY.findall(output):
        if not library.startswith(_FOR_A_GPU):
            cause = f"It needs the library {library}, which this machine lacks."
            fix = f"Install its package. On Debian or Ubuntu, `apt-file search {library}` names it."
            return Problem(cause, fix, kind=SYSTEM_PACKAGE, name=library)
    return None
