"""Variables that are set in every Python process of an environment, with no activation.

They live in one `.pth` file, which Python runs at start-up. Its first line records who set what,
so replacing that one file changes both the record and the effect, or neither.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput
from tfrecipes.system.schemas import structure
from tfrecipes.system.storage import FORMAT, exclusive, write_atomically

FILE = "tfrecipes-variables.pth"
#: Set this to start a Python without the persisted variables.
IGNORE = "TFRECIPES_NO_VARIABLES"
XLA_FLAGS = "TF_XLA_FLAGS"

#: The user's own values win, flag by flag. A TF_XLA_FLAGS without a leading `--` names a file.
_STARTUP = """\
import os
if not os.environ.get({ignore!r}):
    for name, value in {variables!a}.items():
        own = os.environ.get(name, '').strip()
        if not own:
            os.environ[name] = value
        elif name == {flags!r} and own.startswith('--'):
            taken = [flag.split('=')[0] for flag in own.split()]
            more = [flag for flag in value.split() if flag.split('=')[0] not in taken]
            os.environ[name] = ' '.join([own] + more)
"""


def flag_name(flag: str) -> str:
    return flag.partition("=")[0]


def merge_flags(*values: str) -> str:
    """Join the flags of all the values. If two flags have the same name, the later one wins."""
    return " ".join({flag_name(flag): flag for value in values for flag in value.split()}.values())


def combine(*layers: Mapping[str, str]) -> dict[str, str]:
    """Merge layers of variables. A later layer wins, except that XLA's flags are combined."""
    combined = {name: value for layer in layers for name, value in layer.items()}
    if XLA_FLAGS in combined:
        combined[XLA_FLAGS] = merge_flags(*(layer.get(XLA_FLAGS, "") for layer in layers))
    return combined


def persisted(prefix: Prefix) -> dict[str, dict[str, str]]:
    """Return the variables of each task that set some, the latest task last."""
    path = prefix.site_packages / FILE
    try:
        record = json.loads(path.read_bytes().splitlines()[0].partition(b"#")[2])
        if record["format"] > FORMAT:
            raise BadInput(f"{path} was written by a newer tfrecipes.", "Upgrade tfrecipes.")
        return structure(record["owners"], dict[str, dict[str, str]])
    except (FileNotFoundError, LookupError, TypeError, ValueError):
        return {}


def require_writable(prefix: Prefix) -> None:
    if not os.access(prefix.site_packages, os.W_OK):
        raise BadInput(f"{prefix.site_packages} is read-only.", "Name an environment of your own.")


def persist(prefix: Prefix, owner: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Replace one task's variables and return its old ones. Empty `variables` undo the task."""
    path = prefix.site_packages / FILE
    with exclusive(path):
        for leftover in path.parent.glob(f".{FILE}.*.partial"):
            leftover.unlink()
        owners = persisted(prefix)
        before = owners.pop(owner, {})
        if variables:
            owners[owner] = dict(variables)
        if owners:
            code = _STARTUP.format(
                ignore=IGNORE, flags=XLA_FLAGS, variables=combine(*owners.values())
            )
            record = json.dumps({"format": FORMAT, "owners": owners})
            write_atomically(path, f"# {record}\nimport os; exec({code!a}, {{}})\n")
        else:
            path.unlink(missing_ok=True)
    return before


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
