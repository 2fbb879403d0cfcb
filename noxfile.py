"""Nox sessions. `nox -l` lists them; bare `nox` runs only the quick checks.

Nox makes each throwaway virtualenv, and the same plan that `invoke` runs fills it. A Python that
the machine lacks comes from conda-forge. Arguments after `--` go to the recipe:
`nox -s smoke-cpu-3.7 -- --tf 2.4.1`.
"""

from __future__ import annotations

import argparse
import io
import logging
import os
import re
import sys
import tempfile
from pathlib import Path

import nox
from nox.sessions import SessionRunner

ROOT = Path(__file__).resolve().parent
PINNED_VIRTUALENV = "20.26.6"  # Later ones cannot make Python 3.7, 3.8 or 3.9 environments.
sys.path.insert(0, str(ROOT / "src"))

from tfrecipes.system import native  # noqa: E402

try:
    import uv  # noqa: F401
    import virtualenv

    from tfrecipes.cli.advice import as_typed
    from tfrecipes.cli.program import run as tfrecipes
    from tfrecipes.cli.terminal import Terminal, printable, say
    from tfrecipes.engine import sessions
    from tfrecipes.model import RecipesError
    from tfrecipes.system import storage, surroundings
    from tfrecipes.system.work_context import WorkContext

    pinned = virtualenv.__version__ == PINNED_VIRTUALENV
except ImportError:
    pinned = False
if not pinned:
    if Path(sys.prefix).resolve() == ROOT / ".venv":
        sys.exit("The tool's .venv is damaged. Move it away, then run: ./run nox")
    print(
        "This nox lacks the tool's pinned dependencies: handing over to ./run nox", file=sys.stderr
    )
    native.hand_over([str(ROOT / native.LAUNCHER), "nox", *sys.argv[1:]])

if isinstance(sys.stdout, io.TextIOWrapper):  # Nox prints this file's path.
    sys.stdout.reconfigure(encoding=native.OUTPUT_ENCODING)
nox.options.sessions = ["lint", "typecheck"]
nox.options.default_venv_backend = "virtualenv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = True
for name, value in surroundings.for_virtualenv().items():  # Nox starts virtualenv itself.
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value
os.environ.setdefault("TFRECIPES_PROGRAM", os.path.join(os.curdir, native.LAUNCHER))
for library in ("invoke", "filelock", "asyncio", "charset_normalizer"):
    # Nox turns on every logger's debugging output.
    logging.getLogger(library).setLevel(logging.WARNING)

SOURCE = ("src", "checks", "scripts", "benchmarks", "tasks.py", "noxfile.py")
WINDOWS_ONLY = tuple(
    f"src/tfrecipes/{name}.py"
    for name in ("system/windows", "system/win32", "machines/detect_windows")
)


def create_virtualenv(runner: SessionRunner) -> None:
    """Have Nox make a session's virtualenv from the Python that `setup` would use."""
    version = runner.func.python
    if not (isinstance(version, str) and re.fullmatch(r"3\.\d+", version)):
        nox_create_virtualenv(runner)
        return
    session = nox.Session(runner)
    if reason := sessions.why_impossible(version):
        # Nox exits with 0 after a skip, so the pair is skipped only beside a sibling that runs.
        chosen = [each for each, selected in runner.manifest.list_all_sessions() if selected]
        named = runner.friendly_name in (runner.global_config.sessions or ())
        if not named and any(e.name == runner.name and e.func.python != version for e in chosen):
            session.skip(reason)
        session.error(reason)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--mirror", nargs="?")
    mirror = parser.parse_known_args(runner.posargs)[0].mirror or ""
    try:
        ctx = WorkContext(reporter=Terminal(), mirror=mirror)
        runner.func.python = str(sessions.supply_python(version, ctx))
        nox_create_virtualenv(runner)
    except RecipesError as error:
        details = as_typed(" ".join(f"{each.cause} {each.fix}" for each in error.problems))
        session.error(printable(f"Python {version} not found, and not installed. {details}"))
    finally:
        runner.func.python = version


# Nox has no public hook between choosing a session and looking for its interpreter.
nox_create_virtualenv = SessionRunner._create_venv
SessionRunner._create_venv = create_virtualenv  # type: ignore[method-assign, assignment]


def task(session: nox.Session, *words: str) -> None:
    """Run a task in this process, so that Ctrl-C and SIGTERM reach all that it starts."""
    session.log(f"tfrecipes {words[0]}")
    if status := tfrecipes(words):
        session.error(f"{words[0]} ended with status {status}")


def fill(session: nox.Session, recipe: str, *flags: str) -> None:
    """Run a recipe into the session's virtualenv."""
    task(session, recipe, "--env", session.virtualenv.location, *flags)


def install_dev_tools(session: nox.Session, lock: str = "dev") -> None:
    sessions.install_dev_tools(Path(session.virtualenv.location), ROOT, lock)


def run_module(session: nox.Session, module: str) -> None:
    """Run a check, a script or a benchmark with the arguments that follow `--`."""
    install_dev_tools(session)
    session.run("python", "-m", module, *session.posargs)


@nox.session(name="smoke-cpu", python=["3.7", "3.8", "3.9"])
def smoke_cpu(session: nox.Session) -> None:
    """Install the newest locked TensorFlow for this Python, and train."""
    fill(session, "install-cpu", *session.posargs)


@nox.session(name="smoke-metal", python=["3.8", "3.9"])
def smoke_metal(session: nox.Session) -> None:
    """On a Mac: install TensorFlow with the Metal plugin, and train on the GPU."""
    if sys.platform != "darwin":
        session.error("Metal needs a Mac. To prove the Mac locks from here: nox -s verify-metal")
    fill(session, "install-metal", *session.posargs)


@nox.session(name="smoke-mlcompute", python=["3.8"])
def smoke_mlcompute(session: nox.Session) -> None:
    """On macOS 11: install Apple's ML Compute fork, and train."""
    fill(session, "install-mlcompute", *session.posargs)


@nox.session(name="smoke-xla", python=["3.7"])
def smoke_xla(session: nox.Session) -> None:
    """Install TensorFlow 2.4.1, for the GPU if it can, and persist and verify its XLA flags."""
    fill(session, "setup", "--tf", "2.4.1")
    fill(session, "enable-xla", *session.posargs)


@nox.session(name="verify-metal", reuse_venv=True)
def verify_metal(session: nox.Session) -> None:
    """Anywhere: prove each Mac lock complete, audit its wheels, and train with its Linux twin."""
    run_module(session, "checks.macs.metal")


@nox.session(name="verify-cuda", reuse_venv=True)
def verify_cuda(session: nox.Session) -> None:
    """On Linux: install each generation of CUDA, and see it load under a stand-in driver."""
    run_module(session, "checks.cuda")


@nox.session(name="verify-mlcompute", reuse_venv=True)
def verify_mlcompute(session: nox.Session) -> None:
    """Anywhere: prove the ML Compute locks complete, and train with their Linux twin."""
    run_module(session, "checks.macs.mlcompute")


@nox.session(name="verify-toolchain", reuse_venv=True)
def verify_toolchain(session: nox.Session) -> None:
    """Anywhere: compile the Mac builds' real headers and sources with a current clang."""
    run_module(session, "checks.macs.toolchain")


@nox.session(reuse_venv=True)
def windows(session: nox.Session) -> None:
    """On Linux: run the tool for Windows under Wine, from run.cmd."""
    run_module(session, "checks.windows")


@nox.session(reuse_venv=True)
def pythons(session: nox.Session) -> None:
    """Install each locked conda-forge Python, and run or read it."""
    run_module(session, "checks.installs.pythons")


@nox.session(reuse_venv=True)
def releases(session: nox.Session) -> None:
    """Set up and train every minor release."""
    run_module(session, "checks.installs.releases")


@nox.session(reuse_venv=True)
def tables(session: nox.Session) -> None:
    """Bring the tables of releases, companions, names and GPU builds up to date from the index."""
    run_module(session, "scripts.tables")


@nox.session(reuse_venv=True)
def repairs(session: nox.Session) -> None:
    """Make each broken plain install, and repair it with `doctor --fix`."""
    run_module(session, "checks.installs.repairs")


@nox.session(reuse_venv=True)
def projects(session: nox.Session) -> None:
    """Revive the sample projects and the real ones with `setup --project`, and run their code."""
    run_module(session, "checks.projects")


@nox.session(reuse_venv=True)
def faults(session: nox.Session) -> None:
    """The seeded fault campaign: kills, a full disk, damaged files, bad downloads, races."""
    run_module(session, "checks.faults")


@nox.session(reuse_venv=True)
def benchmark(session: nox.Session) -> None:
    """Run one script of benchmarks/: `nox -s benchmark -- engine`."""
    names = sorted(path.stem for path in ROOT.glob("benchmarks/*.py"))
    if not session.posargs or session.posargs[0] not in names:
        session.error(f"Name one after `--`: {', '.join(names)}")
    run_module(session, f"benchmarks.{session.posargs.pop(0)}")


@nox.session(reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run pytest. With `-- --all`, the slow tests run too, and one that lacks a tool fails."""
    install_dev_tools(session, "test")  # Without the linters, to take less disk.
    # In the order of their collection, which has the long Bazel tests first.
    parallel = ("--numprocesses=auto", "--dist=loadfile", "--no-loadscope-reorder")
    # Left to itself, pytest keeps the files of its last three runs: gigabytes each.
    scratch = tempfile.mkdtemp(prefix="tfrecipes-tests-")
    # Without bytecode, each process that a test starts would compile its imports again.
    variables = {"TMPDIR": scratch, "PYTHONDONTWRITEBYTECODE": None}
    try:
        session.run("pytest", *parallel, *session.posargs, env=variables)
    finally:
        storage.delete(Path(scratch))


@nox.session(name="same-training", reuse_venv=True)
def same_training(session: nox.Session) -> None:
    """Show that `exec --fast` changes no result, on every Keras that it takes as tested."""
    session.posargs[:0] = [
        "tests/tools/bench/test_same_training.py",
        "--every-keras",
        "--dist=load",
    ]
    tests(session)


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and check the direction of imports."""
    install_dev_tools(session)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


@nox.session(reuse_venv=True)
def typecheck(session: nox.Session) -> None:
    """Run mypy, strict, on the source."""
    install_dev_tools(session)
    session.run("mypy", *SOURCE)
    session.run("mypy", "--platform=win32", "--follow-imports=silent", *WINDOWS_ONLY)
    for recipe in sorted(ROOT.glob("recipes/*/recipe.py")):  # One by one: they share module names.
        files = [recipe, *recipe.parent.glob("jobs.py"), *recipe.parent.glob("probe.py")]
        session.run("mypy", *(str(file.relative_to(ROOT)) for file in files), silent=True)


def add_session(plan: sessions.RecipeSession) -> None:
    """Give a recipe that has no session above one of its own name."""

    def run(session: nox.Session, py: str = "") -> None:
        if plan.needs_tensorflow:
            fill(session, "install-cpu")
        if plan.in_virtualenv:
            fill(session, plan.recipe, *session.posargs)
        else:
            task(session, plan.recipe, *plan.flags(py), *session.posargs)

    run.__doc__ = plan.summary
    if plan.in_virtualenv:
        nox.session(name=plan.recipe, python=plan.pythons)(run)
    else:
        versions = plan.pythons or [""]
        each = nox.parametrize("py", versions, ids=[py or "default" for py in versions])
        nox.session(name=plan.recipe, python=False)(each(run))


for each in sessions.recipe_sessions(
    but=("install-cpu", "install-metal", "install-mlcompute", "enable-xla"),
    warn=lambda cause: say(f"warning: {cause}"),
):
    add_session(each)
