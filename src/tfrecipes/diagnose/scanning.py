"""Finds the catalogue's messages in a log of any size, in one pass and constant memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tfrecipes.diagnose.catalogue import Symptom
from tfrecipes.diagnose.phrases import Phrase
from tfrecipes.diagnose.reading import cleaned
from tfrecipes.diagnose.sieve import Sieve

#: How far from a message its `near` and `unless` phrases count, in squeezed characters.
NEAR = 1500
#: How far from a message, and from each end of the log, clues count.
AROUND = 1 << 15
#: After this many near misses of one message in a piece, only a sample of the rest is examined.
_PATIENCE = 32


@dataclass(frozen=True)
class Sighting:
    """The first place where a log shows a symptom."""

    symptom: Symptom
    position: int
    quote: str
    surroundings: bytes


@dataclass(frozen=True)
class Scan:
    sightings: tuple[Sighting, ...]
    #: The start and the end of the log, which tell most about the machine.
    head: bytes
    tail: bytes


def scan(pieces: Iterable[bytes], symptoms: Sequence[Symptom]) -> Scan:
    waiting = list(symptoms)
    sightings = []
    sieve = None
    head = window = b""
    offset = 0
    for before, piece, after in _with_neighbours(pieces):
        head = head or cleaned(piece[:AROUND])
        phrases = [phrase for symptom in waiting for phrase in symptom.messages]
        possible = set(phrases)
        if after:  # The last piece, which for most logs is the only one, needs no sieve.
            sieve = sieve or Sieve(phrases)
            possible = sieve.candidates(piece + after)
            if not possible:
                continue
        lead, body = cleaned(before), cleaned(piece)
        window = lead + body + cleaned(after)
        stretch = range(len(lead), len(lead) + len(body))
        for symptom in list(waiting):
            found = (_first(symptom, p, window, stretch) for p in symptom.messages if p in possible)
            if first := min(filter(None, found), default=None):
                at, quote = first
                surroundings = window[max(0, at - AROUND) : at + AROUND]
                sightings.append(Sighting(symptom, offset + at, quote, surroundings))
                waiting.remove(symptom)
                sieve = None
        offset += len(window)
    return Scan(tuple(sightings), head, window[-AROUND:])


def _with_neighbours(pieces: Iterable[bytes]) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield each piece with the end of the previous piece and the start of the next."""
    before = current = b""
    for piece in filter(None, pieces):
        if current:
            yield before, current, piece[:AROUND]
        before, current = current[-AROUND:], piece
    yield before, current, b""


def _first(
    symptom: Symptom, phrase: Phrase, window: bytes, stretch: range
) -> tuple[int, str] | None:
    """Return the first match that starts in `stretch` and satisfies `near` and `unless`."""
    if not phrase.may_be_in(window):
        return None
    if symptom.near and not any(other.may_be_in(window) for other in symptom.near):
        return None
    start, refused = stretch.start, 0
    while (match := phrase.pattern.search(window, start)) and match.start() < stretch.stop:
        nearby = window[max(0, match.start() - NEAR) : match.end() + NEAR]
        wanted = not symptom.near or any(other.is_in(nearby) for other in symptom.near)
        if wanted and not any(other.is_in(nearby) for other in symptom.unless):
            return match.start(), phrase.quote(match)
        refused += 1
        start = match.end() + NEAR * (refused > _PATIENCE)
    return None
