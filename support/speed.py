"""Small values and workloads for the tests of `bench` and `tune`."""

import textwrap

from tfrecipes.tools.bench.runner import Survey

OLD, NEW = ("2.4.1", "3.7"), ("2.20.0", "3.9")
#: A script that trains 40 steps.
SMALL = """
import numpy as np, tensorflow as tf
model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((40, 2)), np.ones(40), batch_size=1, verbose=0)
"""


def survey(**changes):
    """TensorFlow 2.20 on a CPU, with a model whose steps are short."""
    facts = {
        "tensorflow": "2.20.0",
        "keras": "3.10.0",
        "python": "3.9.18",
        "device": "cpu",
        "compile_parameters": ("jit_compile", "steps_per_execution"),
        "onednn": False,
        "steps": 256,
    }
    return Survey(**{**facts, **changes})


def write(path, code):
    path.write_text(textwrap.dedent(code), encoding="utf-8")
    return path
