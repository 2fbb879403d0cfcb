"""A stand-in for Xcode's compiler, made from the clang and the headers in the ziglang package."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.model import StepFailed
from tfrecipes.system import process


@dataclass(frozen=True)
class Clang:
    major: int
    #: Plain clang, which finds its headers as Xcode's does. It cannot link.
    command: tuple[str, ...]


def stand_in(zig: Path, target: str, scratch: Path, log: Path) -> Clang:
    """Return plain clang with the headers that `zig c++` uses, which has no -fsyntax-only."""
    (scratch / "empty.cc").touch()
    argv = [str(zig), "c++", "-target", target, "-###", "-c", "empty.cc"]
    shown = process.run(argv, cwd=scratch, check=False, log=log)  # It writes an empty object file.
    lines = [line for line in shown.tail.splitlines() if '"-cc1"' in line]
    version = re.search(r"clang version (\d+)", shown.tail)
    if not (lines and version):
        raise StepFailed(f"ziglang does not run.\n{shown.last_lines(3)}")
    words = shlex.split(lines[0])

    c_folders, macros = [], []
    for option, value in zip(words, words[1:]):
        if option == "-isystem" and "libcxx" not in Path(value).parent.name:
            c_folders.append(f"-idirafter{os.path.normpath(scratch / value)}")
        elif option == "-D" and value.startswith("_LIBCPP"):
            macros.append(value)
    sdk = scratch / "sdk"
    _lay_out_libcxx(zig.parent / "lib", macros, sdk / "usr/include/c++/v1")

    triple = words[words.index("-triple") + 1]
    command = (str(zig), "clang", "-target", triple, "-isysroot", str(sdk), *c_folders)
    return Clang(int(version[1]), command)


def _lay_out_libcxx(libraries: Path, macros: list[str], folder: Path) -> None:
    """Put libc++ where an SDK has it, so that only the plan's own flags can take it away.

    zig configures it on the command line. Those macros must not reach the older headers.
    """
    folder.mkdir(parents=True)
    headers = libraries / "libcxx/include"
    for entry in (*headers.iterdir(), *libraries.glob("libcxxabi/include/*")):
        if entry.name != "__config":
            (folder / entry.name).symlink_to(entry)
    lines = []
    for macro in macros:
        name, _, value = macro.partition("=")
        lines.append(f"#define {name} {value or 1}\n")
    lines.append(f'#include "{headers / "__config"}"\n')
    (folder / "__config").write_text("".join(lines), encoding="utf-8")
