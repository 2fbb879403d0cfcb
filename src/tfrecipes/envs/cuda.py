"""Connects TensorFlow to the CUDA inside its environment, with no activation."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.system import native
from tfrecipes.system.home import PACKAGE
from tfrecipes.system.storage import write_atomically
from tfrecipes.tables.gpus import GpuBuild

#: The file in site-packages that loads CUDA's libraries when TensorFlow is imported.
HOOK = "tfrecipes-cuda.pth"
#: The folder in site-packages that holds what came from conda-forge.
FOLDER = "tfrecipes-cuda"
#: What cuDNN and the profiler open later. Each follows those that it depends on.
_OPENED_LATER = (
    "libnvrtc-builtins.so.{cuda}*",
    "libnvrtc.so.{cuda}*",
    "libcudnn_graph.so.{cudnn}",
    "libcudnn_ops*.so.{cudnn}",
    "libcudnn_*.so.{cudnn}",
    "libcupti.so.{cuda}*",
    "libnccl.so.2",
)
#: What is taken from a conda prefix for Linux or for Windows, and where in `FOLDER` it goes.
_TOOLKIT_FILES = {
    "lib/lib[cn][uv]*.so*": "lib",
    "lib/libgomp.so*": "lib",
    "lib/libdevice*.bc": "nvvm/libdevice",
    "Library/bin/[cn][uv]*.dll": "lib",
    "Library/bin/libdevice*.bc": "nvvm/libdevice",
}


def _patterns(build: GpuBuild) -> list[str]:
    """Return the names of the libraries that the hook loads, in order."""
    cuda_major = build.cuda.partition(".")[0]
    cudnn_major = build.cudnn.partition(".")[0]
    later = [pattern.format(cuda=cuda_major, cudnn=cudnn_major) for pattern in _OPENED_LATER]
    return [*build.libraries, *later]


def connect(prefix: Prefix, build: GpuBuild) -> None:
    """Write the hook and the links through which TensorFlow finds CUDA."""
    source = (PACKAGE / "payloads" / "cuda_hook.py").read_text("utf-8")
    code = f"{source}\nsys.meta_path.insert(0, LoadCuda({_patterns(build)!r}))"
    write_atomically(prefix.site_packages / HOOK, f"import os; exec({code!a}, {{}})\n")
    for link, target in _aliases(prefix, build):
        if target.exists() and not os.path.lexists(link):
            native.alias(link, target)


def disconnect(prefix: Prefix, build: GpuBuild) -> None:
    """Undo `connect` and `link_toolkit`."""
    (prefix.site_packages / HOOK).unlink(missing_ok=True)
    shutil.rmtree(prefix.site_packages / FOLDER, ignore_errors=True)
    for link, target in _aliases(prefix, build):
        if link.exists() and target.exists() and link.samefile(target):
            link.unlink()


def _aliases(prefix: Prefix, build: GpuBuild) -> Iterator[tuple[Path, Path]]:
    """Yield links for the libraries that are opened by another name than their own.

    Each lies on the run path of whoever opens it.
    """
    nvidia = prefix.site_packages / "nvidia"
    if "cusolver64_10.dll" in build.libraries:  # NVIDIA has no wheel of it, so the next stands in.
        yield nvidia / "cusolver/bin/cusolver64_10.dll", nvidia / "cusolver/bin/cusolver64_11.dll"
    if build.cuda in ("11.2", "11.8"):
        cupti = nvidia / "cuda_cupti/lib/libcupti.so.11.8"
        yield prefix.site_packages / "tensorflow" / f"libcupti.so.{build.cuda}", cupti
    if build.cudnn.startswith("8.") and not build.conda:
        name = "libnvrtc.so.12" if build.cuda.startswith("12.") else "libnvrtc.so.11.2"
        yield nvidia / "cudnn/lib/libnvrtc.so", nvidia / "cuda_nvrtc/lib" / name


def link_toolkit(prefix: Prefix, toolkit: Path) -> None:
    """Put a conda prefix's CUDA into the environment. Hard links share it and outlast the cache."""
    folder = prefix.site_packages / FOLDER
    for pattern, place in _TOOLKIT_FILES.items():
        for source in toolkit.glob(pattern):
            _link_or_copy(source, folder / place / source.name)


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if source.is_symlink():
        target.symlink_to(source.resolve().name)
        return
    try:
        os.link(source, target)
    except OSError:  # The cache is on another file system.
        shutil.copyfile(source, target)
