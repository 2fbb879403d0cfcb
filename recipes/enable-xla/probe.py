"""Whether XLA compiles anything under the flags that this process really has.

It runs in the environment, beside the tool's own payloads.
"""

from __future__ import annotations

import glob
import os
import re
from typing import Any

import numpy as np


def main(request: dict[str, Any]) -> dict[str, Any]:
    # XLA writes each module that it compiles here, whatever the log level.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_dump_to=dump".strip()
    import tensorflow as tf
    from tfrecipes_payloads import backend, reference

    device = backend.select_device("any")
    listed = tf.config.experimental.list_physical_devices()
    x = np.random.RandomState(0).randn(64, 64).astype(np.float32) / 8

    def layers(x: Any, matmul: Any = tf.matmul, tanh: Any = tf.tanh) -> Any:
        return tanh(matmul(tanh(matmul(x, x) * 2 + 1), x) * 3 - 1)

    if tf.executing_eagerly():
        function = tf.function(layers, autograph=False)
        # XLA compiles only on a repeated call.
        values = [function(tf.constant(x)).numpy() for _ in range(5)]
    else:
        slot = tf.compat.v1.placeholder(x.dtype, x.shape)
        result = layers(slot)
        values = [backend.session().run(result, {slot: x}) for _ in range(5)]
    dumped = (re.match(r"module_\d+", os.path.basename(path)) for path in glob.glob("dump/*"))
    return {
        "tensorflow": tf.__version__,
        "device": device,
        "flags": os.environ.get("TF_XLA_FLAGS", ""),
        "xla_devices": [item.device_type for item in listed if "XLA" in item.device_type],
        "compiled": len({match.group() for match in dumped if match}),
        "correct": bool(reference.error(values[-1], layers(x, np.matmul, np.tanh)) < 1e-2),
    }
