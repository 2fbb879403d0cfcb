"""Finding and checking the labelled images that a smoke test trains on."""

from __future__ import annotations

import ast
import gzip
import math
import re
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from tfrecipes.model import BadInput
from tfrecipes.system.home import PACKAGE
from tfrecipes.system.work_context import WorkContext

BUNDLED = PACKAGE / "data" / "mnist-5k.npz"
MNIST_URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz"
MNIST_SHA256 = "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"
MAX_MB = 1024
MIN_EXAMPLES, MIN_SIDE, MAX_SIDE, MAX_CHANNELS = 100, 4, 128, 4

_KEYS = (
    ("x_train", "y_train", "x_test", "y_test"),
    ("train_images", "train_labels", "test_images", "test_labels"),
    ("x_train", "y_train"),
    ("train_images", "train_labels"),
    ("images", "labels"),
    ("x", "y"),
)
_IDX_TYPES = {8: "|u1", 9: "|i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IDX_NAME = re.compile(r"(.*?)[-_.]?(images|labels)(?:[-_.]idx\d[-_.]?\w*|\.idx)?(?:\.gz)?")
_DAMAGE = (
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
_FORMATS = (
    "Give an .npz file with x_train, y_train, x_test and y_test, or a folder of idx files "
    "named like train-images-idx3-ubyte and train-labels-idx1-ubyte (.gz or not)."
)


@dataclass(frozen=True)
class _Array:
    """What a header says about its array."""

    kind: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * int(self.kind[2:])


def bundled() -> dict[str, Any]:
    """The digits that ship with the tool, in the form that `payloads/examples.py` loads."""
    return _source(BUNDLED, "the bundled MNIST digits", _KEYS[0], (28, 28, 1))


def prepare(data: str, scratch: Path, *, ctx: WorkContext) -> dict[str, Any]:
    """Check `data` (empty, `mnist` or a path) to its last byte. idx files become an npz file."""
    if not data:
        return bundled()
    if data.lower() == "mnist":
        from tfrecipes.fetch.downloads import fetch

        path = fetch(MNIST_URL, MNIST_SHA256, ctx=ctx, max_mb=16)
        return {**_read_npz(path), "name": "MNIST"}
    path = Path(data).expanduser().absolute()
    try:
        if not path.is_dir() and not path.is_file():
            raise BadInput(f"The data {path} is not a file or a folder.", _FORMATS)
        if path.is_file() and (path.suffix.lower() == ".npz" or zipfile.is_zipfile(path)):
            return _read_npz(path)
        files = _idx_files(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    return _convert_idx(files, path, scratch / "data.npz")


def _source(path: Path, name: str, keys: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    return {"path": str(path), "name": name, "arrays": list(keys), "shape": list(shape)}


def _damaged(path: Path, error: Exception) -> BadInput:
    return BadInput(f"{path} is damaged or cut short: {error}.", "Download or save it again.")


def _read_npz(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {n[:-4].lower(): n for n in archive.namelist() if n.endswith(".npy")}
            keys = next((keys for keys in _KEYS if members.keys() >= set(keys)), None)
            if keys is None:
                found = ", ".join(sorted(members)[:10]) or "no arrays"
                raise BadInput(f"{path} lacks images and labels: it holds {found}.", _FORMATS)
            streams = [archive.open(members[key]) for key in keys]
            arrays = [_npy_header(stream, f"{k} in {path}") for k, stream in zip(keys, streams)]
            shape = _image_shape(arrays, path)
            for stream, array in zip(streams, arrays):
                _copy(stream, None, array.size)
    except _DAMAGE as error:
        raise _damaged(path, error) from error
    return _source(path, str(path), (members[key][:-4] for key in keys), shape)


def _npy_header(stream: IO[bytes], what: str) -> _Array:
    magic, major = struct.unpack("6sBx", stream.read(8))
    length = int.from_bytes(stream.read(2 if major == 1 else 4), "little")
    try:
        header = ast.literal_eval(stream.read(min(length, 4096)).decode("latin-1"))
        kind, shape = header["descr"], tuple(header["shape"])
    except (KeyError, MemoryError, SyntaxError, TypeError, ValueError):
        magic = b""
    if magic != b"\x93NUMPY" or not all(isinstance(n, int) and n >= 0 for n in shape):
        raise ValueError("an array's header is unreadable")
    if not re.fullmatch(r"[<>|=][biuf][1248]", str(kind)):
        raise BadInput(f"{what} does not hold plain numbers.", "Save it as uint8 or float32.")
    return _Array(kind, shape)


def _idx_files(path: Path) -> list[Path]:
    """Training images and labels, then any test ones. One file of a set stands for the set."""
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
        for missing in {"images", "labels"} - sets[name].keys():
            raise BadInput(f"{next(iter(sets[name].values()))} has no {missing} file.", _FORMATS)
    return [sets[name][part] for name in names for part in ("images", "labels")]


def _open_idx(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:  # Browsers unpack such files and keep the name.
        packed = stream.read(2) == b"\x1f\x8b"
    return cast("IO[bytes]", gzip.open(path)) if packed else path.open("rb")


def _idx_header(stream: IO[bytes]) -> _Array:
    zero, kind, rank = struct.unpack(">HBB", stream.read(4))
    if zero or kind not in _IDX_TYPES:
        raise ValueError("it does not start as an idx file does")
    return _Array(_IDX_TYPES[kind], struct.unpack(f">{rank}I", stream.read(4 * rank)))


def _convert_idx(files: list[Path], origin: Path, target: Path) -> dict[str, Any]:
    keys = _KEYS[0][: len(files)]
    arrays = []
    for file in files:
        try:
            with _open_idx(file) as stream:
                arrays.append(_idx_header(stream))
        except _DAMAGE as error:
            raise _damaged(file, error) from error
    shape = _image_shape(arrays, origin)
    with zipfile.ZipFile(target, "w") as archive:
        for key, file, array in zip(keys, files, arrays):
            header = repr({"descr": array.kind, "fortran_order": False, "shape": array.shape})
            with _open_idx(file) as stream, archive.open(f"{key}.npy", "w") as member:
                member.write(b"\x93NUMPY\1\0" + struct.pack("<H", len(header) + 1))
                member.write(f"{header}\n".encode())
                try:
                    _copy(stream, member, _idx_header(stream).size)
                except (EOFError, ValueError, gzip.BadGzipFile, zlib.error) as error:
                    raise _damaged(file, error) from error
    return _source(target, str(origin), keys, shape)


def _copy(stream: IO[bytes], sink: IO[bytes] | None, size: int) -> None:
    """Read exactly `size` bytes and then the end, which also verifies a checksum."""
    while size:
        block = stream.read(min(size, 1 << 20))
        if not block:
            raise ValueError(f"{size} bytes are missing")
        if sink:
            sink.write(block)
        size -= len(block)
    if stream.read(1):
        raise ValueError("it is longer than its header says")


def _image_shape(arrays: list[_Array], path: Path) -> tuple[int, ...]:
    """One image's height, width and channels, if the arrays fit each other and the limits."""
    if sum(array.size for array in arrays) > MAX_MB << 20:
        raise BadInput(f"{path} unpacks to over the limit of {MAX_MB} MB.", "Give a part of it.")
    for images, labels in zip(arrays[0::2], arrays[1::2]):
        fits = len(labels.shape) in (1, 2) and images.shape[:1] == labels.shape[:1]
        if not fits or not labels.size or images.shape[1:] != arrays[0].shape[1:]:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise BadInput(
                f"The images and labels in {path} do not match: their shapes are {shapes}.",
                "Give one label for each image, and images of one size.",
            )
    count, *shape = arrays[0].shape
    if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
        shape = [math.isqrt(shape[0])] * 2
    shape += [1] * (len(shape) == 2)
    sides_fit = all(MIN_SIDE <= side <= MAX_SIDE for side in shape[:2])
    if len(shape) != 3 or not sides_fit or not 1 <= shape[2] <= MAX_CHANNELS:
        raise BadInput(
            f"The images in {path} have the shape {arrays[0].shape}.",
            f"Give (count, height, width), with sides of {MIN_SIDE} to {MAX_SIDE} pixels, "
            f"and then at most {MAX_CHANNELS} channels.",
        )
    if count < MIN_EXAMPLES:
        raise BadInput(f"{path} has {count} training images.", f"Give {MIN_EXAMPLES} or more.")
    return tuple(shape)
