"""Measures `exec --fast` on unedited scripts. It needs Debian's Fashion-MNIST."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.tools.bench.results import interleaved

SCRIPTS = Path(__file__).resolve().with_name("training_scripts")
TOOL = (sys.executable, "-m", "tfrecipes")
#: Each way to run a script, as the flags of `exec`.
WAYS = {
    "plain": (),
    "fast": ("--fast",),
    "one thread": ("--fast", "--threads", "1"),
    "by hand": ("--threads", "1"),
}
#: The least gain of each script in each way. For "not slower", it leaves room for noise.
TARGETS = {
    "mlp_dropout": {"fast": 2.2, "one thread": 3.5, "by hand": 0},
    "tabular": {"fast": 2.5},
    "lstm": {"fast": 1.4},
    "cnn": {"fast": 1.15},
    "custom_loop": {"fast": 0.95},
}


@dataclass(frozen=True)
class Run:
    #: The whole of the script's training, tracing included.
    seconds: float
    accuracy: float
    megabytes: float


def run(env: str, name: str, way: str) -> Run:
    script = SCRIPTS / ("hand_written.py" if way == "by hand" else f"{name}.py")
    argv = [*TOOL, "exec", "--env", env, *WAYS[way], "--", str(script)]
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(argv, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        said = output.read()
    if status:
        sys.exit(f"{argv} failed:\n{said[-3000:]}")
    found = dict(re.findall(r"(?m)^(fit|held out): (\S+)", said))
    return Run(float(found["fit"]), float(found["held out"]), usage.ru_maxrss / 1024)


def meets_targets(env: str, name: str, pairs: int) -> bool:
    runs: dict[str, list[Run]] = {way: [] for way in ("plain", *TARGETS[name])}
    for turn in range(pairs):
        for way in interleaved(list(runs), turn):
            runs[way].append(run(env, name, way))

    plain = runs["plain"]
    plain_memory = max(each.megabytes for each in plain)
    met = True
    for way, own in runs.items():
        gains = [old.seconds / new.seconds for old, new in zip(plain, own)]
        gain = statistics.median(gains)
        seconds = statistics.median(each.seconds for each in own)
        memory = max(each.megabytes for each in own)
        print(
            f"{name:12} {way:10} {seconds:5.1f} s  {gain:.2f}× ({min(gains):.2f} to"
            f" {max(gains):.2f})  {memory:5.0f} MB  accuracy {own[0].accuracy:.2%}",
            flush=True,
        )
        met = met and gain >= TARGETS[name].get(way, 0)
        if way == "fast":
            met = met and memory <= plain_memory + max(plain_memory / 10, 100)
            met = met and all(each.accuracy == plain[0].accuracy for each in own)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", default=list(TARGETS))
    parser.add_argument("--env", default="", help="default: a new one of the newest release")
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TFRECIPES_HOME"] = f"{scratch}/.home"
        env = options.env
        if not env:
            made = subprocess.check_output([*TOOL, "install-cpu", "--tf", "latest", "--json"])
            env = json.loads(made)["env"]
        missed = [name for name in options.scripts if not meets_targets(env, name, options.pairs)]
    print(f"Missed: {', '.join(missed) or 'nothing'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
