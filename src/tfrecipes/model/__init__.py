"""The recipe API: frozen values, and no I/O."""

from tfrecipes.model.actions import (
    Action,
    Environment,
    Install,
    Job,
    Notice,
    Probe,
    Require,
    Run,
    SetVariables,
    Smoke,
)
from tfrecipes.model.errors import BadInput, Problem, RecipesError, StepFailed, Unsupported
from tfrecipes.model.files import CondaEnvironment, CondaLock, ConnectCuda, Download, Unpack
from tfrecipes.model.findings import Finding
from tfrecipes.model.locks import Bound, Evidence, Lock, Requirement, Requirements, Tie
from tfrecipes.model.machine import Gpu, Machine, Python, minor, version_tuple
from tfrecipes.model.plan import Plan, Step, Use
from tfrecipes.model.recipe import NoOptions, Recipe, option
from tfrecipes.model.refs import CACHE, ENV, FOLDER, PATH, PYTHON, WORK, Ref, Text, Values, join
from tfrecipes.model.wheels import BuildWheel

__all__ = [
    "CACHE",
    "ENV",
    "FOLDER",
    "PATH",
    "PYTHON",
    "WORK",
    "Action",
    "BadInput",
    "Bound",
    "BuildWheel",
    "CondaEnvironment",
    "CondaLock",
    "ConnectCuda",
    "Download",
    "Environment",
    "Evidence",
    "Finding",
    "Gpu",
    "Install",
    "Job",
    "Lock",
    "Machine",
    "NoOptions",
    "Notice",
    "Plan",
    "Probe",
    "Problem",
    "Python",
    "Recipe",
    "RecipesError",
    "Ref",
    "Require",
    "Requirement",
    "Requirements",
    "Run",
    "SetVariables",
    "Smoke",
    "Step",
    "StepFailed",
    "Text",
    "Tie",
    "Unpack",
    "Unsupported",
    "Use",
    "Values",
    "join",
    "minor",
    "option",
    "version_tuple",
]
