"""Stamps vouch only for the inputs and the results that they were written for."""

import pytest

from tfrecipes.system.stamps import Stamp
from tfrecipes.system.storage import file_sha256


def test_a_stamp_matches_only_its_own_inputs_and_results(tmp_path):
    stamp = Stamp(tmp_path / "stamp.json", key="a")
    assert not stamp.matches()
    stamp.write(tree="1")
    assert stamp.matches() and stamp.matches(tree="1") and not stamp.matches(tree="2")
    other = Stamp(tmp_path / "stamp.json", key="b")
    assert not other.matches() and other.get("tree") is None
    stamp.clear()
    assert not stamp.matches()


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "key": ["a"]}'])
def test_a_damaged_stamp_matches_nothing(tmp_path, content):
    (tmp_path / "stamp.json").write_text(content)
    assert not Stamp(tmp_path / "stamp.json", key="a").matches()


def test_a_wheel_counts_until_it_changes(tmp_path):
    wheel, path = tmp_path / "a.whl", tmp_path / "wheel.json"
    wheel.write_text("whole")
    path.write_text(f'{{"format": 1, "key": "a", "sha256": "{file_sha256(wheel)}"}}')
    assert Stamp(path, key="a").wheel_in(tmp_path) == wheel
    assert Stamp(path, key="b").wheel_in(tmp_path) is None
    wheel.write_text("cut")
    assert Stamp(path, key="a").wheel_in(tmp_path) is None
