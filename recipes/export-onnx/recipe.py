"""Convert a saved Keras model to ONNX."""

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from tfrecipes.knowledge.installs import SetupOptions, use_setup
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model import (
    FOLDER,
    PYTHON,
    Evidence,
    Machine,
    Notice,
    Plan,
    Recipe,
    Ref,
    Run,
    Step,
    option,
)

PINS = load_pins(__file__)


@dataclass(frozen=True)
class Options(SetupOptions):
    saved: Optional[Path] = option(None, "The Keras model. Default: a small one, as a trial.")


def plan(machine: Machine, options: Options) -> Plan:
    result = Ref("the result")
    convert = Run((PYTHON, FOLDER / "convert.py", str(options.saved or "")), saves=result)
    step = Step(
        "convert", "Convert the model, and compare its predictions", (convert, Notice(result))
    )
    return Plan((use_setup(options, PINS["packages"]), step))


SUMMARY = "Convert a Keras model to ONNX, and check that it predicts the same"
RECIPE = Recipe(SUMMARY, plan, Options, evidence=Evidence.RAN, pythons=("3.12",))
