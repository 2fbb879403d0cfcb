"""Variables that are set in every Python process of an environment, with no activation.

They live in files that Python runs at start-up. A file's first line records who set what, and its
second sets them, so replacing the file changes both the record and the effect, or neither.

Tasks such as `tune` *persist* variables, which a benchmark can switch off. *Required* variables are
those without which the environment does not work, and they always apply.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput
from tfrecipes.system.schemas import structure
from tfrecipes.system.storage import FORMAT, exclusive, write_atomically

#: The file of the persisted variables.
FILE = "tfrecipes-variables.pth"
#: The required variables are written twice. Python skips a `.pth` file that has macOS's hidden
#: flag, which files under a dot folder such as `.nox` can get; and Homebrew's own `sitecustomize`
#: shadows an environment's.
REQUIRED_FILES = ("tfrecipes-required.pth", "sitecustomize.py")
_REQUIRED_OWNER = "required"
#: Set this to start a Python without the persisted variables.
IGNORE = "TFRECIPES_NO_VARIABLES"
XLA_FLAGS = "TF_XLA_FLAGS"

#: The user's own values win, flag by flag. A TF_XLA_FLAGS without a leading `--` names a file.
_STARTUP = """\
import os
if {condition}:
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
    flags = {}
    for value in values:
        for flag in value.split():
            flags[flag_name(flag)] = flag
    return " ".join(flags.values())


def combine(*layers: Mapping[str, str]) -> dict[str, str]:
    """Merge layers of variables. A later layer wins, except that XLA's flags are combined."""
    combined: dict[str, str] = {}
    for layer in layers:
        combined.update(layer)
    if XLA_FLAGS in combined:
        combined[XLA_FLAGS] = merge_flags(*(layer.get(XLA_FLAGS, "") for layer in layers))
    return combined


def persisted(prefix: Prefix) -> dict[str, dict[str, str]]:
    """Return the variables of each task that set some, the latest task last."""
    stored = _read(prefix.site_packages / FILE)
    return stored.owners if stored else {}


def require_writable(prefix: Prefix) -> None:
    if not os.access(prefix.site_packages, os.W_OK):
        raise BadInput(f"{prefix.site_packages} is read-only.", "Name an environment of your own.")


def persist(prefix: Prefix, owner: str, variables: Mapping[str, str]) -> dict[str, str]:
    """Replace one task's variables and return its old ones. Empty `variables` undo the task."""
    path = prefix.site_packages / FILE
    with exclusive(path):
        for leftover in path.parent.glob(f".{FILE}.*.partial"):  # A killed run leaves these.
            leftover.unlink()
        owners = persisted(prefix)
        before = owners.pop(owner, {})
        if variables:
            owners[owner] = dict(variables)
        _write(path, owners, condition=f"not os.environ.get({IGNORE!r})")
    return before


def required(prefix: Prefix) -> dict[str, str]:
    """Return the required variables that are stored in `prefix`."""
    stored = _read(prefix.site_packages / REQUIRED_FILES[0])
    if stored is None or stored.is_edited:
        return {}
    return combine(*stored.owners.values())


def set_required(prefix: Prefix, variables: Mapping[str, str]) -> None:
    """Replace the required variables. A `sitecustomize` that is not ours is left unchanged."""
    owners = {_REQUIRED_OWNER: dict(variables)} if variables else {}
    pth_file, sitecustomize = (prefix.site_packages / name for name in REQUIRED_FILES)
    _write(pth_file, owners)
    if not sitecustomize.exists() or is_ours(sitecustomize):
        _write(sitecustomize, owners)


def is_ours(path: Path) -> bool:
    """Return whether the tool wrote this start-up file, and the user has added nothing to it."""
    try:
        stored = _read(path)
    except OSError:
        return False
    return stored is not None and not stored.is_edited


@dataclass(frozen=True)
class _StartupFile:
    #: The variables of each owner, the latest owner last.
    owners: dict[str, dict[str, str]]
    #: Whether a line has been added or removed since it was written.
    is_edited: bool


def _write(path: Path, owners: dict[str, dict[str, str]], condition: str = "True") -> None:
    """Write a file that sets the variables if `condition` holds. With no owners, remove it."""
    if not owners:
        path.unlink(missing_ok=True)
        return
    record = json.dumps({"format": FORMAT, "owners": owners})
    code = _STARTUP.format(
        condition=condition, flags=XLA_FLAGS, variables=combine(*owners.values())
    )
    # Python runs only those lines of a `.pth` file that start with `import`.
    write_atomically(path, f"# {record}\nimport os; exec({code!a}, {{}})\n")


def _read(path: Path) -> _StartupFile | None:
    """Read a start-up file. Return None if it is missing, damaged or someone else's."""
    try:
        first_line, *code = path.read_bytes().splitlines()
        record = json.loads(first_line.partition(b"#")[2].removeprefix(b" Written by tfrecipes:"))
        if record["format"] > FORMAT:
            raise BadInput(f"{path} was written by a newer tfrecipes.", "Upgrade tfrecipes.")
        if "owners" in record:
            owners = structure(record["owners"], dict[str, dict[str, str]])
            return _StartupFile(owners, is_edited=len(code) != 1)
        # Earlier releases stored required variables with no owner, and a line of code for each.
        variables = structure(record["variables"], dict[str, str])
        return _StartupFile({_REQUIRED_OWNER: variables}, is_edited=len(code) != len(variables))
    except (FileNotFoundError, LookupError, TypeError, ValueError):
        return None
