"""Timing one workload in this process: a built-in model, the user's model, or a matmul."""

from __future__ import annotations

import importlib.util
import math
import os
import statistics
import sys
import time
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from . import backend, examples, flops, models, reference
from .protocol import BadInput

#: The article's product: (10000 by 1000) times (1000 by 2000).
MATMUL = (10000, 1000, 2000)
#: After the warm-up, a run times at least this many epochs and this many seconds.
EPOCHS = 2
SECONDS = 1.5
#: On default settings an epoch (one timed group of steps) takes about this long, so that its own
#: overhead is negligible.
EPOCH_SECONDS = 0.7
MAX_STEPS = 512
CONTRACT = "Return (model, dataset), (model, x, y) or (model, x, y, batch_size), already compiled."


def main(request: dict[str, Any]) -> dict[str, Any]:
    backend.select_device(request["device"])
    steps = request["steps"]
    cutoff = request["cutoff_ms"] / 1000 if request["cutoff_ms"] else math.inf
    durations: list[float] = []

    def enough() -> bool:
        timed = durations[1:]  # The first epoch is the warm-up.
        hopeless = bool(timed) and min(timed) / steps > cutoff
        return hopeless or (len(timed) >= EPOCHS and sum(timed) >= SECONDS)

    losses = Work(request).run(steps, durations, enough)
    return {"ms": statistics.median(durations[1:]) / steps * 1000, "losses": losses[:2]}


class Work:
    """A workload, built with the settings in a request."""

    def __init__(self, request: dict[str, Any]) -> None:
        backend.seed()
        name = request["model"]
        self.model = None
        if name == "matmul":
            self.multiply = matmul(*MATMUL)
            self.flops: float | None = 2.0 * MATMUL[0] * MATMUL[1] * MATMUL[2]
            return
        if request["file"]:
            backend.set_precision(request["precision"])
            compiled = backend.force_compile_arguments(request["compile"])
            self.model, self.data, batch = _users_model(request["file"], name, compiled)
        else:
            backend.use_keras_defaults()
            backend.set_precision(request["precision"])
            self.examples = examples.load(request["data"])
            batch = models.BATCH[name]
            self.model = models.build(name, self.examples, **request["compile"])
            self.data = models.batches(self.examples, batch)
        self.flops = flops.training_step(self.model, batch)

    def run(self, steps: int, durations: list[float], enough: Callable[[], bool]) -> list[float]:
        """Run epochs of `steps` until there are enough. Record the times and return the losses."""
        losses: list[float] = []
        if self.model is None:
            while not enough():
                durations.append(self.multiply(steps))
            return losses

        class Stopwatch(tf.keras.callbacks.Callback):  # type: ignore[misc]
            def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
                self.started = time.perf_counter()

            def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
                losses.append(float(logs["loss"]))  # Waits for the device.
                durations.append(time.perf_counter() - self.started)
                self.model.stop_training = enough()

        self.model.fit(
            self.data, steps_per_epoch=steps, epochs=10**5, verbose=0, callbacks=[Stopwatch()]
        )
        return losses

    def steps_per_epoch(self) -> int:
        """Return the number of steps in an epoch.

        It is a power of two, so every `steps_per_execution` that we try divides it.
        """
        step = self._warm_epoch_seconds(1)
        if step < EPOCH_SECONDS / 16:  # An epoch of one step is mostly overhead.
            step = self._warm_epoch_seconds(32) / 32
        power = max(1, round(math.log2(EPOCH_SECONDS / step)))
        return int(min(MAX_STEPS, 2**power))

    def _warm_epoch_seconds(self, steps: int) -> float:
        """Return how long an epoch takes after a warm-up. A short one is timed twice."""
        durations: list[float] = []

        def enough() -> bool:
            return len(durations) >= 3 or (len(durations) == 2 and durations[1] > 0.2)

        self.run(steps, durations, enough)
        return min(durations[1:])

    def held_out_accuracy(self, steps: int) -> float:
        assert self.model is not None
        self.model.fit(self.data, steps_per_epoch=steps, verbose=0)
        predicted = self.model.predict(self.examples.scaled(self.examples.x_test), verbose=0)
        _, accuracy = reference.score(predicted, self.examples.y_test)
        return accuracy


def matmul(rows: int, inner: int, columns: int, dtype: str = "float32") -> Callable[[int], float]:
    """Return a function that multiplies a given number of times and returns the seconds taken."""
    a = tf.Variable(tf.cast(tf.random.normal((rows, inner)), dtype))
    b = tf.Variable(tf.cast(tf.random.normal((inner, columns)), dtype))
    product = None
    if not tf.executing_eagerly():
        backend.session().run([a.initializer, b.initializer])
        product = tf.reduce_max(tf.matmul(a, b)[0])

    def multiply(times: int) -> float:
        started = time.perf_counter()
        for _ in range(times):
            result = tf.matmul(a, b) if product is None else backend.session().run(product)
        if product is None:
            result[0, 0].numpy()  # Waits for the device.
        return time.perf_counter() - started

    return multiply


def _users_function(file: str, name: str) -> Any:
    """Import the user's file, and return one of its functions."""
    sys.path.insert(0, os.path.dirname(file))
    sys.argv = [file]
    stem = os.path.splitext(os.path.basename(file))[0]
    spec = importlib.util.spec_from_file_location(stem, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(stem, module)
    spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        own = []
        for key, value in vars(module).items():
            if getattr(value, "__module__", None) == stem:
                own.append(key)
        raise BadInput(
            f"{file} has no function {name}.", f"It defines: {', '.join(own) or 'none'}."
        )
    return getattr(module, name)


def _users_model(file: str, name: str, compiled: list[Any]) -> tuple[Any, Any, int | None]:
    """Call the user's function. Return its model, endless batches, and their size if known."""
    made = _users_function(file, name)()
    parts = list(made) if isinstance(made, (tuple, list)) else [made]
    if len(parts) == 2 and isinstance(parts[1], (tuple, list)):  # (model, (x, y))
        parts = [parts[0], *parts[1]]
    model, *data = parts or [None]
    is_dataset = len(data) == 1 and hasattr(data[0], "repeat") and hasattr(data[0], "prefetch")
    if not isinstance(model, tf.keras.Model) or not (is_dataset or len(data) in (2, 3)):
        kinds = ", ".join(type(part).__name__ for part in parts)
        raise BadInput(f"{name}() returned ({kinds}), not a Keras model and its data.", CONTRACT)
    if not any(model is other for other in compiled):
        raise BadInput(f"{name}() did not call compile() on its model.", CONTRACT)
    if is_dataset:
        return model, data[0].repeat(), _batch_size(data[0])
    batch = int(data[2]) if len(data) == 3 else 32
    arrays = tuple(tuple(part) if isinstance(part, list) else part for part in data[:2])
    if not len(tf.nest.flatten(arrays)[0]):
        raise BadInput(f"{name}() returned no examples.", CONTRACT)
    slices = tf.data.Dataset.from_tensor_slices(arrays)
    return model, slices.repeat().batch(batch).prefetch(1), batch


def _batch_size(dataset: Any) -> int | None:
    if not tf.executing_eagerly():
        return None
    for batch in dataset.take(1):
        return int(np.prod(tf.nest.flatten(batch)[0].shape[:1]))
    raise BadInput("The model's dataset is empty.", CONTRACT)
