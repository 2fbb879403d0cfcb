"""When steps may run in groups. Each function returns the reason why not, or an empty string.

Within a group no Python runs between the steps. So the rules ask whether any would have.
"""

from __future__ import annotations

from typing import Any, Iterator

import tensorflow as tf

#: Keras's own callbacks whose batch hooks do nothing to training, given these settings.
_PASSIVE_WITH: dict[str, dict[str, Any]] = {
    "ProgbarLogger": {},
    "ModelCheckpoint": {"save_freq": "epoch"},
    "BackupAndRestore": {"save_freq": "epoch"},
    "TensorBoard": {"update_freq": "epoch", "_start_batch": 0, "write_steps_per_second": False},
}
#: Keras's hooks that do nothing: the base class's, and Keras 2's for a lambda that was not given.
_EMPTY_HOOKS = ("Callback.on_", "LambdaCallback.__init__.")
_PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def against_model(model: Any) -> str:
    if model.run_eagerly or tf.config.functions_run_eagerly():
        return "the model runs eagerly"
    return against_devices(model.distribute_strategy)


def against_devices(strategy: Any) -> str:
    if not type(strategy).__name__.startswith("_Default"):
        return "the model has a distribution strategy"
    if any(device.device_type != "CPU" for device in tf.config.get_visible_devices()):
        return "it is tested only on CPUs"
    return ""


def against_callbacks(callbacks: Any, mode: str) -> str:
    """`mode` is Keras's word for the work: train, test or predict."""
    if not _is_from_keras(type(callbacks)):
        return "the script has its own kind of CallbackList"
    hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
    if mode == "train":
        hooks += ["on_batch_begin", "on_batch_end"]
    for callback in callbacks.callbacks:
        for hook in hooks:
            if not _is_passive(callback, getattr(callback, hook)):
                return f"the callback {type(callback).__name__} acts on each batch"
    return ""


def _is_passive(callback: Any, hook: Any) -> bool:
    if not _is_from_keras(hook):
        return False
    if hook.__qualname__.startswith(_EMPTY_HOOKS):
        return True
    # A subclass may change what Keras's hook does, without replacing the hook.
    settings = _PASSIVE_WITH.get(type(callback).__name__)
    if settings is None or not _is_from_keras(type(callback)):
        return False
    return all(getattr(callback, name, value) == value for name, value in settings.items())


def _is_from_keras(thing: Any) -> bool:
    module = getattr(thing, "__module__", None) or ""
    return module.startswith(("keras.", "tf_keras.", "tensorflow.python.keras."))


def against_graph(step: Any) -> str:
    if any(node.op in _PYTHON_OPERATIONS for node in _nodes(step)):
        return "each step calls Python"
    return ""


def has_seeded_state(step: Any) -> bool:
    """Return whether a random operation keeps its state inside the running graph, and is seeded.

    Each copy of such a graph draws the same numbers, so only one copy may ever run.
    """
    for node in _nodes(step):
        if "seed2" in node.attr and (node.attr["seed"].i or node.attr["seed2"].i):
            return True
    return False


def _nodes(step: Any) -> Iterator[Any]:
    """Yield the operations of a traced function, and of all that it calls."""
    graph = step.graph.as_graph_def()
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def
