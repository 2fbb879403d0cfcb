"""`enable-xla` on TensorFlow 2.4.1, where the article's message appears."""

import pytest

from support.speed import OLD
from tfrecipes.envs import variables
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.tools.bench.settings import AUTO_JIT

DEVICES_FLAG = "--tf_xla_enable_xla_devices"


@pytest.fixture
def prefix(tensorflow_copy):
    return Prefix(tensorflow_copy(*OLD))


@pytest.mark.tensorflow
def test_the_articles_flag_compiles_nothing_and_auto_jit_does(cli, prefix):
    def enable(*flags, **keywords):
        done = cli("enable-xla", "--env", prefix.path, *flags, **keywords)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    said = enable("--repeats", 0)
    assert "Not creating XLA devices" in said
    assert "XLA compiled nothing" in said and "XLA devices: XLA_CPU" in said
    assert variables.persisted(prefix) == {"enable-xla": {"TF_XLA_FLAGS": DEVICES_FLAG}}

    said = enable("--auto-jit", "--repeats", 1)
    assert "module(s) of a test function" in said and "mlp on the cpu" in said
    assert variables.persisted(prefix)["enable-xla"]["TF_XLA_FLAGS"].endswith(AUTO_JIT)

    assert f"Removed {DEVICES_FLAG}" in enable("--undo")
    assert not (prefix.site_packages / variables.FILE).exists()


@pytest.mark.tensorflow
def test_a_flag_that_aborts_tensorflow_is_not_persisted(cli, prefix):
    done = cli("enable-xla", "--env", prefix.path, "--flags=--tf_xla_no_such_flag")
    assert (done.returncode, "Unknown flag" in done.stderr) == (1, True), done.stderr
    assert not variables.persisted(prefix)


@pytest.mark.tensorflow
def test_an_environment_with_the_metal_plugin_is_refused(cli, prefix):
    (prefix.site_packages / "tensorflow_metal-0.1.2.dist-info").mkdir()
    done = cli("enable-xla", "--env", prefix.path)
    assert (done.returncode, "Metal" in done.stderr) == (3, True), done.stderr
    assert not variables.persisted(prefix)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--machine m1", 3, "Metal"),
        ("--machine m1 --cpu-only", 0, DEVICES_FLAG),
        ("--flags=auto_jit", 2, "is not a flag"),
        ("--repeats 51", 2, "0 to 50"),
    ],
)
def test_plans(cli, flags, status, message):
    done = cli("enable-xla", "--plan", *flags.split())
    assert (done.returncode, message in done.stdout + done.stderr) == (status, True), done.stderr
