"""The parts of a log that the rules read: its start, its end, and what surrounds each error."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from tfrecipes.tools.diagnose.reading import Window

#: A log of up to this many characters is kept whole.
WHOLE = 256 << 10
#: The line that stands where part of a longer log was left out.
OMISSION = "\n[...]\n"
_HEAD = 32 << 10
_TAIL = 64 << 10
#: How many different errors are kept: half from the first in the log, and half from the last.
_ERRORS = 24
#: What is kept before and after an error, and how far back the start of its traceback may lie.
_CONTEXT = 3 << 10
_LONGEST_TRACEBACK = 16 << 10
LONGEST = _HEAD + _TAIL + (_ERRORS + 1) * (_LONGEST_TRACEBACK + _CONTEXT + len(OMISSION))

_ERROR = re.compile(
    r"(?:Error:|Exception:|error:|ERROR:|FAILED|Fatal |FATAL|Illegal instruction|Segmentation fault"
    r"|No solution found|Could not load|Cannot dlopen| [EF] (?:tensorflow|external)/"
    r"|\n[EF]\d{4} )[^\n]{0,200}"
)
#: Python 2 quotes nothing, and begins a module's name at the part that is missing.
_BARE_NAME = re.compile(r"(No module named|cannot import name) (\w{1,99})")
_PLAIN = str.maketrans("‘’“”\\", "''\"\"/")


@dataclass(frozen=True)
class Excerpt:
    #: Readable lines, without colour codes and margins. It is no longer than `LONGEST`.
    text: str

    @cached_property
    def joined(self) -> str:
        """Return the text without white space, so that it reads alike however it was wrapped.

        Quotes are straight, slashes lean forward, and Python 2's bare names are quoted.
        """
        text = _BARE_NAME.sub(r"\1 '\2'", self.text).translate(_PLAIN)
        return re.sub("/{2,}", "/", "".join(text.split()))


class Excerpter:
    """Gathers an excerpt from a log's windows, in bounded memory."""

    def __init__(self) -> None:
        self._length = 0
        self._head = self._tail = ""
        #: Where each error's passage starts in the log, and its text, by the error's wording.
        self._passages: dict[str, tuple[int, str]] = {}

    def read(self, window: Window) -> None:
        text, start = "".join(window), len(window.before)
        for error in _ERROR.finditer(text, start):
            at = error.start()
            if at >= start + len(window.piece):
                break
            # A repeat differs at most in its times, steps and addresses.
            wording = re.sub(r"0x[\da-f]+|\d+", "", error[0])
            if wording in self._passages:
                continue
            traceback = text.rfind(
                "Traceback (most", max(0, at - _LONGEST_TRACEBACK + _CONTEXT), at
            )
            first = max(0, (at if traceback < 0 else traceback) - _CONTEXT)
            self._passages[wording] = (self._length - start + first, text[first : at + _CONTEXT])
            if len(self._passages) > _ERRORS:
                del self._passages[list(self._passages)[_ERRORS // 2]]
        self._length += len(window.piece)
        self._head += window.piece[: WHOLE - len(self._head)]
        self._tail = (self._tail + window.piece)[-_TAIL:]

    def excerpt(self) -> Excerpt:
        if self._length <= WHOLE:
            return Excerpt(self._head.removeprefix("\n"))
        parts, end = [self._head[:_HEAD]], _HEAD
        for start, text in sorted([*self._passages.values(), (self._length - _TAIL, self._tail)]):
            if start > end:  # A line that is cut could show the wrong name or version.
                parts[-1] = _without_first_line(parts[-1][::-1])[::-1]
                parts.append(_without_first_line(text))
            else:
                parts[-1] += text[end - start :]
            end = max(end, start + len(text))
        return Excerpt(OMISSION.join(parts).removeprefix("\n"))


def _without_first_line(text: str) -> str:
    """Drop the first line or, if that is very long, its first word."""
    return re.sub(r"\A(?:.{0,1000}\n|\S{0,1000} )", "", text, count=1)
