"""Making a conda prefix work at any path, and without activation."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from tfrecipes.system.storage import write_atomically

_SPECIAL = re.compile(rb"""['"\\$`]""")
_QUOTED = "# Added by tfrecipes: build tools split these commands and flags as a shell would."
_QUOTING = """
{mark}
for _name, _value in build_time_vars.items():
    if isinstance(_value, str) and _name.endswith(("CC", "CXX", "OPT", "FLAGS", "SHARED", "LIBS")):
        build_time_vars[_name] = _value.replace({prefix!a}, {quoted!a})
"""


def gather_dlls(prefix: Path) -> None:
    """Put OpenSSL and the like beside the modules that need them, in a Python for Windows.

    Otherwise 3.7 finds them only through the PATH that conda's activation sets.
    """
    if (prefix / "DLLs").is_dir():
        for library in prefix.glob("Library/bin/*.dll"):
            if not library.name.startswith("api-ms-"):
                shutil.copyfile(library, prefix / "DLLs" / library.name)


def fix_quotes(prefix: Path, pasted_into: Iterable[str]) -> None:
    """Escape the path in Python's strings, and take it out of the scripts that start Python.

    conda packages paste it in as it is.
    """
    raw = os.fsencode(prefix.as_posix())  # conda pastes it so on Windows too.
    if not _SPECIAL.search(raw):
        return
    launcher = b"#!/bin/sh\n'''exec' \"%s/bin/"
    for path in (prefix / "bin").glob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as stream:
                starts_python = stream.read(len(launcher % raw)) == launcher % raw
            if starts_python:
                _replace(path, launcher % raw, launcher % b'$(dirname -- "$0")/..')
    escaped = re.sub(rb"""['"\\]""", rb"\\\g<0>", raw)
    for name in pasted_into:
        if name.endswith(".py") and not name.startswith("bin/"):
            _replace(prefix / name, raw, escaped)


def quote_build_flags(prefix: Path) -> list[str]:
    """Quote the path in the compiler's flags that Python records. Return the files that changed.

    Otherwise no C extension builds if the path has a space, as the tool's home has on every Mac.
    """
    quoted = shlex.quote(str(prefix))
    if quoted == str(prefix):
        return []
    addition = _QUOTING.format(mark=_QUOTED, prefix=str(prefix), quoted=quoted)
    changed = []
    for path in prefix.glob("lib/python*/_sysconfigdata*.py"):
        content = path.read_bytes()
        if _QUOTED.encode() not in content:
            write_atomically(path, content + addition.encode())
            changed.append(path.relative_to(prefix).as_posix())
    return changed


def _replace(path: Path, old: bytes, new: bytes) -> None:
    mode, content = path.stat().st_mode, path.read_bytes()
    path.unlink()  # It may be read-only, or share its content with another file.
    path.write_bytes(content.replace(old, new))
    path.chmod(mode)
