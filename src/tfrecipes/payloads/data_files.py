"""Reading arrays from an npz file or from idx files."""

from __future__ import annotations

import gzip
from contextlib import contextmanager
from typing import Any, Iterator

import numpy as np

from .protocol import BadInput

MAX_MB = 1024
#: The usual names of the arrays in an npz file, the most complete first.
_KEYS = (
    ("x_train", "y_train", "x_test", "y_test"),
    ("train_images", "train_labels", "test_images", "test_labels"),
    ("x_train", "y_train"),
    ("train_images", "train_labels"),
    ("images", "labels"),
    ("x", "y"),
)
#: The first three bytes of an idx file give the type of its numbers.
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_arrays(source: dict[str, Any]) -> list[Any]:
    """Return the training images and labels, followed by any test images and labels."""
    if "npz" in source:
        with _reading(source["npz"]):
            return _read_npz(source["npz"])
    arrays: list[Any] = []
    for path in source["idx"]:
        with _reading(path):
            room = (MAX_MB << 20) - sum(each.nbytes for each in arrays)
            arrays.append(_read_idx(path, room))
    return arrays


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (BadInput, AttributeError, ImportError):  # The last two mean a broken NumPy.
        raise
    except PermissionError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except Exception as error:  # Damaged files raise many types in NumPy, zipfile and gzip.
        cause = " ".join(str(error).split())[:200].rstrip(".")
        fix = "Download or save it again, as plain numbers such as uint8 or float32."
        raise BadInput(f"{path} is damaged or cut short: {cause}.", fix) from error


def _too_large(path: str) -> BadInput:
    return BadInput(f"{path} takes the data over the limit of {MAX_MB} MB.", "Give a part of it.")


def _read_npz(path: str) -> list[Any]:
    with np.lib.npyio.NpzFile(path, allow_pickle=False) as archive:
        names = {name.lower(): name for name in archive.files}
        keys = next((keys for keys in _KEYS if names.keys() >= set(keys)), None)
        if keys is None:
            found = ", ".join(sorted(names)[:10]) or "no arrays"
            fix = "Give an .npz file with x_train, y_train, x_test and y_test."
            raise BadInput(f"{path} lacks images and labels: it holds {found}.", fix)
        size = sum(archive.zip.getinfo(f"{names[key]}.npy").file_size for key in keys)
        if size > MAX_MB << 20:
            raise _too_large(path)
        arrays = [archive[names[key]] for key in keys]
    if not all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in arrays):
        raise BadInput(f"{path} does not hold plain numbers.", "Save it as uint8 or float32.")
    return arrays


def _read_idx(path: str, room: int) -> Any:
    with open(path, "rb") as file:
        # A browser may unpack a gzip file but keep its name.
        packed = file.peek(2).startswith(b"\x1f\x8b")
        stream = gzip.GzipFile(fileobj=file) if packed else file
        content = stream.read(room + 1)
    if len(content) > room:
        raise _too_large(path)
    kind = _IDX_TYPES.get(int.from_bytes(content[:3], "big"))
    if kind is None:
        raise ValueError("it does not start as an idx file does")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, kind, offset=4 + shape.nbytes).reshape(shape.tolist())
