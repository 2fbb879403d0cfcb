"""A pytest plugin: choose the tests that run, and say at the end which were left out.

Tests marked `slow`, `tensorflow` or `bazel` are left for `--all`, unless they are also marked
`everyday`, or their file or folder is named.

`@pytest.mark.needs("bwrap", "qemu-x86_64")` names programs on PATH, or keys of `CONDITIONS`.
A test that is left out is deselected, so it never counts as a pass. With `--all`, it fails.
"""

import platform
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from support.offline import ONLINE

#: Where Debian's dataset-fashion-mnist puts its files.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def _has_user_namespaces():
    argv = ["unshare", "--map-root-user", "--net", "true"]
    return shutil.which("unshare") and subprocess.run(argv, capture_output=True).returncode == 0


#: The needs that are not programs: what the closing line calls each, and whether it is met.
CONDITIONS = {
    "linux": (
        "Linux on x86_64",
        lambda: (sys.platform, platform.machine()) == ("linux", "x86_64"),
    ),
    "x86_64": ("an x86_64 CPU", lambda: platform.machine() == "x86_64"),
    "fashion-mnist": ("Debian's dataset-fashion-mnist", FASHION_MNIST.is_dir),
    "user-namespaces": ("user namespaces", _has_user_namespaces),
}
#: For each test that was left out, the needs that it lacks.
LEFT_OUT = pytest.StashKey[dict]()
#: How many tests were left for `--all`.
LEFT_FOR_ALL = pytest.StashKey[int]()
SLOW = ("slow", "tensorflow", "bazel")


@cache
def _is_met(need):
    return bool(CONDITIONS[need][1]() if need in CONDITIONS else shutil.which(need))


def lacking(item):
    needs = {need for marker in item.iter_markers("needs") for need in marker.args}
    if "linux" in needs and not _is_met("linux"):
        needs = {"linux"}  # No program would help.
    missing = sorted(need for need in needs if not _is_met(need))
    return [CONDITIONS[need][0] if need in CONDITIONS else need for need in missing]


def is_left_for_all(item):
    config = item.config
    markers = {marker.name for marker in item.iter_markers()}
    if config.option.quick and markers.intersection(ONLINE):
        return True
    is_named = config.args_source is pytest.Config.ArgsSource.ARGS
    if config.option.all or is_named or "everyday" in markers:
        return False
    return bool(markers.intersection(SLOW))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Run every test; fail one lacking a tool.")
    parser.addoption("--quick", action="store_true", help="Leave out the tests that download.")
    parser.addoption("--every-keras", action="store_true", help="Test --fast on every Keras.")
    parser.addoption("--closing-line", type=Path, help="Write the closing line to this file.")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): programs, or keys of needs.CONDITIONS")
    config.addinivalue_line("markers", "slow: left for --all")
    config.addinivalue_line("markers", "everyday: not left for --all, whatever its other markers")
    config.stash[LEFT_OUT] = {}
    config.stash[LEFT_FOR_ALL] = 0


@pytest.hookimpl(trylast=True)  # After -m and -k, so that only the tests asked for are counted.
def pytest_collection_modifyitems(config, items):
    chosen, left_for_all, left_out = [], [], []
    for item in items:
        if is_left_for_all(item):
            left_for_all.append(item)
        elif lacking(item) and not config.option.all:
            left_out.append(item)
        else:
            chosen.append(item)
    items[:] = chosen
    config.hook.pytest_deselected(items=left_for_all + left_out)
    config.stash[LEFT_FOR_ALL] = len(left_for_all)
    config.stash[LEFT_OUT] = {item.nodeid: lacking(item) for item in left_out}
    if hasattr(config, "workeroutput"):
        config.workeroutput["left"] = (config.stash[LEFT_FOR_ALL], config.stash[LEFT_OUT])


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if needs := lacking(item):
        pytest.fail(f"This test needs {', '.join(needs)}.", pytrace=False)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under pytest-xdist only the workers collect. One that crashed has no output."""
    output = getattr(node, "workeroutput", {})
    if "left" in output:
        node.config.stash[LEFT_FOR_ALL], node.config.stash[LEFT_OUT] = output["left"]


def closing_line(stats, left_for_all, left_out):
    counts = [f"{len(stats.get('passed', []))} passed"]
    for outcome, words in (("failed", "failed"), ("error", "with errors"), ("skipped", "skipped")):
        if stats.get(outcome):
            counts.append(f"{len(stats[outcome])} {words}")
    start = ", ".join(counts)
    if left_for_all:
        start += f"; {left_for_all} left for --all"
    if not left_out:
        return f"{start}; none left out for lack of a tool."
    tests_by_need = Counter(need for needs in left_out.values() for need in needs)
    reasons = ", ".join(f"{need} ({count})" for need, count in sorted(tests_by_need.items()))
    return f"{start}; {len(left_out)} left out, for lack of {reasons}."


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outermost, so that it follows pytest's own summary.
def pytest_sessionfinish(session):
    yield
    config = session.config
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if hasattr(config, "workerinput") or config.option.collectonly or terminal is None:
        return
    line = closing_line(terminal.stats, config.stash[LEFT_FOR_ALL], config.stash[LEFT_OUT])
    if config.option.closing_line:
        config.option.closing_line.write_text(line, encoding="utf-8")
    else:
        terminal.write_line(line)
