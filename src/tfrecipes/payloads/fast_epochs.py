"""One epoch of `fit`, or one `evaluate` or `predict`, with its steps in groups.

Keras still counts every step. When it calls for one, a whole group runs, and the steps that have
thereby been done are passed over.
"""

from __future__ import annotations

import time
from typing import Any, Callable, Iterator

import tensorflow as tf

from . import fast_rules
from .fast_report import report
from .fast_steps import StepFunction

#: A group is about this long, so that the progress bar moves and Ctrl-C is heard.
_GROUP_SECONDS = 0.25
#: Groups start with one step, and grow by at most this factor.
_GROWTH = 8
#: Fewer batches do not repay the tracing of a loop of predictions.
_FEWEST_PREDICTIONS = 64


class WrongStepCount(RuntimeError):
    def __init__(self, difference: str) -> None:
        super().__init__(f"{difference}, so this is not a plain run's result. Run without --fast.")


class Epoch:
    def __init__(self, model: Any, mode: str, callbacks: Any, handler: Any) -> None:
        """`mode` is train, test or predict. `handler` is what counts Keras's steps in this call."""
        self.model = model
        self.mode = mode
        self._callbacks = callbacks
        self._handler = handler
        self._function = getattr(model, f"{mode}_function")
        #: The steps that Keras has counted, before the current one.
        self.counted = 0
        #: The steps that have run, and that Keras has yet to count.
        self._ahead = 0
        #: The error with which the data ran out, if Keras has yet to come to that step.
        self._ran_out: Exception | None = None
        #: How many steps Keras will still take unless the data runs out, with the current one.
        self._left: float = 0
        self._iterator: Any = None

    def steps(
        self, keras_steps: Iterator[Any], steps_left: Callable[[], float], is_grouped: bool
    ) -> Iterator[Any]:
        """Yield the first step of each group. `is_grouped` says that Keras groups them itself."""
        obstacle = "the script sets steps_per_execution" if is_grouped else self._obstacle()
        if obstacle:
            self._explain(obstacle)
            yield from keras_steps
            return
        for index, step in enumerate(keras_steps):
            self.counted = index
            if self._ahead:
                self._ahead -= 1
                continue
            # Keras ends the epoch after one step if a callback has already asked it to stop.
            self._left = 1 if self._is_told_to_stop() else steps_left()
            self._iterator = step[-1] if isinstance(step, tuple) else None
            self._function.order = self._predict if self.mode == "predict" else self._run_group
            try:
                yield step
            finally:
                self._function.order = None  # Keras may have failed before it made the call.
        if self._ahead:
            raise WrongStepCount(f"{self._ahead} steps ran past the end of the epoch")

    def _obstacle(self) -> str:
        obstacle = fast_rules.against_model(self.model)
        if obstacle:
            return obstacle
        if not isinstance(self._function, StepFunction) or self._function.traced is None:
            return f"the model has its own {self.mode} function"
        return fast_rules.against_callbacks(self._callbacks, self.mode)

    def _explain(self, obstacle: str) -> None:
        """Say why a `fit` is not faster, once for all its epochs."""
        if self.mode == "train" and not hasattr(self._handler, "tfrecipes_explained"):
            self._handler.tfrecipes_explained = True
            report.fell_back(obstacle)

    def _is_told_to_stop(self) -> bool:
        flags = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}
        return bool(getattr(self.model, flags[self.mode], False))

    def _run_group(self, iterator: Any) -> Any:
        if self._ran_out:
            raise self._ran_out
        loop = self._function.loop_for(iterator)
        if loop.obstacle:
            self._explain(loop.obstacle)
            return self._function.one_step(iterator)

        wanted = int(min(self._function.group_size, self._left))
        before = loop.steps_done()
        started = time.perf_counter()
        try:
            loop.run(iterator, wanted)
        except tf.errors.OutOfRangeError as error:
            if loop.steps_done() == before:
                raise
            self._ran_out = error
        done = loop.steps_done() - before
        if done != wanted and not self._ran_out:
            raise WrongStepCount(f"A group of {wanted} steps took {done}")
        self._note_group(done, time.perf_counter() - started)
        return loop.logs()

    def _predict(self, data: Any) -> Any:
        """Predict Keras's batch as Keras does, and then as many more as make a group."""
        first = self._function.one_step(data)
        more = int(min(self._function.group_size, self._left - 1))
        is_worthwhile = self._left >= _FEWEST_PREDICTIONS or self._function.group_size > 1
        if more < 1 or not is_worthwhile:
            return first
        loop = self._function.prediction_loop_for(data)
        if loop is None:
            return first

        started = time.perf_counter()
        rest = loop(self._iterator or data, tf.constant(more))
        self._note_group(1 + more, time.perf_counter() - started)
        joined = [tf.concat(parts, axis=0) for parts in zip(tf.nest.flatten(first), rest)]
        return tf.nest.pack_sequence_as(first, joined)

    def _note_group(self, steps: int, seconds: float) -> None:
        self._ahead = steps - 1
        fitting = int(_GROUP_SECONDS * steps / max(seconds, 1e-6))
        self._function.group_size = max(1, min(fitting, self._function.group_size * _GROWTH))
        if self.mode == "train":
            report.trained(steps, seconds)
