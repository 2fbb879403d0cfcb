"""Reading the user's idx and npz files."""

import hashlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.needs import FASHION_MNIST
from support.smoke import npy, stripes, write_idx, write_npz
from tfrecipes import model
from tfrecipes.payloads import data_files, examples, protocol
from tfrecipes.smoke import datasets
from tfrecipes.system.work_context import QUIET

PIXELS, LABELS = stripes(120)
X, Y = npy((120, 8, 8), PIXELS), npy((120,), LABELS)


#: The tool refuses what it cannot find, and the payload refuses what it cannot read.
BadInput = (model.BadInput, protocol.BadInput)


def locate(path):
    return datasets.locate(str(path), ctx=QUIET)


def load(path):
    return examples.load(locate(path))


def test_the_bundled_digits_pass_the_checks_for_any_file():
    digits = load("")
    assert (digits.x_train.shape[1:], digits.classes) == ((28, 28, 1), 10)


def test_mnist_is_fetched_by_hash(tmp_path, monkeypatch):
    file = write_npz(tmp_path / "mnist.npz", x_train=X, y_train=Y)
    monkeypatch.setattr(datasets, "MNIST_URL", str(file))
    with pytest.raises(Exception, match=datasets.MNIST_SHA256):
        locate("mnist")
    monkeypatch.setattr(datasets, "MNIST_SHA256", hashlib.sha256(file.read_bytes()).hexdigest())
    assert locate("MNIST")["name"] == "MNIST"


@pytest.mark.parametrize(
    ("images", "labels", "packed"),
    [
        ("{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz", True),
        ("{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz", False),
        ("{}-images.idx3-ubyte", "{}-labels.idx1-ubyte", False),
        ("EMNIST-{}-IMAGES-IDX3-UBYTE.GZ", "emnist-{}-Labels-idx1-ubyte", True),
    ],
)
def test_idx_files_are_found_by_folder_or_by_any_one(tmp_path, images, labels, packed):
    folder = tmp_path / "数据 'set'"
    folder.mkdir()
    for part in ("train", "t10k"):
        write_idx(folder / images.format(part), (120, 8, 8), PIXELS, packed)
        write_idx(folder / labels.format(part), (120,), LABELS, packed)
    for path in (folder, *folder.iterdir()):
        arrays = data_files.read_arrays(locate(path))
        assert [array.shape for array in arrays] == [(120, 8, 8), (120,)] * 2
        assert [array.tobytes() for array in arrays] == [PIXELS, LABELS] * 2


@pytest.mark.needs("fashion-mnist")
def test_the_real_fashion_mnist_is_read_as_debian_ships_it():
    assert np.bincount(load(FASHION_MNIST).y_train).tolist() == [6000] * 10


def test_flat_images_and_other_key_names(tmp_path):
    file = write_npz(tmp_path / "DATA.NPZ", Images=npy((120, 64), PIXELS), Labels=Y)
    assert load(file).x_train.shape == (96, 8, 8, 1)


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "MAX_MB", 1)
    shape, pixels = (120, 100, 100), bytes(1_200_000)
    write_idx(tmp_path / "images.gz", shape, pixels, packed=True)
    write_idx(tmp_path / "labels", (120,), LABELS)
    for path in (tmp_path, write_npz(tmp_path / "a.npz", x=npy(shape, pixels), y=Y)):
        with pytest.raises(BadInput, match="limit of 1 MB"):
            load(path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X}, "it holds a"),
        ({"x": X, "y": npy((119,), LABELS[1:])}, "do not match"),
        ({"x": X, "y": npy((120,), b"", "|O")}, "plain numbers"),
        ({"x": X[:-1], "y": Y}, "cut short"),
        ({"x": b"text", "y": Y}, "plain numbers"),
        ({"x": npy((120, 3, 8, 8), PIXELS * 3), "y": Y}, "channels|have the shape"),
        ({"x": npy((9, 8, 8), PIXELS[:576]), "y": npy((9,), LABELS[:9])}, "9 training images"),
        ({"x": npy((10**7, 28, 28), b""), "y": npy((10**7,), b"")}, "cut short"),
    ],
)
def test_a_bad_npz_file_is_named(tmp_path, arrays, message):
    with pytest.raises(BadInput, match=message):
        load(write_npz(tmp_path / "data.npz", **arrays))


def test_bad_idx_sets_are_named(tmp_path):
    with pytest.raises(BadInput, match="not a file or a folder"):
        load(tmp_path / "missing")
    with pytest.raises(BadInput, match="neither an npz file nor"):
        load(tmp_path)
    images = write_idx(tmp_path / "train-images-idx3-ubyte.gz", (120, 8, 8), PIXELS, True)
    with pytest.raises(BadInput, match="has no labels file"):
        load(tmp_path)
    write_idx(tmp_path / "train-labels-idx1-ubyte", (120,), LABELS)
    images.write_bytes(images.read_bytes()[:-100])
    with pytest.raises(BadInput, match=r"ubyte\.gz is damaged or cut short"):
        load(tmp_path)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 90), st.binary(max_size=6), st.sampled_from(["idx", "npy", "zip"]))
def test_damage_is_never_a_traceback(tmp_path_factory, offset, junk, where):
    def spoil(content, start=offset):
        return content[:start] + junk + content[start + len(junk) :]

    folder = tmp_path_factory.mktemp("damaged")
    if where == "idx":
        write_idx(folder / "labels", (120,), LABELS)
        file = write_idx(folder / "images", (120, 8, 8), PIXELS, packed=offset % 2)
        file.write_bytes(spoil(file.read_bytes(), offset // 4))
    else:
        file = write_npz(folder / "a.npz", x=spoil(X) if where == "npy" else X, y=Y)
        if where == "zip":
            file.write_bytes(spoil(file.read_bytes(), file.stat().st_size - 7 - offset))
    with suppress(*BadInput):
        assert load(file).x_train.shape[1:] == (8, 8, 1)
