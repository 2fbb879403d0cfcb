"""Each rule of the contract catches the fault that it is there for."""

import os
import platform
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.contract import (
    contradictions,
    forbidden_imports,
    free_variations,
    outside_calls,
    plan_faults,
    stated_evidence,
)
from tfrecipes.engine.catalogue import Catalogue
from tfrecipes.model import PYTHON, Environment, Job, Plan, Ref, Require, Run, Smoke, Step, option
from tfrecipes.system.home import content_roots
from tfrecipes.tables.profiles import PROFILES

FILE = Ref("file")
MAKE = Step("make", "Make it", (Run(("make",), saves=FILE),))
READ = (Run(("cat", FILE)),)
ENV = Step("env", "Make the environment", (Environment("3.9"),))
SMOKE = Step("smoke", "Prove it", (Smoke(),))


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ((), "it does nothing"),
        ((MAKE, MAKE), "repeated"),
        ((Step("read", "Read it", READ), MAKE), "reads <file> too early"),
        ((MAKE, Step("read", "Read it", READ, needs=())), "read, run alone, reads <file>"),
        ((Step("read", "Read it", READ, needs=("make",)), MAKE), "read needs make"),
        ((Step("run", "Run it", (Run((PYTHON,)),)), ENV, SMOKE), "reads <python> too early"),
        ((ENV,), "never proves it"),
        ((Step("check", "Check", (Require(True, "luck", "No luck.", ""),)),), "has no fix"),
        ((Step("audit", "Audit", (Job("audit.nothing"),)),), "no job audit.nothing"),
    ],
)
def test_a_faulty_plan(steps, fault):
    assert fault in "\n".join(plan_faults(Plan(steps)))


@pytest.mark.parametrize(
    ("pin", "faults"),
    [
        ("protobuf==3.1.0", ["it installs protobuf==3.1.0 over protobuf==3.20.3"]),
        ("protobuf==3.20.3", []),
        ("protobuf==3.1.0 ; python_version >= '3.8'", []),
    ],
)
def test_an_install_that_replaces_a_package_of_tensorflows(recipe, pin, faults):
    base = "Use('install-cpu', options={'tf': '2.4.1', 'python': '3.7'})"
    recipe("over", f"{base}, Step('more', 'x', (Install(LOCK),))", lock=f"{pin}\n")
    machine = PROFILES["linux-cpu"]
    assert contradictions(Catalogue(content_roots()).plan("over", machine), machine) == faults


def test_a_sound_plan():
    assert plan_faults(Plan((MAKE, Step("read", "Read it", READ), ENV, SMOKE))) == []


@pytest.mark.parametrize(
    "work",
    [
        Path(__file__).exists,
        Path(__file__).read_text,
        lambda: os.environ.get("HOME"),
        platform.machine,
        lambda: time.time(),
    ],
)
def test_a_look_at_the_real_machine(work):
    assert outside_calls(work)


@pytest.mark.parametrize("read", [os.path.expanduser, os.path.abspath])
def test_a_path_option_that_is_resolved_while_planning(read):
    @dataclass(frozen=True)
    class Options:
        compiler: str = option("/usr/bin/gcc", "The compiler.")

    tried = [values["compiler"] for values in free_variations(Options)]
    assert "~/gcc" in [path for path in tried if outside_calls(lambda path=path: read(path))]


@pytest.mark.parametrize(
    ("readme", "level"),
    [
        ("It takes a range of releases, and ran once.", ""),
        ("Locks: **resolved**.\n\n## Evidence\n\n**rehearsed.** It never **ran**.", "rehearsed"),
        ("Evidence: **planned**. Raise it once it has run.", "planned"),
    ],
)
def test_only_the_stated_evidence_counts(readme, level):
    assert stated_evidence(readme) == level


def test_an_import_of_the_engine(tmp_path):
    file = tmp_path / "recipe.py"
    file.write_text(
        "from tfrecipes import model, cli\ndef f():\n    import tfrecipes.system.home\n"
    )
    assert forbidden_imports(file) == ["tfrecipes.cli", "tfrecipes.system.home"]
