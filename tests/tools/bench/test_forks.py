"""A fork server that cannot start leaves the run to a fresh process, which reports the cause."""

import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tfrecipes.tools.bench.runner import Forks


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.needs("linux")
@pytest.mark.parametrize("fault", ["full disk", "no python", "python that exits"])
def test_it_is_not_taken_for_a_slow_run(fault, tmp_path):
    pythons = {"no python": tmp_path / "gone", "python that exits": shutil.which("false")}
    log = Path("/dev/full") if fault == "full disk" else tmp_path / "log"
    with closing(Forks(Path(pythons.get(fault, sys.executable)), log)) as forks:
        assert forks.run("script", {}, {}, None, 60) is None
