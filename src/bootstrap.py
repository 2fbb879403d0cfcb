"""Makes the checkout's `.venv` for the launchers, with the standard library alone.

A `.venv` that is out of date, broken or not ours may hold the user's work. So it is never repaired
or deleted: it is moved aside, and a new one is built.
"""

from __future__ import annotations

import csv
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NoReturn

sys.path.insert(0, str(Path(__file__).parent))

from tfrecipes.system import native, surroundings

ROOT = Path(sys.argv[1])
VENV = ROOT / ".venv"
LOCK = ROOT / "constraints/tool/tool.txt"
#: Only a bundle's copy of the tool has this folder. It is for a machine with no network.
WHEELS = ROOT / "wheels"

#: On Windows, a program that is started as `pip` refuses to install pip.
_PIP_FROM_WHEEL = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1));"
    " runpy.run_module('pip', run_name='__main__', alter_sys=True)"
)
#: uv's variables that are about the index. Any other could change what is installed, or where.
_UV_INDEX = re.compile(r"UV_(EXTRA_|DEFAULT_)?(INDEX|FIND_LINKS|HTTP|INSECURE|NATIVE_TLS)")


def main() -> None:
    if sys.argv[2:] == ["--is-ready"]:  # run.cmd cannot make that test itself.
        sys.exit(not is_ready())
    try:
        with (ROOT / ".venv.lock").open("a") as guard:
            native.lock(guard.fileno())
            if not is_ready():  # Another run may have made it while this one waited.
                build()
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        _fail(f"Could not make .venv: {error}.", "Fix that, and run this again.")


def is_ready() -> bool:
    """Return whether `.venv` is complete and up to date. `./run` makes the same test."""
    try:
        checkout = (VENV / "checkout").read_bytes()
        installed_lock = (VENV / "tool.txt").read_bytes()
        needed = (VENV / "needed").read_bytes().split(b"\0")[:-1]
    except OSError:
        return False
    if checkout != os.fsencode(ROOT) or installed_lock != LOCK.read_bytes() or not needed:
        return False
    return all((VENV / os.fsdecode(name)).exists() for name in needed)


def build() -> None:
    # Use the real path, because a system upgrade can point `python3` at another version. Find it
    # first: if `.venv` is activated, this Python is a link in the folder that is about to move.
    base_python = os.path.realpath(sys.executable)
    move_aside()
    print("Installing the tool's dependencies into .venv (only once)...", file=sys.stderr)
    VENV.mkdir(exist_ok=True)
    try:
        _run([base_python, *native.ISOLATED, "-m", "venv", "--without-pip", VENV])
        with tempfile.TemporaryDirectory() as scratch:
            install_lock(Path(scratch))
        finish()
    except BaseException:
        # The folder was empty, so all of this is ours. Left there, each failure would be kept.
        for entry in VENV.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()
        raise


def move_aside() -> None:
    """Rename `.venv` to the first free `.venv.saved-N`, unless it is missing or empty."""
    if not os.path.lexists(VENV) or (VENV.is_dir() and not any(VENV.iterdir())):
        return
    why = "is out of date or damaged"
    if not (VENV / "checkout").is_file():
        why = "is unfinished, or was not made by tfrecipes"
    number = 1
    while os.path.lexists(saved := ROOT / f".venv.saved-{number}"):
        number += 1
    VENV.rename(saved)
    print(f".venv {why}. It is kept as {saved}", file=sys.stderr)


def install_lock(scratch: Path) -> None:
    pip_install = [*_pip_command(scratch), "install", "--quiet", "--no-deps", "--require-hashes"]
    if WHEELS.is_dir():
        pip_install += ["--isolated", "--disable-pip-version-check"]
        pip_install += ["--no-index", "--find-links", WHEELS.as_uri()]
    elif _install_with_uv(pip_install, scratch):
        return
    _run([*pip_install, "-r", LOCK])


def _install_with_uv(pip_install: list[str | Path], scratch: Path) -> bool:
    """Have pip install uv, and uv the rest, which is several times quicker.

    Return whether that worked. pip reaches some indexes that uv does not, and explains a failure.
    """
    uv_entry = re.search(rb"(?m)^uv==(.*\\\r?\n)*.*", LOCK.read_bytes())
    if not uv_entry or surroundings.no_index(_pip_settings()):
        return False
    (scratch / "uv.txt").write_bytes(uv_entry[0])
    if not _run([*pip_install, "--no-compile", "-r", scratch / "uv.txt"], check=False):
        return False
    uv = VENV / native.SCRIPTS / "uv"
    python = native.python_in(VENV)
    flags = ["--no-config", "--no-cache", "--no-deps", "--require-hashes"]
    return _run([uv, "pip", "install", *flags, "--python", python, "-r", LOCK], check=False)


def _pip_command(scratch: Path) -> list[str | Path]:
    """Return a command that runs some pip in the new virtualenv, which has none yet."""
    python: list[str | Path] = [native.python_in(VENV), *native.ISOLATED]

    # Use ensurepip's wheel directly: its command spends seconds on bytecode and setuptools.
    for wheel in Path(os.__file__).parent.glob("ensurepip/_bundled/pip-*.whl"):
        flags = ["--isolated", "--no-compile", "--no-index"]
        _run([*python, "-c", _PIP_FROM_WHEEL, wheel, "install", *flags, wheel])
        return [*python, "-m", "pip"]
    if _run([*python, "-m", "ensurepip"], check=False):
        return [*python, "-m", "pip"]

    # Debian and Ubuntu leave ensurepip out. A bundle has pip's wheel, inside virtualenv's.
    for wheel in WHEELS.glob("virtualenv-*.whl"):
        if hashlib.sha256(wheel.read_bytes()).hexdigest().encode() not in LOCK.read_bytes():
            _fail(f"{wheel} does not match its sha256.", "Copy it again.")
        with zipfile.ZipFile(wheel) as archive:
            newest = max(name for name in archive.namelist() if "/embed/pip-" in name)
            return [*python, Path(archive.extract(newest, scratch), "pip")]

    # Any other pip will do, and so will the wheel of one.
    others = [wheel / "pip" for wheel in Path("/usr/share/python-wheels").glob("pip-*.whl")]
    own_pip = importlib.util.find_spec("pip")
    if own_pip and own_pip.origin:
        others += Path(own_pip.origin).parent.glob("__pip-runner__.py")
    if not others:
        if WHEELS.is_dir():
            _fail(f"{WHEELS} lacks the wheel of virtualenv.", "Copy the bundle again.")
        fix = "On Debian or Ubuntu: sudo apt-get install python3-venv"
        _fail("This Python has neither ensurepip nor pip.", fix, status=3)
    return [*python, others[0]]


def finish() -> None:
    """Add the tool itself to `.venv`, and write the files that `is_ready` checks."""
    script_name, script_text = native.COMMAND_SCRIPT
    script = VENV / native.SCRIPTS / script_name
    script.write_text(script_text)
    script.chmod(0o755)

    needed = [VENV / "pyvenv.cfg", native.python_in(VENV), script]
    for site in native.site_folders(VENV):
        needed.append(native.add_package(site, ROOT / "src" / "tfrecipes"))
        needed += _locked_files(site)
    names = "".join(f"./{os.path.relpath(path, VENV)}\0" for path in needed)

    (VENV / "checkout").write_bytes(os.fsencode(ROOT))
    (VENV / "needed").write_bytes(os.fsencode(names))
    shutil.copyfile(LOCK, VENV / "tool.txt")  # Last, so that a killed run never looks complete.


def _locked_files(site: Path) -> list[Path]:
    """Return the installed files of the lock's packages, apart from bytecode."""
    lock_text = LOCK.read_text("utf-8")
    files = []
    for record in site.glob("*.dist-info/RECORD"):
        name = record.parent.name.partition("-")[0]
        # ensurepip adds these. Unless the lock pins them too, the user may upgrade them.
        if name in ("pip", "setuptools") and not re.search(f"(?m)^{name}==", lock_text):
            continue
        for row in csv.reader(record.read_text("utf-8", "replace").splitlines()):
            if row and not row[0].endswith(".pyc"):
                files.append(site / row[0])
    return files


def _run(argv: list[str | Path], *, check: bool = True) -> bool:
    """Run a command without the user's unrelated settings. With `check`, exit on a failure."""
    settings = _pip_settings()
    changes = surroundings.for_pip(settings)
    for name in surroundings.without("UV_"):
        if not _UV_INDEX.match(name):
            changes[name] = None
    changes.update(surroundings.uv_variables(settings))

    env = surroundings.with_changes(changes)
    done = subprocess.run(argv, cwd=VENV, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if check and done.returncode:
        output = done.stdout.decode(errors="replace")
        output = re.sub(r"(?m)^Ignoring .*: markers .*\n", "", output)
        output = re.sub(r"://\S*@", "://****@", output)  # An index's URL may hold a password.
        print(output, end="", file=sys.stderr)
        _fail("Could not make .venv: the message above says why.", "Fix that, and run this again.")
    return done.returncode == 0


def _pip_settings() -> dict[str, str]:
    texts = [(path, path.read_text("utf-8-sig", "replace")) for path in surroundings.pip_files()]
    try:
        return surroundings.read_pip_settings(texts, os.environ)
    except ValueError as error:
        _fail(str(error), "Fix it: `pip config list` shows the line.", status=2)


def _fail(cause: str, fix: str, status: int = 1) -> NoReturn:
    print(f"error: {cause}\n  fix: {fix}", file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
