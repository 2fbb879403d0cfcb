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

#: Both are in site-packages. The folder holds what came from conda-forge.
HOOK, FOLDER = "tfrecipes-cuda.pth", "tfrecipes-cuda"
#: What cuDNN and the profiler open later. Each follows those that it depends on.
_LATER = (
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
    cuda, cudnn = (version.partition(".")[0] for version in (build.cuda, build.cudnn))
    later = (pattern.format(cuda=cuda, cudnn=cudnn) for pattern in _LATER)
    return [*build.libraries, *later]


def connect(prefix: Prefix, build: GpuBuild) -> None:
    source = (PACKAGE / "payloads" / "cuda_hook.py").read_text("utf-8")
    code = f"{source}\nsys.meta_path.insert(0, LoadCuda({_patterns(build)!r}))"
    write_atomically(prefix.site_packages / HOOK, f"import os; exec({code!a}, {{}})\n")
    for link, target in _aliases(prefix, build):
        if target.exists() and not os.path.lexists(link):
            native.alias(link, target)


def disconnect(prefix: Prefix, build: GpuBuild) -> None:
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
    files = {
        f"{place}/{path.name}": path
        for pattern, place in _TOOLKIT_FILES.items()
        for path in toolkit.glob(pattern)
    }
    for name, source in files.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if source.is_symlink():
            target.symlink_to(source.resolve().name)
            continue
        try:
            os.link(source, target)
        except OSError:  # The cache is on another file system.
            shutil.copyfile(source, target)
