"""Reading a Windows machine from its registry, its CPU and nvidia-smi."""

from __future__ import annotations

import glob
import os
import re
import sys
import winreg
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from tfrecipes.knowledge.windows import LONG_PATHS, RUNTIME
from tfrecipes.machines.nvidia import driver_gpus
from tfrecipes.model import Machine
from tfrecipes.system import process, win32
from tfrecipes.tables.cpus import find_cpu

assert sys.platform == "win32"

_MACHINE = winreg.HKEY_LOCAL_MACHINE
_USER = winreg.HKEY_CURRENT_USER
_CONDAS = ("miniconda*", "anaconda*", "miniforge*", "mambaforge", "micromamba", ".conda")


def describe_windows(base: Machine) -> Machine:
    import archspec.cpu

    cpu = find_cpu(archspec.cpu.host().name)
    brand = _value(r"HARDWARE\DESCRIPTION\System\CentralProcessor\0", "ProcessorNameString")
    return replace(
        base,
        os_version="{}.{}.{}".format(*sys.getwindowsversion()),
        cpu=cpu.name,
        cpu_brand=" ".join(brand.split()),
        cpu_features=cpu.features,
        memory_gb=round(win32.memory_bytes() / 2**30, 1),
        gpus=tuple(driver_gpus("nvidia-smi", process.ask)),
    )


def settings() -> dict[str, str]:
    """Return the state of Microsoft's C++ runtime and of long paths, for `Machine.tools`."""
    long_paths = _value(r"SYSTEM\CurrentControlSet\Control\FileSystem", "LongPathsEnabled")
    return {RUNTIME: _runtime_version(), LONG_PATHS: "on" if long_paths == "1" else "off"}


def _runtime_version() -> str:
    if not Path(os.environ["SYSTEMROOT"], "System32", "msvcp140_1.dll").is_file():
        return "missing"
    key = r"Microsoft\VisualStudio\14.0\VC\Runtimes\x64"
    version = _value(rf"SOFTWARE\WOW6432Node\{key}", "Version")
    if not version:
        version = _value(rf"SOFTWARE\{key}", "Version")
    return version.lstrip("v") or "unknown"


def python_candidates(ours: Path) -> list[str]:
    """Return each python.exe of the registry, `py`, PATH, the folder `ours` and conda."""
    listed = re.findall(r"(?m)(\w:\\.*\\)python\.exe", process.ask(["py", "-0p"]) or "")
    folders = [*_registered(), *listed, *os.get_exec_path(), sys.base_prefix, *_managed(ours)]
    found: list[Path] = []
    for entry in folders:
        if not os.path.isabs(entry):
            continue
        folder = Path(entry)
        # The Store's python.exe may be a stub. A real one is in the registry.
        if folder.name.lower() == "windowsapps":
            continue
        if os.path.isfile(folder.parent / "pyvenv.cfg"):  # This is a virtualenv.
            continue
        python = folder / "python.exe"
        if os.path.isfile(python) and python not in found:
            found.append(python)
    return [str(python) for python in found]


def _registered() -> Iterator[str]:
    """Yield the folders that installers have registered, as PEP 514 describes."""
    places = (
        (_USER, r"Software\Python"),
        (_MACHINE, r"Software\Python"),
        (_MACHINE, r"Software\WOW6432Node\Python"),
    )
    for hive, top in places:
        for company in _keys(top, hive):
            for tag in _keys(company, hive):
                yield _value(rf"{tag}\InstallPath", "", hive)


def _managed(ours: Path) -> Iterator[str]:
    """Yield the folders of the Pythons that pyenv, uv, this tool and conda have installed."""

    def under(parent: str, pattern: str) -> list[str]:
        parent = os.path.expandvars(os.path.expanduser(parent))
        return sorted(glob.glob(os.path.join(glob.escape(parent), pattern)), reverse=True)

    yield from under("~", ".pyenv/pyenv-win/versions/*")
    yield from under("%APPDATA%", "uv/python/*")
    yield from under(str(ours), "*")
    for parent in ("~", "%LOCALAPPDATA%", "%PROGRAMDATA%"):
        for name in _CONDAS:
            yield from under(parent, name)
            yield from under(parent, f"{name}/envs/*")
    with suppress(OSError):
        known = Path.home() / ".conda" / "environments.txt"
        yield from known.read_text("utf-8", "replace").splitlines()


def _keys(path: str, hive: int) -> Iterator[str]:
    with suppress(OSError), winreg.OpenKey(hive, path) as key:  # An error also ends the list.
        for index in count():
            yield rf"{path}\{winreg.EnumKey(key, index)}"


def _value(path: str, name: str, hive: int = _MACHINE) -> str:
    """Return a value from the registry as text, which is empty if there is none."""
    with suppress(OSError), winreg.OpenKey(hive, path) as key:
        return str(winreg.QueryValueEx(key, name)[0])
    return ""
