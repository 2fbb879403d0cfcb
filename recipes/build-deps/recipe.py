"""Wheels of the packages that old TensorFlow releases pin, and that have none for Apple silicon."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

from tfrecipes.knowledge import macs, wheels
from tfrecipes.knowledge.pins import load_pins
from tfrecipes.model import (
    WORK,
    Action,
    BadInput,
    BuildWheel,
    Download,
    Environment,
    Evidence,
    Install,
    Lock,
    Machine,
    Plan,
    Probe,
    Recipe,
    Ref,
    Require,
    Requirement,
    Run,
    Step,
    Text,
    Unpack,
    Unsupported,
    option,
    version_tuple,
)

PINS = load_pins(__file__)
PYTHONS = ("3.8", "3.9")
HERE = Path(__file__).parent
TOOLS = WORK / "wheel-tools"
#: What each step builds, in their order.
PACKAGES = {
    "libclang": "from LLVM's source",
    "numpy": "against OpenBLAS",
    "grpcio": "against OpenSSL and zlib",
    "h5py": "against HDF5",
    "termcolor": "(pure Python)",
    "wrapt": "with its C extension",
    "clang": "(Python bindings for TensorFlow 2.6, not a compiler)",
}
DEFAULTS = ("numpy", "grpcio", "h5py")
#: Warnings in code of this age that Clang 16 and GCC 14 made errors. `-g0` leaves out debug data.
OLD_C = "-g0 -Wno-incompatible-pointer-types -Wno-int-conversion"

BOUNDS = (
    Requirement.of(
        "setuptools==59.8.0", reason="From 60 it replaces distutils, which numpy.distutils extends."
    ),
    Requirement.of(
        "wheel==0.37.1",
        reason="Gives bdist_wheel. Of that setuptools' time, and knows macOS 11's tags.",
    ),
    Requirement.of("Cython==0.29.37", reason="Cython 3 cannot compile numpy 1.19 or h5py 3.1."),
    Requirement.of("six==1.17.0", reason="grpcio imports it, so its proof needs it."),
)
CMAKE = Requirement.of(
    "cmake==3.31.6", reason="CMake 4 refuses LLVM 11, which asks for the policies of 3.4."
)


@dataclass(frozen=True)
class Options(wheels.Libraries):
    python: str = option("3.9", "The Python that the wheels are for.", choices=PYTHONS)
    package: tuple[str, ...] = option(
        (),
        f"What to build, as NAME or NAME==VERSION; repeat it for more. From: {', '.join(PACKAGES)}."
        f" Default: {', '.join(DEFAULTS)}.",
    )
    libclang: bool = option(False, "Also build libclang from LLVM's source, which is slow.")
    jobs: int = option(0, "Compilers to run at once. Default: as many as cores and memory allow.")
    output: Optional[Path] = option(None, "A folder to copy the wheels to.")


@dataclass(frozen=True)
class Library:
    """Where a C library should be on the machine."""

    #: The folder with `include` and `lib`. Empty if the compiler finds the library by itself.
    prefix: str
    #: What the linker will open. Debian has this name only in the package with the headers.
    file: str
    probe: Probe


def library(name: str, machine: Machine, own: Path | None) -> Library:
    pin, mac = PINS["libraries"][name], machine.os == "macos"
    debian = f"/usr/lib/{machine.arch.replace('arm64', 'aarch64')}-linux-gnu"
    fix = f"Name your own with --{name} DIR, or install {'Homebrew' if mac else 'Debian'}'s."
    install: tuple[str, ...] = ()
    get_installer = ""
    if own:
        prefix, fix = str(own), f"Give --{name} a folder that holds include/ and lib/."
    elif mac:
        # `brew --prefix` is not used: the first brew on PATH may be Intel's, from an older Mac.
        brew = "/opt/homebrew" if machine.arch == "arm64" else "/usr/local"
        prefix, install = f"{brew}/opt/{pin['brew']}", (f"{brew}/bin/brew", "install", pin["brew"])
        get_installer = f"There is no Homebrew in {brew}: install it as https://brew.sh says."
    else:
        prefix, install = f"{debian}/hdf5/serial" if name == "hdf5" else "", apt(pin["apt"])
    file = f"{f'{prefix}/lib' if prefix else debian}/{pin['file']}.{'dylib' if mac else 'so'}"
    probe = Probe(pin["title"], fix, path=file, install=install, get_installer=get_installer)
    return Library(prefix, file, probe)


def apt(package: str) -> tuple[str, ...]:
    return ("sudo", "apt-get", "install", "-y", package)


def tools_lock(python: str, platform: str, cmake: bool, evidence: Evidence) -> Lock:
    label, bounds = ("llvm", (*BOUNDS, CMAKE)) if cmake else ("tools", BOUNDS)
    return Lock("build-deps", label, python, platform, bounds, evidence=evidence)


LOCKS = tuple(
    tools_lock(python, platform, cmake, Evidence.RESOLVED)
    for python in PYTHONS
    for platform in ("linux-x86_64", "macos11-arm64")
    for cmake in (False, True)
)


def chosen(options: Options) -> dict[str, str]:
    """Return the version of each package to build."""
    versions: dict[str, str] = {}
    requests = [*(options.package or DEFAULTS)]
    if options.libclang:
        requests.append("libclang")
    for request in requests:
        name, _, version = (part.strip() for part in request.lower().partition("=="))
        known = list(PINS["sources"].get(name, ()))
        if not known or version not in ("", *known):
            pins = (f"{name}=={v}" for name in PACKAGES for v in PINS["sources"][name])
            raise BadInput(
                f"build-deps cannot build {request!r}.", f"Choose from: {', '.join(pins)}."
            )
        if versions.setdefault(name, version or known[0]) != (version or known[0]):
            raise BadInput(f"--package names two versions of {name}.", "Build one at a time.")
    if "h5py" in versions:
        versions.setdefault("numpy", next(iter(PINS["sources"]["numpy"])))
    return versions


def tools(machine: Machine, python: str, versions: dict[str, str]) -> tuple[Action, ...]:
    mac = machine.os == "macos"
    system = "linux" if not mac else "macos11" if machine.arch == "arm64" else "macos10.13"
    lock = tools_lock(python, f"{system}-{machine.arch}", "libclang" in versions, Evidence.PLANNED)
    compiler = Probe(
        "a C and C++ compiler",
        "Run `xcode-select --install`." if mac else "",
        # On a Mac, `c++` is always there: it is a stub that opens a dialog.
        argv=("xcode-select", "--print-path") if mac else ("c++", "--version"),
        install=() if mac else apt("build-essential"),
    )
    find_header = 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
    headers = Probe(
        f"the headers of Python {python}",
        f"Install them: on Debian, python{python}-dev.",
        argv=(TOOLS / "bin/python", "-c", find_header),
        late=True,
    )
    install = Install(next((row for row in LOCKS if row.row == lock.row), lock), into=TOOLS)
    prepare: tuple[Action, ...] = (Environment(python, TOOLS), install)
    if mac:
        prepare = (macs.native_process(machine), *prepare)
    return (compiler, *prepare, headers) if versions.keys() - {"termcolor", "clang"} else prepare


def build(name: str, version: str, machine: Machine, options: Options) -> tuple[Action, ...]:
    sha256, proof = PINS["sources"][name][version], PINS["proofs"][name]
    # Apple's own Python would build for Intel too, and Homebrew's libraries hold one CPU's code.
    env = {"ARCHFLAGS": f"-arch {machine.arch}"} if machine.os == "macos" else {}
    wheel = BuildWheel(name, version, sha256, TOOLS, proof, wheels.wheel(name), env)
    # A compiler takes up to a gigabyte on grpc's and LLVM's larger files.
    jobs = str(options.jobs or max(1, min(machine.cores, int(machine.memory_gb) - 1)))
    if name == "numpy":
        blas = library("openblas", machine, options.openblas)
        # Otherwise numpy takes whatever it finds: Apple's faulty Accelerate, or no BLAS at all.
        env = {**env, "NPY_BLAS_ORDER": "openblas", "NPY_LAPACK_ORDER": "openblas"}
        env |= {"CFLAGS": OLD_C, **linking(blas, machine)}
        env |= {"OPENBLAS": blas.prefix} if blas.prefix else {}
        pace = {"NPY_NUM_BUILD_JOBS": jobs}
        return (blas.probe, replace(wheel, env=env, pace=pace, inputs=(blas.file,)))
    if name == "grpcio":
        ssl = library("openssl", machine, options.openssl)
        flags = ["-g0", f"-I{ssl.prefix}/include"] if ssl.prefix else ["-g0"]
        env = {**env, "GRPC_PYTHON_BUILD_SYSTEM_OPENSSL": "1", "GRPC_PYTHON_BUILD_SYSTEM_ZLIB": "1"}
        env |= {"CFLAGS": shlex.join(flags), **linking(ssl, machine)}
        pace = {"GRPC_PYTHON_BUILD_EXT_COMPILER_JOBS": jobs}
        zlib = Probe("zlib's headers", "", path="/usr/include/zlib.h", install=apt("zlib1g-dev"))
        wheel = replace(wheel, env=env, pace=pace, inputs=(ssl.file,))
        if version_tuple(version) < (1, 38):
            wheel = including("with-limits.h", wheel)
        return (ssl.probe, zlib, wheel) if machine.os == "linux" else (ssl.probe, wheel)
    if name == "h5py":
        hdf5 = library("hdf5", machine, options.hdf5)
        # h5py's setup.py would otherwise fetch and build a numpy of its own choice.
        env = {**env, "HDF5_DIR": hdf5.prefix, "H5PY_SETUP_REQUIRES": "0", "CFLAGS": OLD_C}
        wheel = replace(wheel, env=env, against=wheels.built("numpy"), inputs=(hdf5.file,))
        return (hdf5.probe, including("new-hdf5.h", wheel))
    return libclang(wheel, machine, jobs) if name == "libclang" else (wheel,)


def including(header: str, wheel: BuildWheel) -> BuildWheel:
    """Fix a source tree without editing it, by including a header before each of its files."""
    path = str(HERE / header)
    env = {**wheel.env, "CFLAGS": f"{wheel.env['CFLAGS']} -include {shlex.quote(path)}"}
    return replace(wheel, env=env, inputs=(*wheel.inputs, path))


def linking(found: Library, machine: Machine) -> dict[str, str]:
    """Return the variables for linking against a library.

    Linux must also be told where the library is at run time. A Mac library records its own path.
    """
    flags = [f"-L{found.prefix}/lib"]
    if machine.os == "linux":
        flags.append(f"-Wl,-rpath,{found.prefix}/lib")
    return {"LDFLAGS": shlex.join(flags)} if found.prefix else {}


def libclang(wheel: BuildWheel, machine: Machine, jobs: str) -> tuple[Action, ...]:
    archive, source, objects = Ref("llvm archive"), WORK / "llvm", WORK / "llvm-build"
    settings = {
        "CMAKE_BUILD_TYPE": "MinSizeRel",
        "CMAKE_CXX_FLAGS": "-include cstdint",  # GCC 13's headers no longer include it.
        "LLVM_ENABLE_PROJECTS": "clang",
        "LLVM_TARGETS_TO_BUILD": "AArch64" if machine.arch == "arm64" else "X86",
        **{f"LLVM_ENABLE_{name}": "OFF" for name in ("TERMINFO", "ZLIB", "LIBXML2")},
        **{f"LLVM_INCLUDE_{name}": "OFF" for name in ("TESTS", "BENCHMARKS", "EXAMPLES")},
    }
    cmake, flags = TOOLS / "bin/cmake", [f"-D{name}={value}" for name, value in settings.items()]
    built = objects / ("lib/libclang.dylib" if machine.os == "macos" else "lib/libclang.so")
    bindings = source / "clang/bindings/python/clang"
    env: dict[str, Text] = {
        "LIBCLANG_VERSION": wheel.version,
        "LIBCLANG_LIBRARY": built,
        "LIBCLANG_BINDINGS": bindings,
    }
    return (
        Require(
            machine.disk_free_gb >= 4,
            "4 GB of free disk",
            f"LLVM's source and objects need 4 GB, and {machine.disk_free_gb:.1f} GB is free.",
            "Run `tfrecipes clean`, or set TFRECIPES_HOME to a larger disk.",
        ),
        Download(PINS["llvm"]["url"].format(version=wheel.version), wheel.sha256, archive),
        Unpack(archive, source, strip=1),
        Run((cmake, "-S", source / "llvm", "-B", objects, "-G", "Unix Makefiles", *flags)),
        Run((cmake, "--build", objects, "--target", "libclang", "--parallel", jobs)),
        replace(wheel, env={**wheel.env, **env}, inputs=(built,), folder=str(HERE / "libclang")),
    )


def plan(machine: Machine, options: Options) -> Plan:
    versions = chosen(options)
    if options.jobs < 0:
        raise BadInput(f"--jobs cannot be {options.jobs}.", "Give 1 or more.")
    if machine.os not in ("linux", "macos") or machine.arch not in ("x86_64", "arm64"):
        raise Unsupported(
            f"build-deps cannot build on {machine.os} on {machine.arch}.",
            "Use Linux or macOS on x86_64 or arm64. On Windows, use WSL 2.",
        )
    summary = "Install the locked build dependencies"
    prepare = tools(machine, options.python, versions)
    # The output folder is handled first, so that a bad path fails before the builds.
    if options.output:
        prepare = (Run(("mkdir", "-p", str(options.output))), *prepare)
    steps = [Step("wheel-tools", summary, prepare, needs=())]
    for name, how in PACKAGES.items():
        actions = build(name, versions[name], machine, options) if name in versions else ()
        if actions and options.output:
            actions += (Run(("cp", wheels.wheel(name), str(options.output))),)
        needs = ("wheel-tools", "numpy") if name == "h5py" else ("wheel-tools",)
        title = f"Only on request (`build-deps --package {name}`): the {name} wheel {how}"
        if actions:
            title = f"Build the {name} {versions[name]} wheel {how}"
        steps.append(Step(name, title, actions, needs))
    return Plan(tuple(steps), work=f"build-deps-py{options.python}")


RECIPE = Recipe(
    "Build numpy, h5py and grpcio wheels from source",
    plan,
    Options,
    evidence=Evidence.REHEARSED,
    locks=LOCKS,
    pythons=PYTHONS,
)
