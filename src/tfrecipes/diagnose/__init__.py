"""Reads an error log, and names the cause and the fix from a catalogue of known faults."""

from __future__ import annotations

import io
from pathlib import Path
from typing import BinaryIO

from tfrecipes.diagnose.catalogue import load_catalogue
from tfrecipes.diagnose.reading import pieces
from tfrecipes.diagnose.scanning import scan
from tfrecipes.diagnose.verdict import conclude
from tfrecipes.model import BadInput, Machine
from tfrecipes.model.findings import Finding

__all__ = ["Finding", "diagnose_file", "diagnose_stream", "diagnose_text"]


def diagnose_stream(stream: BinaryIO, machine: Machine | None = None) -> list[Finding]:
    """Return a log's findings, likeliest first. `machine` is the one that wrote it, if known."""
    catalogue = load_catalogue()
    return conclude(scan(pieces(stream), catalogue.symptoms), catalogue, machine)


def diagnose_text(text: str, machine: Machine | None = None) -> list[Finding]:
    return diagnose_stream(io.BytesIO(text.encode(errors="replace")), machine)


def diagnose_file(path: Path, machine: Machine | None = None) -> list[Finding]:
    try:
        with path.open("rb") as stream:
            return diagnose_stream(stream, machine)
    except OSError as error:
        raise BadInput(
            f"Cannot read the log {path}: {error.strerror}.", "Check the path."
        ) from error
