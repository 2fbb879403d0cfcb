"""Runs the tool for Windows under Wine, from run.cmd, in a path with spaces and Chinese letters."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checks.windows.cuda import PROBE, write_stand_ins
from checks.windows.wine import Wine, wine_in
from tfrecipes.tables import releases
from tfrecipes.tables.gpus import build_of

ROOT = Path(__file__).resolve().parents[2]
TOP = r"C:\my 工具"
CHECKOUT, HOME = rf"{TOP}\tfrecipes", rf"{TOP}\home"
_SCRIPT = """\
import sys
import numpy as np
import tensorflow as tf

x = np.random.RandomState(0).rand(2048, 16).astype("float32")
model = tf.keras.Sequential([tf.keras.layers.Dense(32, "relu"), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, x.sum(1), batch_size=8, epochs=8, verbose=0)
print(ascii(sys.argv[1:]))
sys.exit(7 if sys.argv[1:] else 0)
"""


class Failed(Exception):
    pass


_FAILURES = (Failed, LookupError, TypeError, ValueError, subprocess.TimeoutExpired)


def expect(holds: object, what: str) -> None:
    if not holds:
        raise Failed(f"expected {what}")


@dataclass(frozen=True)
class Tool:
    wine: Wine

    @property
    def _place(self) -> dict[str, str]:
        return {"cwd": CHECKOUT, "TFRECIPES_HOME": HOME, "WINEPATH": r"C:\Python"}

    def start(self, *words: str) -> subprocess.Popen[str]:
        return self.wine.start("cmd", "/c", "run.cmd", *words, **self._place)

    def program(self, *argv: str, status: int = 0, **more: str) -> subprocess.CompletedProcess[str]:
        done = self.wine.run(*argv, **{**self._place, **more})
        said = f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        expect(done.returncode == status, f"status {status}, not {done.returncode}: {argv}\n{said}")
        return done

    def json(self, *words: str, status: int = 0, **more: str) -> Any:
        done = self.program("cmd", "/c", "run.cmd", *words, "--json", status=status, **more)
        return json.loads(done.stdout)

    def setup(self, tf: str) -> Any:
        receipt = self.json("setup", "--tf", tf, "--env", f"tf{tf}")
        expect(receipt["tensorflow"].startswith(tf) and receipt["smoke"][0]["ok"], f"{tf} to train")
        return receipt

    def python(self, tf: str) -> str:
        """Return the interpreter of a release's environment, which is made if it is missing."""
        found = [x for x in self.json("envs")["environments"] if x["name"] == f"tf{tf}"]
        return str(found[0]["python"] if found else self.setup(tf)["python"])

    def write(self, path: str, text: str) -> None:
        self.wine.here(path).parent.mkdir(parents=True, exist_ok=True)
        self.wine.here(path).write_text(text, "utf-8")


def start(tool: Tool) -> str:
    """The launcher, the machine, and the refusal of a build."""
    key = r"HKLM\SOFTWARE\WOW6432Node\Microsoft\VisualStudio\14.0\VC\Runtimes\x64"
    tool.program("reg", "add", key, "/v", "Version", "/d", "v14.29.30133.00", "/f")
    report = tool.json("doctor")
    machine, kinds = report["machine"], {finding["kind"] for finding in report["findings"]}
    expect(kinds >= {"windows-runtime-too-old", "windows-long-paths"}, f"two warnings: {kinds}")
    expect((machine["os"], machine["arch"]) == ("windows", "x86_64"), "Windows")
    expect(any(x["path"] == r"C:\Python\python.exe" for x in machine["pythons"]), "its Python")
    refusal = tool.json("build-old-cpu", status=3)
    expect("WSL 2" in refusal["problems"][0]["fix"], "a pointer to WSL 2")
    return f"Windows {machine['os_version']}"


def small(tool: Tool) -> str:
    """One release, which stays as it was made."""
    receipt = tool.setup("2.4")
    again = tool.setup("2.4")
    expect(again["prefix"] == receipt["prefix"], "the same environment")
    expect(not any(again["differences"].values()), f"no differences: {again['differences']}")
    return f"{receipt['tensorflow']} trained"


def later_releases(tool: Tool) -> str:
    trained = [tool.setup(tf)["tensorflow"] for tf in ("2.10", releases.minors()[-1])]
    return f"{' and '.join(trained)} trained"


def programs(tool: Tool) -> str:
    """Invoke, Nox and the installed command."""
    tool.json("list")
    scripts = rf"{CHECKOUT}\.venv\Scripts"
    expect("setup" in tool.program(rf"{scripts}\invoke.exe", "--list").stdout, "Invoke's tasks")
    expect("smoke-cpu" in tool.program("cmd", "/c", "run.cmd", "nox", "-l").stdout, "the sessions")
    own = r"C:\installed"
    tool.program(r"C:\Python\python.exe", "-m", "venv", "--without-pip", own)
    python = rf"{own}\Scripts\python.exe"
    tool.program(rf"{scripts}\uv.exe", "pip", "install", "--python", python, ".")
    plan = tool.program(rf"{own}\Scripts\tfrecipes.exe", "setup", "--plan", cwd="C:\\").stdout
    expect("windows-x86_64" in plan, "a plan for Windows")
    return "invoke, nox and tfrecipes ran"


def project(tool: Tool) -> str:
    folder = rf"{TOP}\我的 project"
    sample = ROOT / "checks/projects/data/samples/windows-freeze"
    shutil.copytree(sample, tool.wine.here(folder), dirs_exist_ok=True)
    receipt = tool.json("setup", "--project", folder, "--prove", "python train.py")
    expect(receipt["tensorflow"] == "2.6.0", "the project's release")
    tool.program(receipt["python"], "-c", "import curses, tqdm")
    return "a freeze with five contradictions ran, with its Windows packages"


def repair(tool: Tool) -> str:
    python = tool.python("2.10")
    uv = rf"{CHECKOUT}\.venv\Scripts\uv.exe"
    tool.program(uv, "pip", "install", "--python", python, "--no-deps", "numpy==2.0.2")
    tool.write(rf"{TOP}\import.py", "import tensorflow")
    failed = tool.json("exec", "--env", "tf2.10", "--command", rf"'{TOP}\import.py'", status=1)
    expect("numpy-abi" in (x["kind"] for x in failed["findings"]), "exec to diagnose numpy")
    tool.json("doctor", "--env", "tf2.10", "--fix")
    tool.program(python, "-c", "import tensorflow, numpy; assert numpy.__version__[0] == '1'")
    return "numpy 2 was diagnosed and replaced"


def _processes(wine: Wine, words: str) -> list[int]:
    """Return the processes of this prefix whose command line has these words."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            line = (folder / "cmdline").read_text("utf-8", "replace").replace("\0", " ")
            if words in line and bytes(wine.prefix) in (folder / "environ").read_bytes():
                found.append(int(folder.name))
    return found


def _being_unpacked(wine: Wine) -> set[Path]:
    """Return uv's unfinished copies of TensorFlow."""
    return set(wine.here(HOME).glob("cache/uv/.tmp*/tensorflow"))


def _wait(condition: Callable[[], object], seconds: int, what: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        expect(time.monotonic() < deadline, what)
        time.sleep(0.05)


def kill(tool: Tool) -> str:
    """Kill the tool alone while uv unpacks TensorFlow, and see uv end with it.

    Earlier, uv may be starting Python, and Wine's loader hangs if a job ends it that soon.
    """
    before, stale = tool.python("2.4"), _being_unpacked(tool.wine)
    with tool.start("setup", "--tf", "2.13.0", "--python", "3.8", "--env", "tf2.4") as child:
        _wait(lambda: _being_unpacked(tool.wine) - stale, 600, "TensorFlow to be unpacked")
        expect(_processes(tool.wine, "uv.exe pip "), "uv to be running")
        for pid in _processes(tool.wine, "-m tfrecipes"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        _wait(lambda: not _processes(tool.wine, "uv.exe"), 30, "uv to end with the tool")
        child.communicate(timeout=60)
    installed = list(tool.wine.here(HOME).glob("store/tf2.4-*/Lib/site-packages/*-2.13.0.*"))
    expect(not installed, "the install to be cut short")
    expect((now := tool.python("2.4")) == before, f"{before} to stay in use, not {now}")
    expect(tool.json("smoke", "--env", "tf2.4")["tensorflow"] == "2.4.1", "it to train")
    return "uv ended too, and the earlier environment trained"


def speed(tool: Tool) -> str:
    """`tune`, `exec --fast` and `enable-xla`."""
    tool.python("2.10")
    tool.write(rf"{TOP}\work\train.py", _SCRIPT)
    script, env = rf"{TOP}\work\train.py", ("--env", "tf2.10")
    tuned = tool.json("tune", *env, "--budget", "120")
    expect(len(tuned["environments"][0]["candidates"]) > 1, "settings to be tried")
    words = ("exec", *env, "--fast", "--", script, "a b", "工")
    done = tool.program("cmd", "/c", "run.cmd", *words, status=7)
    expect(ascii(["a b", "工"]) in done.stdout, "the script's arguments and output")
    expect("2,048 training steps ran in groups" in done.stderr, "every step to be grouped")
    tool.json("enable-xla", *env, "--repeats", "0")
    flags = tool.program(tool.python("2.10"), "-c", "import os; print(os.environ['TF_XLA_FLAGS'])")
    expect("tf_xla_enable_xla_devices" in flags.stdout, "XLA's flags in every process")
    return str(tuned["summary"][0])


def bundle(tool: Tool) -> str:
    folder = rf"{TOP}\a bundle"
    shutil.rmtree(tool.wine.here(folder), ignore_errors=True)
    tool.json("bundle", "--machine", "windows-cpu", "--tf", "2.4", "--output", folder)
    offline = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), "http://127.0.0.1:9")
    place = {"cwd": folder, "TFRECIPES_HOME": rf"{TOP}\offline", **offline}
    done = tool.program("cmd", "/c", "install.cmd", "--json", status=0, **place)
    expect(json.loads(done.stdout)["smoke"][0]["ok"], "it to train")
    return "2.4.1 trained with no network"


def cuda(tool: Tool) -> str:
    """Under a stand-in driver, TensorFlow lists a GPU only if it finds every library by name."""
    tool.python("2.4")  # Python 3.7 comes from the real channel.
    driver = r"C:\driver"
    write_stand_ins(tool.wine.here(driver))
    tool.write(rf"{driver}\probe.py", PROBE)
    card = {"WINEPATH": rf"C:\Python;{driver}"}
    stand_in = {**card, "TFRECIPES_CONDA_CHANNEL": rf"{driver}\channel"}
    for tf, variables in (("1.15", stand_in), ("2.3", stand_in), ("2.4", card), ("2.10", card)):
        flags = ("--tf", tf, "--python", "3.9" if tf == "2.10" else "3.7")
        python = tool.json("install-cuda.install", *flags, status=0, **variables)["python"]
        names = build_of(tf, "windows").libraries
        later = () if variables is stand_in else ("cudnn_cnn_infer64_8.dll",)
        tool.program(python, rf"{driver}\probe.py", *names, *later, status=0, **card)
        next(tool.wine.here(python).parents[1].rglob(names[-1])).unlink()
        said = tool.program(python, rf"{driver}\probe.py", status=1, **card).stderr
        expect(names[-1] in said, f"{tf} to miss {names[-1]} once it is gone")
    return "1.15, 2.3, 2.4 and 2.10 listed a GPU, with the environment's DLLs"


def clean(tool: Tool) -> str:
    python = tool.python("2.4")
    tool.json("clean")
    tool.program(python, "-c", "import tensorflow")
    tool.json("clean", "--env", "tf2.4")
    expect(not tool.wine.here(python).parents[1].exists(), "the environment to be gone")
    expect(not tool.wine.here(rf"{HOME}\kept").exists(), "no file taken for the user's")
    return "only what was asked for is gone"


def tests(tool: Tool) -> str:
    return tool.program("cmd", "/c", "run.cmd", "test", "--quick").stdout.splitlines()[-1]


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(start, small, later_releases, programs, project, repair),
        *(kill, speed, bundle, cuda, tests, clean),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)}. Default: all")
    parser.add_argument("--prefix", type=Path, help="keep the Wine prefix here, and reuse it")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}: choose from {', '.join(PARTS)}")
    failures = 0
    with tempfile.TemporaryDirectory(prefix="tfrecipes-wine-") as scratch:
        os.environ["TFRECIPES_HOME"] = f"{scratch}/home"
        with wine_in((options.prefix or Path(scratch, "wine")).resolve(), "3.12") as wine:
            skip = shutil.ignore_patterns(".git", ".venv*", ".nox", ".*_cache", "__pycache__")
            shutil.copytree(ROOT, wine.here(CHECKOUT), ignore=skip, dirs_exist_ok=True)
            for name in options.parts or PARTS:
                began = time.monotonic()
                try:
                    result = PARTS[name](Tool(wine))
                except _FAILURES as error:
                    result, failures = f"FAILED: {type(error).__name__}: {error}", failures + 1
                print(f"{name} ({time.monotonic() - began:.0f} s): {result}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
