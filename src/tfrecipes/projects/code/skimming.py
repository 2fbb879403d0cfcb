"""Leaving out the function bodies that hold nothing new, which large projects mostly consist of.

Parsing is the slow part of reading a project, and a search of the text is far quicker.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from tfrecipes.projects.code import syntax
from tfrecipes.projects.code.uses import Uses, find_uses

_QUOTES = "\"\"\"|'''"
_DEF = re.compile(rf"{_QUOTES}|\n([ \t]*)def ")
_END_OF_HEADER = re.compile(r":[ \t]*(?:#.*)?\n")
#: An import, or a sign of Python 2.
_ALWAYS_READ = re.compile(r"import\b|print +[^\s(=]|except +[\w.]+ *,")


def skim(
    path: str, text: str, is_known: Callable[[str], bool]
) -> tuple[syntax.Parsed, Uses] | None:
    """Read a file without the bodies whose names are all known. None means: read all of it."""
    bodies = [span for span in _bodies(text) if not _ALWAYS_READ.search(text, *span)]
    parsed = syntax.parse(_without(text, bodies))
    uses = find_uses(path, [("", parsed)])
    if uses.aliases:
        words = "|".join(rf"{word}\b(?<![\w.]{word})" for word in sorted(uses.aliases))
        chain = re.compile(rf"({words})((?:\.\w+)*)([ \t]*(?:[\n#\\]|=[^=]))?")

        def has_news(start: int, end: int) -> bool:
            # A name that ends its line may become an alias, and one before `=` is assigned.
            return any(
                last or not is_known(uses.aliases[word] + rest)
                for word, rest, last in chain.findall(text, start, end)
            )

        dull = [span for span in bodies if not has_news(*span)]
        if dull != bodies:
            parsed = syntax.parse(_without(text, dull))
            uses = find_uses(path, [("", parsed)])
    return None if parsed.broken_line else (parsed, uses)


def _bodies(text: str) -> Iterator[tuple[int, int]]:
    """Yield where the body of each outermost function starts and ends, going by indentation."""
    position = 0
    while start := _search_code(_DEF, text, position):
        dedent = re.compile(rf"{_QUOTES}|\n([ \t]{{0,{len(start[1])}}})[^\s#)]")
        end = _search_code(dedent, text, start.end())
        position = end.start() if end else len(text)
        if header := _END_OF_HEADER.search(text, start.end(), position):
            yield header.start() + 1, position


def _search_code(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str] | None:
    """Find the next match outside long strings. The pattern also matches their quotes."""
    while (found := pattern.search(text, position)) and found[1] is None:
        position = text.find(found[0], found.end()) + 3
        if position < found.end():
            return None
    return found


def _without(text: str, bodies: Sequence[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in bodies:
        kept += [text[position:start], " pass", "\n" * text.count("\n", start, end)]
        position = end
    return "".join(kept) + text[position:]
