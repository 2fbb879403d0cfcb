"""One way to run a workload, and how a user would write it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tfrecipes.envs.variables import combine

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
