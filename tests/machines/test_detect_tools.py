"""The version lines are model-written, in each tool's format."""

import pytest

from support.machines import write_tree
from tfrecipes.machines.detect_tools import detect_tools, parse_version


@pytest.mark.parametrize(
    ("name", "output", "expected"),
    [
        ("gcc", "gcc (Ubuntu 13.2.0-23ubuntu4) 13.2.0\nCopyright (C) 2023", ("gcc", "13.2.0")),
        ("gcc", "gcc (GCC) 4.8.5 20150623 (Red Hat 4.8.5-44)", ("gcc", "4.8.5")),
        ("gcc", "Apple clang version 15.0.0 (clang-1500.3.9.4)", ("apple-clang", "15.0.0")),
        ("clang", "Apple LLVM version 10.0.0 (clang-1000.11.45.5)", ("apple-clang", "10.0.0")),
        ("clang", "Debian clang version 14.0.6", ("clang", "14.0.6")),
        ("nvcc", "Cuda compilation tools, release 10.1, V10.1.243", ("nvcc", "10.1.243")),
        ("brew", "Homebrew >=4.3.0 (shallow or no git repository)", ("brew", "4.3.0")),
        ("git", "git version 2.39.5 (Apple Git-154)", ("git", "2.39.5")),
        ("cmake", "pyenv: cmake: command not found", None),
    ],
)
def test_version_lines(name, output, expected):
    assert parse_version(name, output) == expected


def test_a_hung_or_broken_tool_does_not_stop_the_report(tmp_path, monkeypatch):
    tools = {"brew": "#!/bin/sh\nexec /bin/sleep 600\n", "gcc": "\x7fELF, for another CPU"}
    for tool in write_tree(tmp_path / "bin", tools).iterdir():
        tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert detect_tools("linux") == {"brew": "unknown"}
