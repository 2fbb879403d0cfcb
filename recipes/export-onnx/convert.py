"""Write MODEL.onnx beside a Keras model, if onnxruntime gives the same predictions."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf
import tf2onnx

saved = sys.argv[1]
if saved:
    output = Path(saved).with_suffix(".onnx")
    if output.exists():
        sys.exit(f"{output} exists already. Move it away first.")
    model = tf.keras.models.load_model(saved, compile=False)
else:
    model = tf.keras.Sequential([tf.keras.Input((8,)), tf.keras.layers.Dense(3, "softmax")])

signature = [tf.TensorSpec(x.shape, x.dtype, f"input_{n}") for n, x in enumerate(model.inputs)]
predict = tf.function(
    lambda *inputs: model(inputs if len(inputs) > 1 else inputs[0], training=False)
)
converted = tf2onnx.convert.from_function(predict, signature)[0].SerializeToString()

inputs = {}
for spec in signature:
    shape = [size or 4 for size in spec.shape]  # The batch, and any other size that is left open.
    inputs[spec.name] = np.random.uniform(0, 2, shape).astype(spec.dtype.as_numpy_dtype)
session = onnxruntime.InferenceSession(converted, providers=["CPUExecutionProvider"])
for ours, theirs in zip(tf.nest.flatten(predict(*inputs.values())), session.run(None, inputs)):
    np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-4)

print("onnxruntime gives the same predictions on random inputs.")
if saved:
    output.write_bytes(converted)
    print(f"The model is in {output}")
