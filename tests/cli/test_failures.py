"""The kinds of the problems that a failed step is reported with."""

from support.diagnose import sample
from tfrecipes.cli.failures import explain
from tfrecipes.model import StepFailed


def test_a_known_fault_has_its_kind():
    problems = explain(StepFailed(sample("R22"), kind="smoke-failed"))
    assert [problem.kind for problem in problems] == ["smoke-failed", "protobuf-too-new"]


def test_an_unknown_fault_keeps_its_kind_and_gets_a_fix():
    (problem,) = explain(StepFailed("It broke.", kind="build-failed"))
    assert problem.kind == "build-failed"
    assert "read the log" in problem.fix
