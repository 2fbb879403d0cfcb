"""Measures what an environment offers, its peak matmul speed, and the steps in a timed lap."""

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
        answer["ceiling"] = _ceiling(
            device, request["precision"].replace("mixed_", "") or "float32"
        )
    if request["model"]:
        work = timing.Work(request)
        answer["flops"] = work.flops
        if request["train"]:
            answer["accuracy"] = work.held_out_accuracy(request["train"])
        else:
            answer["steps"] = work.steps_for_a_lap()
    return answer


def _onednn_is_on() -> bool | None:
    try:
        return bool(
            importlib.import_module("tensorflow.python.util._pywrap_util_port").IsMklEnabled()
        )
    except (AttributeError, ImportError):
        return None


def _ceiling(device: str, dtype: str) -> float:
    """Return the GFLOP/s of the fastest of several large matrix products."""
    side = 2048 if device == "cpu" else 4096
    multiply = timing.matmul(side, side, side, dtype)
    times = max(1, int(0.05 / min(multiply(1), multiply(1))))
    laps: list[float] = []
    while len(laps) < 3 or sum(laps) < 1:
        laps.append(multiply(times))
    return 2.0 * side**3 * times / min(laps) / 1e9
