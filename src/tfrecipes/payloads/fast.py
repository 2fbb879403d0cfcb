"""`exec --fast` starts this with Python. It waits for Keras, and then hooks into it."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import os
import sys
from types import ModuleType
from typing import Any

from .fast_report import report
from .imports import after_import

#: Each module that defines `fit`, with the first and last minor version on which the differential
#: test has passed (`nox -s same-training`). The hooks use Keras's private names, so no other
#: version gets them. Keras 2 has its TensorFlow's version.
KERAS_3 = "keras.src.backend.tensorflow.trainer"
TESTED = {
    "tensorflow.python.keras.engine.training": ((2, 4), (2, 5)),
    "keras.engine.training": ((2, 6), (2, 12)),
    "keras.src.engine.training": ((2, 13), (2, 15)),
    "tf_keras.src.engine.training": ((2, 19), (2, 19)),
    KERAS_3: ((3, 7), (3, 15)),
}


def start(folder: str, python_path: str | None) -> None:
    """Run as `sitecustomize` from `folder`, then leave the path as the user had it."""
    sys.path.remove(folder)
    del os.environ["PYTHONPATH"]
    if python_path is not None:
        os.environ["PYTHONPATH"] = python_path
    ours = sys.modules.pop("sitecustomize")
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)

    for name in TESTED:
        after_import(name, _hook_keras)
        after_import(f"{name}_v1", _hook_graph_mode)
    atexit.register(report.close)


def _hook_keras(module: ModuleType) -> None:
    if module.__name__ == KERAS_3:
        version = importlib.import_module("keras.src.version").__version__
    else:
        version = _tensorflow_version()
    first, last = TESTED[module.__name__]
    minor = tuple(int(part) for part in version.split(".")[:2])
    if not first <= minor <= last:
        _explain_each_fit(module, f"it is not tested with this Keras ({version})")
        return

    from . import fast_keras

    if module.__name__ == KERAS_3:
        fast_keras.hook_keras_3(module)
    elif hasattr(module, "data_adapter"):
        fast_keras.hook_keras_2(module)
    else:  # A separate Keras from before 2.4, beside a later TensorFlow.
        _explain_each_fit(module, "it is not tested with this Keras")


def _hook_graph_mode(module: ModuleType) -> None:
    _explain_each_fit(module, "eager execution is off")


def _tensorflow_version() -> str:
    """Return it from the one place that has it while TensorFlow is still being imported."""
    return str(importlib.import_module("tensorflow.python.framework.versions").__version__)


def _explain_each_fit(module: ModuleType, reason: str) -> None:
    """Have the module's `fit` say why it is not faster. Its class has had several names."""
    for name in ("Model", "TensorFlowTrainer", "Trainer"):
        model_class = vars(module).get(name)
        if hasattr(model_class, "fit"):
            _explain_fit(model_class, reason)
            return


def _explain_fit(model_class: Any, reason: str) -> None:
    keras_fit = model_class.fit

    @functools.wraps(keras_fit)
    def fit(*args: Any, **keywords: Any) -> Any:
        report.fell_back(reason)
        return keras_fit(*args, **keywords)

    model_class.fit = fit
