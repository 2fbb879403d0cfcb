"""Loads an environment's own CUDA just before TensorFlow is imported.

A `.pth` file holds a copy of this, and runs it at Python's start. The loader gives a library that
is already loaded to whoever asks for its name, so no other CUDA gets in, not even one on
LD_LIBRARY_PATH.
"""

from __future__ import annotations

import os
import sys
from typing import Any


class LoadCuda:
    """An import hook that finds nothing. It only acts when TensorFlow is looked for."""

    def __init__(self, libraries: list[str]) -> None:
        self.libraries = libraries
        self.is_done = False

    def find_spec(self, name: str, *_: Any) -> None:
        if name != "tensorflow" or self.is_done:
            return
        self.is_done = True
        import ctypes
        import glob
        import sysconfig

        site = glob.escape(sysconfig.get_path("platlib"))
        folders = [f"{site}/tfrecipes-cuda/lib", f"{site}/nvidia/*/lib"]
        if os.name == "nt":  # cuDNN opens its parts by name.
            folders[1] = f"{site}/nvidia/*/bin"
            own = [os.path.normpath(path) for folder in folders for path in glob.glob(folder)]
            os.environ["PATH"] = os.pathsep.join([*own, os.environ.get("PATH", "")])
        for pattern in self.libraries:
            found = (sorted(glob.glob(f"{folder}/{pattern}")) for folder in folders)
            for path in next(filter(None, found), []):
                try:
                    ctypes.CDLL(os.path.normpath(path))
                except OSError as error:  # TensorFlow can still use the CPU.
                    print(f"tfrecipes: {error}", file=sys.stderr)
        roots = glob.glob(f"{site}/nvidia/cuda_nvcc") + glob.glob(f"{site}/tfrecipes-cuda")
        if roots:
            use_compiler(roots[0].replace(os.sep, "/"))  # XLA reads a backslash as an escape.


def use_compiler(root: str) -> None:
    """Have XLA take `bin/ptxas` and `nvvm/libdevice` from `root`, unless the user names another."""
    flags = os.environ.get("XLA_FLAGS", "").strip()
    # A value that does not begin with a flag names a file of flags.
    if "xla_gpu_cuda_data_dir" not in flags and flags[:2] in ("", "--"):
        os.environ["XLA_FLAGS"] = f'{flags} --xla_gpu_cuda_data_dir="{root}"'.strip()
        os.environ["PATH"] = f"{root}/bin{os.pathsep}{os.environ.get('PATH', os.defpath)}"
