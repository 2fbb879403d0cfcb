"""`bench` on real TensorFlows: our models, the user's model and the user's script."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.diagnose import empty_environment
from support.program import PROGRAM
from support.speed import NEW, OLD, write
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tools.bench.runner import Runner
from tfrecipes.tools.bench.settings import DEFAULTS, Settings, choose_workload
from tfrecipes.tools.bench.tune.search import loss_mismatch

MODEL = """
import numpy as np
import tensorflow as tf

def make():
    x = np.random.RandomState(0).rand(256, 8).astype("float32")
    layers = tf.keras.layers
    last = layers.Dense(1, dtype="float32")
    model = tf.keras.Sequential([tf.keras.Input((8,)), layers.Dense(16, activation="relu"), last])
    model.compile("sgd", "mse")
    fused = getattr(model, "steps_per_execution", None)
    print("SEEN", model.layers[0].compute_dtype, fused)
    return model, x, x.sum(axis=1, keepdims=True), 16

def forgetful():
    return make()[0]
"""


@pytest.mark.tensorflow
@pytest.mark.everyday
def test_a_built_in_model_gives_a_table_json_and_a_page(cli, tensorflow_env, tmp_path):
    page = tmp_path / "index.html"
    page.write_text("the user's")
    flags = ("--model", "MLP", "--repeats", 1, "--report", page, "--json")
    done = cli("bench", "--env", tensorflow_env(*OLD), *flags)
    assert done.returncode == 0, done.stderr
    (result,) = done.json["results"]
    assert (result["tensorflow"], result["device"]) == ("2.4.1", "cpu")
    assert result["interval"] == [result["ms_per_step"]] * 2
    flops = 128 * (2 * 784 * 128 * 2 + 2 * 128 * 10 * 3)
    assert result["gflops"] * result["ms_per_step"] * 1e6 == pytest.approx(flops)
    assert result["ceiling_gflops"] > 0
    assert "ms/step" in page.read_text("utf-8")
    assert (tmp_path / "index.html.bak").read_text() == "the user's"
    assert "index.html.bak" in done.stderr
    assert json.loads(Path(done.json["receipt"]).read_text())["results"] == [result]


@pytest.mark.tensorflow
def test_a_script_runs_as_python_would_run_it_in_alternating_order(cli, tensorflow_copy, tmp_path):
    envs = [tensorflow_copy(*OLD) for _ in "ab"]
    write(tmp_path / "neighbour.py", "import sys; line = ascii([sys.prefix, *sys.argv[1:]])")
    script = write(
        tmp_path / "it's 训练.py",
        """
        import neighbour
        if __name__ == "__main__":
            print(neighbour.line, file=open("runs", "a"))
        """,
    )
    flags = ("--script", script.name, "--args=--name 'a $b'", "--repeats", 2, "--yes")
    done = cli("bench", "--env", envs[0], "--env", envs[1], *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    order = [ascii([str(envs[index]), "--name", "a $b"]) for index in (0, 1, 0, 1, 1, 0)]
    assert (tmp_path / "runs").read_text().splitlines() == order
    assert "ms/run" in done.stdout and "too few runs to tell" in done.stdout


@pytest.mark.tensorflow
def test_settings_reach_the_users_keras_3_model(tensorflow_env, tmp_path):
    """bfloat16 is slow without its instructions, but it runs on any CPU."""
    file, log = write(tmp_path / "mine.py", MODEL), tmp_path / "log"
    prefix = Prefix(tensorflow_env(*NEW))
    tuned = Settings(compile=(("steps_per_execution", 8),), precision="mixed_bfloat16")
    model = Runner(prefix, choose_workload(f"{file}:make"), WorkContext(log=log), pristine=True)
    plain, mixed = (model.sample(settings, 16, cutoff_ms=1e-9) for settings in (DEFAULTS, tuned))
    assert plain.losses[1] < plain.losses[0]
    assert mixed.losses != plain.losses and not loss_mismatch(mixed, [plain])
    seen = [line for line in log.read_text().splitlines() if line.startswith("SEEN")]
    assert seen == ["SEEN float32 1", "SEEN bfloat16 8"]


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("function", "message"),
    [("absent", "It defines: make, forgetful"), ("forgetful", "returned (Sequential)")],
)
def test_a_function_that_breaks_the_contract_is_bad_input(
    tensorflow_env, tmp_path, function, message
):
    workload = choose_workload(f"{write(tmp_path / 'mine.py', MODEL)}:{function}")
    with pytest.raises(BadInput) as caught:
        Runner(Prefix(tensorflow_env(*OLD)), workload, WorkContext(log=tmp_path / "log")).survey(
            ceiling=False
        )
    assert message in " ".join(f"{p.cause} {p.fix}" for p in caught.value.problems)


@pytest.mark.tensorflow
def test_a_missing_gpu_is_not_timed_on_the_cpu(cli, tensorflow_env):
    flags = ("--env", tensorflow_env(*OLD), "--device", "gpu")
    done = cli("bench", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, "sees no GPU" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bench --model resnet", "mlp, mlp-dropout, cnn, matmul"),
        ("bench --model absent.py:make", "There is no file"),
        ("bench --model mlp --script a.py", "cannot be used together"),
        ("bench --args=x", "Give --script too"),
        ("bench --script a.py --args='", "cannot be split"),
        ("bench --repeats 0", "1 to 50"),
        ("bench --report a.py", "ends in .html"),
        ("bench --report a.py/report.html", "cannot be written"),
        ("bench --env absent", "no environment 'absent'"),
        ("tune --budget 0", "--budget cannot be 0"),
        ("tune --budget nan", "--budget"),
        ("tune --script a.py", "exec --fast -- "),
        ("tune a.py", "exec --fast -- "),
        ("tune --apply --undo", "cannot be used together"),
    ],
)
def test_bad_input_is_named_before_anything_runs(cli, tmp_path, words, message):
    (tmp_path / "a.py").write_text("")
    done = cli(*words.split(), cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("answer", [None, b"n\n", b"\n"])
def test_a_script_is_not_run_without_a_yes(cli, tmp_path, answer):
    env = empty_environment(tmp_path / "env")
    script = write(tmp_path / "a.py", "open('best.h5', 'w')")
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer or b"")
    done = subprocess.run(
        [*PROGRAM, "bench", "--env", env.path, "--script", script],
        stdin=terminal if answer else subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, "for real, 7 times" in done.stderr) == (2, True), done.stderr
    assert ("[y/N]" in done.stderr) == bool(answer)
    assert not (tmp_path / "best.h5").exists()
