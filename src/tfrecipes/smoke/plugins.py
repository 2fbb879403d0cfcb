"""Device plugins that reach an environment from outside it."""

from __future__ import annotations

import shlex
from pathlib import Path

from tfrecipes.model import Finding
from tfrecipes.system import process

_USER_SITE = "import site; print(site.getusersitepackages())"


def stray_plugin(python: Path) -> Finding | None:
    """Report a plugin in the user's site folder, where Apple's `pip3 install` puts it.

    Some releases load it even inside a virtualenv, and whatever `PYTHONNOUSERSITE` says.
    """
    lines = (process.ask([python, "-c", _USER_SITE]) or "").splitlines()
    if not lines:
        return None
    site = Path(lines[-1])
    folder = site / "tensorflow-plugins"
    names = sorted(path.name for path in folder.glob("*") if path.suffix in (".dylib", ".so"))
    if not names:
        return None
    paths = [folder, *sorted(site.glob("tensorflow[_-]metal*"))]
    return Finding(
        "stray-plugin",
        "warning",
        f"Your user folder {folder} holds {', '.join(names)}. TensorFlow can load that into any "
        'environment of this Python, and then aborts with "platform is already registered".',
        f"Remove it: {shlex.join(['rm', '-r', *map(str, paths)])}",
    )
