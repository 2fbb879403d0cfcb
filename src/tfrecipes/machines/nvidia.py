"""Asking NVIDIA's driver for its cards."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Optional

from tfrecipes.model import Gpu
from tfrecipes.tables.gpus import compute_capability

Ask = Callable[[Sequence[str]], Optional[str]]

_VERSION = r"[0-9]{1,9}(?:\.[0-9]{1,9})+"


def served_gpus(nvidia_smi: str, ask: Ask) -> list[Gpu]:
    fields = "--query-gpu=name,memory.total,driver_version"
    for query in (f"{fields},compute_cap", fields):  # Older drivers refuse `compute_cap`.
        if served := parse_nvidia_smi(
            ask([nvidia_smi, query, "--format=csv,noheader,nounits"]) or ""
        ):
            return served
    return []


def parse_nvidia_smi(text: str) -> list[Gpu]:
    """Parse rows of name, memory, driver and perhaps compute capability. Any may be `[N/A]`."""
    row = rf"(.+?), ([^,]*), ({_VERSION})(?:, ([^,]*))?"
    gpus = []
    for match in filter(None, (re.fullmatch(row, line.strip()) for line in text.splitlines())):
        name, memory, driver, capability = match.groups("")
        memory_mb = int(memory) if re.fullmatch("[0-9]{1,9}", memory) else 0
        if not re.fullmatch(_VERSION, capability):
            capability = compute_capability(name)
        gpus.append(Gpu("nvidia", name, memory_mb, driver, capability))
    return gpus
