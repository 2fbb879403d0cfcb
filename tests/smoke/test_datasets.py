"""Reading the user's idx and npz files."""

import hashlib
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.needs import FASHION_MNIST
from support.smoke import npy, stripes, write_idx, write_npz
from tfrecipes.model import BadInput
from tfrecipes.smoke import datasets
from tfrecipes.system.work_context import QUIET

PIXELS, LABELS = stripes(120)
X, Y = npy((120, 8, 8), PIXELS), npy((120,), LABELS)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


def prepare(path, scratch, **more):
    return datasets.prepare(str(path), scratch, ctx=QUIET, **more)


def test_the_bundled_digits_pass_the_checks_for_any_file(scratch):
    assert prepare(datasets.BUNDLED, scratch) == {
        **datasets.bundled(),
        "name": str(datasets.BUNDLED),
    }


def test_mnist_is_fetched_by_hash(tmp_path, scratch, monkeypatch):
    file = write_npz(tmp_path / "mnist.npz", x_train=X, y_train=Y)
    monkeypatch.setattr(datasets, "MNIST_URL", str(file))
    with pytest.raises(Exception, match=datasets.MNIST_SHA256):
        prepare("mnist", scratch)
    monkeypatch.setattr(datasets, "MNIST_SHA256", hashlib.sha256(file.read_bytes()).hexdigest())
    assert prepare("MNIST", scratch)["name"] == "MNIST"


@pytest.mark.parametrize(
    ("images", "labels", "packed"),
    [
        ("{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz", True),
        ("{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz", False),
        ("{}-images.idx3-ubyte", "{}-labels.idx1-ubyte", False),
        ("EMNIST-{}-IMAGES-IDX3-UBYTE.GZ", "emnist-{}-Labels-idx1-ubyte", True),
    ],
)
def test_idx_files_are_found_by_folder_or_by_any_one(tmp_path, scratch, images, labels, packed):
    folder = tmp_path / "数据 'set'"
    folder.mkdir()
    for part in ("train", "t10k"):
        write_idx(folder / images.format(part), (120, 8, 8), PIXELS, packed)
        write_idx(folder / labels.format(part), (120,), LABELS, packed)
    for path in (folder, *folder.iterdir()):
        source = prepare(path, scratch)
        assert source["arrays"] == ["x_train", "y_train", "x_test", "y_test"]
        with zipfile.ZipFile(source["path"]) as archive:
            assert (archive.read("x_test.npy"), archive.read("y_train.npy")) == (X, Y)


@pytest.mark.needs("fashion-mnist")
def test_the_real_fashion_mnist_is_read_as_debian_ships_it(tmp_path):
    source = prepare(FASHION_MNIST, tmp_path)
    assert source["arrays"] == ["x_train", "y_train", "x_test", "y_test"]
    with zipfile.ZipFile(source["path"]) as archive:
        labels = archive.read("y_train.npy")[-60_000:]
    assert [labels.count(label) for label in range(10)] == [6000] * 10


def test_flat_images_and_other_key_names(tmp_path, scratch):
    file = write_npz(tmp_path / "DATA.NPZ", Images=npy((120, 64), PIXELS), Labels=Y)
    source = prepare(file, scratch)
    assert (source["arrays"], source["shape"]) == (["Images", "Labels"], [8, 8, 1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X}, "it holds a"),
        ({"x": X, "y": npy((119,), LABELS[1:])}, "do not match"),
        ({"x": X, "y": npy((120,), b"", "|O")}, "plain numbers"),
        ({"x": X[:-1], "y": Y}, "1 bytes are missing"),
        ({"x": b"text", "y": Y}, "damaged"),
        ({"x": npy((120, 3, 8, 8), PIXELS * 3), "y": Y}, "channels|have the shape"),
        ({"x": npy((9, 8, 8), PIXELS[:576]), "y": npy((9,), LABELS[:9])}, "9 training images"),
        ({"x": npy((10**7, 28, 28), b""), "y": npy((10**7,), b"")}, "limit of 1024 MB"),
    ],
)
def test_a_bad_npz_file_is_named(tmp_path, scratch, arrays, message):
    with pytest.raises(BadInput, match=message):
        prepare(write_npz(tmp_path / "data.npz", **arrays), scratch)


def test_bad_idx_sets_are_named(tmp_path, scratch):
    with pytest.raises(BadInput, match="not a file or a folder"):
        prepare(tmp_path / "missing", scratch)
    with pytest.raises(BadInput, match="neither an npz file nor"):
        prepare(tmp_path, scratch)
    images = write_idx(tmp_path / "train-images-idx3-ubyte.gz", (120, 8, 8), PIXELS, True)
    with pytest.raises(BadInput, match="has no labels file"):
        prepare(tmp_path, scratch)
    write_idx(tmp_path / "train-labels-idx1-ubyte", (120,), LABELS)
    images.write_bytes(images.read_bytes()[:-100])
    with pytest.raises(BadInput, match=r"ubyte\.gz is damaged or cut short"):
        prepare(tmp_path, scratch)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 90), st.binary(max_size=6), st.sampled_from(["idx", "npy", "zip"]))
def test_damage_is_never_a_traceback(tmp_path_factory, scratch, offset, junk, where):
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
    with suppress(BadInput):
        assert prepare(file, scratch)["shape"] == [8, 8, 1]
