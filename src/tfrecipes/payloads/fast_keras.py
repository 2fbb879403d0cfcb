"""The places where `exec --fast` hooks into Keras 2 and Keras 3. All private names are here."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import platform
import sys
from types import FrameType, ModuleType
from typing import Any, Iterator

import tensorflow as tf

from . import fast_rules
from .fast_epochs import Epoch
from .fast_steps import StepFunction

#: Keras's methods that loop over steps, and its word for the work of each.
_MODES = {"fit": "train", "evaluate": "test", "predict": "predict"}
#: Arrays are gathered this many bytes at a time.
_GATHER_BYTES = 1 << 20
#: glibc's names for two settings of its allocator.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def hook_keras_2(training: ModuleType) -> None:
    _wrap_step_functions(training.Model)
    handler_class = training.data_adapter.DataHandler
    keras_steps = handler_class.steps

    def steps(handler: Any) -> Iterator[Any]:
        own_steps: Iterator[Any] = keras_steps(handler)
        epoch = _epoch_of(sys._getframe(1), training, handler)
        if epoch is None:
            return own_steps

        def steps_left() -> float:
            total = handler._inferred_steps or math.inf
            if epoch.mode == "predict":
                total = min(total, _whole_batches(handler._adapter))
            return float(total - handler._current_step)

        is_grouped = int(handler._steps_per_execution.numpy()) != 1
        return epoch.steps(own_steps, steps_left, is_grouped)

    handler_class.steps = steps


def hook_keras_3(trainer: ModuleType) -> None:
    _wrap_step_functions(trainer.TensorFlowTrainer)
    _gather_arrays_in_bulk(sys.modules["keras.src.trainers.data_adapters.array_data_adapter"])
    handler_class = trainer.TFEpochIterator
    keras_steps = handler_class.__iter__

    def steps(handler: Any) -> Iterator[Any]:
        own_steps: Iterator[Any] = keras_steps(handler)
        epoch = _epoch_of(sys._getframe(1), trainer, handler)
        if epoch is None:
            return own_steps

        def steps_left() -> float:
            # With steps_per_epoch, Keras also ends an epoch where it knows that the data ends.
            in_data = handler._num_batches or math.inf
            if epoch.mode == "predict":
                in_data = _whole_batches(handler.data_adapter)
            in_epoch = handler.steps_per_epoch or math.inf
            return float(min(in_epoch - epoch.counted, in_data - handler._steps_seen + 1))

        return epoch.steps(own_steps, steps_left, handler.steps_per_execution != 1)

    handler_class.__iter__ = steps


def _epoch_of(caller: FrameType, keras_module: ModuleType, handler: Any) -> Epoch | None:
    """Return the epoch that Keras's own `fit`, `evaluate` or `predict` is about to run.

    Other code loops over steps too, such as `adapt` or a script's copy of `fit`. It gets None.
    """
    mode = _MODES.get(caller.f_code.co_name)
    if mode is None or caller.f_globals is not vars(keras_module):
        return None
    _keep_freed_memory()
    return Epoch(caller.f_locals["self"], mode, caller.f_locals["callbacks"], handler)


def _whole_batches(adapter: Any) -> int:
    """Return how many batches of one size there are sure to be. Only arrays tell."""
    if not hasattr(adapter, "_partial_batch_size"):
        return 0
    return int(adapter._size - 1 if adapter._partial_batch_size else adapter._size)


def _wrap_step_functions(model_class: Any) -> None:
    for mode in _MODES.values():
        name = f"make_{mode}_function"
        setattr(model_class, name, _wrapping(getattr(model_class, name), f"{mode}_function"))


def _wrapping(keras_make: Any, attribute: str) -> Any:
    @functools.wraps(keras_make)
    def make(model: Any, *args: Any, **keywords: Any) -> Any:
        result = keras_make(model, *args, **keywords)
        if not isinstance(getattr(model, attribute), StepFunction):
            setattr(model, attribute, StepFunction(getattr(model, attribute)))
        return None if result is None else getattr(model, attribute)

    return make


def _gather_arrays_in_bulk(module: ModuleType) -> None:
    """Have Keras 3 gather many batches of its order at once, and cut them apart afterwards."""
    keras_dataset = module.ArrayDataAdapter.get_tf_dataset

    def get_tf_dataset(adapter: Any) -> Any:
        # Keras's `TFEpochIterator` is the caller. A strategy would cut the batches up itself.
        strategy = sys._getframe(1).f_locals.get("distribute_strategy")
        if fast_rules.against_devices(strategy):
            return keras_dataset(adapter)
        batch_size, partial = adapter._batch_size, adapter._partial_batch_size
        arrays = module.tree.flatten(adapter._inputs)
        if adapter._shuffle == "batch" or not all(hasattr(array, "nbytes") for array in arrays):
            return keras_dataset(adapter)
        batch_bytes = sum(array.nbytes for array in arrays) / max(adapter._size, 1)
        at_once = min(int(_GATHER_BYTES / max(batch_bytes, 1)), adapter._size - 1)
        if at_once < 2:
            return keras_dataset(adapter)

        adapter._batch_size = batch_size * at_once
        adapter._partial_batch_size = adapter._num_samples % adapter._batch_size
        try:
            bulk = keras_dataset(adapter)
        finally:
            adapter._batch_size, adapter._partial_batch_size = batch_size, partial
        # Keras drops its iterator after each epoch, which can wait seconds for the autotuner.
        options = tf.data.Options()
        options.autotune.enabled = False
        # With no short batch, `drop_remainder` drops nothing and gives the shapes that Keras would.
        return bulk.rebatch(batch_size, drop_remainder=not partial).with_options(options)

    module.ArrayDataAdapter.get_tf_dataset = get_tf_dataset


@functools.lru_cache(maxsize=None)
def _keep_freed_memory() -> None:
    """Have glibc reuse a step's large tensors, where it would map and fault them in again.

    The values are the highest to which glibc would raise them by itself, which bounds the memory.
    """
    is_users_choice = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] != "glibc" or is_users_choice:
        return
    library = ctypes.CDLL(None)
    library.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    library.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
