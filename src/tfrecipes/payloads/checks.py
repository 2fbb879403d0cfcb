"""The checks of the smoke test. One that fails or raises does not stop the others."""

from __future__ import annotations

import math
import time
import traceback
from contextlib import contextmanager
from typing import Any, Iterator

import numpy as np
import tensorflow as tf

from . import backend, fit_checks, models, reference
from .examples import Examples
from .protocol import describe, status

#: Batch size and fewest steps. The CNN's own batch of 1024 would take minutes to learn as much.
TRAINING = {"mlp": (128, 125), "mlp-dropout": (32, 250), "cnn": (32, 200)}
#: Validation loss must end below this share of its start, so that noise cannot pass.
LOSS_SHARE = 0.9
#: Largest relative error. A GPU may multiply with 10-bit mantissas (TensorFloat-32).
CPU_TOLERANCE = 1e-3
GPU_TOLERANCE = 1e-2
#: How many examples a comparison of outputs uses.
SAMPLE = 32
IDLE_GPU = "This environment has GPU packages, but TensorFlow sees no GPU, so the CPU was tested."


class Trial:
    """One run of all the checks on one device."""

    def __init__(self, examples: Examples, floor: float | None) -> None:
        self.examples = examples
        # By default, accuracy must get a fifth of the way from the best guess to perfection.
        guessing = float(np.bincount(examples.y_test).max() / len(examples.y_test))
        self.floor = guessing + (1 - guessing) / 5 if floor is None else floor
        self.checks: list[dict[str, Any]] = []
        self.models: list[dict[str, Any]] = []
        self.device = ""
        #: The devices on which work was seen to run.
        self.places: set[str] = set()

    def run(self, device: str, names: list[str]) -> dict[str, Any]:
        try:
            self.device = backend.select_device(device)
        except backend.NoDevice as error:
            self.record("device", False, str(error))
        else:
            backend.use_keras_defaults()
            self.kernels()
            with self.attempt("dense"):
                self.dense()
            with self.attempt("random"):
                self.random()
            with self.attempt("fit"):  # Before anything sets a seed.
                self.fit()
            for name in names:
                with self.attempt("training", name):
                    self.train(name)
            with self.attempt("normalisation"):
                self.normalisation()
            with self.attempt("dropout"):
                self.dropout()
            with self.attempt("lstm"):
                self.lstm()
            self.placement()
        return {
            **backend.versions(),
            "device": self.device or device,
            "accelerator": _accelerator(),
            "notes": [IDLE_GPU] if device == "any" and self.gpu_is_idle() else [],
            "checks": self.checks,
            "models": self.models,
        }

    def gpu_is_idle(self) -> bool:
        return self.device == "cpu" and (backend.has_metal() or backend.installed("nvidia_cu*"))

    def record(self, name: str, ok: bool, detail: str, model: str = "") -> None:
        self.checks.append({"name": name, "model": model, "ok": bool(ok), "detail": detail})
        print("passed" if ok else "FAILED", f"{model} {name}:".strip(), detail)

    @contextmanager
    def attempt(self, name: str, model: str = "") -> Iterator[None]:
        """Run a check. An exception in it is that check's failure."""
        status(f"{name} {model}".strip())
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.record(name, False, describe(error), model)

    def compare(self, name: str, actual: Any, expected: dict[str, Any], model: str = "") -> None:
        """Record whether a value is close to what each named source computed."""
        limit = CPU_TOLERANCE if self.device == "cpu" else GPU_TOLERANCE
        errors = {source: reference.error(actual, value) for source, value in expected.items()}
        detail = ", ".join(f"{error:.1e} from {source}" for source, error in errors.items())
        ok = all(error <= limit for error in errors.values())
        self.record(name, ok, f"differs by {detail} (limit {limit:.0e})", model)

    def kernels(self) -> None:
        """Check single operations against NumPy, and on a GPU against the CPU too."""
        random = np.random.RandomState(0)
        a = random.randn(67, 129).astype(np.float32)
        b = random.randn(129, 45).astype(np.float32)
        images = random.randn(2, 12, 12, 3).astype(np.float32)
        kernel = random.randn(5, 5, 3, 8).astype(np.float32)
        # Each operation, its inputs, and NumPy's answer.
        cases: dict[str, tuple[Any, tuple[Any, ...], Any]] = {
            "matmul": (tf.matmul, (a, b), a.astype(np.float64) @ b),
            "convolution": (
                lambda x, k: tf.nn.conv2d(x, k, strides=[1, 1, 1, 1], padding="SAME"),
                (images, kernel),
                reference.convolve(images, kernel),
            ),
            "relu": (tf.nn.relu, (a,), reference.relu(a)),
        }
        target = backend.device_name(self.device)
        cpu = backend.device_name("cpu")
        for name, (operation, inputs, answer) in cases.items():
            with self.attempt(name):
                value, places = backend.compute(operation, inputs, target)
                self.places |= places
                expected = {"NumPy": answer}
                if target != cpu:
                    expected["the CPU"] = backend.compute(operation, inputs, cpu)[0]
                self.compare(name, value, expected)

    def dense(self) -> None:
        """Check a dense layer as a graph, where kernels are fused and Metal's omits the ReLU."""
        random = np.random.RandomState(0)
        x = random.randn(9, 33).astype(np.float32)
        w = random.randn(33, 17).astype(np.float32)
        b = random.randn(17).astype(np.float32)

        def layer(x: Any, w: Any, b: Any) -> Any:
            return tf.nn.relu(tf.nn.bias_add(tf.matmul(x, w), b))

        answer = reference.relu(x.astype(np.float64) @ w + b)
        self.compare("dense", backend.compiled(layer, x, w, b)(), {"NumPy": answer})

    def random(self) -> None:
        """Check that random draws differ. Some Metal plugins repeat them, which breaks dropout."""
        dropout = tf.keras.layers.Dropout(0.5)
        operations = {
            "uniform draws": lambda x: tf.random.uniform(x.shape),
            "normal draws": lambda x: tf.random.normal(x.shape),
            "dropout masks": lambda x: dropout(x, training=True),
        }
        ones = np.ones((16, 16), np.float32)
        draws = {name: backend.compiled(each, ones) for name, each in operations.items()}
        repeated = [name for name, draw in draws.items() if np.array_equal(draw(), draw())]
        if repeated:
            self.record("random", False, f"{', '.join(repeated)} are the same in two calls")
        else:
            self.record("random", True, f"{', '.join(draws)} differ in two calls")

    def train(self, name: str) -> None:
        """Check that a built-in model learns, predicts as NumPy does, and survives saving."""
        data = self.examples
        batch, steps = TRAINING[name]
        steps = max(steps, math.ceil(len(data.y_train) / batch))
        images = data.scaled(data.x_test)
        backend.seed()
        model = models.build(name, data)
        before, _ = reference.score(_predict(model, images), data.y_test)
        started = time.perf_counter()
        model.fit(models.quick_batches(data, batch), steps_per_epoch=steps, verbose=0)
        seconds = time.perf_counter() - started
        predicted = _predict(model, images)
        loss, accuracy = reference.score(predicted, data.y_test)
        self.places |= backend.weight_devices(model)
        self.models.append(
            {
                "model": name,
                "steps": steps,
                "seconds": round(seconds, 2),
                "loss_before": before if math.isfinite(before) else None,
                "loss": loss if math.isfinite(loss) else None,
                "accuracy": accuracy,
                "floor": self.floor,
            }
        )
        detail = f"validation loss went from {before:.3f} to {loss:.3f}"
        self.record("loss", loss < before * LOSS_SHARE, detail, name)
        detail = f"{accuracy:.1%} of {len(images)} held-out images (floor {self.floor:.0%})"
        self.record("accuracy", accuracy > self.floor, detail, name)
        with self.attempt("predictions", name):
            answer = reference.predict(model.get_weights(), images[:SAMPLE])
            self.compare("predictions", predicted[:SAMPLE], {"NumPy": answer}, name)
        with self.attempt("reload", name):
            path = name + (".keras" if backend.is_keras_3() else ".h5")
            model.save(path)
            again = _predict(tf.keras.models.load_model(path, compile=False), images[:SAMPLE])
            self.compare("reload", again, {"the saved model": predicted[:SAMPLE]}, name)

    def fit(self) -> None:
        """Check `fit` on arrays. A model still learns when these go wrong, so nobody notices."""
        tally = fit_checks.Tally()
        frozen_before = tally.frozen.get_weights()
        weights = np.arange(1, fit_checks.ROWS + 1, dtype=np.float32)
        # Epochs are compared without a seed, since with one Keras 3.15.1 repeats its first order.
        by_sample = tally.fit(epochs=2, sample_weight=weights)
        backend.seed(1)
        one_seed = tally.fit(epochs=1, sample_weight=weights)
        backend.seed(2)
        by_class = tally.fit(epochs=1, class_weight=dict(enumerate(weights)))

        faults = fit_checks.shuffle_faults(by_sample, [one_seed[0], by_class[0]])
        sound = "every row comes once, in a new order for each epoch and seed"
        self.record("shuffle", not faults, "; ".join(faults) or sound)

        for name, rises in (("sample-weights", by_sample), ("class-weights", by_class)):
            expected = fit_checks.shares((rises != 0) * weights)
            self.compare(name, fit_checks.shares(rises), {"the weights given": expected})

        unchanged = all(map(np.array_equal, frozen_before, tally.frozen.get_weights()))
        outcome = "kept its weights" if unchanged else "was trained"
        self.record("frozen", unchanged, f"a frozen layer {outcome}")

    def normalisation(self) -> None:
        """Check that batch normalisation uses the batch's own statistics only in training."""
        values = np.random.RandomState(0).normal(5, 3, (SAMPLE, 4)).astype(np.float32)
        layer = tf.keras.layers.BatchNormalization(epsilon=1e-4)
        outputs = fit_checks.in_both_modes(layer, values, backend.device_name(self.device))
        # A new layer has learnt a mean of 0 and a variance of 1, so inference changes nothing.
        standardised = (values - values.mean(axis=0)) / values.std(axis=0)
        self.compare(
            "normalisation", np.stack(outputs), {"NumPy": np.stack([values, standardised])}
        )

    def dropout(self) -> None:
        ones = np.ones((SAMPLE, SAMPLE), np.float32)
        layer = tf.keras.layers.Dropout(0.5)
        inferred, trained = fit_checks.in_both_modes(layer, ones, backend.device_name(self.device))
        in_training = np.mean(trained == 0)
        in_inference = np.mean(inferred != ones)
        detail = f"drops {in_training:.0%} in training, and changes {in_inference:.0%} in inference"
        self.record("dropout", 0.4 < in_training < 0.6 and in_inference == 0, detail)

    def lstm(self) -> None:
        inputs = tf.keras.Input((5, 3))
        layer = tf.keras.layers.LSTM(4, recurrent_activation="sigmoid")  # 1.x has another default.
        model = tf.keras.Model(inputs, layer(inputs))
        sequences = np.random.RandomState(0).randn(6, 5, 3).astype(np.float32)
        output = backend.compiled(lambda x: model(x), sequences)()
        self.compare("lstm", output, {"NumPy": reference.lstm(model.get_weights(), sequences)})

    def placement(self) -> None:
        """Check that the work ran on the chosen device, and only there."""
        if backend.mlcompute():
            self.record("device", True, f"ML Compute is on, and set to {self.device}")
            return
        seen = sorted({place.rpartition("device:")[2] for place in self.places})
        ok = bool(seen) and all(place.startswith(self.device.upper()) for place in seen)
        self.record("device", ok, f"asked for {self.device}, ran on {', '.join(seen) or 'none'}")


def _accelerator() -> str:
    if backend.mlcompute():
        return "mlcompute"
    if backend.has_metal():
        return "metal"
    return ""


def _predict(model: Any, images: Any) -> Any:
    chunks = (images[start : start + 1000] for start in range(0, len(images), 1000))
    return np.concatenate([np.asarray(model.predict_on_batch(chunk)) for chunk in chunks])
