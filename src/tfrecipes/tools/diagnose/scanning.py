"""Finds the catalogue's messages in a log of any size, in one pass and bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfrecipes.tools.diagnose.catalogue import Symptom
from tfrecipes.tools.diagnose.excerpts import Excerpt, Excerpter
from tfrecipes.tools.diagnose.phrases import Phrase, squeeze
from tfrecipes.tools.diagnose.reading import AROUND, windows

#: How far from a message its `near` and `unless` phrases count, in squeezed characters.
NEAR = 1500


@dataclass(frozen=True)
class Sighting:
    """The first place where a log shows a symptom."""

    symptom: Symptom
    #: How many squeezed characters of the log come before it.
    position: int
    quote: str
    #: The squeezed text on both sides, in which clues count.
    surroundings: bytes


@dataclass(frozen=True)
class Scan:
    sightings: tuple[Sighting, ...]
    #: The squeezed start and end of the log, which tell most about the machine.
    head: bytes
    tail: bytes
    excerpt: Excerpt


def scan(pieces: Iterable[str], symptoms: Sequence[Symptom]) -> Scan:
    sightings: dict[Symptom, Sighting] = {}
    excerpter = Excerpter()
    head = text = b""
    offset = 0
    for window in windows(pieces):
        excerpter.read(window)
        before, piece, after = map(squeeze, window)
        head = head or piece[:AROUND]
        text = before + piece + after
        stretch = range(len(before), len(before) + len(piece))
        for symptom in symptoms:
            if symptom in sightings:
                continue
            found = (_first(symptom, phrase, text, stretch) for phrase in symptom.messages)
            if first := min(filter(None, found), default=None):
                at, quote = first
                surroundings = text[max(0, at - AROUND) : at + AROUND]
                position = offset + at - len(before)
                sightings[symptom] = Sighting(symptom, position, quote, surroundings)
        offset += len(piece)
    return Scan(tuple(sightings.values()), head, text[-AROUND:], excerpter.excerpt())


def _first(symptom: Symptom, phrase: Phrase, text: bytes, stretch: range) -> tuple[int, str] | None:
    """Return the first match that starts in `stretch` and satisfies `near` and `unless`."""
    if not phrase.may_be_in(text):
        return None
    if symptom.near and not any(other.may_be_in(text) for other in symptom.near):
        return None
    for match in phrase.pattern.finditer(text, stretch.start):
        if match.start() >= stretch.stop:
            break
        nearby = text[max(0, match.start() - NEAR) : match.end() + NEAR]
        wanted = not symptom.near or any(other.is_in(nearby) for other in symptom.near)
        if wanted and not any(other.is_in(nearby) for other in symptom.unless):
            return match.start(), phrase.quote(match)
    return None
