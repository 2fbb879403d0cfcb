"""`exec`: a script or a command in an environment, as it is or with `--fast`."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.envs.payload import copy_payloads, scratch_folder
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import BadInput
from tfrecipes.system.process import Completed, run_in_foreground
from tfrecipes.system.work_context import Reporter
from tfrecipes.tools.bench import stored
from tfrecipes.tools.bench.settings import INTRA_OP

#: Python's flags that take no value, and still let it read PYTHONPATH.
_PLAIN_FLAGS = re.compile(r"-[uBObq]+")


@dataclass(frozen=True)
class Launched:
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
    if script and stored.exist():
        tuned = stored.variables(script, prefix, machine_for(""))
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
        search = os.pathsep.join(filter(None, (str(folder), python_path)))
        return run_in_foreground(argv, {**env, "PYTHONPATH": search})


def _activated(prefix: Prefix) -> dict[str, str]:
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
    if not (program := shutil.which(first, path=path)):
        raise BadInput(
            f"{first} is no script that ends in .py, and no program in {prefix.name} or on PATH.",
            "Check its name, or install it in the environment.",
        )
    after = next((word for word in words[1:] if not _PLAIN_FLAGS.fullmatch(word)), "")
    is_script = first in ("python", "python3") and os.path.isfile(after)
    return [program, *words[1:]], Path(after) if is_script else None
