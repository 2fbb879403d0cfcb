"""Building wheels from source, into a cache that all recipes share."""

from __future__ import annotations

import os
import shlex
import shutil
import time
from pathlib import Path

from tfrecipes.engine.actions.dispatch import perform
from tfrecipes.engine.execution import Execution
from tfrecipes.envs import pipconfig
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import StepFailed
from tfrecipes.model.actions import PIP_WHEEL, BuildWheel
from tfrecipes.system import process, surroundings
from tfrecipes.system.home import cache
from tfrecipes.system.stamps import Stamp
from tfrecipes.system.storage import exclusive, file_sha256, key_of

#: The user's variables that change what a compiler makes.
_COMPILER_VARIABLES = (
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "LDSHARED",
    "CPATH",
    "LIBRARY_PATH",
    "ARCHFLAGS",
    "SDKROOT",
    "DEVELOPER_DIR",
    "MACOSX_DEPLOYMENT_TARGET",
)
#: Prints the interpreter's identity, and then the C and C++ compilers that a build will call.
_IDENTIFY = """\
import os, sys, sysconfig
print(sys.version_info[:2], sysconfig.get_platform(), sysconfig.get_config_var("SOABI"))
for name in ("CC", "CXX"):
    print(os.environ.get(name) or sysconfig.get_config_var(name) or "c++")
"""


@perform.register
def _wheel(action: BuildWheel, run: Execution) -> None:
    tools = Prefix(run.path(action.tools))
    variables = {name: run.text(value) for name, value in action.env.items()}
    for name in ("CFLAGS", "LDFLAGS"):
        if name in variables and name in os.environ:
            variables[name] += f" {os.environ[name]}"  # The user's come last, so that they win.
    identity = _identity(action, tools, variables, run)
    folder = cache("wheels") / f"{action.project}-{action.version}-{key_of(identity)}"
    # Build beside the tools: their path is safe for a build, and only this plan uses it.
    scratch = tools.path.with_name(f"building-{action.project}")
    stamp = Stamp(folder / "wheel.json")  # The folder's name stands for the inputs.
    started = time.monotonic()
    with exclusive(folder, run.ctx.reporter.status):
        try:
            wheel = stamp.wheel_in(folder)
            # A cached wheel is proven again, since a library that it loads may have changed.
            if wheel and _prove(action, wheel, tools, scratch, run).ok:
                reused = True
            else:
                reused = False
                built = _build(action, tools, variables, scratch, run)
                wheel = Path(shutil.copyfile(built, _emptied(folder) / built.name))
                stamp.write(sha256=file_sha256(built), **identity)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    run.ctx.reporter.note(f"{'Reused' if reused else 'Built'} and proved {wheel}")
    run.known[action.saves] = str(wheel)
    run.record_hash(wheel, file_sha256(wheel))
    run.receipt.wheels[action.project] = {
        "path": str(wheel),
        "reused": reused,
        "seconds": round(time.monotonic() - started, 1),
    }


def _identity(
    action: BuildWheel, tools: Prefix, variables: dict[str, str], run: Execution
) -> dict[str, object]:
    """Return the wheel's cache key. It has no plan-specific path, so plans can share wheels."""
    printed = run.run([tools.python, "-I", "-c", _IDENTIFY], capture=True).stdout
    python, *compilers = printed.splitlines()
    compiler_versions = []
    for compiler in compilers:
        version = process.ask([*shlex.split(compiler), "--version"]) or ""
        compiler_versions.append(version.partition("\n")[0])

    files = [run.path(file) for file in (*action.against, *action.inputs)]
    if action.folder is not None:
        files += sorted(path for path in run.path(action.folder).iterdir() if path.is_file())

    inherited = {name: os.environ.get(name) for name in _COMPILER_VARIABLES}
    return {
        "source": action.sha256,
        "python": python,
        "compilers": compiler_versions,
        "tools": {name: version for name, version in tools.packages().items() if name != "pip"},
        "variables": key_of(inherited, variables),
        "files": [file_sha256(path) for path in files],
    }


def _build(
    action: BuildWheel, tools: Prefix, variables: dict[str, str], scratch: Path, run: Execution
) -> Path:
    """Build the wheel in `scratch`, and return it once it has passed its proof."""
    against = [run.path(wheel) for wheel in action.against]
    site = _install_in_folder(against, tools, scratch / "against", run)
    output = _emptied(scratch / "wheel")
    temporary = _emptied(scratch / "tmp")
    run.run(
        [tools.python, *PIP_WHEEL, "--wheel-dir", output, *_source(action, temporary, run)],
        env={
            **pipconfig.pip_variables("wheel"),
            **variables,
            **action.pace,
            "PYTHONPATH": str(site),
            "TMPDIR": str(temporary),
        },
        cwd=temporary,
    )
    (wheel,) = output.glob("*.whl")
    proof = _prove(action, wheel, tools, scratch, run)
    if not proof.ok:
        raise StepFailed(
            f"{wheel.name} was built, but does not work: its test {proof.ending}.\n"
            f"{proof.last_lines(6)}",
            "It was not kept. Check the library that it was built against, and CC and CFLAGS.",
            log=run.ctx.log,
        )
    return wheel


def _source(action: BuildWheel, temporary: Path, run: Execution) -> list[str | Path]:
    """Return pip's arguments for the source. pip checks the hash before running any of its code."""
    from tfrecipes.fetch.downloads import chosen_mirror

    if action.folder is not None:  # pip builds a folder in place.
        return [shutil.copytree(run.path(action.folder), temporary / "project")]
    pin = temporary / "source.txt"
    pin.write_text(f"{action.pin} --hash=sha256:{action.sha256}\n")
    arguments: list[str | Path] = ["--no-binary", ":all:", "--require-hashes", "-r", pin]
    if mirror := chosen_mirror(run.ctx.mirror):
        arguments += ["--find-links", mirror]
    return arguments


def _prove(
    action: BuildWheel, wheel: Path, tools: Prefix, scratch: Path, run: Execution
) -> process.Completed:
    wheels = [wheel, *(run.path(other) for other in action.against)]
    site = _install_in_folder(wheels, tools, scratch / "proof", run)
    variables = {**surroundings.for_python(), "PYTHONPATH": str(site)}
    return run.run([tools.python, "-c", action.proof], env=variables, cwd=site, check=False)


def _install_in_folder(wheels: list[Path], tools: Prefix, folder: Path, run: Execution) -> Path:
    """Install these wheels in a folder for `PYTHONPATH`, so that the build tools stay as locked."""
    from tfrecipes.envs.installer import uv

    _emptied(folder)
    if wheels:
        flags: list[str | Path] = ["--python", tools.python, "--target", folder]
        uv(["pip", "install", "--no-deps", "--offline", "--no-cache", *flags, *wheels], ctx=run.ctx)
    return folder


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder
