"""Reading text files in the encodings that people really use."""

from __future__ import annotations

from importlib.util import decode_source
from pathlib import Path

from charset_normalizer import from_bytes

from tfrecipes.model import BadInput

#: With more candidates, a file of a few lines is misread. Latin-1 takes any bytes.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "gbk", "cp1252", "latin_1"]


def decode(data: bytes) -> str:
    """Return the text that a user's bytes stand for. Nothing else guesses an encoding."""
    matches = from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        # Hashes, tables and version signs look like noise to the detector, which then doubts valid
        # UTF-8. So it judges only the first bytes, and noise rules out no candidate.
        steps=1,
        chunk_size=64,
        threshold=100,
        preemptive_behaviour=False,
    )
    return str(matches.best())


def read_text(path: Path, what: str, *, max_kb: int = 2048) -> str:
    """Read a user's file, whatever its encoding and line ends. `what` names it in errors."""
    if path.suffix == ".py":
        return _read_python(path, what, max_kb)
    text = decode(_read_bytes(path, what, max_kb)).replace("\ufeff", "")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_python(path: Path, what: str, max_kb: int) -> str:
    """Read source code as Python does: as UTF-8, unless its first lines name another encoding."""
    try:
        return decode_source(_read_bytes(path, what, max_kb))
    except (SyntaxError, UnicodeDecodeError, LookupError) as error:
        raise BadInput(
            f"Python cannot read {path}: {error}.",
            "Save it as UTF-8, or name its encoding in its first line, as in `# coding: gbk`.",
        ) from error


def _read_bytes(path: Path, what: str, max_kb: int) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(max_kb * 1024 + 1)
    except OSError as error:
        raise BadInput(
            f"Cannot read the {what} {path}: {error.strerror}.", "Check the path."
        ) from error
    if len(data) > max_kb * 1024:
        raise BadInput(f"The {what} {path} is over the limit of {max_kb} KB.", "Check the path.")
    return data


def log_tail(log: Path, start: int = 0) -> str:
    """Return what one of our logs holds after byte `start`, limited to the last 4 MiB."""
    with log.open("rb") as stream:
        stream.seek(max(start, log.stat().st_size - (1 << 22)))
        return stream.read().decode(errors="replace")
