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
from tfrecipes.machines.nvidia import served_gpus
from tfrecipes.model import Machine
from tfrecipes.system import process, win32
from tfrecipes.tables.cpus import find_cpu

assert sys.platform == "win32"

_MACHINE, _USER = winreg.HKEY_LOCAL_MACHINE, winreg.HKEY_CURRENT_USER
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
        gpus=tuple(served_gpus("nvidia-smi", process.ask)),
    )


def settings() -> dict[str, str]:
    """Return the state of Microsoft's C++ runtime and of long paths, for `Machine.tools`."""
    has_runtime = Path(os.environ["SYSTEMROOT"], "System32", "msvcp140_1.dll").is_file()
    key = r"Microsoft\VisualStudio\14.0\VC\Runtimes\x64"
    version = _value(rf"SOFTWARE\WOW6432Node\{key}", "Version")
    version = version or _value(rf"SOFTWARE\{key}", "Version")
    is_on = _value(r"SYSTEM\CurrentControlSet\Control\FileSystem", "LongPathsEnabled") == "1"
    return {
        RUNTIME: (version.lstrip("v") or "unknown") if has_runtime else "missing",
        LONG_PATHS: "on" if is_on else "off",
    }


def python_candidates(ours: Path) -> list[str]:
    """Return each python.exe of the registry, `py`, PATH, the folder `ours` and conda."""
    listed = re.findall(r"(?m)(\w:\\.*\\)python\.exe", process.ask(["py", "-0p"]) or "")
    folders = [*_registered(), *listed, *os.get_exec_path(), sys.base_prefix, *_managed(ours)]
    found: dict[Path, None] = {}
    for folder in (Path(each) for each in folders if os.path.isabs(each)):
        # The Store's python.exe may be a stub. A real one is in the registry.
        is_stub = folder.name.lower() == "windowsapps"
        is_virtualenv = os.path.isfile(folder.parent / "pyvenv.cfg")
        if os.path.isfile(folder / "python.exe") and not (is_stub or is_virtualenv):
            found[folder / "python.exe"] = None
    return list(map(str, found))


def _registered() -> Iterator[str]:
    """Yield the folders that installers have registered, as PEP 514 describes."""
    tops = (r"Software\Python", r"Software\WOW6432Node\Python")
    for hive, top in ((_USER, tops[0]), *((_MACHINE, each) for each in tops)):
        for company in _keys(top, hive):
            for tag in _keys(company, hive):
                yield _value(rf"{tag}\InstallPath", "", hive)


def _managed(ours: Path) -> Iterator[str]:
    def under(parent: str, pattern: str) -> list[str]:
        parent = os.path.expandvars(os.path.expanduser(parent))
        return sorted(glob.glob(os.path.join(glob.escape(parent), pattern)), reverse=True)

    yield from under("~", ".pyenv/pyenv-win/versions/*")
    yield from under("%APPDATA%", "uv/python/*")
    yield from under(str(ours), "*")
    for parent in ("~", "%LOCALAPPDATA%", "%PROGRAMDATA%"):
        for name in _CONDAS:
            yield from (*under(parent, name), *under(parent, f"{name}/envs/*"))
    with suppress(OSError):
        known = Path.home() / ".conda" / "environments.txt"
        yield from known.read_text("utf-8", "replace").splitlines()


def _keys(path: str, hive: int) -> Iterator[str]:
    with suppress(OSError), winreg.OpenKey(hive, path) as key:  # An error also ends the list.
        for index in count():
            yield rf"{path}\{winreg.EnumKey(key, index)}"


def _value(path: str, name: str, hive: int = _MACHINE) -> str:
    with suppress(OSError), winreg.OpenKey(hive, path) as key:
        return str(winreg.QueryValueEx(key, name)[0])
    return ""
