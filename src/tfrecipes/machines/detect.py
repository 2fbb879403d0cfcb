"""Finding out what this machine is."""

from __future__ import annotations

import os
import platform
import shutil
import sys
import threading
from dataclasses import replace
from functools import cache
from pathlib import Path

from tfrecipes.machines.pythons import find_pythons, native_arch
from tfrecipes.model import Machine
from tfrecipes.system import process
from tfrecipes.system.home import home


@cache
def detect() -> Machine:
    """Quickly detect all that planning needs. `detect_tools` adds what only `doctor` shows."""
    # The search for Pythons runs meanwhile, and keeps its result for the call below.
    search = threading.Thread(target=find_pythons, daemon=True)
    search.start()
    machine = _describe_system()
    search.join()
    return replace(machine, pythons=find_pythons())


def _describe_system() -> Machine:
    """Start with what Python knows anywhere, and have this system's own module add the rest."""
    arch = native_arch()
    machine = Machine(
        os=platform.system().lower(),
        os_version=platform.release(),
        arch=arch,
        process_arch=arch if sys.maxsize > 2**32 else "32-bit",
        cpu=arch,
        cpu_features=frozenset(),
        cores=_usable_cores(),
        memory_gb=0,
        disk_free_gb=_free_gb(home()),
    )
    if machine.os == "darwin":
        from tfrecipes.machines.detect_macos import describe_mac

        return describe_mac(machine, process.ask)
    if machine.os == "linux":
        from tfrecipes.machines.detect_linux import describe_linux

        return describe_linux(replace(machine, glibc=_glibc()), Path("/"), process.ask)
    if sys.platform == "win32":
        from tfrecipes.machines.detect_windows import describe_windows

        machine = describe_windows(machine)
    return machine


def _usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    if affinity:
        return len(affinity(0))
    return os.cpu_count() or 1


def _free_gb(path: Path) -> float:
    """Return the free space where `path` is, or will be."""
    for place in (path, *path.parents):
        try:
            return round(shutil.disk_usage(place).free / 2**30, 1)
        except OSError:
            continue
    return 0


def _glibc() -> str:
    try:
        stated = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):  # musl has no such value.
        return ""
    return stated.removeprefix("glibc ")
