"""Tells cheaply which of many phrases a piece of a log may contain. Most contain none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from operator import itemgetter

from tfrecipes.diagnose.phrases import Phrase
from tfrecipes.diagnose.reading import skeleton

#: A skeleton shorter than this is found all over any log.
_TELLING = 6


class Sieve:
    """Looks for each phrase's longest words in a piece's skeleton, all in one pass."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._by_key: dict[bytes, list[Phrase]] = defaultdict(list)
        #: A skeleton has only Latin letters, so other writing systems are searched for as raw
        #: bytes.
        self._by_foreign_key: dict[bytes, list[Phrase]] = defaultdict(list)
        self._always: set[Phrase] = set()
        for phrase in phrases:
            key = max(map(skeleton, phrase.literals), key=len)
            foreign = "".join(c for c in "".join(phrase.parts[::2]) if c.isalpha() and c > "\u0370")
            if len(key) >= _TELLING:
                self._by_key[key].append(phrase)
            elif foreign:
                for encoding in ("utf-8", "gb18030"):
                    self._by_foreign_key[foreign[:2].encode(encoding)].append(phrase)
            else:
                self._always.add(phrase)
        self._keys_in = _searcher(list(self._by_key))
        self._foreign_keys_in = _searcher(list(self._by_foreign_key))

    def candidates(self, piece: bytes) -> set[Phrase]:
        text = skeleton(piece)
        found = {phrase for key in self._keys_in(text) for phrase in self._by_key[key]}
        if not piece.isascii():
            found.update(*(self._by_foreign_key[key] for key in self._foreign_keys_in(piece)))
        present = cache(lambda literal: skeleton(literal) in text)
        return self._always | {phrase for phrase in found if all(map(present, phrase.literals))}


def _searcher(keys: list[bytes]) -> Callable[[bytes], set[bytes]]:
    """Return a function that tells which of the keys a text contains."""
    try:
        from ahocorasick_rs import BytesAhoCorasick, Implementation
    except ImportError:  # The package has no wheel for the newest Python. This way is much slower.
        return lambda text: {key for key in keys if key in text}
    automaton = BytesAhoCorasick(keys, implementation=Implementation.DFA)

    def search(text: bytes) -> set[bytes]:
        matches = automaton.find_matches_as_indexes(text, overlapping=True)
        return {keys[index] for index in set(map(itemgetter(0), matches))}

    return search
