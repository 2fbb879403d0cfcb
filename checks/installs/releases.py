"""Proves the release table, and prints the tables of docs/figures.md.

By default every TensorFlow minor is trained through the real `setup`. Each environment is deleted
as soon as it is proven, but the wheels stay in uv's cache: about 25 GB.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import read_entries
from tfrecipes.machines.pythons import find_pythons
from tfrecipes.model import ENV, Install, RecipesError, minor
from tfrecipes.resolve.on_demand import resolve
from tfrecipes.system.home import cache, new_log
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables import releases
from tfrecipes.tables.profiles import PROFILES

Row = tuple[str, ...]
FAILED = "FAILED"
PROGRAM = (sys.executable, "-m", "tfrecipes")
#: Each kind of machine and recipe that the table has wheels for.
PLATFORMS = (
    ("linux-cpu", "install-cpu", releases.cpu_wheels("linux", "x86_64")),
    ("linux-arm64", "install-cpu", releases.cpu_wheels("linux", "arm64")),
    ("linux-nvidia", "install-cuda", releases.cuda_wheels()),
    ("windows-cpu", "install-cpu", releases.cpu_wheels("windows", "x86_64")),
    ("windows-nvidia", "install-cuda", releases.gpu_wheels("windows")),
    ("m1", "install-cpu", releases.cpu_wheels("macos", "arm64")),
    ("m1", "install-metal", releases.metal_wheels("arm64")),
    ("intel-mac", "install-cpu", releases.cpu_wheels("macos", "x86_64")),
    ("intel-mac", "install-metal", releases.metal_wheels("x86_64")),
)


def every_request() -> list[str]:
    """Return each minor; and where one has several shipped Linux locks, each of those."""
    locked = []
    for lock in catalogue().recipes["install-cpu"].locks:
        if lock.platform == "linux-x86_64":
            locked.append(f"{lock.label.removeprefix('tf')}/{lock.python}")

    requests = []
    for name in releases.minors():
        of_this_minor = [request for request in locked if minor(request) == name]
        if len(of_this_minor) > 1:
            requests += of_this_minor
        else:
            requests.append(name)
    return requests


def train(request: str, *, pip: bool) -> Row:
    """`request` is a release, perhaps with a Python: `2.4.4/3.8`."""
    tf, _, python = request.partition("/")
    flags = ["--tf", tf]
    if python:
        flags += ["--python", python]
    asked = f"`{' '.join(flags)}`"
    with tempfile.TemporaryDirectory(dir=cache("tmp")) as home:
        lock = Path(home, "exported.txt")
        try:
            record = json.loads(
                _run(home, *PROGRAM, "setup", *flags, "--no-gpu", "--export", lock, "--json")
            )
            prefix = Prefix(Path(record["prefix"]))
            packages = prefix.packages()
            python_version = prefix.python_version
            smoke = _with_plain_pip(home, lock, prefix) if pip else record["smoke"][0]
        except subprocess.CalledProcessError as error:
            print(error.stdout[-2000:], error.stderr, file=sys.stderr, flush=True)
            return (asked, "", "", "", "", "", FAILED)

    trained = smoke["tensorflow"]
    wanted = tf.partition(".post")[0]
    is_right = trained == wanted or trained.startswith(f"{wanted}.")
    accuracy = f"{smoke['models'][0]['accuracy']:.1%}"
    result = "trained" if is_right else FAILED
    versions = (trained, python_version, packages["numpy"], packages["protobuf"])
    return (asked, *versions, accuracy, result)


def _with_plain_pip(home: str, lock: Path, ours: Prefix) -> Any:
    """The smoke test of the same lock, installed by `venv` and the pip that comes with it."""
    plain = Prefix(Path(home, "plain"))
    _run(home, ours.python, "-m", "venv", plain.path)
    _run(home, plain.python, "-m", "pip", "install", "--no-compile", "-r", lock)
    return json.loads(_run(home, *PROGRAM, "smoke", "--env", plain.path, "--json"))


def _run(home: str, *argv: str | Path) -> str:
    wheels = os.environ.get("UV_CACHE_DIR") or str(cache("uv"))
    env = {**os.environ, "TFRECIPES_HOME": home, "UV_CACHE_DIR": wheels}
    return subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout


def resolve_all(requests: Sequence[str]) -> Iterator[Row]:
    """Make the on-demand lock of every release on every platform, for one of its Pythons."""
    log = new_log("releases")
    for profile, recipe, wheels in PLATFORMS:
        machine = PROFILES[profile]
        pythons = tuple(replace(python, arch=machine.arch) for python in find_pythons())
        machine = replace(machine, pythons=pythons)
        run = Execution(machine, WorkContext(log=log))
        versions = [wheel.version for wheel in wheels]
        if requests:
            versions = [each for each in versions if each in requests or minor(each) in requests]
        if not versions:
            continue
        failed = [version for version in versions if not _resolves(recipe, version, run)]
        result = f"{FAILED}: {', '.join(failed)}" if failed else "resolved"
        span = f"{versions[0]} to {versions[-1]}"
        yield (f"`{profile}`", f"`{recipe}`", span, str(len(versions)), result)


def _resolves(recipe: str, version: str, run: Execution) -> bool:
    try:
        actions = catalogue().plan(recipe, run.machine, {"tf": version}).actions()
        install = next(a for a in actions if isinstance(a, Install) and a.lock and a.into == ENV)
        entries = read_entries(resolve(install, run.machine, run.ctx)[0])
    except RecipesError as error:
        print(f"{recipe} --tf {version}: {error}", file=sys.stderr, flush=True)
        return False
    return {x.version for x in entries if x.name in releases.DISTRIBUTIONS} == {version}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", help="such as 2.4 or 2.4.4/3.8; default: all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--pip", action="store_true", help="also train from the exported lock")
    mode.add_argument("--resolve", action="store_true", help="only lock, but on every platform")
    options = parser.parse_args(arguments)
    if options.resolve:
        headings = "Machine|Recipe|Releases|Count|Result"
        rows = resolve_all(options.releases)
    else:
        headings = "Asked for|TensorFlow|Python|numpy|protobuf|Accuracy|Result"
        rows = (train(x, pip=options.pip) for x in options.releases or every_request())
    names = headings.split("|")
    print(f"| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)
    passed = []
    for row in rows:
        passed.append(not row[-1].startswith(FAILED))
        print(f"| {' | '.join(row)} |", flush=True)
    print(f"\n{sum(passed)} of {len(passed)} passed.")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
