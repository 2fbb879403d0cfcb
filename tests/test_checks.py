"""Every check, script and benchmark starts. Their real runs take too long for the tests."""

import re
import runpy
import sys

import pytest

from support.program import ROOT

SESSION_MODULES = re.findall(r'run_module\(session, "(.+)"\)', (ROOT / "noxfile.py").read_text())
BENCHMARKS = [f"benchmarks.{path.stem}" for path in sorted(ROOT.glob("benchmarks/*.py"))]
SCRIPTS = ["scripts.companions", "scripts.import_names", "scripts.names"]


@pytest.mark.parametrize("module", [*SESSION_MODULES, *BENCHMARKS, *SCRIPTS])
def test_it_answers_help(module, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    monkeypatch.delitem(sys.modules, module, raising=False)  # Or runpy warns that it is loaded.
    with pytest.raises(SystemExit) as ending:
        runpy.run_module(module, run_name="__main__")
    assert ending.value.code == 0
    assert "usage:" in capsys.readouterr().out
