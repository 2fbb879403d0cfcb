"""Labelled images, checked and made ready for training."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .data_files import read_arrays
from .protocol import BadInput

MAX_CLASSES = 1000
MIN_EXAMPLES = 100
MIN_SIDE = 4
MAX_SIDE = 128
MAX_CHANNELS = 4


class Examples(NamedTuple):
    """Images as (count, height, width, channels), and their classes counted from 0."""

    x_train: Any
    y_train: Any
    x_test: Any
    y_test: Any
    classes: int
    #: Dividing the images by this puts them in the range -1 to 1.
    scale: float

    def scaled(self, images: Any) -> Any:
        return images.astype(np.float32) / np.float32(self.scale)


def load(source: dict[str, Any]) -> Examples:
    """Load and check the examples.

    `source` has a `name` for messages, and either an `npz` file or a list of `idx` files.
    """
    name = source["name"]
    arrays = read_arrays(source)
    shape = _image_shape(arrays, name)
    for array in arrays:
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise BadInput(f"{name} holds NaN or infinity.", "Remove those examples.")
    # The arrays alternate, images then labels: first for training, then for any test.
    images = [array.reshape(-1, *shape) for array in arrays[0::2]]
    labels = np.concatenate([_plain_labels(array) for array in arrays[1::2]])
    names, labels = np.unique(labels, return_inverse=True)
    if not 2 <= len(names) <= MAX_CLASSES or (names != np.round(names)).any():
        raise BadInput(
            f"The labels in {name} are not classes: they take {len(names)} different values.",
            f"Give whole numbers, for 2 to {MAX_CLASSES} classes.",
        )
    labels = labels.astype(np.int32)
    scale = max(abs(float(images[0].min())), abs(float(images[0].max()))) or 1.0
    images = [x if x.dtype == np.uint8 else x.astype(np.float32) for x in images]
    # Files are often sorted by class, which would spoil both the split and the batches.
    order = np.random.RandomState(0).permutation(len(images[0]))
    if len(images) == 1:  # There is no test set, so a fifth is held out.
        test, order = np.split(order, [len(order) // 5])
        x_test = images[0][test]
        y_test = labels[test]
    else:
        x_test = images[1]
        y_test = labels[len(order) :]
    return Examples(images[0][order], labels[order], x_test, y_test, len(names), scale)


def _image_shape(arrays: list[Any], name: str) -> list[int]:
    """Return one image's height, width and channels, if the arrays fit each other."""
    for images, labels in zip(arrays[0::2], arrays[1::2]):
        fits = labels.ndim in (1, 2) and images.shape[:1] == labels.shape[:1]
        if not fits or not labels.size or images.shape[1:] != arrays[0].shape[1:]:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise BadInput(
                f"The images and labels in {name} do not match: their shapes are {shapes}.",
                "Give one label for each image, and images of one size.",
            )
    count, *shape = arrays[0].shape
    if len(shape) == 1 and (shape[0] ** 0.5).is_integer():  # Flattened squares.
        shape = [int(shape[0] ** 0.5)] * 2
    if len(shape) == 2:
        shape.append(1)
    sides_fit = all(MIN_SIDE <= side <= MAX_SIDE for side in shape[:2])
    if len(shape) != 3 or not sides_fit or not 1 <= shape[2] <= MAX_CHANNELS:
        raise BadInput(
            f"The images in {name} have the shape {arrays[0].shape}.",
            f"Give (count, height, width), with sides of {MIN_SIDE} to {MAX_SIDE} pixels, "
            f"and then at most {MAX_CHANNELS} channels.",
        )
    if count < MIN_EXAMPLES:
        raise BadInput(f"{name} has {count} training images.", f"Give {MIN_EXAMPLES} or more.")
    return list(shape)


def _plain_labels(labels: Any) -> Any:
    """Return one number for each label, whether or not they are one-hot."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        return labels.argmax(axis=1).astype(np.float64)
    return labels.reshape(-1).astype(np.float64)
