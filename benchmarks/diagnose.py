"""Checks that `tfrecipes diagnose` needs only linear time and bounded memory."""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

#: A log four times as long may take this many times as long, and this much more memory.
MAX_RATIO, MAX_GROWTH_MB = 5, 20
SAMPLES = Path(__file__).resolve().parent.parent / "tests" / "tools" / "diagnose" / "data"
#: Ends every log, so that a run which stops early or reads wrongly is seen to fail.
ENDING = "external/grpc/log_linux.cc:43:13: error: ambiguating new declaration of 'long gettid()'\n"
EXPECTED = "glibc230-gettid"


def build_output() -> str:
    rng = random.Random(0)
    lines = []
    for step in range(6000):
        file = f"tensorflow/core/kernels/op_{rng.getrandbits(32):x}.cc"
        lines += [
            f"[{step:,} / 24,310] Compiling {file}; {rng.randrange(90)}s local ... (8 running)",
            f"{file}:{rng.randrange(900)}:9: warning: unused variable 'n' [-Wunused-variable]",
            f"  {rng.randrange(900)} |   int n = std::numeric_limits<int>::max();",
        ]
    return "\n".join(lines) + "\n"


def ci_output() -> str:
    lines = build_output().splitlines()
    return "".join(f"2024-05-06T07:08:09.1234567Z \x1b[32m{line}\x1b[0m\r\n" for line in lines)


def training_output() -> str:
    return "".join(f"{n}/469 {'━' * 20} 3s 7ms/step - 损失: 0.{n:04}\n" for n in range(9000))


def known_errors() -> str:
    texts = (path.read_text("utf-8") for path in sorted(SAMPLES.glob("*/*.log")))
    return "".join(text for text in texts if "gettid" not in text)


LOGS: dict[str, tuple[Callable[[], str], str]] = {
    "build": (build_output, "utf-8"),
    "one-line": (lambda: build_output().replace("\n", " "), "utf-8"),
    "no-spaces": (lambda: "x" * 1_000_000, "utf-8"),
    "ci-colour": (ci_output, "utf-8"),
    "utf-16": (build_output, "utf-16-le"),
    "gbk": (training_output, "gbk"),
    "progress": (training_output, "utf-8"),
    "all-errors": (known_errors, "utf-8"),
}


def write_log(path: Path, name: str, size: int) -> None:
    make, encoding = LOGS[name]
    block = make().encode(encoding)
    with path.open("wb") as stream:
        while stream.tell() < size:
            stream.write(block)
        stream.write(ENDING.encode(encoding))


def measure(path: Path) -> tuple[float, float, bool]:
    """Return the seconds, peak memory in MB, and whether the ending was found."""
    argv = [sys.executable, "-m", "tfrecipes", "diagnose", str(path), "--json"]
    started = time.monotonic()
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as child:
        assert child.stdout
        findings = json.load(child.stdout)["findings"]
        usage = os.wait4(child.pid, 0)[2]
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    found = any(finding["kind"] == EXPECTED for finding in findings)
    return time.monotonic() - started, peak, found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=list(LOGS), help=", ".join(LOGS))
    parser.add_argument("--mb", type=int, default=64, help="size of the longer log, in MiB")
    options = parser.parse_args()
    missed = 0
    print(f"{'log':12}{'seconds':>9}{'ratio':>7}{'MB':>6}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "big.log")
        for name in options.logs:
            write_log(path, name, options.mb << 18)
            short, short_peak, _ = measure(path)
            write_log(path, name, options.mb << 20)
            seconds, peak, found = measure(path)
            ok = found and seconds / short <= MAX_RATIO and peak - short_peak <= MAX_GROWTH_MB
            missed += not ok
            verdict = "ok" if ok else "OVER THE LIMIT" if found else "WRONG ANSWER"
            print(
                f"{name:12}{seconds:9.1f}{seconds / short:7.1f}{peak:6.0f}  {verdict}", flush=True
            )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
