"""Makes the plain installs that are broken today, and counts those that `doctor --fix` repairs.

Each is the first CPU release of a minor, on the newest of Python 3.7 to 3.9 that it supports,
with no bounds. The environment's own pip picks every dependency's version, in a dry run. uv then
installs exactly those, since it shares one cache between the environments and is much quicker.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tfrecipes.envs import installer
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import RecipesError, minor
from tfrecipes.system import process
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables import releases

BROKEN = ("1.15", "2.0", "2.1", "2.2", "2.3", "2.6", "2.7", "2.8", "2.9", "2.10", "2.11", "2.14")


def plain_install(release: str, path: Path, log: Path) -> str:
    """Install a release as plain pip would. Return the table's cells for it and its Python."""
    wheel = next(w for w in releases.cpu_wheels("linux", "x86_64") if minor(w.version) == release)
    version = max(set(wheel.pythons) & {"3.7", "3.8", "3.9"})
    interpreter = ensure_python(version, WorkContext(log=log))
    process.run([sys.executable, "-m", "virtualenv", "--python", interpreter, path], log=log)
    python = Prefix(path).python
    wanted = f"{wheel.package}=={wheel.version}"
    install: list[str | Path] = ["pip", "install", "--python", python, "--no-deps"]
    installer.uv([*install, wanted], ctx=WorkContext(log=log))  # So that pip need not download it.
    report = path / "pip-report.json"
    process.run([python, "-m", "pip", "install", "--dry-run", "--report", report, wanted], log=log)
    picked = (item["metadata"] for item in json.loads(report.read_bytes())["install"])
    installer.uv(
        [*install, *(f"{item['name']}=={item['version']}" for item in picked)],
        ctx=WorkContext(log=log),
    )
    return f"{wheel.version} | {version}"


def imports(prefix: Prefix, log: Path) -> bool:
    """Asked of the interpreter itself, so that the count does not rest on `doctor`'s word."""
    code = "import tensorflow as tf; tf.keras.layers.LSTM(2)(tf.zeros((1, 3, 4)))"
    return process.run([prefix.python, "-c", code], log=log, check=False).ok


def check(release: str, folder: Path) -> tuple[bool, str]:
    """Return whether the release was broken and then repaired, and its row of the table."""
    prefix = Prefix(folder.resolve() / "env")
    log = folder / "log"
    what = plain_install(release, prefix.path, log)
    if imports(prefix, log):
        return False, f"{what} | NOT BROKEN | |"
    started = time.monotonic()
    argv = [sys.executable, "-m", "tfrecipes", "doctor", "--env", str(prefix.path), "--fix"]
    done = subprocess.run([*argv, "--json"], capture_output=True, text=True)
    seconds = time.monotonic() - started
    result = json.loads(done.stdout)
    if done.returncode or not (result["fixed"] and result["smoke"]["ok"] and imports(prefix, log)):
        print(done.stderr, done.stdout, sep="\n", file=sys.stderr)
        return False, f"{what} | NOT REPAIRED | |"
    moves = (f"{m['name']} {m['from']} → {m['to']}" for m in result["change"]["packages"])
    return True, f"{what} | repaired | {', '.join(moves)} | {seconds:.0f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minors", nargs="*", default=BROKEN)
    minors = parser.parse_args().minors
    print("| TensorFlow | Python | Result | Change | Seconds |\n|---|---|---|---|---|")
    repaired = 0
    for release in minors:
        with tempfile.TemporaryDirectory(prefix="tfrecipes-repairs-") as folder:
            try:
                ok, row = check(release, Path(folder))
            except RecipesError as error:
                print(error, file=sys.stderr)
                ok, row = False, f"{release} | | NOT INSTALLED | |"
        repaired += ok
        print(f"| {row} |", flush=True)
    print(f"\ndoctor --fix repaired {repaired} of {len(minors)}.")
    return 0 if repaired == len(minors) else 1


if __name__ == "__main__":
    sys.exit(main())
