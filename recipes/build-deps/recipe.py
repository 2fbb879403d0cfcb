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
SHIPPED_PLATFORMS = ("linux-x86_64", "macos11-arm64")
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
#: These need no compiler.
PURE_PYTHON = ("termcolor", "clang")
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


def plan(machine: Machine, options: Options) -> Plan:
    versions = versions_to_build(options)
    if options.jobs < 0:
        raise BadInput(f"--jobs cannot be {options.jobs}.", "Give 1 or more.")
    if machine.os not in ("linux", "macos") or machine.arch not in ("x86_64", "arm64"):
        raise Unsupported(
            f"build-deps cannot build on {machine.os} on {machine.arch}.",
            "Use Linux or macOS on x86_64 or arm64. On Windows, use WSL 2.",
        )
    steps = [tools_step(machine, options, versions)]
    for name in PACKAGES:
        steps.append(package_step(name, versions.get(name), machine, options))
    return Plan(tuple(steps), work=f"build-deps-py{options.python}")


def versions_to_build(options: Options) -> dict[str, str]:
    """Return the version of each package to build. A package's first pin is its default."""
    requests = list(options.package or DEFAULTS)
    if options.libclang:
        requests.append("libclang")

    versions: dict[str, str] = {}
    for request in requests:
        name, version = read_request(request)
        if name in versions and versions[name] != version:
            raise BadInput(f"--package names two versions of {name}.", "Build one at a time.")
        versions[name] = version
    # h5py is built against numpy.
    if "h5py" in versions and "numpy" not in versions:
        versions["numpy"] = next(iter(PINS["sources"]["numpy"]))
    return versions


def read_request(request: str) -> tuple[str, str]:
    """Return the name and the version that one `--package` asks for."""
    name, _, version = request.lower().partition("==")
    name = name.strip()
    version = version.strip()
    known = list(PINS["sources"].get(name, ()))
    if known and not version:
        return name, known[0]
    if version in known:
        return name, version

    choices = []
    for package in PACKAGES:
        choices += [f"{package}=={pinned}" for pinned in PINS["sources"][package]]
    raise BadInput(f"build-deps cannot build {request!r}.", f"Choose from: {', '.join(choices)}.")


def tools_step(machine: Machine, options: Options, versions: dict[str, str]) -> Step:
    needs_compiler = any(name not in PURE_PYTHON for name in versions)
    lock = lock_for(machine, options.python, cmake="libclang" in versions)

    actions: list[Action] = []
    # The output folder is handled first, so that a bad path fails before the builds.
    if options.output:
        actions.append(Run(("mkdir", "-p", str(options.output))))
    if needs_compiler:
        actions.append(compiler_probe(machine))
    if machine.os == "macos":
        actions.append(macs.native_process(machine))
    actions.append(Environment(options.python, TOOLS))
    actions.append(Install(lock, into=TOOLS))
    if needs_compiler:
        actions.append(headers_probe(options.python))
    return Step("wheel-tools", "Install the locked build dependencies", tuple(actions), needs=())


def tools_lock(python: str, platform: str, cmake: bool, evidence: Evidence) -> Lock:
    if cmake:
        return Lock("build-deps", "llvm", python, platform, (*BOUNDS, CMAKE), evidence=evidence)
    return Lock("build-deps", "tools", python, platform, BOUNDS, evidence=evidence)


def shipped_locks() -> tuple[Lock, ...]:
    locks = []
    for python in PYTHONS:
        for platform in SHIPPED_PLATFORMS:
            locks.append(tools_lock(python, platform, cmake=False, evidence=Evidence.RESOLVED))
            locks.append(tools_lock(python, platform, cmake=True, evidence=Evidence.RESOLVED))
    return tuple(locks)


def lock_for(machine: Machine, python: str, *, cmake: bool) -> Lock:
    if machine.os != "macos":
        platform = f"linux-{machine.arch}"
    elif machine.arch == "arm64":
        platform = "macos11-arm64"
    else:
        platform = "macos10.13-x86_64"
    is_shipped = python in PYTHONS and platform in SHIPPED_PLATFORMS
    evidence = Evidence.RESOLVED if is_shipped else Evidence.PLANNED
    return tools_lock(python, platform, cmake, evidence)


def compiler_probe(machine: Machine) -> Probe:
    what = "a C and C++ compiler"
    if machine.os == "macos":
        # On a Mac, `c++` is always there: it is a stub that opens a dialog.
        return Probe(what, "Run `xcode-select --install`.", argv=("xcode-select", "--print-path"))
    return Probe(what, "", argv=("c++", "--version"), install=apt("build-essential"))


def headers_probe(python: str) -> Probe:
    find_header = 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
    return Probe(
        f"the headers of Python {python}",
        f"Install them: on Debian, python{python}-dev.",
        argv=(TOOLS / "bin/python", "-c", find_header),
        late=True,
    )


def apt(package: str) -> tuple[str, ...]:
    return ("sudo", "apt-get", "install", "-y", package)


def package_step(name: str, version: str | None, machine: Machine, options: Options) -> Step:
    """Return the step for one package. Without a version it was not requested, and is empty."""
    how = PACKAGES[name]
    needs = ("wheel-tools", "numpy") if name == "h5py" else ("wheel-tools",)
    if version is None:
        summary = f"Only on request (`build-deps --package {name}`): the {name} wheel {how}"
        return Step(name, summary, (), needs)

    actions = build(name, version, machine, options)
    if options.output:
        actions += (Run(("cp", wheels.wheel(name), str(options.output))),)
    return Step(name, f"Build the {name} {version} wheel {how}", actions, needs)


def build(name: str, version: str, machine: Machine, options: Options) -> tuple[Action, ...]:
    # Apple's own Python would build for Intel too, and Homebrew's libraries hold one CPU's code.
    env = {"ARCHFLAGS": f"-arch {machine.arch}"} if machine.os == "macos" else {}
    wheel = BuildWheel(
        project=name,
        version=version,
        sha256=PINS["sources"][name][version],
        tools=TOOLS,
        proof=PINS["proofs"][name],
        saves=wheels.wheel(name),
        env=env,
    )
    # A compiler takes up to a gigabyte on grpc's and LLVM's larger files.
    most_jobs = max(1, min(machine.cores, int(machine.memory_gb) - 1))
    jobs = str(options.jobs or most_jobs)

    if name == "numpy":
        return numpy(wheel, library("openblas", machine, options.openblas), machine, jobs)
    if name == "grpcio":
        return grpcio(wheel, library("openssl", machine, options.openssl), machine, jobs)
    if name == "h5py":
        return h5py(wheel, library("hdf5", machine, options.hdf5))
    if name == "libclang":
        return libclang(wheel, machine, jobs)
    return (wheel,)


def numpy(wheel: BuildWheel, blas: Library, machine: Machine, jobs: str) -> tuple[Action, ...]:
    env = {
        **wheel.env,
        # Otherwise numpy takes whatever it finds: Apple's faulty Accelerate, or no BLAS at all.
        "NPY_BLAS_ORDER": "openblas",
        "NPY_LAPACK_ORDER": "openblas",
        "CFLAGS": OLD_C,
        **linking(blas, machine),
    }
    if blas.prefix:
        env["OPENBLAS"] = blas.prefix
    wheel = replace(wheel, env=env, pace={"NPY_NUM_BUILD_JOBS": jobs}, inputs=(blas.file,))
    return (blas.probe, wheel)


def grpcio(wheel: BuildWheel, ssl: Library, machine: Machine, jobs: str) -> tuple[Action, ...]:
    cflags = ["-g0"]
    if ssl.prefix:
        cflags.append(f"-I{ssl.prefix}/include")
    env = {
        **wheel.env,
        "GRPC_PYTHON_BUILD_SYSTEM_OPENSSL": "1",
        "GRPC_PYTHON_BUILD_SYSTEM_ZLIB": "1",
        "CFLAGS": shlex.join(cflags),
        **linking(ssl, machine),
    }
    pace = {"GRPC_PYTHON_BUILD_EXT_COMPILER_JOBS": jobs}
    wheel = replace(wheel, env=env, pace=pace, inputs=(ssl.file,))
    if version_tuple(wheel.version) < (1, 38):
        wheel = including("with-limits.h", wheel)
    if machine.os == "macos":  # Apple's SDK has zlib.
        return (ssl.probe, wheel)
    zlib = Probe("zlib's headers", "", path="/usr/include/zlib.h", install=apt("zlib1g-dev"))
    return (ssl.probe, zlib, wheel)


def h5py(wheel: BuildWheel, hdf5: Library) -> tuple[Action, ...]:
    env = {
        **wheel.env,
        "HDF5_DIR": hdf5.prefix,
        # h5py's setup.py would otherwise fetch and build a numpy of its own choice.
        "H5PY_SETUP_REQUIRES": "0",
        "CFLAGS": OLD_C,
    }
    wheel = replace(wheel, env=env, against=wheels.built("numpy"), inputs=(hdf5.file,))
    return (hdf5.probe, including("new-hdf5.h", wheel))


def library(name: str, machine: Machine, own: Path | None) -> Library:
    """Return where a library is expected: in the user's folder, or Homebrew's, or Debian's."""
    pin = PINS["libraries"][name]
    suffix = "dylib" if machine.os == "macos" else "so"
    file_name = f"{pin['file']}.{suffix}"

    if own:
        file = f"{own}/lib/{file_name}"
        fix = f"Give --{name} a folder that holds include/ and lib/."
        return Library(str(own), file, Probe(pin["title"], fix, path=file))

    if machine.os == "macos":
        # `brew --prefix` is not used: the first brew on PATH may be Intel's, from an older Mac.
        brew = "/opt/homebrew" if machine.arch == "arm64" else "/usr/local"
        prefix = f"{brew}/opt/{pin['brew']}"
        file = f"{prefix}/lib/{file_name}"
        probe = Probe(
            pin["title"],
            # `setup` gets here through install-metal and has no such flag, so the tasks are named.
            f"Name your own with --{name} DIR, a flag of install-metal, build-m1 and build-deps "
            "(not of setup), or install Homebrew's.",
            path=file,
            install=(f"{brew}/bin/brew", "install", pin["brew"]),
            get_installer=f"There is no Homebrew in {brew}: install it as https://brew.sh says.",
        )
        return Library(prefix, file, probe)

    arch = "aarch64" if machine.arch == "arm64" else machine.arch
    system_folder = f"/usr/lib/{arch}-linux-gnu"
    if name == "hdf5":  # Debian keeps its serial and its parallel HDF5 in folders of their own.
        prefix = f"{system_folder}/hdf5/serial"
        file = f"{prefix}/lib/{file_name}"
    else:
        prefix = ""
        file = f"{system_folder}/{file_name}"
    fix = f"Name your own with --{name} DIR, or install Debian's."
    return Library(prefix, file, Probe(pin["title"], fix, path=file, install=apt(pin["apt"])))


def including(header: str, wheel: BuildWheel) -> BuildWheel:
    """Fix a source tree without editing it, by including a header before each of its files."""
    path = str(HERE / header)
    env = {**wheel.env, "CFLAGS": f"{wheel.env['CFLAGS']} -include {shlex.quote(path)}"}
    return replace(wheel, env=env, inputs=(*wheel.inputs, path))


def linking(found: Library, machine: Machine) -> dict[str, str]:
    """Return the variables for linking against a library.

    Linux must also be told where the library is at run time. A Mac library records its own path.
    """
    if not found.prefix:
        return {}
    flags = [f"-L{found.prefix}/lib"]
    if machine.os == "linux":
        flags.append(f"-Wl,-rpath,{found.prefix}/lib")
    return {"LDFLAGS": shlex.join(flags)}


def libclang(wheel: BuildWheel, machine: Machine, jobs: str) -> tuple[Action, ...]:
    """Build the library with CMake, and pack it with its Python bindings as a wheel."""
    archive = Ref("llvm archive")
    source = WORK / "llvm"
    objects = WORK / "llvm-build"
    settings = {
        "CMAKE_BUILD_TYPE": "MinSizeRel",
        "CMAKE_CXX_FLAGS": "-include cstdint",  # GCC 13's headers no longer include it.
        "LLVM_ENABLE_PROJECTS": "clang",
        "LLVM_TARGETS_TO_BUILD": "AArch64" if machine.arch == "arm64" else "X86",
        "LLVM_ENABLE_TERMINFO": "OFF",
        "LLVM_ENABLE_ZLIB": "OFF",
        "LLVM_ENABLE_LIBXML2": "OFF",
        "LLVM_INCLUDE_TESTS": "OFF",
        "LLVM_INCLUDE_BENCHMARKS": "OFF",
        "LLVM_INCLUDE_EXAMPLES": "OFF",
    }
    cmake = TOOLS / "bin/cmake"
    flags = [f"-D{name}={value}" for name, value in settings.items()]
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


RECIPE = Recipe(
    "Build numpy, h5py and grpcio wheels from source",
    plan,
    Options,
    evidence=Evidence.REHEARSED,
    locks=shipped_locks(),
    pythons=PYTHONS,
)
