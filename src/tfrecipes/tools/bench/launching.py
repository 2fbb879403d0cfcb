"""`exec`: a script or a command in an environment, as it is, with `--fast`, or as it was tuned."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs.payload import copy_payloads, scratch_folder
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.variables import XLA_FLAGS
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import BadInput, Machine
from tfrecipes.system.home import home
from tfrecipes.system.process import Completed, run_in_foreground
from tfrecipes.system.schemas import structure
from tfrecipes.system.storage import key_of, read_json
from tfrecipes.system.work_context import Reporter
from tfrecipes.tables import releases
from tfrecipes.tools.bench.settings import INTRA_OP

#: Python's flags that take no value, and still let it read PYTHONPATH.
_PLAIN_FLAGS = re.compile(r"-[uBObq]+")


@dataclass(frozen=True)
class Launched:
    """How a command was run, and how it ended."""

    done: Completed
    fast: bool
    #: The variables that were set for speed.
    variables: dict[str, str]


def launch(
    prefix: Prefix, words: Sequence[str], reporter: Reporter, *, fast: bool, threads: int
) -> Launched:
    """Run the command once. With `threads` at 0, TensorFlow chooses their number."""
    env = _activated(prefix)
    argv, script = _command(prefix, words, env["PATH"])

    variables = {}
    if script and _any_script_is_tuned():
        tuned = _tuned_variables(script, prefix, machine_for(""))
        if tuned is not None:
            fast = True
            # The shell's own values win.
            variables = {name: value for name, value in tuned.items() if not env.get(name)}
            used = ", ".join(["--fast", *(f"{name}={value}" for name, value in variables.items())])
            reporter.note(f"This script was tuned, so it gets {used}. `tune --undo` ends that.")
    if threads:
        variables[INTRA_OP] = str(threads)
    env.update(variables)

    done = _run_fast(argv, env) if fast else run_in_foreground(argv, env)
    return Launched(done, fast, variables)


def _run_fast(argv: Sequence[str], env: dict[str, str]) -> Completed:
    """Have Python start the payload `fast` before the script, as its `sitecustomize`."""
    python_path = env.get("PYTHONPATH")
    with scratch_folder() as folder:
        package = copy_payloads(folder)
        code = f"from {package}.fast import start\nstart({str(folder)!a}, {python_path!a})\n"
        (folder / "sitecustomize.py").write_text(code, "ascii")
        search = str(folder)
        if python_path:
            search += os.pathsep + python_path
        return run_in_foreground(argv, {**env, "PYTHONPATH": search})


def _activated(prefix: Prefix) -> dict[str, str]:
    """Return this process's variables as activating the environment would leave them."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    env["PATH"] = prefix.activated_path
    env["CONDA_PREFIX" if prefix.is_conda else "VIRTUAL_ENV"] = str(prefix.path)
    return env


def _command(prefix: Prefix, words: Sequence[str], path: str) -> tuple[list[str], Path | None]:
    """Return the arguments to run, and the Python script among them, if there is one."""
    first = words[0]
    if first.endswith(".py") and (os.path.exists(first) or not shutil.which(first, path=path)):
        if not os.path.isfile(first):
            raise BadInput(f"There is no file {first}.", "Check the path.")
        return [str(prefix.python), *words], Path(first)
    program = shutil.which(first, path=path)
    if not program:
        raise BadInput(
            f"{first} is no script that ends in .py, and no program in {prefix.name} or on PATH.",
            "Check its name, or install it in the environment.",
        )
    return [program, *words[1:]], _script_given_to_python(words)


def _script_given_to_python(words: Sequence[str]) -> Path | None:
    """Return the script in a command such as `python -u train.py`."""
    if words[0] not in ("python", "python3"):
        return None
    for word in words[1:]:
        if not _PLAIN_FLAGS.fullmatch(word):
            return Path(word) if os.path.isfile(word) else None
    return None


def _tuned_file(script: str | Path, prefix: Prefix, machine: Machine) -> Path:
    """Return where an earlier release's `tune --script` stored a script's settings.

    They hold for one script, on one kind of machine, with one release and its plugins.
    """
    packages = prefix.packages()
    release = {name: packages.get(name) for name in (*releases.OF_ONE_RELEASE, "keras")}
    hardware = (machine.cpu, machine.cpu_brand, machine.cores, [gpu.name for gpu in machine.gpus])
    return home() / "tuned" / f"{key_of(os.path.realpath(script), release, hardware)}.json"


def _any_script_is_tuned() -> bool:
    return any((home() / "tuned").glob("*.json"))


def _tuned_variables(script: Path, prefix: Prefix, machine: Machine) -> dict[str, str] | None:
    """Return the script's variables, or None if it has no settings.

    XLA's are left out, because XLA drops the checks that TensorFlow makes as it runs.
    """
    file = _tuned_file(script, prefix, machine)
    settings = read_json(file).get("settings")
    if settings is None:
        return None
    try:
        found = structure(settings["env"], dict[str, str])
    except (LookupError, TypeError, ValueError) as error:
        raise BadInput(f"{file} is damaged.", "Delete it.") from error
    found.pop(XLA_FLAGS, None)
    return found


def remove_tuned(script: Path | None, prefix: Prefix, machine: Machine) -> list[str]:
    """Remove the settings for one script in this environment, or for all. Return their names."""
    if script:
        scripts = [script]
    else:
        files = sorted((home() / "tuned").glob("*.json"))
        scripts = [Path(str(read_json(file).get("script", ""))) for file in files]
    removed = []
    for each in scripts:
        file = _tuned_file(each, prefix, machine)
        if file.exists():
            file.unlink()
            removed.append(each.name)
    return removed
