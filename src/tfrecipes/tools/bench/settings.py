"""What to time, and the settings to run it with."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrecipes.envs.variables import combine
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


def choose_workload(model: str, script: Path | None = None, arguments: str = "") -> Workload:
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


INTRA_OP = "TF_NUM_INTRAOP_THREADS"
INTER_OP = "TF_NUM_INTEROP_THREADS"
ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
#: This variable makes TensorFlow reuse the memory of freed tensors. Otherwise each step maps and
#: faults in its large tensors again.
POOL = "TF_CPU_ALLOCATOR_USE_BFC"
AUTO_JIT = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"


@dataclass(frozen=True)
class Settings:
    """The settings that differ from TensorFlow's defaults."""

    env: tuple[tuple[str, str], ...] = ()
    #: Arguments for `Model.compile`.
    compile: tuple[tuple[str, int], ...] = ()
    #: A Keras policy, such as `mixed_bfloat16`.
    precision: str = ""
    #: `cpu`, `gpu` or `any`; empty for the device that TensorFlow would choose.
    device: str = ""

    @classmethod
    def joining(cls, parts: Iterable[Settings]) -> Settings:
        """Combine settings. The result is sorted, so that equal combinations compare equal."""
        parts = list(parts)
        env = combine(*(dict(part.env) for part in parts))
        arguments: dict[str, int] = {}
        for part in parts:
            arguments.update(part.compile)
        return cls(
            env=tuple(sorted(env.items())),
            compile=tuple(sorted(arguments.items())),
            # At most one part sets each of these, and any name is greater than "".
            precision=max((part.precision for part in parts), default=""),
            device=max((part.device for part in parts), default=""),
        )

    @property
    def words(self) -> list[str]:
        """Return one word for each setting."""
        words = [word for word in (self.device, self.precision) if word]
        for name, value in (*self.compile, *self.env):
            words.append(f"{name}={value}")
        return words

    def __str__(self) -> str:
        return ", ".join(self.words) or "defaults"

    def as_json(self) -> dict[str, Any]:
        return {
            "env": dict(self.env),
            "compile": dict(self.compile),
            "precision": self.precision or None,
            "device": self.device or None,
        }

    def keras_lines(self, *, mlcompute: bool = False) -> list[str]:
        """Return the lines of code for the settings that no environment variable can set."""
        lines = []
        if self.device and mlcompute:
            lines.append("from tensorflow.python.compiler.mlcompute import mlcompute")
            if self.device == "gpu":
                lines.append("tf.compat.v1.disable_eager_execution()")
            lines.append(f'mlcompute.set_mlc_device(device_name="{self.device}")')
        elif self.device == "cpu":
            lines.append('tf.config.experimental.set_visible_devices([], "GPU")')
        if self.precision:
            lines.append(f'tf.keras.mixed_precision.set_global_policy("{self.precision}")')
            lines.append('# Then build the model, with dtype="float32" on its last layer.')
        if self.compile:
            arguments = ", ".join(f"{name}={value}" for name, value in self.compile)
            lines.append(f"model.compile(..., {arguments})")
        return lines


DEFAULTS = Settings()
