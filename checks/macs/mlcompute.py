"""Rehearses install-mlcompute on Linux at full size, with real training.

Apple's archive runs only on a Mac, so this makes its twin: the same folders, holding Linux wheels
of the same numpy, grpcio, h5py, scipy and Addons, and TensorFlow 2.4.1 under the fork's name with
a stand-in for its `mlcompute` module. The recipe's plan then installs that beside the pins of its
Intel lock, and trains once for each device. Apple's own binaries stay unproven.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

from tfrecipes.engine import pipeline
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution
from tfrecipes.engine.request import Choice, OnlyChoice
from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.envs.records import read_entries
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import Action, Download, Install, Lock, Plan, RecipesError, StepFailed
from tfrecipes.system import process
from tfrecipes.system.home import constraint_file, new_log
from tfrecipes.system.storage import file_sha256
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.profiles import PROFILES

NAME = "install-mlcompute"
MAC = replace(PROFILES["intel-mac"], os_version="11.7.10")
BUNDLED = ("numpy==1.18.5", "grpcio==1.33.2", "h5py==2.10.0", "scipy==1.5.4")
#: The Linux wheel that stands for each of Apple's own.
TWINS = {
    "tensorflow_cpu==2.4.1": "tensorflow_macos",
    "tensorflow_addons==0.11.2": "tensorflow_addons_macos",
}
STAND_IN = {
    "tensorflow/python/compiler/mlcompute/__init__.py": "",
    "tensorflow/python/compiler/mlcompute/mlcompute.py": (
        "def is_apple_mlc_enabled(): return True\n"
        "def set_mlc_device(device_name): assert device_name in ('cpu', 'gpu', 'any')\n"
    ),
}
#: tensorflow-datasets itself is left out, because importing it contacts outside hosts.
IMPORTS = "import tensorflow_addons, tensorflow_metadata.proto.v0.schema_pb2, tensorboard.summary"


def rename(wheel: Path, name: str) -> None:
    """Give a wheel the name and the version of one of Apple's."""
    old, new = "-".join(wheel.name.split("-")[:2]), f"{name}-0.1a3"
    renamed = wheel.with_name(wheel.name.replace(old, new))
    added = STAND_IN if name == "tensorflow_macos" else {}
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(renamed, "w") as target:
        for member in source.namelist():
            data = source.read(member)
            if member.endswith(".dist-info/METADATA"):
                data = re.sub(rb"(?m)^Name: .*", f"Name: {name}".encode(), data, count=1)
                data = re.sub(rb"(?m)^Version: .*", b"Version: 0.1a3", data, count=1)
            elif member.endswith(".dist-info/RECORD"):
                data = re.sub(rb"(?m)(/METADATA),.*", rb"\1,,", data)  # Its hash no longer holds.
                data = data.replace(old.encode(), new.encode())
            target.writestr(member.replace(old, new), data)
        for member, text in added.items():
            target.writestr(member, text)
    wheel.unlink()


def twin_archive(archive: Path, python: Path, log: Path) -> None:
    tools, wheels = archive.with_name("tools"), archive.with_name("wheels")
    installer.create_virtualenv(python, tools, WorkContext(log=log))
    download = ["-m", "pip", "download", "--no-deps", "--only-binary=:all:", "-d", str(wheels)]
    env = pipconfig.pip_variables("download")
    process.run([tools / "bin/python", *download, *BUNDLED, *TWINS], env=env, log=log)
    for pin, name in TWINS.items():
        rename(next(wheels.glob(f"{pin.replace('==', '-')}-*.whl")), name)
    with tarfile.open(archive, "w:gz", compresslevel=0) as tar:
        tar.add(wheels, f"tensorflow_macos/{MAC.arch}")


def twin_lock(lock: Lock, twin: Path, python: Path, log: Path) -> None:
    """The lock's pins, with the hashes of their Linux files."""
    shipped = constraint_file(NAME, f"{lock.row}.txt")
    assert shipped is not None
    pins = twin.with_suffix(".in")
    pins.write_text("".join(f"{pin.name}=={pin.version}\n" for pin in read_entries(shipped)))
    flags = ["--no-deps", "--generate-hashes", "--no-header", "--python", str(python)]
    installer.uv(["pip", "compile", pins, "-o", twin, *flags], ctx=WorkContext(log=log))


def rehearse(scratch: Path, log: Path) -> None:
    plan = catalogue().plan(NAME, MAC)
    download = next(action for action in plan.actions() if isinstance(action, Download))
    lock = next(action.lock for action in plan.actions() if isinstance(action, Install))
    assert isinstance(lock, Lock)
    python = ensure_python(lock.python, WorkContext(log=log))
    archive, twin = scratch / download.url.rpartition("/")[2], scratch / "lock.txt"
    twin_archive(archive, python, log)
    twin_lock(lock, twin, python, log)

    def local(action: Action) -> Action:
        if isinstance(action, Download):
            return replace(action, url=str(archive))
        return replace(action, lock=str(twin)) if isinstance(action, Install) else action

    # With its checksum given, the twin is never recorded as the first download of Apple's file.
    options = {"device": "all", "sha256": file_sha256(archive)}
    steps = catalogue().plan(NAME, MAC, options).own_steps
    plan = Plan(tuple(replace(step, actions=tuple(map(local, step.actions))) for step in steps))
    run = Execution(MAC, WorkContext(log=log))
    pipeline.run(OnlyChoice(Choice(NAME, plan, run, options=options)))
    process.run([run.receipt.as_json()["python"], "-c", IMPORTS], log=log)
    if len(run.receipt.as_json()["steps"]) != len(steps):
        raise StepFailed("The executor found damaged files, and ran the steps again.")
    for step in run.receipt.as_json()["steps"]:
        print(f"{step['name']:10} {step['seconds']:6.1f} s")
    print(f"The twin trained as cpu, gpu and any, with TensorFlow {run.receipt.tensorflow}.")


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    log = new_log("verify-mlcompute")
    with scratch_folder() as scratch:
        os.environ["TFRECIPES_HOME"] = str(scratch / "home")  # Keeps the twin out of `envs`.
        try:
            rehearse(scratch, log)
        except RecipesError as error:
            print(f"error: {error}\nlog: {log}", file=sys.stderr)
            return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
