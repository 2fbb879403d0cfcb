"""Finding the files of labelled images that a smoke test trains on. A payload reads them."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from typing import Any

from tfrecipes.model import BadInput
from tfrecipes.system.home import PACKAGE
from tfrecipes.system.work_context import WorkContext

BUNDLED = PACKAGE / "data" / "mnist-5k.npz"
MNIST_URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz"
MNIST_SHA256 = "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"

_IDX_NAME = re.compile(r"(.*?)[-_.]?(images|labels)(?:[-_.]idx\d[-_.]?\w*|\.idx)?(?:\.gz)?")
_FORMATS = (
    "Give an .npz file with x_train, y_train, x_test and y_test, or a folder of idx files "
    "named like train-images-idx3-ubyte and train-labels-idx1-ubyte (.gz or not)."
)


def bundled() -> dict[str, Any]:
    """Return the digits that ship with the tool, in the form that `payloads/examples.py` loads."""
    return {"name": "the bundled MNIST digits", "npz": str(BUNDLED)}


def locate(data: str, *, ctx: WorkContext) -> dict[str, Any]:
    """Find the files for `data`, which is empty, `mnist` or a path."""
    if not data:
        return bundled()
    if data.lower() == "mnist":
        from tfrecipes.fetch.downloads import fetch

        path = fetch(MNIST_URL, MNIST_SHA256, ctx=ctx, max_mb=16)
        return {"name": "MNIST", "npz": str(path)}
    path = Path(data).expanduser().absolute()
    try:
        if not path.is_dir() and not path.is_file():
            raise BadInput(f"The data {path} is not a file or a folder.", _FORMATS)
        if path.is_file() and (path.suffix.lower() == ".npz" or zipfile.is_zipfile(path)):
            return {"name": str(path), "npz": str(path)}
        return {"name": str(path), "idx": [str(file) for file in _idx_files(path)]}
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def _idx_files(path: Path) -> list[Path]:
    """Return training images and labels, then any test ones. Naming one file selects its set."""
    sets = _idx_sets(path if path.is_dir() else path.parent)
    training = _training_set(path, sets)
    names = [training]
    for word in ("t10k", "test"):
        name = training.replace("train", word)
        if name in sets and name != training:
            names.append(name)
            break

    files = []
    for name in names:
        for part in ("images", "labels"):
            if part not in sets[name]:
                (other,) = sets[name].values()
                raise BadInput(f"{other} has no {part} file.", _FORMATS)
            files.append(sets[name][part])
    return files


def _idx_sets(folder: Path) -> dict[str, dict[str, Path]]:
    """Return the `images` and `labels` files of each set, such as `train` or `t10k`."""
    sets: dict[str, dict[str, Path]] = {}
    for file in sorted(folder.iterdir()):
        match = _IDX_NAME.fullmatch(file.name.lower())
        if match and file.is_file() and not file.name.startswith("."):
            name, part = match.groups()
            sets.setdefault(name, {}).setdefault(part, file)
    return sets


def _training_set(path: Path, sets: dict[str, dict[str, Path]]) -> str:
    if path.is_dir():
        names = [name for name in sets if "train" in name] or list(sets)
        if len(names) > 1:
            cause = f"{path} holds several sets: {', '.join(names)}."
            raise BadInput(cause, "Name one set's file.")
        if names:
            return names[0]
    elif match := _IDX_NAME.fullmatch(path.name.lower()):
        # A test file stands for the training set that goes with it, if there is one.
        for name in (re.sub("t10k|test", "train", match[1]), match[1]):
            if name in sets:
                return name
    raise BadInput(f"{path} is neither an npz file nor a set of idx files.", _FORMATS)
