"""Proves each Mac lock as far as that can be done without a Mac.

For each row: uv finds the lock complete for its platform; the Mac's real wheels
install by hash; the audit that the recipe runs finds that they load on the lock's macOS; the
plugin's own code, under emulation, leaves its faulty fusion off with the recipe's settings; and the
same pins train a model with Linux's TensorFlow of the same version, the lock's Linux twin.
"""

from __future__ import annotations

import argparse
import json
import platform
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from checks.macs.metal_fusion import fusion_is_on
from tfrecipes.engine.actions import (
    packages,  # noqa: F401
    perform,
)
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution
from tfrecipes.envs import installer, variables
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.envs.prefixes import Prefix, damaged_packages
from tfrecipes.envs.records import read_entries
from tfrecipes.knowledge import macs
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import (
    ENV,
    BadInput,
    Lock,
    Problem,
    RecipesError,
    Requirement,
    SetVariables,
    Smoke,
    StepFailed,
)
from tfrecipes.model.targets import Target
from tfrecipes.resolve.locks import prove, source_of
from tfrecipes.smoke.proof import smoke
from tfrecipes.system import process
from tfrecipes.system.home import new_log
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables import releases
from tfrecipes.tables.profiles import PROFILES
from tfrecipes.tools.audit import metal
from tfrecipes.tools.audit.binaries import InstalledTree

RECIPES = ("install-metal", "install-cpu")


def mac_locks() -> dict[str, Lock]:
    recipes = catalogue().recipes
    locks = (lock for name in RECIPES for lock in recipes[name].locks)
    return {f"{lock.recipe}/{lock.row}": lock for lock in locks if "macos" in lock.platform}


def select(rows: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The rows whose names hold any of these words; all of them if there are no words."""
    for word in wanted:
        if not any(word in row for row in rows):
            raise BadInput(f"No row matches {word!r}.", f"Choose from: {', '.join(rows)}.")
    return [row for row in rows if not wanted or any(word in row for word in wanted)]


def install_for_mac(lock: Lock, entries: Sequence[Requirement], env: Path, log: Path) -> str:
    """Fill a virtualenv as the recipe would on that Mac, but for what it builds from source."""
    target = Target.of(lock.python, lock.platform)
    wheels = [entry for entry in entries if entry.name not in lock.from_source]
    file = env.with_suffix(".txt")
    file.write_text("".join(f"{entry.line}\n" for entry in wheels), encoding="utf-8")
    installer.create_virtualenv(
        ensure_python(lock.python, WorkContext(log=log)), env, WorkContext(log=log)
    )
    command = ["pip", "install", "--python", str(Prefix(env).python), "-r", str(file), "--no-deps"]
    command += ["--require-hashes", "--only-binary=:all:", "--python-platform", target.uv_platform]
    macos = ".".join(f"{target.system}.0".split(".")[:2])
    installer.uv(command, ctx=WorkContext(log=log), env={"MACOSX_DEPLOYMENT_TARGET": macos})
    if damaged := damaged_packages(Prefix(env)):  # The executor would take it for a bad install.
        raise StepFailed(f"The files of {', '.join(damaged)} do not match their own records.")
    built = f" Left out, as source only: {', '.join(lock.from_source)}." * bool(lock.from_source)
    return f"{len(wheels)} wheels match the lock's hashes.{built}"


def audit_installed(lock: Lock, entries: Sequence[Requirement], env: Path) -> str:
    """Audit TensorFlow and the plugin, on the oldest macOS that the lock claims."""
    target, tree = Target.of(lock.python, lock.platform), InstalledTree(Prefix(env))
    has_plugin = any(entry.name == releases.METAL for entry in entries)
    report = metal.audit(tree, tree if has_plugin else None, target.system)
    if not report.ok:
        raise StepFailed.of([Problem(fault.cause, fault.fix) for fault in report.problems])
    if target.arch not in report.facts["architectures"]:
        raise StepFailed(f"Its TensorFlow holds no {target.arch} code.")
    return report.summary


def emulate_plugin(lock: Lock, entries: Sequence[Requirement], env: Path, log: Path) -> str:
    """Apply the recipe's settings, and give the plugin the variables that a Python then has."""
    versions = {entry.name: entry.version for entry in entries}
    release = next(versions[name] for name in releases.DISTRIBUTIONS if name in versions)
    machine = PROFILES["m4" if lock.platform.endswith("arm64") else "intel-mac"]
    plan = catalogue().plan(lock.recipe, machine, {"tf": release, "python": lock.python})
    run = Execution(machine, WorkContext(log=log), known={ENV: str(env)})
    for action in plan.actions():
        if isinstance(action, SetVariables):
            perform(action, run)
    # As under `tune` and `bench`, and with no help from this shell.
    shell = {**dict.fromkeys(macs.NO_FUSION), variables.IGNORE: "1"}
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    seen = json.loads(process.run([Prefix(env).python, "-c", show], env=shell, capture=True).stdout)

    plugin = Prefix(env).site_packages / "tensorflow-plugins" / "libmetal_plugin.dylib"
    by_default = fusion_is_on(plugin, {})
    if by_default != macs.fuses(versions[releases.METAL]):
        raise StepFailed(f"`macs.fuses` is wrong about plugin {versions[releases.METAL]}.")
    if fusion_is_on(plugin, seen):
        raise StepFailed("The environment's settings leave the plugin's faulty fusion on.")
    return f"The fusion is {'on' if by_default else 'off'} by default, and off in this environment."


def twin_pins(entries: Sequence[Requirement], system: str, arch: str) -> list[str]:
    """The lock's pins, with this machine's TensorFlow in place of the Mac's and its plugin."""
    version = next(entry.version for entry in entries if entry.name in releases.DISTRIBUTIONS)
    twins = [wheel for wheel in releases.cpu_wheels(system, arch) if wheel.version == version]
    if not twins:
        raise StepFailed(f"TensorFlow {version} has no wheel for {system} on {arch} to stand in.")
    others = (e for e in entries if e.name not in (*releases.DISTRIBUTIONS, releases.METAL))
    return [f"{twins[0].package}=={version}", *(f"{e.name}=={e.version}" for e in others)]


def train_twin(lock: Lock, entries: Sequence[Requirement], env: Path, log: Path) -> str:
    """Install exactly the lock's versions, so that a package it lacks is lacking here too."""
    system = "macos" if sys.platform == "darwin" else "linux"
    pins = twin_pins(entries, system, platform.machine().replace("aarch64", "arm64"))
    installer.create_virtualenv(
        ensure_python(lock.python, WorkContext(log=log)), env, WorkContext(log=log)
    )
    python = env / "bin" / "python"
    installer.uv(
        ["pip", "install", "--python", python, "--no-deps", *pins], ctx=WorkContext(log=log)
    )
    smoke(python, Smoke(), ctx=WorkContext(log=log))
    return f"{pins[0]} trained with its {len(pins) - 1} other pins."


def verify(name: str, lock: Lock) -> dict[str, Any]:
    """Run one row's stages, up to the first that fails."""
    log = new_log("verify-metal")
    result: dict[str, Any] = {"row": name, "ok": False, "stages": {}, "log": str(log)}
    started = time.monotonic()

    def passed(stage: str, what: str) -> None:
        nonlocal started
        seconds, started = time.monotonic() - started, time.monotonic()
        result["stages"][stage] = {"result": what, "seconds": round(seconds, 1)}
        print(f"  {stage:9}{seconds:5.0f} s  {what}", file=sys.stderr, flush=True)

    print(name, file=sys.stderr, flush=True)
    try:
        with scratch_folder() as scratch:
            files = prove(lock, ctx=WorkContext(log=log))
            passed("complete", f"uv resolves the same {len(files)} pins for {lock.platform}.")
            entries = read_entries(source_of(lock).lock)
            passed("install", install_for_mac(lock, entries, scratch / "mac", log))
            passed("audit", audit_installed(lock, entries, scratch / "mac"))
            if any(entry.name == releases.METAL for entry in entries):
                passed("fusion", emulate_plugin(lock, entries, scratch / "mac", log))
            passed("twin", train_twin(lock, entries, scratch / "twin", log))
    except RecipesError as error:
        result["problems"] = [problem.cause for problem in error.problems]
        print(f"  FAILED: {error}\n  Log: {log}", file=sys.stderr, flush=True)
    else:
        result["ok"] = True
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--row",
        action="append",
        default=[],
        help="part of a row's name, such as tf2.13; default: all",
    )
    parser.add_argument("--list", action="store_true", help="print the rows' names and stop")
    parser.add_argument("--json", action="store_true", help="print the results as one object")
    arguments = parser.parse_args()
    locks = mac_locks()
    try:
        rows = select(list(locks), arguments.row)
    except BadInput as error:
        parser.error(f"{error} {error.problems[0].fix}")
    if arguments.list:
        print("\n".join(rows))
        return 0
    with process.unwinding_on_signals():
        results = [verify(row, locks[row]) for row in rows]
    good = sum(result["ok"] for result in results)
    ok = 0 < good == len(results)
    if arguments.json:
        print(json.dumps({"format": 1, "ok": ok, "rows": results}, indent=2))
    else:
        print(f"{good} of {len(results)} rows passed.")
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())
