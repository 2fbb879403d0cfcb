"""Counting the arithmetic in a training step."""

from __future__ import annotations

from typing import Any

import numpy as np

_COUNTED = ("Dense", "Conv1D", "Conv2D", "Conv3D")
_NEGLIGIBLE = ("BatchNormalization", "LayerNormalization", "Normalization", "Embedding")


def training_step(model: Any, batch: int | None) -> float | None:
    """Count the multiplications and additions in the dense and convolution layers.

    Return None if other layers matter. Each layer does its product three times: forward, for its
    weights' gradient, and for its input's. The first layer needs no input gradient.
    """
    total = 0.0
    for layer in model.layers:
        kind = type(layer).__name__
        if kind in _COUNTED and layer.trainable:
            try:
                positions = np.prod([int(side) for side in layer.output.shape[1:-1]])
            except (AttributeError, TypeError, ValueError):  # A subclassed model has no shapes.
                return None
            product = 2.0 * positions * np.prod([int(side) for side in layer.kernel.shape])
            total += product * (3 if total else 2)
        elif kind not in _NEGLIGIBLE and (layer.weights or not layer.built):
            return None
    return float(total * batch) if total and batch else None
