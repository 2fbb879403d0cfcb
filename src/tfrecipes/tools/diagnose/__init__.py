"""Reads an error log, and names the cause and the fix from known faults and the tables."""

from __future__ import annotations

import io
from pathlib import Path
from typing import BinaryIO

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Machine, Problem
from tfrecipes.tools.diagnose.catalogue import load_catalogue
from tfrecipes.tools.diagnose.reading import pieces
from tfrecipes.tools.diagnose.verdict import conclude, scan_log

__all__ = ["diagnose_file", "diagnose_stream", "diagnose_text"]


def diagnose_stream(
    stream: BinaryIO, machine: Machine | None = None, env: Prefix | None = None
) -> list[Problem]:
    """Return a log's findings, likeliest first. `machine` and `env` are those that wrote it."""
    catalogue = load_catalogue()
    scan = scan_log(pieces(stream), catalogue.symptoms)
    return conclude(scan, catalogue, machine, env)


def diagnose_text(
    text: str, machine: Machine | None = None, env: Prefix | None = None
) -> list[Problem]:
    return diagnose_stream(io.BytesIO(text.encode(errors="replace")), machine, env)


def diagnose_file(
    path: Path, machine: Machine | None = None, env: Prefix | None = None
) -> list[Problem]:
    try:
        with path.open("rb") as stream:
            return diagnose_stream(stream, machine, env)
    except OSError as error:
        raise BadInput(
            f"Cannot read the log {path}: {error.strerror}.", "Check the path."
        ) from error
