"""The proof of a project's names, in a real environment with small packages."""

import sysconfig
import venv
from pathlib import Path

import pytest

from tfrecipes.model import StepFailed
from tfrecipes.projects.facts import Use
from tfrecipes.projects.proof import unresolved
from tfrecipes.system.work_context import QUIET

PACKAGES = {
    "fine/__init__.py": "class Model:\n  fit = 1\nFLAGS = object()",
    "fine/part.py": "thing = 1",
    "crashes.py": "import os; os.kill(os.getpid(), 9)",
    "hangs.py": "import time; time.sleep(600)",
    "prompts.py": "input()",
    "exits.py": "import sys; sys.exit(0)",
    "windowed.py": "raise RuntimeError('no display name and no $DISPLAY environment variable')",
    "native.py": "import ctypes; ctypes.CDLL('libMissing.so.1')",
    "plugin.py": "import own",
}


@pytest.fixture
def python(tmp_path):
    """The environment lies inside the project, which is also on its path."""
    prefix = tmp_path / ".venv"
    venv.create(prefix, symlinks=True)
    site = next(prefix.glob(f"lib/python{sysconfig.get_python_version()}*/site-packages"))
    for name, text in {**PACKAGES, "own.pth": str(tmp_path)}.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
    (tmp_path / "own.py").write_text("open(__file__ + '.ran', 'w')")
    return prefix / "bin" / "python"


def test_every_failure_is_named_and_the_rest_go_on(python, tmp_path):
    expected = {
        "crashes": "Python was killed",
        "crashes.more": "Python was killed",
        "hangs": "did not finish",
        "prompts": "EOFError",
        "exits": "SystemExit",
        "native": "libMissing.so.1",
        "absent.part": "No module named 'absent'",
        "fine.gone": "has no attribute 'gone'",
        "fine.Model.gone": "has no attribute 'gone'",
    }
    good = ("fine.part.thing", "fine.Model.fit", "fine.FLAGS.anything", "windowed", "plugin")
    uses = [Use(name, "a.py:1") for name in (*expected, *good)]
    found = unresolved(python, tmp_path, uses, QUIET, seconds=2)
    assert list(found) == list(expected)
    for each in found.values():
        assert expected[each.name] in each.error
    assert sorted(path.name for path in tmp_path.iterdir()) == [".venv", "own.py"]


def test_an_import_needs_a_real_module(python, tmp_path):
    uses = [Use("fine.Model.fit", "a.py:2", module="fine.Model")]
    (found,) = unresolved(python, tmp_path, uses, QUIET).values()
    assert "No module named 'fine.Model'" in found.error


def test_a_python_that_cannot_start_is_no_pass(tmp_path):
    with pytest.raises(StepFailed, match="Cannot check"):
        unresolved(Path(tmp_path, "python"), tmp_path, [Use("os", "a.py:1")], QUIET)
