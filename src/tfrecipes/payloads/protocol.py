"""How a payload talks to the tool while it runs."""

from __future__ import annotations

import traceback


class BadInput(Exception):
    """The user's input is wrong. The arguments are the cause and the fix, one line each."""


def status(text: str) -> None:
    print(f"[tfrecipes] {text}", flush=True)


def describe(error: BaseException, lines: int = 12) -> str:
    """Return an exception's type and message. The log has its traceback."""
    text = "".join(traceback.format_exception_only(type(error), error))
    kept = [line[:400] for line in text.splitlines() if line.strip()]
    if len(kept) > lines:
        kept = [*kept[:2], "...", *kept[3 - lines :]]
    return "\n".join(kept)
