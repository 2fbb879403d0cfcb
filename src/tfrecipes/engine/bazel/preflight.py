"""The checks that come before hours of compiling."""

from __future__ import annotations

import ast
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tfrecipes.engine.actions.dispatch import examine
from tfrecipes.engine.bazel.commands import bazel_version, variables
from tfrecipes.engine.execution import Execution
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.knowledge.bazel import trees
from tfrecipes.model import BadInput, Problem, minor, version_tuple
from tfrecipes.model.bazel import SETUP_PY, CheckBazel, CheckBuild, CheckRoom
from tfrecipes.system import process
from tfrecipes.system.storage import file_sha256, key_of
from tfrecipes.system.text import read_text

#: Prints the versions of Python and numpy, and the folders of their headers.
_INCLUDES = (
    "import json, numpy, sys, sysconfig;"
    "folders = [sysconfig.get_paths()['include'], numpy.get_include()];"
    "print(json.dumps([sys.version, numpy.__version__, *folders]))"
)
#: Needs what TensorFlow's bindings need: both sets of headers, and the C++ library.
_PROGRAM = """\
#include <Python.h>
#include <numpy/ndarraytypes.h>
#include <string>
int main(int count, char**) { return std::to_string(count).empty(); }
"""


@examine.register
def _check_bazel(action: CheckBazel, run: Execution) -> list[Problem]:
    return list(_bazel_problems(action, run))


@examine.register
def _check_build(action: CheckBuild, run: Execution) -> list[Problem]:
    workspace = action.workspace
    return [
        *_bazel_problems(action.bazel, run),
        *_compiler_problems(action, run),
        *_package_problems(run.path(workspace.tree), run.path(workspace.python)),
    ]


@examine.register
def _check_room(action: CheckRoom, run: Execution) -> list[Problem]:
    outputs = run.path(action.outputs)
    needed = action.gb * 1e9
    free = shutil.disk_usage(outputs.parent).free
    # Measuring an earlier run's files is slow, so it is done only if they could make a difference.
    if free >= needed or free + _size_of(outputs) >= needed:
        return []
    cause = f"The build needs {action.gb} GB, and {outputs.parent} has {free / 1e9:.1f} GB free."
    fix = "Free some space (`tfrecipes clean`), or set TFRECIPES_HOME to a larger disk."
    return [Problem(cause, fix)]


def _size_of(folder: Path) -> int:
    size = 0
    for top, _, names in os.walk(folder):
        for name in names:
            size += Path(top, name).lstat().st_size
    return size


def bazel_range(configure: str) -> tuple[str, str]:
    """Return the lowest and highest Bazel that a `configure.py` accepts, each empty if unset."""
    lowest = _constant(configure, "_TF_MIN_BAZEL_VERSION")
    highest = _constant(configure, "_TF_MAX_BAZEL_VERSION")
    if not lowest:
        # Releases before 2.0 have no constants, and give the versions in the call.
        pattern = r"""check_bazel_version\(\s*['"]([\d.]+)['"](?:,\s*['"]([\d.]+))?"""
        call = re.search(pattern, configure)
        if call:
            return call[1], call[2] or ""
    return lowest, highest


def _constant(script: str, name: str) -> str:
    """Return the version that a script assigns to this name, or an empty string."""
    match = re.search(rf"""^{name}\s*=\s*['"]([\d.]+)""", script, re.MULTILINE)
    return match[1] if match else ""


def _bazel_problems(action: CheckBazel, run: Execution) -> Iterator[Problem]:
    source = run.path(action.source)
    binary = run.text(action.bazel)
    if not (source / "configure.py").is_file():
        raise BadInput(
            f"{source} is not TensorFlow's source: it has no configure.py.",
            "Name the top folder of a checkout or of an unpacked release.",
        )
    lowest, highest = bazel_range(read_text(source / "configure.py", "script"))
    pinned = trees.bazel_in(source)
    if pinned and not lowest:
        # A tree that has only .bazelversion takes that Bazel, or a later one of the same major.
        lowest = pinned
        highest = f"{version_tuple(pinned)[0]}.99"
    if action.waiver:
        highest = ""

    wanted = f"{lowest} to {highest}" if highest else f"{lowest} or newer"
    which = f"a Bazel of version {wanted}" if lowest else "a Bazel"
    fix = f"Name {which} with --bazel PATH."
    if release := trees.version_in(source):
        fix += f" If this is a --ref, `--tf {minor(release)}` plans the build for its release."

    version = bazel_version(Path(binary), source, run.ctx) if binary else action.version
    if not version:
        yield Problem(f"{binary} does not run, or is not a release of Bazel.", fix)
    elif not _in_range(version, lowest, highest):
        which = binary or "the recipe's own"
        yield Problem(f"This source needs Bazel {wanted}, and {which} is {version}.", fix)
    run.receipt.build.bazel = version


def _in_range(version: str, lowest: str, highest: str) -> bool:
    if version_tuple(version) < version_tuple(lowest):
        return False
    # The padding lets a bound of 3.99 admit 3.99.0.
    return not highest or version_tuple(version) <= version_tuple(f"{highest}.0")


def _compiler_problems(action: CheckBuild, run: Execution) -> Iterator[Problem]:
    """Build a small program as the bindings will be built, and save the toolchain's hash."""
    env = variables(action.workspace, run)
    compiler = run.path(action.compiler)

    def attempt(*argv: str | Path, capture: bool = False) -> process.Completed:
        return process.run(
            argv, env=env, log=run.ctx.log, capture=capture, check=False, timeout=300
        )

    version = attempt(compiler, "--version", capture=True)
    if not version.ok or not version.stdout.strip():
        yield Problem(f"The compiler {compiler} does not run.", "Install it, or name another.")
        return
    run.receipt.build.compiler = version.stdout.strip().splitlines()[0]

    includes = attempt(run.path(action.workspace.python), "-c", _INCLUDES, capture=True)
    if not includes.ok:
        yield Problem(
            f"numpy does not load in the build's environment.\n{includes.last_lines(3)}",
            "The lock must hold a numpy that runs on this machine.",
        )
        return
    python, numpy, python_headers, numpy_headers = json.loads(includes.stdout.splitlines()[-1])
    run.known[action.saves] = key_of(version.stdout, file_sha256(compiler), python, numpy)
    if not Path(python_headers, "Python.h").is_file():
        yield Problem(
            f"Python's headers are missing: there is no Python.h in {python_headers}.",
            f"Install them; on Debian and Ubuntu the package is {_dev_package(python_headers)}.",
        )
        return
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "check.cc")
        program.write_text(_PROGRAM)
        flags = [*action.flags, f"-I{python_headers}", f"-I{numpy_headers}", "-std=c++14", "-w"]
        library = "-lc++" if run.machine.os == "macos" else "-lstdc++"
        done = attempt(compiler, *flags, program, "-o", program.with_suffix(""), library)
    if not done.ok:
        yield Problem(
            f"{compiler} cannot build C++ with these flags and headers.\n{done.last_lines(5)}",
            "Install its C++ part (g++), use a newer compiler, or name an older --cpu.",
        )


def _dev_package(include: str) -> str:
    """Return Debian's package for a folder of headers: `python3.7m` is in `python3.7-dev`."""
    return f"{Path(include).name.rstrip('m')}-dev"


def required_packages(setup: str) -> list[Requirement]:
    """Return the requirements that a `setup.py` lists as literals in `REQUIRED_PACKAGES`."""
    try:
        body = ast.parse(setup).body
    except (SyntaxError, ValueError):
        return []
    items: list[ast.expr] = []
    for node in body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "REQUIRED_PACKAGES":
            items += getattr(node.value, "elts", ())  # Only a list, tuple or set has elements.

    required = []
    for item in items:
        if isinstance(item, ast.Constant) and isinstance(item.value, str):
            with suppress(InvalidRequirement):
                required.append(Requirement(item.value))
    return required


def _package_problems(tree: Path, python: Path) -> Iterator[Problem]:
    """Report requirements of the source that the build's packages do not meet.

    The wheel will run with the same packages that it was built with.
    """
    setup = tree / SETUP_PY
    if not setup.is_file():
        setup = tree / f"{SETUP_PY}.tpl"  # Later releases make setup.py from this template.
    if not setup.is_file():
        yield Problem(f"This source has no {SETUP_PY}.", "Build a release that makes a wheel.")
        return
    prefix = Prefix(python.parent.parent)
    installed = prefix.packages()
    markers = {"python_version": prefix.python_version}
    unmet = []
    for requirement in required_packages(read_text(setup, "script")):
        if requirement.marker and not requirement.marker.evaluate(markers):
            continue
        version = installed.get(canonicalize_name(requirement.name), "")
        if version and requirement.specifier.contains(version, prereleases=True):
            continue
        wanted = f"{requirement.name}{requirement.specifier}"
        unmet.append(f"{wanted} (the lock has {version or 'none'})")
    if unmet:
        yield Problem(
            f"This source needs {', '.join(unmet)}.",
            "Give --lock FILE: hashed pins of its requirements, with setuptools and wheel.",
        )
