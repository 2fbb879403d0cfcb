"""The smoke test on real TensorFlows: it passes on a sound one, and every check can fail."""

import json
import struct

import pytest

from support.smoke import after_import, npy, stripes, write_idx, write_npz
from tfrecipes.engine.actions import commands as _handler  # noqa: F401
from tfrecipes.engine.actions import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.machines.lookup import machine_for
from tfrecipes.model import PYTHON, BadInput, Smoke, StepFailed, Unsupported
from tfrecipes.smoke import emulation, proof
from tfrecipes.system.home import PACKAGE
from tfrecipes.system.work_context import WorkContext

pytestmark = pytest.mark.tensorflow
OLD = ("2.4.1", "3.7")


def failed(result):
    return {item["name"] for item in result["checks"] if not item["ok"]}


def test_all_models_learn_idx_data_whatever_the_users_settings(
    cli, tensorflow_copy, tmp_path, monkeypatch
):
    env = tensorflow_copy("2.20.0", "3.9")
    cached = Prefix(env).site_packages / "tensorflow/__pycache__/__init__.cpython-39.pyc"
    cached.unlink(missing_ok=True)
    pixels, labels = stripes(400)
    write_idx(tmp_path / "train-images-idx3-ubyte.gz", (400, 8, 8), pixels, packed=True)
    write_idx(tmp_path / "train-labels-idx1-ubyte", (400,), labels)
    (tmp_path / "numpy.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "keras.json").write_text(json.dumps({"backend": "jax", "floatx": "float16"}))
    (tmp_path / "temporary").mkdir()
    monkeypatch.chdir(tmp_path)
    before = sorted([*tmp_path.rglob("*"), *(PACKAGE / "payloads").rglob("*")])
    variables = {
        "PYTHONPATH": str(tmp_path),
        "KERAS_HOME": str(tmp_path),
        "KERAS_BACKEND": "torch",
        "PYTHONDONTWRITEBYTECODE": "1",
        "TMPDIR": str(tmp_path / "temporary"),
    }

    done = cli("smoke", "--env", env, "--model", "all", "--data", ".", "--json", env=variables)

    assert done.returncode == 0, done.stderr
    assert [run["model"] for run in done.json["models"]] == list(Smoke.MODELS)
    assert all(run["accuracy"] > 0.9 for run in done.json["models"])
    assert sorted([*tmp_path.rglob("*"), *(PACKAGE / "payloads").rglob("*")]) == before
    assert cached.exists()


@pytest.mark.everyday
def test_each_check_can_fail(cli, tensorflow_copy):
    env = tensorflow_copy(*OLD)
    after_import(
        env,
        """
        from tensorflow.python.keras import activations

        def off_by_a_little(function):
            return lambda *args, **keywords: function(*args, **keywords) * 1.05

        def load_other_weights(*args, real=tf.keras.models.load_model, **keywords):
            model = real(*args, **keywords)
            model.set_weights([weight * 2 for weight in model.get_weights()])
            return model

        tf.matmul = off_by_a_little(tf.matmul)
        tf.nn.conv2d = off_by_a_little(tf.nn.conv2d)
        tf.nn.relu = activations.relu = tf.identity
        tf.keras.optimizers.Adam = lambda rate: tf.keras.optimizers.SGD(0.0)
        tf.keras.models.load_model = load_other_weights
        tf.keras.layers.LSTM.call = off_by_a_little(tf.keras.layers.LSTM.call)
        tf.keras.layers.Dropout.call = lambda self, x, training=None: x
        tf.keras.layers.BatchNormalization.call = lambda self, x, training=None: x

        def careless_fit(model, *args, real=tf.keras.Model.fit, **keywords):
            keywords.update(shuffle=False, sample_weight=None, class_weight=None)
            for layer in model.layers:
                layer.trainable = True
            model.compile(model.optimizer, model.loss)
            return real(model, *args, **keywords)

        tf.keras.Model.fit = careless_fit

        # A GPU that is listed, and whose work quietly lands on the CPU.
        tf.config.set_soft_device_placement(True)
        tf.config.experimental.list_physical_devices = lambda kind: ["GPU"]
        tf.config.experimental.set_memory_growth = lambda *args: None
        """,
    )

    done = cli("smoke", "--env", env, "--device", "gpu", "--json")

    assert done.returncode == 1
    names = {"matmul", "convolution", "relu", "loss", "accuracy", "predictions", "reload", "lstm"}
    names |= {"shuffle", "sample-weights", "class-weights", "frozen", "normalisation", "dropout"}
    assert (
        failed(done.json)
        == {*names, "dense", "random", "device"}
        == {c["name"] for c in done.json["checks"]}
    )
    assert "asked for gpu, ran on CPU:0" in done.stderr
    assert "from the CPU" in done.stderr
    assert "failed: dropout masks are the same" in done.stderr


def test_a_relu_that_only_a_compiled_graph_drops_is_caught(tensorflow_copy):
    env = Prefix(tensorflow_copy(*OLD))
    after_import(
        env.path,
        """
        def no_lstm(*args):
            raise NotImplementedError("Cannot convert a symbolic Tensor")

        tf.nn.relu = lambda x, real=tf.nn.relu: real(x) if tf.executing_eagerly() else x
        tf.keras.layers.LSTM.build = no_lstm
        """,
    )
    result = proof.examine(env.python, Smoke())
    assert failed(result) == {"dense", "lstm"}
    assert "Cannot convert a symbolic Tensor" in proof.problems(result)[-1].cause


def test_a_gpu_that_is_asked_for_must_be_there(tensorflow_env):
    with pytest.raises(StepFailed, match="sees no GPU"):
        proof.smoke(Prefix(tensorflow_env(*OLD)).python, Smoke(device="gpu"))


def test_metal_gets_legacy_optimizers_and_no_xla(tensorflow_copy):
    env = Prefix(tensorflow_copy("2.13.1", "3.8"))
    (env.site_packages / "tensorflow_metal-1.0.1.dist-info").mkdir()
    after_import(
        env.path,
        """
        def compile(self, optimizer, jit_compile=None, real=tf.keras.Model.compile, **keywords):
            assert isinstance(optimizer, tf.keras.optimizers.legacy.Optimizer)
            assert jit_compile is False
            real(self, optimizer, **keywords)

        tf.keras.Model.compile = compile
        """,
    )
    result = proof.smoke(env.python, Smoke(device="any"))
    assert (result["accelerator"], result["device"]) == ("metal", "cpu")
    assert "sees no GPU" in result["notes"][0]


def test_ml_compute_trains_in_graph_mode_and_its_fallback_is_caught(tensorflow_copy):
    env = Prefix(tensorflow_copy(*OLD))
    fork = env.site_packages / "tensorflow/python/compiler/mlcompute"
    fork.mkdir()
    (fork / "mlcompute.py").write_text(
        "import tensorflow as tf\n"
        "def is_apple_mlc_enabled(): return True\n"
        "def set_mlc_device(device_name):\n"
        "    assert device_name == 'gpu' and not tf.executing_eagerly()\n"
        "    print('Eager mode uses the CPU. Switching to the CPU.')\n"
    )
    result = proof.examine(env.python, Smoke(device="gpu"))
    assert (result["accelerator"], failed(result)) == ("mlcompute", {"device"})
    assert result["models"][0]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("raise TypeError('Descriptors cannot be created')", "TypeError: Descriptors cannot"),
        ("import os; os.kill(os.getpid(), 4)", "Illegal instruction"),
        ("import os; os._exit(0)", "exited with status 0"),
    ],
)
def test_an_import_that_fails_or_crashes_is_reported(tensorflow_copy, tmp_path, code, message):
    env = Prefix(tensorflow_copy(*OLD))
    (env.site_packages / "tensorflow/__init__.py").unlink()
    (env.site_packages / "tensorflow/__init__.py").write_text(code)
    with pytest.raises(StepFailed, match=message):
        proof.smoke(env.python, Smoke(), ctx=WorkContext(log=tmp_path / "log"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1.0] * 120, "not classes"), ([0.5, 1.5] * 60, "not classes"), ([1e999] * 120, "infinity")],
)
def test_labels_that_are_not_classes_are_bad_input(tensorflow_env, tmp_path, labels, message):
    x, y = npy((120, 8, 8), stripes(120)[0]), npy((120,), struct.pack("<120d", *labels), "<f8")
    data = write_npz(tmp_path / "data.npz", x=x, y=y)
    with pytest.raises(BadInput, match=message):
        proof.smoke(Prefix(tensorflow_env(*OLD)).python, Smoke(data=str(data)))


@pytest.mark.needs("linux", "qemu-x86_64")
def test_a_stock_wheel_fails_on_an_emulated_cpu_without_avx(cli, tensorflow_env):
    try:
        emulation.check_openblas("westmere")
        status, message = 1, "emulated westmere: Python was killed"
    except Unsupported:  # This machine's own setting would crash NumPy first.
        status, message = 3, "OPENBLAS_CORETYPE"
    done = cli("smoke", "--env", tensorflow_env(*OLD), "--emulate", "westmere")
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def test_an_optional_emulation_without_qemu_is_recorded_as_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    run = Execution(
        machine_for("linux-cpu"), WorkContext(log=tmp_path / "log"), known={PYTHON: "python"}
    )
    perform(Smoke(emulate="westmere", optional=True), run)
    assert "smoke" not in run.receipt.as_json()
    assert "qemu" in run.receipt.as_json()["smoke_skipped"][0]["reason"]
