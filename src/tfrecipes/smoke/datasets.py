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
    sets: dict[str, dict[str, Path]] = {}
    for file in sorted((path if path.is_dir() else path.parent).iterdir()):
        match = _IDX_NAME.fullmatch(file.name.lower())
        if match and file.is_file() and not file.name.startswith("."):
            sets.setdefault(match[1], {}).setdefault(match[2], file)
    names = [name for name in sets if "train" in name] or list(sets)
    if path.is_file():
        match = _IDX_NAME.fullmatch(path.name.lower())
        own = [re.sub("t10k|test", "train", match[1]), match[1]] if match else []
        names = [name for name in own if name in sets][:1]
    if not names:
        raise BadInput(f"{path} is neither an npz file nor a set of idx files.", _FORMATS)
    if len(names) > 1:
        raise BadInput(f"{path} holds several sets: {', '.join(names)}.", "Name one set's file.")
    tests = (names[0].replace("train", word) for word in ("t10k", "test"))
    names += [name for name in tests if name in sets and name != names[0]][:1]
    for name in names:
        if missing := {"images", "labels"} - sets[name].keys():
            (found,) = sets[name].values()
            raise BadInput(f"{found} has no {missing.pop()} file.", _FORMATS)
    return [sets[name][part] for name in names for part in ("images", "labels")]
