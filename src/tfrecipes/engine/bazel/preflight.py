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

from tfrecipes.engine.actions.dispatch import examine, perform
from tfrecipes.engine.bazel.commands import bazel_version, variables
from tfrecipes.engine.execution import Execution
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.knowledge.bazel import trees
from tfrecipes.model import BadInput, Problem, minor, version_tuple
from tfrecipes.model.bazel import SETUP_PY, CheckBazel, CheckBuild, CheckRoom, CopyHeaders
from tfrecipes.system import process
from tfrecipes.system.storage import file_sha256, key_of, write_atomically
from tfrecipes.system.text import read_text

_INCLUDES = (
    "import json, numpy, sys, sysconfig;"
    "folders = [sysconfig.get_paths()['include'], numpy.get_include()];"
    "print(json.dumps([sys.version, numpy.__version__, *folders]))"
)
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
    return list(_disk_problems(run.path(action.outputs), action.gb))


@perform.register
def _copy_headers(action: CopyHeaders, run: Execution) -> None:
    for name, text in action.headers.items():
        source, target = run.path(text), run.path(action.into) / name
        for file in (source, *source.glob("*")):
            if file.is_file():
                write_atomically(target / file.relative_to(source), file.read_bytes())


def bazel_range(configure: str) -> tuple[str, str]:
    """Return the lowest and highest Bazel that a `configure.py` accepts, each empty if unset."""
    called = re.search(
        r"""check_bazel_version\(\s*['"]([\d.]+)['"](?:,\s*['"]([\d.]+))?""", configure
    )
    lowest, highest = (
        re.search(rf"""^_TF_{end}_BAZEL_VERSION\s*=\s*['"]([\d.]+)""", configure, re.MULTILINE)
        for end in ("MIN", "MAX")
    )
    if called and not lowest:  # Releases before 2.0 have no constants.
        return called[1], called[2] or ""
    return lowest[1] if lowest else "", highest[1] if highest else ""


def _bazel_problems(action: CheckBazel, run: Execution) -> Iterator[Problem]:
    source, binary = run.path(action.source), run.text(action.bazel)
    if not (source / "configure.py").is_file():
        raise BadInput(
            f"{source} is not TensorFlow's source: it has no configure.py.",
            "Name the top folder of a checkout or of an unpacked release.",
        )
    lowest, highest = bazel_range(read_text(source / "configure.py", "script"))
    if not lowest and (lowest := trees.bazel_in(source)):
        highest = f"{version_tuple(lowest)[0]}.99"
    highest = "" if action.waiver else highest
    wanted = f"{lowest} to {highest}" if highest else f"{lowest} or newer"
    which = f"a Bazel of version {wanted}" if lowest else "a Bazel"
    fix = f"Name {which} with --bazel PATH."
    if release := trees.version_in(source):
        fix += f" If this is a --ref, `--tf {minor(release)}` plans the build for its release."
    version = bazel_version(Path(binary), source, run.ctx) if binary else action.version
    if not version:
        yield Problem(f"{binary} does not run, or is not a release of Bazel.", fix)
    elif version_tuple(version) < version_tuple(lowest) or (
        highest and version_tuple(version) > version_tuple(f"{highest}.0")
    ):
        which = binary or "the recipe's own"
        yield Problem(f"This source needs Bazel {wanted}, and {which} is {version}.", fix)
    run.receipt.build.bazel = version


def _compiler_problems(action: CheckBuild, run: Execution) -> Iterator[Problem]:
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
    python, numpy, *folders = json.loads(includes.stdout.splitlines()[-1])
    run.known[action.saves] = key_of(version.stdout, file_sha256(compiler), python, numpy)
    if not Path(folders[0], "Python.h").is_file():
        yield Problem(
            f"Python's headers are missing: there is no Python.h in {folders[0]}.",
            f"Install them; on Debian and Ubuntu the package is {_dev_package(folders[0])}.",
        )
        return
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "check.cc")
        program.write_text(_PROGRAM)
        flags = [*action.flags, *(f"-I{folder}" for folder in folders), "-std=c++14", "-w"]
        library = "-lc++" if run.machine.os == "macos" else "-lstdc++"
        done = attempt(compiler, *flags, program, "-o", program.with_suffix(""), library)
    if not done.ok:
        yield Problem(
            f"{compiler} cannot build C++ with these flags and headers.\n{done.last_lines(5)}",
            "Install its C++ part (g++), use a newer compiler, or name an older --cpu.",
        )


def _dev_package(include: str) -> str:
    return f"{Path(include).name.rstrip('m')}-dev"


def required_packages(setup: str) -> list[Requirement]:
    """Return the requirements that a `setup.py` lists as literals in `REQUIRED_PACKAGES`."""
    try:
        body = ast.parse(setup).body
    except (SyntaxError, ValueError):
        return []
    required = []
    for node in body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "REQUIRED_PACKAGES":
            for item in getattr(node.value, "elts", ()):
                if isinstance(item, ast.Constant) and isinstance(item.value, str):
                    with suppress(InvalidRequirement):
                        required.append(Requirement(item.value))
    return required


def _package_problems(tree: Path, python: Path) -> Iterator[Problem]:
    """Report requirements of the source that the build's packages do not meet.

    The wheel will run with the same packages that it was built with.
    """
    setup = next(filter(Path.is_file, (tree / SETUP_PY, tree / f"{SETUP_PY}.tpl")), None)
    if setup is None:
        yield Problem(f"This source has no {SETUP_PY}.", "Build a release that makes a wheel.")
        return
    prefix = Prefix(python.parent.parent)
    installed = prefix.packages()
    markers = {"python_version": prefix.python_version}
    unmet = []
    for requirement in required_packages(read_text(setup, "script")):
        version = installed.get(canonicalize_name(requirement.name), "")
        applies = requirement.marker is None or requirement.marker.evaluate(markers)
        if applies and not (version and requirement.specifier.contains(version, prereleases=True)):
            wanted = f"{requirement.name}{requirement.specifier}"
            unmet.append(f"{wanted} (the lock has {version or 'none'})")
    if unmet:
        yield Problem(
            f"This source needs {', '.join(unmet)}.",
            "Give --lock FILE: hashed pins of its requirements, with setuptools and wheel.",
        )


def _disk_problems(outputs: Path, needed_gb: int) -> Iterator[Problem]:
    free = shutil.disk_usage(outputs.parent).free
    if free >= needed_gb * 1e9:
        return
    files = (Path(top, name) for top, _, names in os.walk(outputs) for name in names)
    if free + sum(file.lstat().st_size for file in files) < needed_gb * 1e9:
        yield Problem(
            f"The build needs {needed_gb} GB, and {outputs.parent} has {free / 1e9:.1f} GB free.",
            "Free some space (`tfrecipes clean`), or set TFRECIPES_HOME to a larger disk.",
        )
