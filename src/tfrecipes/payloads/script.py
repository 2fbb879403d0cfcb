"""Runs the user's script for `bench`, as `python script.py` would, on one device."""

from __future__ import annotations

import os
import runpy
import sys
from types import ModuleType
from typing import Any

from .imports import after_import


def main(request: dict[str, Any]) -> dict[str, Any]:
    def select_device(tensorflow: ModuleType) -> None:
        from . import backend

        backend.select_device(request["device"])

    if request["device"]:
        after_import("tensorflow", select_device)
    sys.argv = [request["file"], *request["arguments"]]
    sys.path.insert(0, os.path.dirname(os.path.realpath(request["file"])))
    try:
        runpy.run_path(request["file"], run_name="__main__")
    except SystemExit as ending:
        if ending.code not in (None, 0):
            raise
    return {}
