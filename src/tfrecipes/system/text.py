"""Reading text files in the encodings that people really use."""

from __future__ import annotations

from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from tfrecipes.model import BadInput
from tfrecipes.system.credentials import redact as redact

#: With more candidates, a file of a few lines is misread. Latin-1 takes any bytes.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "gb2312", "latin_1"]


def decode(data: bytes) -> CharsetMatch:
    """Return the likeliest reading, which is UTF-8 where that fits. `str()` gives its text."""
    # Hashes and version signs look like noise to the detector, so noise rules out no candidate.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    return min(matches, key=lambda match: match.encoding != "utf_8")


def read_text(path: Path, what: str, *, max_kb: int = 2048) -> str:
    """Read a user's file, whatever its encoding and line ends. `what` names it in errors."""
    try:
        with path.open("rb") as stream:
            data = stream.read(max_kb * 1024 + 1)
    except OSError as error:
        raise BadInput(
            f"Cannot read the {what} {path}: {error.strerror}.", "Check the path."
        ) from error
    if len(data) > max_kb * 1024:
        raise BadInput(f"The {what} {path} is over the limit of {max_kb} KB.", "Check the path.")
    try:
        text = data.decode()  # Nearly every file is UTF-8, and the detector is slow.
    except UnicodeDecodeError:
        text = str(decode(data))
    text = text.replace("\ufeff", "")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def log_tail(log: Path, start: int = 0) -> str:
    """Return what one of our logs holds after byte `start`, limited to the last 4 MiB."""
    with log.open("rb") as stream:
        stream.seek(max(start, log.stat().st_size - (1 << 22)))
        return stream.read().decode(errors="replace")
