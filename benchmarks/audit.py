"""Audits real wheels whose behaviour is known, and checks each verdict, time and peak memory.

The Metal verdicts are those reported from real Macs. The wheels, about 2 GB, are downloaded once.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs import installer
from tfrecipes.model.targets import Target
from tfrecipes.system import process
from tfrecipes.system.home import cache
from tfrecipes.system.work_context import QUIET

MAC = Target.of("3.9", "macos14-arm64")
LINUX_37, LINUX_39 = Target.of("3.7", "linux-x86_64"), Target.of("3.9", "linux-x86_64")
METAL_SECONDS, CPU_SECONDS, MEGABYTES = 5, 15, 300


@dataclass(frozen=True)
class Case:
    pin: str
    target: Target
    #: A plugin's version for a Mac wheel, and a CPU's name for a Linux one.
    against: str
    #: What the first problem must name; empty if there must be none.
    missing: str = ""


CASES = (
    Case("tensorflow-macos==2.13.0", MAC, "1.0.1"),
    Case("tensorflow-macos==2.11.0", MAC, "0.8.0", "_TF_GetInputPropertiesList"),
    Case("tensorflow==2.18.1", MAC, "1.1.0", "__ZN3tsl8internal10LogMessageC1EPKcii"),
    Case("tensorflow==2.20.0", MAC, "1.2.0", "@rpath/_pywrap_tensorflow_internal.so"),
    Case("tensorflow-cpu==2.4.0", LINUX_37, "sandybridge", "avx2"),
    Case("tensorflow-cpu==2.4.1", LINUX_37, "sandybridge"),
    Case("tensorflow-cpu==2.4.1", LINUX_37, "westmere", "avx"),
    Case("tensorflow-cpu==2.20.0", LINUX_39, "sandybridge"),
    Case("tensorflow-cpu==2.20.0", LINUX_39, "westmere", "avx"),
    Case("tensorflow==2.20.0", LINUX_39, "westmere", "avx"),
    Case("numpy==2.0.2", LINUX_39, "westmere"),
    Case("scipy==1.13.1", LINUX_39, "westmere"),
)


def wheel(pin: str, target: Target) -> Path:
    folder = cache("benchmark-wheels", f"{pin}-py{target.python}-{target.platform}")
    if not any(folder.glob("*.whl")):
        pip = cache("benchmark-wheels", "pip") / "bin" / "pip"
        if not pip.exists():
            installer.create_virtualenv(Path(sys.executable), pip.parent.parent, QUIET)
        flags = [f"--platform={tag}" for tag in target.pip_platforms]
        flags += ["--python-version", target.python, "--no-deps", "--only-binary=:all:"]
        process.run([pip, "download", *flags, "--dest", folder, pin])
    return next(folder.glob("*.whl"))


def audit(*words: str | Path) -> tuple[str, float, float]:
    """What the whole command finds missing first, with its seconds and its peak megabytes."""
    started = time.perf_counter()
    argv = [sys.executable, "-m", "tfrecipes", "audit", *map(str, words), "--json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout
        answer = json.loads(child.stdout.read())
        peak = os.wait4(child.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if "audit" not in answer:
        sys.exit(f"The audit gave no verdict: {answer}")
    first = answer["problems"][0]["name"] if answer["problems"] else ""
    return first, time.perf_counter() - started, peak / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="runs of each case; the median counts")
    runs = max(1, parser.parse_args().runs)
    missed = False
    for case in CASES:
        path, limit = wheel(case.pin, case.target), CPU_SECONDS
        flags = ["--cpu", case.against]
        if case.target == MAC:
            limit = METAL_SECONDS
            flags = ["--plugin", str(wheel(f"tensorflow-metal=={case.against}", MAC))]
        verdicts, times, peaks = zip(*(audit(path, *flags) for _ in range(runs)))
        seconds = statistics.median(times)
        faults = ["WRONG"] if set(verdicts) != {case.missing} else []
        if seconds > limit:
            faults.append(f"OVER {limit} s")
        if max(peaks) > MEGABYTES:
            faults.append(f"OVER {MEGABYTES} MB")
        missed |= bool(faults)
        row = f"{case.pin:26}{case.against:12}{seconds:5.1f} s {max(peaks):4.0f} MB "
        print(row, verdicts[0] or "ok", *faults, flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
