"""Gives an environment the CUDA of its release, from conda-forge where there are no wheels."""

from __future__ import annotations

from pathlib import Path

from tfrecipes.conda import install as conda
from tfrecipes.conda.locks import lock_path, read_lock
from tfrecipes.envs import cuda
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.system.home import cache
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.gpus import GpuBuild

#: The one platform whose libraries have no shipped lock.
_SOLVED_FOR = "windows-x86_64"


def provide(prefix: Prefix, build: GpuBuild, ctx: WorkContext) -> None:
    """Add what NVIDIA's wheels lack, and connect TensorFlow to it all."""
    if build.uses_conda and not _has_toolkit(prefix, build):
        cuda.link_toolkit(prefix, _install_toolkit(build, ctx))
    cuda.connect(prefix, build)


def _has_toolkit(prefix: Prefix, build: GpuBuild) -> bool:
    if not (prefix.site_packages / cuda.HOOK).exists():
        return False
    folder = prefix.site_packages / cuda.FOLDER / "lib"
    return all((folder / name).exists() for name in build.libraries)


def _install_toolkit(build: GpuBuild, ctx: WorkContext) -> Path:
    """Return a conda prefix in the cache that holds the release's libraries."""
    if build.conda:
        row = build.conda.row
        packages = read_lock(lock_path(build.conda)).packages
    else:
        row = f"cuda{build.cuda}-{_SOLVED_FOR}"
        ctx.reporter.status(f"Looking for CUDA {build.cuda} on conda-forge")
        fix = "Check your conda mirror. Or use the CPU, with `tfrecipes setup --no-gpu`."
        packages = conda.solve(build.conda_specs, _SOLVED_FOR, {}, ctx=ctx, fix=fix)
    toolkit = cache("cuda") / row
    conda.install(packages, toolkit, ctx)
    return toolkit
