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
#: The start of a script that runs the Python in the prefix `%s`.
_LAUNCHER = b"#!/bin/sh\n'''exec' \"%s/bin/"
#: This line shows that a file has `_QUOTING` already.
_QUOTED = "# Added by tfrecipes: build tools split these commands and flags as a shell would."
#: Added to the end of the module in which Python records how it was built.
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
    modules = prefix / "DLLs"
    if not modules.is_dir():
        return
    for library in prefix.glob("Library/bin/*.dll"):
        if not library.name.startswith("api-ms-"):  # Windows has these itself.
            shutil.copyfile(library, modules / library.name)


def fix_quotes(prefix: Path, holding_prefix: Iterable[str]) -> None:
    """Mend the files that a quote, a backslash, `$` or a backtick in the prefix's path breaks.

    conda pastes the path, as it is, into the files that `holding_prefix` names.
    """
    pasted = os.fsencode(prefix.as_posix())  # It has forward slashes on Windows too.
    if not _SPECIAL.search(pasted):
        return

    # A script that starts Python can find it from its own place, and needs no path at all.
    absolute = _LAUNCHER % pasted
    relative = _LAUNCHER % b'$(dirname -- "$0")/..'
    for path in (prefix / "bin").glob("*"):
        if _starts_with(path, absolute):
            _replace(path, absolute, relative)

    # In a module, the path is inside a string.
    escaped = re.sub(rb"""['"\\]""", rb"\\\g<0>", pasted)
    for name in holding_prefix:
        if name.endswith(".py") and not name.startswith("bin/"):
            _replace(prefix / name, pasted, escaped)


def _starts_with(path: Path, start: bytes) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(start)) == start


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
    mode = path.stat().st_mode
    content = path.read_bytes()
    path.unlink()  # It may be read-only, or share its content with another file.
    path.write_bytes(content.replace(old, new))
    path.chmod(mode)
