"""Installs a release of each CUDA generation, and checks that its libraries load.

A stand-in driver makes the real TensorFlow look for them. No GPU computes anything.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrecipes.envs.payload import run_payload
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.user_changes import user_changes
from tfrecipes.tables import releases
from tfrecipes.tables.gpus import GpuBuild, build_of

ROOT = Path(__file__).resolve().parents[2]
#: Each release, with the Python of its shipped lock.
GENERATIONS = {"1.15": "3.7", "2.3": "3.7", "2.4": "3.7", "2.10": "3.9", "2.14": "3.9"}
GENERATIONS |= {"2.16": "3.12", releases.minors()[-1]: "3.12"}
SMALLEST_PTX = ".version 6.4\n.target sm_75\n.address_size 64\n.entry nothing() { ret; }\n"


def compile_library(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{target.name}", "-o", target, source]
    subprocess.run(list(map(str, command)), check=True)


def stand_in(folder: Path) -> dict[str, str]:
    """Return the variables under which this machine seems to have a card."""
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        compile_library(ROOT / "support/cuda_driver.c", folder / name)
    (folder / "nvidia-smi").write_text("#!/bin/sh\necho 'Stand-in, 8192, 575.57.08, 7.5'\n")
    (folder / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}", "LD_LIBRARY_PATH": str(folder)}


def tool(variables: dict[str, str], *words: str | Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "tfrecipes", *map(str, words), "--json"]
    done = subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, check=False
    )
    return dict(json.loads(done.stdout))


def probe(
    prefix: Prefix, build: GpuBuild, variables: dict[str, str], *, hidden: bool = False
) -> dict[str, Any]:
    profiler = "12" if build.cuda.startswith("12.") else build.cuda
    request = {"later": [f"libcupti.so.{profiler}"], "hidden": hidden}
    script = Path(__file__).with_name("probe.py")
    return run_payload(prefix.python, script, request, env=variables).require("The probe failed")


def problems(
    prefix: Prefix, build: GpuBuild, driver: dict[str, str], scratch: Path
) -> Iterator[str]:
    # Empty libraries of the same names stand for another CUDA, first on the loader's path.
    (scratch / "empty.c").touch()
    for name in (*build.libraries, "libcudnn_ops_infer.so.8", "libcudnn_graph.so.9"):
        compile_library(scratch / "empty.c", scratch / "other" / name)
    crowded = {**driver, "LD_LIBRARY_PATH": f"{scratch / 'other'}:{driver['LD_LIBRARY_PATH']}"}
    found = probe(prefix, build, crowded)
    print(f"  {len(found['mapped'])} libraries loaded; opened later: {' '.join(found['later'])}")
    if found["gpus"] != 1:
        yield "TensorFlow lists no GPU"
    yield from (f"{name} does not load" for name in found["failed"])
    yield from (f"{x} got in" for x in found["mapped"] if not Path(x).is_relative_to(prefix.path))
    yield from compiler_problems(prefix, found, scratch)
    if probe(prefix, build, driver, hidden=True)["gpus"]:
        yield "the driver was started during the import"
    if changes := user_changes(prefix).describe():
        yield f"our own files count as the user's: {changes}"
    if tool(driver, "smoke", "--env", prefix.path, "--device", "gpu")["ok"]:
        yield "the stand-in passed a smoke test"

    library = next(Path(path) for path in found["mapped"] if "/libcusolver" in path)
    library.unlink()
    if probe(prefix, build, driver)["gpus"]:
        yield f"TensorFlow lists a GPU without {library.name}"
    repair = tool(driver, "doctor", "--env", prefix.path, "--fix")
    if not any("libcusolver" in finding["cause"] for finding in repair.get("mended", ())):
        yield f"doctor does not name and replace {library.name}: {repair.get('findings')}"
    elif not probe(prefix, build, driver)["gpus"]:
        yield "TensorFlow lists no GPU after doctor's repair"


def compiler_problems(prefix: Prefix, found: dict[str, Any], scratch: Path) -> Iterator[str]:
    root = re.search(r'cuda_data_dir="(.*)"', found["flags"])
    if not (root and list(Path(root[1]).glob("nvvm/libdevice/libdevice*.bc"))):
        yield "XLA is given no libdevice"
    if not Path(found["ptxas"] or "/").is_relative_to(prefix.path):
        yield f"ptxas is {found['ptxas']}"
        return
    (scratch / "a.ptx").write_text(SMALLEST_PTX)
    if subprocess.run(
        [found["ptxas"], "-arch=sm_75", "a.ptx"], cwd=scratch, check=False
    ).returncode:
        yield "ptxas does not compile"


def verify(release: str, python: str) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="verify cuda ") as name:
        scratch = Path(name).resolve()
        driver = {**stand_in(scratch / "driver"), "TFRECIPES_HOME": str(scratch / "home")}
        if "TFRECIPES_HOME" in os.environ:  # Its downloads are kept for the next run.
            del driver["TFRECIPES_HOME"]
        made = tool(driver, "install-cuda.install", "--tf", release, "--python", python)
        if not made["ok"]:
            return [f"the install failed: {made['error']}"]
        try:
            return list(problems(Prefix(Path(made["prefix"])), build_of(release), driver, scratch))
        finally:
            shutil.rmtree(made["prefix"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", default=list(GENERATIONS))
    failed = 0
    for release in parser.parse_args().releases:
        started = time.monotonic()
        found = verify(release, GENERATIONS.get(release) or releases.pythons(release)[-1])
        failed += bool(found)
        print(
            f"{release}: {'; '.join(found) or 'ok'} ({time.monotonic() - started:.0f} s)",
            flush=True,
        )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
