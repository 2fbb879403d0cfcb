"""The expected results, computed on the CPU by NumPy alone."""

from __future__ import annotations

from typing import Any

import numpy as np


def relu(x: Any) -> Any:
    return np.maximum(x, 0)


def convolve(images: Any, kernel: Any) -> Any:
    """Return a convolution with stride 1 and same padding, for a square kernel of odd size."""
    size = len(kernel)
    _, height, width, _ = images.shape
    edge = (size // 2, size // 2)
    padded = np.pad(images.astype(np.float64), ((0, 0), edge, edge, (0, 0)), mode="constant")
    total: Any = 0
    for row in range(size):
        for column in range(size):
            window = padded[:, row : row + height, column : column + width]
            total = total + np.tensordot(window, kernel[row, column], 1)
    return total


def _pool(images: Any) -> Any:
    count, height, width, channels = images.shape
    even = images[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(count, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def predict(weights: list[Any], images: Any) -> Any:
    """Return the output of a built-in model, inferring its architecture from the weights."""
    x = images.astype(np.float64)
    *hidden, (last_kernel, last_bias) = zip(weights[0::2], weights[1::2])
    for kernel, bias in hidden:
        if kernel.ndim == 4:
            x = _pool(relu(convolve(x, kernel) + bias))
        else:
            x = relu(x.reshape(len(x), -1) @ kernel + bias)
    logits = x @ last_kernel + last_bias
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def lstm(weights: list[Any], sequences: Any) -> Any:
    """Return the last output of an LSTM, whose weights hold the gates in Keras's order."""
    kernel, recurrent, bias = weights
    output = np.zeros((len(sequences), len(recurrent)))
    state = np.zeros_like(output)
    for step in sequences.swapaxes(0, 1):
        gates = step @ kernel + output @ recurrent + bias
        input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=1)
        state = _sigmoid(forget_gate) * state + _sigmoid(input_gate) * np.tanh(candidate)
        output = _sigmoid(output_gate) * np.tanh(state)
    return output


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def score(probabilities: Any, labels: Any) -> tuple[float, float]:
    """Return the cross-entropy and the accuracy."""
    right = probabilities[np.arange(len(labels)), labels].astype(np.float64)
    loss = -np.log(np.maximum(right, 1e-30)).mean()
    return float(loss), float((probabilities.argmax(axis=1) == labels).mean())


def error(actual: Any, expected: Any) -> float:
    """Return the largest difference, relative to the largest expected value.

    A result of NaN fails any limit.
    """
    if np.shape(actual) != np.shape(expected):
        return float("inf")
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
