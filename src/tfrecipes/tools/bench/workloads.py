"""What to time: a built-in model, the user's Keras model, or the user's script."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from tfrecipes.model import BadInput, Smoke
from tfrecipes.system.shells import shell

BUILT_IN = (*Smoke.MODELS, "matmul")


@dataclass(frozen=True)
class Workload:
    #: A built-in model, or the function in `file`. Empty for a script.
    model: str = ""
    file: Path | None = None
    #: A script's own arguments.
    arguments: tuple[str, ...] = ()

    @property
    def is_script(self) -> bool:
        return not self.model

    @property
    def name(self) -> str:
        if self.file is None:
            return self.model
        return self.file.name if self.is_script else f"{self.file.name}:{self.model}"

    @property
    def unit(self) -> str:
        return "ms/run" if self.is_script else "ms/step"


def choose(model: str, script: Path | None = None, arguments: str = "") -> Workload:
    """Return the workload that `--model`, `--script` and `--args` name."""
    if script and model:
        raise BadInput("--model and --script cannot be used together.", "Give one of them.")
    if script:
        try:
            return Workload("", _existing(script), tuple(shell.split(arguments)))
        except ValueError as error:
            raise BadInput(f"--args cannot be split: {error}.", "Quote as in a shell.") from error
    if arguments:
        raise BadInput("--args is for a script.", "Give --script too.")
    name = model.strip().lower().replace("_", "-") or "mlp"
    if name in BUILT_IN:
        return Workload(name)
    file, _, function = model.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise BadInput(
            f"There is no model {model!r}.",
            f"Choose from: {', '.join(BUILT_IN)}; or give your own as file.py:function.",
        )
    return Workload(function, _existing(Path(file)))


def _existing(path: Path) -> Path:
    path = Path(os.path.abspath(path.expanduser()))
    if not os.path.isfile(path):
        raise BadInput(f"There is no file {path}.", "Check the path.")
    return path
