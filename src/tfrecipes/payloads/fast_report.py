"""What `exec --fast` tells the user, on standard error."""

from __future__ import annotations

import os
import sys

#: A script may call `fit` in a loop, thousands of times.
_MOST_LINES = 100
#: Below this, waking other threads can cost a step more than they save it.
_SHORT_STEP_SECONDS = 0.002
#: With fewer steps, tracing takes up the time, and a step's length is not known.
_ENOUGH_STEPS = 500


class Report:
    def __init__(self) -> None:
        self.fallbacks = 0
        #: The training steps that ran in groups.
        self.steps = 0
        #: Those of them that were short.
        self.short_steps = 0

    def fell_back(self, reason: str) -> None:
        self.fallbacks += 1
        if self.fallbacks <= _MOST_LINES:
            _say(f"this fit runs step by step, as {reason}.")

    def trained(self, steps: int, seconds: float) -> None:
        self.steps += steps
        if seconds < steps * _SHORT_STEP_SECONDS:
            self.short_steps += steps

    def close(self) -> None:
        if self.fallbacks > _MOST_LINES:
            _say(f"{self.fallbacks - _MOST_LINES:,} more fits ran step by step.")
        if self.steps:
            _say(f"{self.steps:,} training steps ran in groups.")
        elif not self.fallbacks:
            _say("Keras's fit trained nothing in this process, so no training was sped up.")
        mostly_short = self.short_steps > max(_ENOUGH_STEPS, self.steps / 2)
        has_threads = (os.cpu_count() or 1) > 1 and "TF_NUM_INTRAOP_THREADS" not in os.environ
        if mostly_short and has_threads:
            _say("the steps were short, so --threads 1 may be faster. It can change rounding.")


def _say(text: str) -> None:
    print(f"--fast: {text}", file=sys.stderr, flush=True)


report = Report()
