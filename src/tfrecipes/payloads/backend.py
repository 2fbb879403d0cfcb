"""One interface to TensorFlow 1.13 to 2.x, Keras 2 and 3, Metal and the ML Compute fork."""

from __future__ import annotations

import functools
import glob
import importlib
import inspect
import os
import platform
import random
import re
import sys
from typing import Any, Callable

import numpy as np
import tensorflow as tf

RELEASE = tuple(int(part) for part in re.findall(r"\d+", tf.__version__)[:2])
#: `tf.config` came with 1.14.
HAS_CONFIG = hasattr(tf, "config")


class NoDevice(Exception):
    """TensorFlow cannot use the device that was asked for."""


def installed(pattern: str) -> bool:
    """Return whether a folder on Python's path holds a name that matches the pattern."""
    return any(glob.glob(os.path.join(glob.escape(entry), pattern)) for entry in sys.path)


def has_metal() -> bool:
    return installed("tensorflow_metal-*-info")


def mlcompute() -> Any:
    """Return the module that only Apple's fork has, or None."""
    try:
        return importlib.import_module("tensorflow.python.compiler.mlcompute.mlcompute")
    except ImportError:
        return None


def gpus() -> list[Any]:
    if not HAS_CONFIG:
        devices = importlib.import_module("tensorflow.python.client.device_lib")
        return [each for each in devices.list_local_devices() if each.device_type == "GPU"]
    return list(tf.config.experimental.list_physical_devices("GPU"))


def is_keras_3() -> bool:
    return hasattr(tf.keras, "ops")


def versions() -> dict[str, str]:
    keras = tf.keras.version() if is_keras_3() else getattr(tf.keras, "__version__", "")
    return {
        "tensorflow": tf.__version__,
        "keras": keras or getattr(sys.modules.get("keras"), "__version__", ""),
        "numpy": np.__version__,
        "python_version": platform.python_version(),
    }


def select_device(wanted: str) -> str:
    """Send all later work to `cpu`, `gpu` or `any`, and return the choice. Call this first."""
    fork = mlcompute()
    if fork:
        if wanted == "gpu":  # In eager mode the fork switches to the CPU.
            tf.compat.v1.disable_eager_execution()
        if not fork.is_apple_mlc_enabled():
            raise NoDevice("ML Compute is switched off. Is TF_DISABLE_MLC set?")
        fork.set_mlc_device(device_name=wanted)
        return wanted
    if wanted == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # Old releases would still open it for XLA.
        if HAS_CONFIG:
            tf.config.experimental.set_visible_devices([], "GPU")
        return "cpu"
    if wanted == "gpu" and not gpus():
        raise NoDevice("TensorFlow sees no GPU.")
    if HAS_CONFIG and not has_metal():  # CUDA would claim all of a GPU that others may be using.
        for gpu in gpus():
            tf.config.experimental.set_memory_growth(gpu, True)
    return "gpu" if gpus() else "cpu"


def device_name(device: str) -> str:
    """Return TensorFlow's name for a device. The ML Compute fork gives its GPU the CPU's name."""
    return "/device:GPU:0" if device == "gpu" and not mlcompute() else "/device:CPU:0"


def use_keras_defaults() -> None:
    """Undo what a `keras.json` may have set, for releases that ignore KERAS_HOME."""
    tf.keras.backend.set_floatx("float32")
    tf.keras.backend.set_image_data_format("channels_last")


def seed(number: int = 0) -> None:
    if hasattr(tf.keras.utils, "set_random_seed"):
        tf.keras.utils.set_random_seed(number)
    else:
        random.seed(number)
        np.random.seed(number)
        tf.compat.v1.set_random_seed(number)


def optimizers() -> Any:
    """Return Keras's optimizers. Those of 2.11 to 2.15 use XLA, so Metal gets the legacy ones."""
    legacy = has_metal() and RELEASE >= (2, 11) and not is_keras_3()
    return tf.keras.optimizers.legacy if legacy else tf.keras.optimizers


def compile_parameters() -> set[str]:
    return set(inspect.signature(tf.keras.Model.compile).parameters)


def safe_compile_arguments() -> dict[str, Any]:
    """Return arguments for `Model.compile` that keep XLA off on Metal.

    Keras 3 turns XLA on when it sees a GPU, and Metal has no XLA.
    """
    return {"jit_compile": False} if has_metal() and "jit_compile" in compile_parameters() else {}


def set_precision(policy: str) -> None:
    if policy:
        tf.keras.mixed_precision.set_global_policy(policy)


def force_compile_arguments(arguments: dict[str, Any]) -> list[Any]:
    """Add the arguments to every later `Model.compile`.

    Return a list that collects each model as the user's code compiles it.
    """
    compiled = []
    real = tf.keras.Model.compile

    @functools.wraps(real)
    def compile(self: Any, *args: Any, **keywords: Any) -> Any:
        compiled.append(self)
        return real(self, *args, **{**keywords, **arguments})

    tf.keras.Model.compile = compile
    return compiled


def compute(operation: Any, inputs: tuple[Any, ...], device: str) -> tuple[Any, set[str]]:
    """Return an operation's value for some arrays, and the devices that really computed it."""
    with tf.device(device):
        if tf.executing_eagerly():
            result = operation(*map(tf.constant, inputs))
            return result.numpy(), {result.backing_device}
        slots = [tf.compat.v1.placeholder(array.dtype, array.shape) for array in inputs]
        result = operation(*slots)
    value, nodes = _trace(result, dict(zip(slots, inputs)))
    return value, {node.device for node in nodes if result.op.type in node.op}


def compiled(operation: Any, *inputs: Any) -> Callable[[], Any]:
    """Return a function that runs the operation as one graph, on the default device.

    Each call computes the result again.
    """
    if tf.executing_eagerly():
        function = tf.function(operation, autograph=False)
        return lambda: function(*map(tf.constant, inputs)).numpy()
    slots = [tf.compat.v1.placeholder(array.dtype, array.shape) for array in inputs]
    result = operation(*slots)
    return lambda: session().run(result, dict(zip(slots, inputs)))


def weight_devices(model: Any) -> set[str]:
    """Return the devices that hold a model's weights, where its training step updates them."""
    weights = [weight.value if is_keras_3() else weight for weight in model.trainable_weights]
    if tf.executing_eagerly():
        return {weight.device for weight in weights}
    _, nodes = _trace([weight.read_value() for weight in weights], {})
    return {node.device for node in nodes if node.op == "VarHandleOp"}


def session() -> Any:
    """Return Keras's session, for graph mode."""
    return tf.compat.v1.keras.backend.get_session()


def _trace(tensors: Any, feed: dict[Any, Any]) -> tuple[Any, list[Any]]:
    """Run tensors in the session. Return their value, and the nodes as they were placed."""
    trace = tf.compat.v1.RunMetadata()
    options = tf.compat.v1.RunOptions(output_partition_graphs=True)
    value = session().run(tensors, feed, options=options, run_metadata=trace)
    nodes: list[Any] = []
    for graph in trace.partition_graphs:
        nodes.extend(graph.node)
    return value, nodes
