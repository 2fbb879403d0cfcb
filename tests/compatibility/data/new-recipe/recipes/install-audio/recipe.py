"""TensorFlow, with more packages from a lock of this recipe's own."""

from tfrecipes.knowledge.installs import InstallOptions
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model import PYTHON, Evidence, Install, Lock, Machine, Plan, Recipe, Run, Step, Use

PINS = load_pins(__file__)
#: Compiled from the .in file in this recipe's folder of constraints, for Python 3.7 and later.
PACKAGES = Lock("install-audio", "packages", "3.7", "any")


def plan(machine: Machine, options: InstallOptions) -> Plan:
    imports = Run((PYTHON, "-c", f"import {PINS['module']}"))
    return Plan(
        (
            Use("install-cpu", ("install",), vars(options)),
            Step("packages", "Install this recipe's packages", (Install(PACKAGES), imports)),
            Use("install-cpu", ("smoke",), vars(options)),
        )
    )


RECIPE = Recipe(
    "Install TensorFlow with more packages",
    plan,
    InstallOptions,
    evidence=Evidence.PLANNED,
    locks=(PACKAGES,),
    pythons=("3.9",),
)
