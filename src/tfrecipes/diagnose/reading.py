"""Reduces a log, however it was saved, to the characters that carry its meaning.

Letter case, white space, quotes, slashes, colour codes and the margins that CI systems add are
dropped. A message then reads the same wherever its lines were wrapped, even inside a word.
"""

from __future__ import annotations

import codecs
import re
import string
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from tfrecipes.model import BadInput
from tfrecipes.system.text import decode

BLOCK = 1 << 20
_LONGEST_CARRY = 4096

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOISE = bytes(range(33)) + b"\x7f'\"`/\\|*"
#: In UTF-8: curly quotes, box drawing, progress bars, accented letters and byte-order marks.
_DECORATION = re.compile(rb"(?:\xe2..|[\xc2-\xcb].|\xef\xbb\xbf|\xef\xbf\xbd)+", re.DOTALL)

_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,40}[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(.)")
#: How notebooks, JSON logs and `cat -v` spell the escape character.
_SPELLED_ESCAPES = ((b"\\", b"\\u001b["), (b"^", b"^[["))

#: What a terminal's "copy as HTML" and saved CI pages make of quotes and brackets.
_ENTITY = re.compile(rb"&(?:apos|quot|lt|gt|nbsp|#x?\d\d);")
_BRACKETS = {b"&lt;": b"<", b"&gt;": b">"}

_TIME = rb"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d)?"
_STAMP = rb"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?" + _TIME + rb"\]?(?=[ \t\n])"
#: Line prefixes made of digits and punctuation. Each is paired with a byte that it must contain,
#: which is quicker to search for.
_MARGINS = (
    (b":", re.compile(rb"\n(?=[\[\d])" + _STAMP)),  # GitHub Actions, Jenkins, Azure
    (b"#", re.compile(rb"\n#\d{1,4} \d{1,6}\.\d{1,3} ")),  # docker build
    (b">", re.compile(rb"\n> ")),  # a quotation
)
#: Line prefixes that contain names. A log has them on every line or on none, so a sample of its
#: lines is enough.
_NAMED_MARGINS = tuple(
    re.compile(b"\n" + margin)
    for margin in (
        rb"[^\t\n]{1,99}\t[^\t\n]{1,99}\t(?=\d{4}-)",  # gh run view --log
        rb"(?:\x1b\[[\d;]*m)?[a-zA-Z][\w.-]{0,60} {1,40}\|(?= |\x1b)",  # docker compose
        rb"[A-Z][a-z][a-z] [ \d]\d [\d:]{8} \S{1,64} \S{1,64}\]: ",  # syslog
        rb"[\d-]{10}[T ][\d:.]{8,18}(?:Z \d\d[OE][+ ]| UTC )",  # GitLab
    )
)
_SAMPLE = 8192
#: Every byte that is not a letter, and the letters that occur in timestamps and colour codes.
_NOT_SKELETON = bytes(set(range(256)) - set(string.ascii_letters.encode())) + b"TtZzMmKk"


def squeeze(data: bytes) -> bytes:
    """Return UTF-8 text in one letter case, without white space, quotes and slashes."""
    if not data.isascii():
        data = _DECORATION.sub(b"", data)
    return data.translate(_LOWER, _NOISE)


def skeleton(data: bytes) -> bytes:
    """Return only the letters that cleaning cannot change.

    A piece and its `cleaned` form have the same skeleton, which is far cheaper to compute.
    """
    return data.translate(_LOWER, _NOT_SKELETON)


def cleaned(piece: bytes) -> bytes:
    """Return a piece without its colour codes and margins, squeezed."""
    data = piece
    if not piece.isascii():  # Lines of plain ASCII say nothing about the encoding.
        sample = b"\n".join(line for line in piece.split(b"\n") if not line.isascii())
        data = piece.decode(decode(sample).encoding, "ignore").encode()
    if b"\x1b" in data:
        data = _ESCAPE.sub(b"", data)
    for needed, margin in _MARGINS:
        if needed in data:
            data = margin.sub(b"\n", data)
    return squeeze(data)


def pieces(stream: BinaryIO) -> Iterator[bytes]:
    """Yield a log in an ASCII-compatible encoding, about a megabyte at a time."""
    for piece in _recut(_narrowed(_blocks(stream))):
        for needed, spelled in _SPELLED_ESCAPES:
            if needed in piece:
                piece = piece.replace(spelled, b"\x1b[")
        if b"&" in piece:
            piece = _ENTITY.sub(lambda match: _BRACKETS.get(match[0], b""), piece)
        for margin in _NAMED_MARGINS:
            if margin.search(piece[:_SAMPLE]) or margin.search(piece[-_SAMPLE:]):
                piece = margin.sub(b"\n", piece)
        yield piece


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


def _narrowed(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Convert UTF-16 and UTF-32 to UTF-8.

    Other encodings are compatible with ASCII, and are decoded piece by piece later.
    """
    first = next(blocks, b"")
    encoding = decode(first[:4096]).encoding
    if encoding not in ("utf_16", "utf_32"):
        return chain([first.removeprefix(codecs.BOM_UTF8)], blocks)
    return (text.encode() for text in codecs.iterdecode(chain([first], blocks), encoding, "ignore"))


def _recut(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut before a line end or a space, so that no margin, colour code or character is split."""
    data = b"\n"
    for block in blocks:
        if len(data) >= BLOCK // 2:
            cuts = (data.rfind(mark, -_LONGEST_CARRY) for mark in (b"\n", b" ", b"\x1b"))
            cut = next((cut for cut in cuts if cut >= 0), len(data))
            yield data[:cut]
            data = data[cut:]
        if b"\0" in block:  # UTF-16 with no byte-order mark, as PowerShell appends it to a log.
            block = block.translate(None, b"\0")
        data += block.replace(b"\r", b"\n")
    yield data
