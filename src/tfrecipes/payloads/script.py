"""Runs the user's script as `python script.py` would, with the Keras settings under test."""

from __future__ import annotations

import builtins
import functools
import os
import runpy
import sys
from typing import Any, Callable


def main(request: dict[str, Any]) -> dict[str, Any]:
    compiled: list[Any] = []
    losses: list[float] = []

    def prepare() -> None:
        nonlocal compiled
        import tensorflow as tf

        from . import backend

        if request["device"]:
            backend.select_device(request["device"])
        if not request["tuning"]:
            return
        backend.seed()
        backend.set_precision(request["precision"])
        compiled = backend.force_compile_arguments(request["compile"])
        real = tf.keras.Model.fit

        @functools.wraps(real)
        def fit(*args: Any, **keywords: Any) -> Any:
            history = real(*args, **keywords)
            losses.extend(float(loss) for loss in history.history.get("loss", ()))
            return history

        tf.keras.Model.fit = fit

    _once_tensorflow_is_imported(prepare)
    sys.argv = [request["file"], *request["arguments"]]
    sys.path.insert(0, os.path.dirname(os.path.realpath(request["file"])))
    try:
        runpy.run_path(request["file"], run_name="__main__")
    except SystemExit as ending:
        if ending.code not in (None, 0):
            raise
    return {"losses": losses, "keras": bool(compiled)}


def _once_tensorflow_is_imported(callback: Callable[[], None]) -> None:
    """Call `callback` after the script imports TensorFlow.

    The script must be the first to import it, because the script may set variables beforehand.
    """
    real = builtins.__import__
    inside = False

    def hooked(name: str, *args: Any, **keywords: Any) -> Any:
        nonlocal inside
        if inside or name.partition(".")[0] not in ("tensorflow", "keras"):
            return real(name, *args, **keywords)
        inside = True
        try:
            module = real(name, *args, **keywords)
        finally:
            inside = False
        if _tensorflow_is_whole() and builtins.__import__ is hooked:
            builtins.__import__ = real
            callback()
        return module

    builtins.__import__ = hooked


def _tensorflow_is_whole() -> bool:
    """Return whether TensorFlow has finished importing.

    `importlib.import_module` bypasses the import hook, which then sees TensorFlow's own imports.
    """
    module = sys.modules.get("tensorflow")
    return bool(module) and not getattr(getattr(module, "__spec__", None), "_initializing", False)
