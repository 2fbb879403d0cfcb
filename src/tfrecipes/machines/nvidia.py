"""Asking NVIDIA's driver for its cards."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Optional

from tfrecipes.model import Gpu
from tfrecipes.tables.gpus import compute_capability

#: Runs a command, and returns its output, or None if it fails.
Ask = Callable[[Sequence[str]], Optional[str]]

_VERSION = r"[0-9]{1,9}(?:\.[0-9]{1,9})+"
_ROW = re.compile(rf"(.+?), ([^,]*), ({_VERSION})(?:, ([^,]*))?")


def driver_gpus(nvidia_smi: str, ask: Ask) -> list[Gpu]:
    """Return the cards that the driver reports: none if it is missing or broken."""
    fields = "--query-gpu=name,memory.total,driver_version"
    for query in (f"{fields},compute_cap", fields):  # Older drivers refuse `compute_cap`.
        output = ask([nvidia_smi, query, "--format=csv,noheader,nounits"]) or ""
        if gpus := parse_nvidia_smi(output):
            return gpus
    return []


def parse_nvidia_smi(text: str) -> list[Gpu]:
    """Parse rows of name, memory, driver and perhaps compute capability. Any may be `[N/A]`."""
    gpus = []
    for line in text.splitlines():
        match = _ROW.fullmatch(line.strip())
        if match is None:
            continue
        name, memory, driver, capability = match.groups("")
        memory_mb = int(memory) if re.fullmatch("[0-9]{1,9}", memory) else 0
        if not re.fullmatch(_VERSION, capability):
            capability = compute_capability(name)
        gpus.append(Gpu("nvidia", name, memory_mb, driver, capability))
    return gpus
