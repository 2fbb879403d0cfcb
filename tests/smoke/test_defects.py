"""The real Keras 3.16.0, which does not shuffle: who gets it, who is told, and how it goes away."""

import pytest

from support.speed import SMALL, write
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.envs.records import Record

pytestmark = pytest.mark.tensorflow


def test_a_pin_is_kept_with_a_warning_and_any_other_copy_is_replaced(cli, shared_python, tmp_path):
    shared_python("3.12")
    wanted = tmp_path / "requirements.txt"
    wanted.write_text("tensorflow==2.22.0\nkeras==3.16.0\n")

    done = cli("install-cpu", "--python", "3.12", "--requirements", wanted, "--json")

    assert done.returncode == 0, done.stderr
    assert "warning: You asked for keras==3.16.0" in done.stderr
    assert "passed every check but shuffle" in done.stderr
    [shuffle] = [check for check in done.json["smoke"][0]["checks"] if not check["ok"]]
    assert shuffle["detail"] == "two epochs have the same order; two seeds give the same order"

    # This Keras also renamed what `--fast` hooks into, as any later one may.
    script = write(tmp_path / "train.py", SMALL)
    fast = cli("exec", "--env", done.json["prefix"], "--fast", "--", script)
    assert fast.returncode == 0 and "not tested with this Keras (3.16.0)" in fast.stderr

    # The last release installed this Keras unasked, and so recorded no pin.
    prefix = Prefix(tmp_path / done.json["prefix"])
    record = Record.read(prefix.path)
    record.own_pins = []
    record.write(prefix.path)

    done = cli("doctor", "--env", prefix.path, "--fix", "--json")

    assert (done.returncode, done.json["fixed"]) == (0, True), done.stderr
    mended = {finding["kind"]: finding["cause"] for finding in done.json["mended"]}
    assert "keras-does-not-shuffle" in mended and "'shuffle' failed" in mended["smoke-failed"]
    assert all(check["ok"] for check in done.json["smoke"]["checks"])
    assert prefix.packages()["keras"] != "3.16.0"
