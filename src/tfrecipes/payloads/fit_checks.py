"""Experiments that show whether Keras trains on what it is given, in the way that it is told."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from . import backend

#: Enough rows that two honest shuffles give the same batches once in 63 million times.
ROWS, BATCH = 16, 4


class Tally:
    """A model whose weights count the rows that it is trained on.

    Row N of the data is 1 in column N and 0 elsewhere, and every prediction is far too low. So a
    step raises weight N exactly if row N is in its batch, and by as much as that row counts.
    """

    def __init__(self) -> None:
        layers = tf.keras.layers
        self.counter = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        far_too_low = tf.keras.initializers.Constant(-1000)
        self.frozen = layers.Dense(1, kernel_initializer="ones", bias_initializer=far_too_low)
        self.frozen.trainable = False
        rows = tf.keras.Input((ROWS,))
        self.model = tf.keras.Model(rows, self.frozen(self.counter(rows)))
        optimizer = backend.optimizers().SGD(0.1)
        self.model.compile(optimizer, loss="mae", **backend.safe_compile_arguments())

    def fit(self, epochs: int, **weighting: Any) -> Any:
        """Train, and return how far each row's weight rose, by epoch, step and row."""
        counts = [self._counts()]
        watcher = tf.keras.callbacks.LambdaCallback(
            on_batch_end=lambda batch, logs: counts.append(self._counts())
        )
        rows = np.eye(ROWS, dtype=np.float32)
        classes = np.arange(ROWS, dtype=np.float32)
        self.model.fit(rows, classes, BATCH, epochs, verbose=0, callbacks=[watcher], **weighting)
        return np.diff(counts, axis=0).reshape(epochs, -1, ROWS)

    def _counts(self) -> Any:
        return self.counter.get_weights()[0].ravel().copy()


def shuffle_faults(two_epochs: Any, two_seeds: Any) -> list[str]:
    """Return what is wrong with two epochs of one `fit`, and the first epochs of two seeds."""
    faults = []
    for epoch in (*two_epochs, *two_seeds):
        if (np.count_nonzero(epoch, axis=0) != 1).any():
            faults.append("an epoch misses or repeats a row")
            break
    if _same_order(*two_epochs):
        faults.append("two epochs have the same order")
    if _same_order(*two_seeds):
        faults.append("two seeds give the same order")
    return faults


def _same_order(one: Any, other: Any) -> bool:
    return bool(np.array_equal(one != 0, other != 0))


def shares(rises: Any) -> Any:
    """Return each row's share of its step. Releases scale a whole step in different ways."""
    return rises / rises.sum(axis=-1, keepdims=True)


def in_both_modes(layer: Any, values: Any, device: str) -> tuple[Any, Any]:
    """Return a layer's output for inference, and for training."""

    def both(x: Any) -> Any:
        return tf.stack([layer(x, training=False), layer(x, training=True)])

    outputs, _ = backend.compute(both, (values,), device)
    return outputs[0], outputs[1]
