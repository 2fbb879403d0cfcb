"""The smoke test's entry point. It reads the data first, so bad data is refused at once."""

from __future__ import annotations

import time
from typing import Any

from . import examples
from .protocol import status


def main(request: dict[str, Any]) -> dict[str, Any]:
    data = examples.load(request["data"])
    status("importing TensorFlow")
    started = time.perf_counter()
    from .checks import Trial

    import_seconds = round(time.perf_counter() - started, 2)
    result = Trial(data, request["floor"]).run(request["device"], request["models"])
    return {**result, "import_seconds": import_seconds}
