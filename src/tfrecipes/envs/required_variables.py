"""Variables that an environment needs to work, unlike the tuned ones, which `tune` sets aside.

They are written twice. Python skips a `.pth` file that has macOS's hidden flag, which files under
a dot folder such as `.nox` can get; and Homebrew's own `sitecustomize` shadows an environment's.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.system.schemas import structure
from tfrecipes.system.storage import FORMAT, write_atomically

FILES = ("tfrecipes-required.pth", "sitecustomize.py")
_MARK = "# Written by tfrecipes: "


def required(prefix: Prefix) -> dict[str, str]:
    """Return the required variables that are stored in `prefix`."""
    return _stored(prefix.site_packages / FILES[0]) or {}


def set_required(prefix: Prefix, variables: Mapping[str, str]) -> None:
    """Replace the required variables. A `sitecustomize` that is not ours is left unchanged."""
    record = json.dumps({"format": FORMAT, "variables": dict(variables)})
    lines = [f"{_MARK}{record}"] + [
        f"import os; os.environ[{name!a}] = os.environ.get({name!a}) or {value!a}"
        for name, value in variables.items()
    ]
    pth, module = (prefix.site_packages / name for name in FILES)
    theirs = module.exists() and not is_ours(module)
    for path in [pth] if theirs else [pth, module]:
        if variables:
            write_atomically(path, "\n".join(lines) + "\n")
        else:
            path.unlink(missing_ok=True)


def is_ours(path: Path) -> bool:
    return _stored(path) is not None


def _stored(path: Path) -> dict[str, str] | None:
    """Return the variables in the file, or None if it is not ours or has had a line added."""
    try:
        first, *code = path.read_text("ascii").splitlines()
        variables = structure(json.loads(first.removeprefix(_MARK))["variables"], dict[str, str])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return variables if len(code) == len(variables) else None
