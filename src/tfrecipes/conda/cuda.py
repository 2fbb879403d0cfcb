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
    own = prefix.site_packages / cuda.FOLDER / "lib"
    is_whole = (prefix.site_packages / cuda.HOOK).exists() and all(
        (own / name).exists() for name in build.libraries
    )
    if build.uses_conda and not is_whole:
        cuda.link_toolkit(prefix, _toolkit(build, ctx))
    cuda.connect(prefix, build)


def _toolkit(build: GpuBuild, ctx: WorkContext) -> Path:
    """Return a conda prefix in the cache that holds the release's libraries."""
    if build.conda:
        row, packages = build.conda.row, read_lock(lock_path(build.conda)).packages
    else:
        row = f"cuda{build.cuda}-{_SOLVED_FOR}"
        ctx.reporter.status(f"Looking for CUDA {build.cuda} on conda-forge")
        fix = "Check your conda mirror. Or use the CPU, with `tfrecipes setup --no-gpu`."
        packages = conda.solve(build.conda_specs, _SOLVED_FOR, {}, ctx=ctx, fix=fix)
    conda.install(packages, cache("cuda") / row, ctx)
    return cache("cuda") / row
