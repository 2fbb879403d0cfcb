"""How the catalogue writes a message: its words, `...` for a gap, `{one|other}` or `{regex}`."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

#: The most characters that `...` stands for.
GAP = 400
_LONGEST_QUOTED = 48
_PARTS = re.compile(r"(\.\.\.|\{(?:[^{}]|\{[\d,]+\})*\})")
_CHOICE = re.compile(r"\{([\w .,:/'-]*(?:\|[\w .,:/'-]*)+)\}")
_NAMED = re.compile(r"\{([A-Z_]+)\}")

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOISE = bytes(range(33)) + b"\x7f'\"`/\\|*"
#: In UTF-8: curly quotes, box drawing, progress bars, accented letters and replaced characters.
_DECORATION = re.compile(rb"\xe2..|[\xc2-\xcb].|\xef\xbf\xbd", re.DOTALL)


def squeeze(text: str) -> bytes:
    """Return text as UTF-8 in one letter case, without white space, quotes and slashes.

    A message then reads the same wherever its lines were wrapped, even inside a word.
    """
    return _DECORATION.sub(b"", text.encode()).translate(_LOWER, _NOISE)


@dataclass(frozen=True, eq=False)
class Phrase:
    """One wording of a message. It matches text that `squeeze` has normalised."""

    #: Words are at even indexes, with gaps and braced patterns between them.
    parts: tuple[str, ...]

    @cached_property
    def literals(self) -> tuple[bytes, ...]:
        """Return the words that every match contains, longest first."""
        words = (squeeze(part) for part in self.parts[::2])
        return tuple(sorted(filter(None, words), key=len, reverse=True))

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """Compile the pattern on first use, since a log needs few of the catalogue's phrases."""
        source = b""
        for place, part in enumerate(self.parts):
            if place % 2 == 0:
                source += re.escape(squeeze(part))
            elif part == "...":
                source += b".{0,%d}?" % GAP
            else:
                source += b"(?P<p%d>%s)" % (place, part[1:-1].replace(" ", "").encode())
        return re.compile(source)

    def may_be_in(self, text: bytes) -> bool:
        return all(literal in text for literal in self.literals)

    def is_in(self, text: bytes) -> bool:
        return self.may_be_in(text) and self.pattern.search(text) is not None

    def quote(self, match: re.Match[bytes]) -> str:
        """Return the message that matched, with no address, the same however the log was saved."""
        words = list(self.parts)
        for place in range(1, len(words), 2):
            if words[place] != "...":
                found = match[f"p{place}"].decode(errors="ignore")
                private = len(found) > _LONGEST_QUOTED or re.search(r"https?:|ftp:|:.*@", found)
                words[place] = " ... " if private else found
        return " ".join("".join(words).split())


def parse(text: str, patterns: Mapping[str, str]) -> list[Phrase]:
    """Return a phrase for each combination of the choices. `patterns` defines each `{NAME}`."""

    def named(match: re.Match[str]) -> str:
        if match[1] not in patterns:
            raise ValueError(f"no pattern is named {match[1]}")
        return f"{{{patterns[match[1]]}}}"

    pieces = _CHOICE.split(_NAMED.sub(named, text))
    choices = [piece.split("|") if place % 2 else [piece] for place, piece in enumerate(pieces)]
    phrases = [Phrase(tuple(_PARTS.split("".join(picked)))) for picked in product(*choices)]
    for phrase in phrases:
        if not phrase.literals or re.search("[{}]", "".join(phrase.parts[::2])):
            raise ValueError(f"{text!r} needs some plain words, and braces in pairs")
    return phrases
