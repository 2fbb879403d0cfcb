"""What other programs may rely on, one line for each promise.

At a release, add today's lines to the record, with the path of a TensorFlow 2.4.1 environment:
PYTHONPATH=tests python -m compatibility.surface ENVIRONMENT
"""

import dataclasses
import importlib
import inspect
import shutil
import sys
import tempfile
from pathlib import Path

from support.audit import dylib, elf, wheel
from support.program import ROOT, run_cli
from tfrecipes import model
from tfrecipes.cli.tasks import build_namespace

DATA = Path(__file__).parent / "data"
RECORD = DATA / "surface.txt"
#: What the manual offers to recipes, and all else that a released recipe imports.
HELPERS = {
    "knowledge.bazel": "Build other_build python_for",
    "knowledge.bazel_compilers": "ERA_GCC Compiler apple_clang cpu_flags era_gcc system_gcc",
    "knowledge.bazel_options": "BuildOptions target",
    "knowledge.bazel_pins": "Release",
    "knowledge.cuda": "cuda_requires",
    "knowledge.installs": "InstallOptions Choice NoWheel choose install_steps shipped_lock",
    "knowledge.macs": "OLDEST_METAL_MACOS metal_gpu native_process",
    "knowledge.pins": "load_pins",
    "knowledge.releases": (
        "Wheel versions pythons bounds cpu_wheels cuda_wheels metal_plugin metal_wheels "
        "project_name"
    ),
    "knowledge.wheels": "use built wheel",
    "knowledge.wishes": "Wish python_wish release_wish",
    "model.locks": "Requirement Requirements",
    "model.sources": "Patch",
}
#: Each is run with --json, and each has the same keys on any machine.
COMMANDS = (
    "list --machine m1",
    "doctor --machine m1",
    "setup --machine linux-cpu",
    "build-m1 --machine m1",
    "setup --machine linux-cpu --tf 7.1",
    "diagnose - --machine linux-cpu",
    "clean --plan",
    "envs",
)
#: What lies under these keys of `tune` depends on the run.
BY_TIMING = ("candidate", "env", "compile", "fit")
LOG = "TypeError: Descriptors cannot not be created directly.\n"


def tasks():
    namespace = build_namespace()
    for name, aliases in namespace.task_names.items():
        yield from (f"task {each}" for each in (name, *aliases))
        if "." in name and not aliases:  # A step has its recipe's flags.
            continue
        for flag in namespace[name].flags:
            start = f"flag {min((name, *aliases), key=len)} {flag.spelling}"
            yield f"{start} {flag.kind.__name__}"
            if flag.positional:
                yield f"{start} {flag.kind.__name__} positional"
            yield from (f"{start}={choice}" for choice in flag.choices)


def sessions():
    nox = (sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py")
    listing = run_cli("--list", "--json", "-k", "not _", program=nox)  # All of them.
    return (f"session {session['session']}" for session in listing.json)


def api():
    things = {name: getattr(model, name) for name in model.__all__}
    for module, names in HELPERS.items():
        imported = importlib.import_module(f"tfrecipes.{module}")
        prefix = module.removeprefix("knowledge.")
        things.update({f"{prefix}.{name}": getattr(imported, name) for name in names.split()})
    for name, thing in things.items():
        yield f"api {name}"
        is_dataclass = inspect.isclass(thing) and dataclasses.is_dataclass(thing)
        if inspect.isfunction(inspect.unwrap(thing)) or is_dataclass:
            yield from (f"api {name} {line}" for line in _signature(thing))
        if name in ("bazel.Build", "bazel_pins.Release"):
            members = set(dir(thing)) - {field.name for field in dataclasses.fields(thing)}
            yield from (f"api {name} has {each}" for each in members if not each.startswith("_"))


def _signature(thing):
    parameters = list(inspect.signature(thing).parameters.values())
    required = [each.name for each in parameters if each.default is each.empty]
    yield f"needs ({', '.join(required)})"
    for place, each in enumerate(parameters):
        if each.kind is each.KEYWORD_ONLY:
            yield f"takes {each.name}"
        else:
            yield f"takes {each.name} at {place}"


def json_keys():
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as home:
            yield from _lines(f"json {command}", home, *command.split())


def stored_environment(home):
    """Put the environment `old` in a home, as the first release stored it. It cannot run."""
    path = home / "store" / "old-0a1b2c3d"
    site = path / "lib" / "python3.7" / "site-packages"
    site.mkdir(parents=True)
    (path / "bin").mkdir()
    (path / "bin" / "python").touch()
    shutil.copy(DATA / "format-1" / "tfrecipes.json", path)
    shutil.copy(DATA / "format-1" / "tfrecipes-variables.pth", site)
    (home / "envs").mkdir()
    (home / "envs" / "old").symlink_to(path)
    return path


def json_keys_of_files():
    """The results of tasks that read an environment or a wheel, and run neither."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        home = folder / "home"
        stored_environment(home)
        yield from _lines("read envs", home, "envs")

        code = "void add(float *a, float *b) { for (int i = 0; i < 64; i++) a[i] += b[i]; }"
        avx = wheel(folder, "avx", {"avx.so": elf(folder / "avx.so", code, "-mavx")})
        yield from _lines("read audit --cpu", home, "audit", avx, "--cpu", "westmere")

        module = dylib(folder / "module.dylib", "@rpath/module.so", exports=["_TF_Version"])
        metal = dylib(folder / "metal.dylib", "@rpath/metal.dylib", calls=["_TF_Missing"])
        tag = "cp39-cp39-macosx_12_0_arm64"
        files = {"tensorflow/python/_pywrap_tensorflow_internal.so": module}
        host = wheel(folder, "tensorflow", files, tag=tag)
        files = {"tensorflow-plugins/libmetal_plugin.dylib": metal}
        plugin = wheel(folder, "tensorflow_metal", files, tag=tag)
        yield from _lines("read audit --plugin", home, "audit", host, "--plugin", plugin)


def json_keys_of_runs(environment):
    """The results of tasks that run TensorFlow. `environment` has 2.4.1, and is only read."""
    commands = {
        "smoke": ("--env", environment),
        "bench": ("--env", environment, "--repeats", "1", "--device", "cpu"),
        "setup": ("--tf", "2.4.1", "--python", "3.7", "--no-gpu"),
    }
    with tempfile.TemporaryDirectory() as home:
        for task, flags in commands.items():
            yield from _lines(f"ran {task}", home, task, *flags)
        for budget in (20, 60, 300):  # A busy machine may finish no run within a small budget.
            lines = list(_lines("ran tune", home, "tune", "--env", environment, "--budget", budget))
            if "ran tune: .error" not in lines:
                break
        yield from lines


def _lines(label, home, *words):
    done = run_cli(*words, "--json", stdin=LOG, env={"TFRECIPES_HOME": home})
    return (f"{label}: {key}" for key in _keys(done.json, ""))


def _keys(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in BY_TIMING:
                yield from _keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")


#: The first words of some lines of the record, and what gives those lines today.
PARTS = {
    "task flag": tasks,
    "session": sessions,
    "api": api,
    "json": json_keys,
    "read": json_keys_of_files,
}

if __name__ == "__main__":
    lines = {line for part in PARTS.values() for line in part()}
    lines.update(json_keys_of_runs(sys.argv[1]), RECORD.read_text().splitlines())
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))
