"""Turns a log, however it was saved, into readable text, a piece at a time.

Any encoding is decoded. Colour codes, HTML entities and the margins that CI systems add are
removed. Indentation, letter case, quotes and paths stay as they were printed.
"""

from __future__ import annotations

import html
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

from tfrecipes.model import BadInput
from tfrecipes.system.text import decode

BLOCK = 1 << 20
#: How many characters on each side of a piece are read with it.
AROUND = 1 << 15
_LONGEST_CARRY = 4096

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(.)")
#: What a terminal's "copy as HTML" and saved CI pages make of quotes and brackets.
_ENTITY = re.compile(r"&(?:amp|apos|quot|lt|gt|nbsp|#x?\d\d);")
_REPLACEMENTS = {
    "\\u001b[": "\x1b[",  # notebooks and JSON logs
    "^[[": "\x1b[",  # cat -v
    "\u00a0": " ",
    "\ufeff": "",
    "\b": "",  # Keras's progress bars
}

_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d)?"
#: Each ends before the one space or tab that parts it from the line's own text.
_MARGINS = (
    r"[\d-]{10}[T ][\d:.]{8,18}(?:Z \d\d[OE]\+?| UTC)",  # GitLab
    rf"\[?(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_TIME}\]?",  # GitHub Actions, Jenkins, Azure
    r"[^\t\n]{1,99}\t[^\t\n]{1,99}(?=\t\d{4}-)",  # gh run view --log
    r"#\d{1,4} \d{1,6}\.\d{1,3}",  # docker build
    r"[a-zA-Z][\w.-]{0,60} {1,40}\|",  # docker compose
    r"[A-Z][a-z][a-z] [ \d]\d [\d:]{8} \S{1,64} \S{1,64}\]:",  # syslog
    r">",  # a quotation
)
_MARGIN = re.compile(rf"\n(?:(?:{'|'.join(_MARGINS)})(?:[ \t]|(?<=\+)|(?=\n))){{1,4}}")


class Window(NamedTuple):
    """A piece of a log, with the end of what came before it and the start of what follows."""

    before: str
    piece: str
    after: str


def pieces(stream: BinaryIO) -> Iterator[str]:
    """Yield a log's readable text, about a megabyte at a time. The text starts with a line end."""
    start = "\n"
    for piece in _recut(_blocks(stream)):
        # No message has a zero. PowerShell leaves them between the letters of what it appends.
        text = start + decode(piece).replace("\0", "").replace("\r\n", "\n")
        start = ""
        text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
        for old, new in _REPLACEMENTS.items():
            text = text.replace(old, new)
        yield _MARGIN.sub("\n", _ESCAPE.sub("", text).replace("\r", "\n"))


def windows(pieces: Iterable[str]) -> Iterator[Window]:
    before = current = ""
    for piece in filter(None, pieces):
        if current:
            yield Window(before, current, piece[:AROUND])
        before, current = (before + current)[-AROUND:], piece
    yield Window(before, current, "")


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    first = stream.read(BLOCK)
    blocks = chain([first], iter(lambda: stream.read(BLOCK), b""))
    if first.startswith(b"PK\x03\x04"):
        raise BadInput("That is a zip archive, not a log.", "Unpack it, and name the log inside.")
    return _gunzipped(blocks) if first.startswith(b"\x1f\x8b\x08") else blocks


def _gunzipped(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Decompress as much as is there, since the log of a killed job lacks gzip's trailer."""
    unpacker = zlib.decompressobj(wbits=31)
    try:
        for block in blocks:
            while block:
                yield unpacker.decompress(block, BLOCK)
                block = unpacker.unconsumed_tail
                if unpacker.eof:
                    block, unpacker = unpacker.unused_data, zlib.decompressobj(wbits=31)
        yield unpacker.flush()
    except zlib.error as error:
        raise BadInput(f"The compressed log is damaged: {error}.", "Copy it again.") from error


def _recut(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut before a line end or a space, so that no margin, colour code or character is split."""
    data = b""
    for block in blocks:
        if len(data) >= BLOCK // 2:
            cuts = (data.rfind(mark, -_LONGEST_CARRY) for mark in (b"\r", b"\n", b" ", b"\x1b"))
            cut = next((cut for cut in cuts if cut > 0), len(data))
            yield data[:cut]
            data = data[cut:]
        data += block
    yield data
