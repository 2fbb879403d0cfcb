"""Measures what an environment offers, its peak matmul speed, and the steps in a timed epoch."""

from __future__ import annotations

import importlib
from typing import Any

from . import backend, timing


def main(request: dict[str, Any]) -> dict[str, Any]:
    devices = ["gpu", "cpu"] if backend.gpus() else ["cpu"]
    if backend.mlcompute():
        devices = ["any", "cpu", "gpu"]
    try:
        device = backend.select_device(request["device"])
    except backend.NoDevice as error:
        return {"no_device": str(error)}
    answer: dict[str, Any] = {
        **backend.versions(),
        "device": device,
        "devices": devices,
        "apple": bool(backend.has_metal() or backend.mlcompute()),
        "compile": sorted(backend.compile_parameters()),
        "onednn": _onednn_is_on(),
    }
    if request["ceiling"]:
        dtype = request["precision"].replace("mixed_", "") or "float32"
        answer["ceiling"] = _ceiling(device, dtype)
    if request["model"]:
        work = timing.Work(request)
        answer["flops"] = work.flops
        if request["train"]:
            answer["accuracy"] = work.held_out_accuracy(request["train"])
        else:
            answer["steps"] = work.steps_per_epoch()
    return answer


def _onednn_is_on() -> bool | None:
    try:
        port = importlib.import_module("tensorflow.python.util._pywrap_util_port")
        return bool(port.IsMklEnabled())
    except (AttributeError, ImportError):
        return None


def _ceiling(device: str, dtype: str) -> float:
    """Return the GFLOP/s of the fastest of several large matrix products."""
    side = 2048 if device == "cpu" else 4096
    multiply = timing.matmul(side, side, side, dtype)
    once = min(multiply(1), multiply(1))
    times = max(1, int(0.05 / once))  # Enough products to fill a twentieth of a second.
    durations: list[float] = []
    while len(durations) < 3 or sum(durations) < 1:
        durations.append(multiply(times))
    return 2.0 * side**3 * times / min(durations) / 1e9
