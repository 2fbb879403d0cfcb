"""Proves each shipped lock of a conda-forge Python, as far as x86_64 Linux can.

Every lock is downloaded by hash and installed. A Linux Python must then run, on aarch64 under
qemu-user, and one for Windows under Wine. A Mac's cannot, so its binaries are read instead.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from checks.windows.wine import PYTHON, wine_in
from tfrecipes.conda import install as conda
from tfrecipes.model import version_tuple
from tfrecipes.resolve.conda_locks import find
from tfrecipes.system.home import cache, shipped_content
from tfrecipes.tools.audit import macho
from tfrecipes.tools.audit.binaries import Uncompressed

IMPORTS = ("-I", "-c", "import bz2, ctypes, lzma, sqlite3, ssl, zlib")


def run_faults(done: subprocess.CompletedProcess[str]) -> Iterator[str]:
    if done.returncode:
        yield f"it ended with status {done.returncode}: {done.stderr[-300:]}"


def mac_faults(python: Path, arch: str, oldest: str) -> Iterator[str]:
    """Binaries for another CPU or a later macOS, or that load a library which is not there."""
    prefix = python.parent.parent
    files = (*prefix.glob("lib/*.dylib"), *prefix.glob("lib/python3.*/lib-dynload/*.so"))
    for path in sorted({path.resolve() for path in (python, *files)}):
        binary = Uncompressed(path.name, path.stat().st_size, prefix, path)
        start = macho.slices(binary).get(arch)
        if start is None:
            yield f"{path.name} has no code for {arch}"
            continue
        image = macho.Image(binary, start)
        if version_tuple(image.macos) > version_tuple(oldest):
            yield f"{path.name} needs macOS {image.macos}"
        for name in (need.name for need in image.dependencies if not need.weak):
            own = (prefix / "lib" / name.removeprefix("@rpath/")).exists()
            if not (name.startswith(("/usr/lib/", "/System/")) or own):
                yield f"{path.name} loads {name}, which is missing"


def arm_emulator() -> list[str | Path]:
    """qemu with glibc 2.17, the oldest that the locks allow."""
    root = cache("sysroot-aarch64") / "prefix"
    conda.install(conda.solve(["sysroot_linux-aarch64 2.17.*"], "linux-arm64", {}), root)
    return ["qemu-aarch64", "-L", root / "aarch64-conda-linux-gnu" / "sysroot"]


def faults(row: str) -> list[str]:
    version, _, target = row.removeprefix("py").partition("-")
    system, _, arch = target.partition("-")
    with tempfile.TemporaryDirectory(dir=cache("tmp")) as scratch:
        if system == "windows":
            with wine_in(Path(scratch, "wine"), version) as wine:
                return list(run_faults(wine.run(PYTHON, *IMPORTS)))
        python = conda.install_python(version, Path(scratch, "python"), target=target)
        if system == "linux":
            command = [*(arm_emulator() if arch == "arm64" else ()), python, *IMPORTS]
            return list(run_faults(subprocess.run(command, capture_output=True, text=True)))
        specs = (shipped_content() / "constraints" / "python" / f"{row}.conda.in").read_text()
        return list(mac_faults(python, arch, re.findall(r"__osx ([\d.]+)", specs)[0]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the locks whose names have all of these")
    words = parser.parse_args().words
    rows = [lock.row for lock in find("python") if all(word in lock.row for word in words)]
    failed = not rows
    for row in rows:
        found = faults(row)
        if found:
            verdict = "; ".join(found)
            failed = True
        elif "macos" in row:
            verdict = "read"
        else:
            verdict = "ran"
        print(f"{row}: {verdict}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
