"""What took the place of names that the table of names cannot follow.

Some were removed before its first release, 1.13. Others moved to another package.
"""

from __future__ import annotations

#: From the release notes of TensorFlow 1.0 and Keras 2.0.
_REMOVED_EARLY = {
    "tensorflow.mul": "`tf.multiply`",
    "tensorflow.sub": "`tf.subtract`",
    "tensorflow.neg": "`tf.negative`",
    "tensorflow.inv": "`tf.math.reciprocal`",
    "tensorflow.pack": "`tf.stack`",
    "tensorflow.unpack": "`tf.unstack`",
    "tensorflow.select": "`tf.where`",
    "tensorflow.concat_v2": "`tf.concat`",
    "tensorflow.batch_matmul": "`tf.matmul`",
    "tensorflow.complex_abs": "`tf.abs`",
    "tensorflow.scalar_summary": "`tf.summary.scalar`",
    "tensorflow.histogram_summary": "`tf.summary.histogram`",
    "tensorflow.image_summary": "`tf.summary.image`",
    "tensorflow.audio_summary": "`tf.summary.audio`",
    "tensorflow.merge_summary": "`tf.summary.merge`",
    "tensorflow.merge_all_summaries": "`tf.summary.merge_all`",
    "tensorflow.train.SummaryWriter": "`tf.summary.FileWriter`",
    "tensorflow.image.per_image_whitening": "`tf.image.per_image_standardization`",
    "tensorflow.nn.seq2seq": "`tf.contrib.legacy_seq2seq`",
    "tensorflow.nn.rnn": "`tf.nn.static_rnn`",
    "tensorflow.nn.bidirectional_rnn": "`tf.nn.static_bidirectional_rnn`",
    "tensorflow.models": "the code in the repository tensorflow/models",
    "tensorflow.tensorboard": "the package tensorboard",
    "keras.initializations": "`keras.initializers`",
    "keras.layers.Merge": "`keras.layers.Concatenate` or `Add`",
    "keras.layers.core.Merge": "`keras.layers.Concatenate` or `Add`",
    "keras.layers.core.TimeDistributedDense": "`TimeDistributed(Dense(...))`",
    "keras.models.Graph": "`keras.Model`",
    "keras.utils.visualize_util": "`keras.utils.plot_model`",
}
_ELSEWHERE = {
    "tensorflow.contrib.slim": "tf_slim",
    "tensorflow.examples": "tensorflow.keras.datasets.mnist",
    "keras.wrappers": "scikeras.wrappers",
    "tensorflow.keras.wrappers": "scikeras.wrappers",
}


def successor(name: str) -> str:
    """Return, in words, what replaced a name of the time before the table; or nothing."""
    for old, new in _REMOVED_EARLY.items():
        if _is_under(name, old):
            return new
    return ""


def replacement(name: str) -> tuple[str, ...]:
    """Return the module that took over the name's work, if one did."""
    for old, new in _ELSEWHERE.items():
        if _is_under(name, old):
            return (new,)
    return ()


def _is_under(name: str, module: str) -> bool:
    return f"{name}.".startswith(f"{module}.")
