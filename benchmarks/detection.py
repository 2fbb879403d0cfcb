"""Times machine detection and `doctor` against their targets, each in fresh processes."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time

RUNS = 11
#: The model is imported before the clock starts: every command has loaded it by then.
DETECT = (
    "import time, tfrecipes.model; start = time.perf_counter();"
    "from tfrecipes.machines.detect import detect; detect(); print(time.perf_counter() - start)"
)


def detection() -> float:
    return float(subprocess.check_output([sys.executable, "-c", DETECT]))


def doctor() -> float:
    start = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "tfrecipes", "doctor", "--json"])
    return time.perf_counter() - start


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    missed = False
    for measure, target in ((detection, 0.15), (doctor, 2.0)):
        median = statistics.median(measure() for _ in range(RUNS))
        missed |= median > target
        print(f"{measure.__name__:10} median of {RUNS}: {median:.3f} s (target {target} s)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
