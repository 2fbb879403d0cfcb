"""Finds each CUDA library as this environment's TensorFlow would, without importing it."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib.util
import os
import re
import shutil
import sysconfig
from typing import Any


def main(request: dict[str, Any]) -> dict[str, Any]:
    importlib.util.find_spec("tensorflow")  # This runs the environment's hook, if it has one.
    site = glob.escape(sysconfig.get_path("platlib"))
    folders = [f"{site}/tensorflow"]
    toolkits = [_toolkit_pattern()]
    if request["finds_wheels"]:
        folders.append(f"{site}/nvidia/*/lib")
        toolkits.append(f"{site}/nvidia/cuda_nvcc")

    missing = []
    cudnn = 0
    for name in request["libraries"]:
        library = _find(name, folders)
        if library is None:
            missing.append(name)
        elif "cudnn" in name:
            with contextlib.suppress(AttributeError):
                cudnn = library.cudnnGetVersion()
    has_ptxas = shutil.which("ptxas") or any(glob.glob(f"{root}/bin/ptxas") for root in toolkits)
    has_libdevice = any(glob.glob(f"{root}/nvvm/libdevice/*.bc") for root in toolkits)
    return {"missing": missing, "cudnn": cudnn, "compiler": bool(has_ptxas and has_libdevice)}


def _toolkit_pattern() -> str:
    """Return a glob pattern for the CUDA toolkit: the one in XLA_FLAGS, or the usual place."""
    flags = os.environ.get("XLA_FLAGS", "")
    flag = re.search(r"""cuda_data_dir=["']?([^"']+?)(["']| --|$)""", flags)
    return glob.escape(flag[1]) if flag else "/usr/local/cuda*"


def _find(name: str, folders: list[str]) -> ctypes.CDLL | None:
    """Open a library by the loader's own search, or else from one of the folders."""
    paths = [name]
    for folder in folders:
        paths += glob.glob(f"{folder}/{name}")
    for path in paths:
        library = _opened(path)
        if library is not None:
            return library
    return None


def _opened(path: str) -> ctypes.CDLL | None:
    # From 3.8 on, Python for Windows would not search PATH, as TensorFlow does.
    options: dict[str, Any] = {"winmode": 0} if hasattr(os, "add_dll_directory") else {}
    try:
        return ctypes.CDLL(path, **options)
    except OSError:
        return None
