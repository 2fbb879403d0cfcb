"""Compiles what can be had of each Mac build's real code, for macOS, with its plan's flags.

The compiler is ziglang's clang, with macOS's C headers and the libc++ of its own year. The plan's
own `compiler` step runs on it, and gives the flags and the overlay of older headers.

TensorFlow's wheel gives its headers, those of what it bundles, and a few sources. grpcio's source
distribution of that time gives gRPC, upb, BoringSSL and zlib. `old_code/` holds a small file for
each kind of code that new clangs reject. Each cure is then taken away, and its fault must return.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import platform
import re
import shlex
import sys
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from checks.macs.toolchain.clang import Clang, stand_in
from checks.macs.toolchain.headers import include_flags, sort_headers, write_unit
from tfrecipes.conda import install as conda
from tfrecipes.conda.locks import CondaPackage
from tfrecipes.engine import actions
from tfrecipes.engine.bazel import commands
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.engine.execution import Execution
from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.fetch.archives import unpack
from tfrecipes.knowledge.bazel import xcode
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import WORK, Plan, RecipesError, StepFailed, Text, Unsupported, Values
from tfrecipes.model.bazel import CheckBuild, ChooseFlag, Compile, UseOldCxx
from tfrecipes.system import process
from tfrecipes.system.home import cache, new_log
from tfrecipes.system.storage import file_sha256
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.profiles import PROFILES

OLD_CODE = Path(__file__).with_name("old_code")
LOCKED_CLANG = int(xcode.CHECKED_CLANG)
#: For each earlier clang, the ziglang that holds it, and the hash of its wheel for Linux on x86_64.
EARLIER_CLANGS = {
    17: ("ziglang==0.12.1", "dcde948140b9e5776c2295b9b808fb4950df7ecadaecb54623dd701502be2017"),
    19: ("ziglang==0.14.1", "6eb9d4d759b292c83810dbee2e9e8e3fbfbf01d864e6e9811bae711fd74e1c2f"),
}


@dataclass(frozen=True)
class Row:
    recipe: str
    profile: str
    arch: str
    version: str
    #: Of the release's wheel for Intel Macs and Python 3.8. Its headers serve both kinds of CPU.
    sha256: str
    options: Mapping[str, object] = field(default_factory=dict)


ROWS = (
    Row(
        "build-m1",
        "m1",
        "aarch64",
        "2.6.0",
        "2a067d22a356c2cd4753bdd16ee492c55a610f5ebc52713e2954c642f070321c",
    ),
    Row(
        "build-cuda-macos",
        "high-sierra-cuda",
        "x86_64",
        "2.4.1",
        "4a04081647b89a8fb602895b29ffc559e3c20aac8bde1d4c5ecd2a65adce5d35",
        {"cuda": False},
    ),
)
#: Its upb has the very headers that both wheels hold.
GRPCIO = ("grpcio==1.26.0", "5ef42dfc18f9a63a06aca938770b69470bb322e4c137cf08cf21703d1ef4ae5c")
#: The version that both releases build. Their wheels lack its headers.
FLATBUFFERS = CondaPackage(
    "flatbuffers",
    "1.12.0",
    "h58526e2_0",
    "linux-64",
    "tar.bz2",
    "87d7c0a653cd27c61df2ff77f255e899a3f84cb606ecc10977394d54ef015826",
)
#: `--quick` leaves out the jobs whose names start so.
SLOW = ("gRPC", "BoringSSL", "the wheel's sources")
QUICK_HEADERS = ("framework/op_kernel.h", "framework/dataset.h", "kernels/cwise_ops.h")

# The flags of each project's own BUILD file. Bazel's toolchain adds -Wall to all.
TENSORFLOW = ("-std=c++14", "-DEIGEN_USE_THREADS", "-DEIGEN_MPL2_ONLY")
GRPC = ("-std=c++14", "-DGRPC_ARES=1")
#: It includes arpa/nameser.h, which Apple's SDK has and ziglang's copy lacks.
GRPC_LEFT_OUT = "grpc_ares_wrapper.cc"
GRPC_INCLUDES = (
    ".",
    "include",
    "src/core/ext/upb-generated",
    "third_party/address_sorting/include",
    "third_party/boringssl/include",
    "third_party/cares",
    "third_party/cares/cares",
    "third_party/cares/config_darwin",
    "third_party/upb",
    "third_party/zlib",
)
UPB = ("-Werror", "-Wno-long-long", "-pedantic", "-Wstrict-prototypes")
ZLIB = ("-Wno-shift-negative-value", "-DZ_HAVE_UNISTD_H")
BORINGSSL_INTEL = (
    "-Wall",  # Its rule says this again after the plan's flags, which undoes -Wno-everything.
    "-Werror",
    "-Wformat=2",
    "-Wsign-compare",
    "-Wmissing-field-initializers",
    "-Wwrite-strings",
    "-Wshadow",
    "-fno-common",
)
BORINGSSL_INTEL_BY_SUFFIX = {
    ".c": ("-std=c11", "-Wmissing-prototypes", "-Wold-style-definition", "-Wstrict-prototypes"),
    ".cc": ("-std=c++11", "-Wmissing-declarations"),
}


@dataclass(frozen=True)
class Fault:
    """Code that a new clang rejects, and the flag of the plan's that cures it."""

    #: The name of the job that compiles the code.
    job: str
    #: How that flag starts. If there are several, each is a cure by itself.
    cures: tuple[str, ...]
    #: A pattern of the error without it.
    error: str
    #: The first of the checked clangs that rejects the code.
    since: int
    #: The first under which nothing cures it, if there is one.
    incurable: int | None = None


HEADERS = ("-stdlib++-isystem",)
NO_WARNINGS = ("-w",)
NO_ERRORS = ("-Wno-everything",)
DELAY = ("-fdelayed-template-parsing",)
OLD_MATCHING = ("-fno-relaxed-template-template-args",)
MACROS = ("-fno-define-target-os-macros",)
FAULTS = (
    Fault("type_traits.h", HEADERS + NO_ERRORS, "-Winvalid-specialization", 22),
    Fault("FlatBuffers", DELAY, "deleted operator '='", 19),
    Fault("png", MACROS, "'fp.h' file not found", 19),
    Fault("zlib", MACROS, "stdio.h", 19),
    Fault("upb", NO_WARNINGS + NO_ERRORS, "-Werror", 17),
    Fault("abs_as_function.cc", HEADERS, "no matching function", 22),
    Fault("minimal_iterator.cc", HEADERS, "subscript operator|overloaded '-='", 17),
    Fault("specialised_trait.cc", HEADERS + NO_ERRORS, "-Winvalid-specialization", 22),
    Fault("byte_string.cc", HEADERS, "char_traits<unsigned char>", 19),
    Fault("const_vector.cc", HEADERS, "does not support const types", 19),
    Fault("transitive_include.cc", HEADERS, "no template named 'function'", 17),
    Fault("random_char.cc", HEADERS, "must be a supported integer type", 17),
    Fault("narrowing.cc", NO_ERRORS, "narrowing-const-reference", 19),
    Fault("template_keyword.cc", NO_ERRORS, "-Wmissing-template-arg-list", 19),
    Fault("implicit_declaration.c", NO_ERRORS, "-Wimplicit-function-declaration", 17),
    Fault("unused_template.cc", DELAY, "no member named 'misspelt'", 19),
    Fault("enum_out_of_range.cc", NO_ERRORS, "valid range|constant expression", 17, incurable=22),
    Fault("template_template.cc", OLD_MATCHING, "'unmatched'", 19, incurable=22),
)
#: Only on Intel does BoringSSL's own rule have -Werror.
INTEL_FAULTS = (Fault("BoringSSL crypto", NO_WARNINGS, "-Werror", 17),)


@dataclass(frozen=True)
class Job:
    """Files to compile with the same flags."""

    name: str
    flags: tuple[str, ...]
    files: tuple[Path, ...]
    #: What it covers, for the report.
    count: int
    #: How those flags of the plan's start that are left out.
    without: tuple[str, ...] = ()
    #: A pattern of the error that must appear. If it is empty, none may.
    error: str = ""


def download(pin: str, sha256: str, flags: Sequence[str], scratch: Path, log: Path) -> Path:
    """A file from the package index, by its hash."""
    folder = cache("downloads") / sha256
    if kept := [file for file in folder.glob("*") if file_sha256(file) == sha256]:
        return kept[0]
    python = Prefix(scratch / "pip").python
    if not python.exists():  # pip runs a source distribution's setup.py, which needs old tools.
        installer.create_virtualenv(
            ensure_python("3.9", WorkContext(log=log)), scratch / "pip", WorkContext(log=log)
        )
        tools = ["setuptools==59.8.0", "wheel==0.37.1"]
        installer.uv(
            ["pip", "install", "--python", python, "--no-deps", *tools], ctx=WorkContext(log=log)
        )
    (scratch / "pin.txt").write_text(f"{pin} --hash=sha256:{sha256}\n", encoding="utf-8")
    pip = [str(python), "-m", "pip", "download", "--no-deps", "--dest", str(folder), *flags]
    env = pipconfig.pip_variables("download")
    process.run([*pip, "-r", scratch / "pin.txt"], env=env, log=log)
    return next(file for file in folder.iterdir() if file_sha256(file) == sha256)


def fetch(row: Row, scratch: Path, log: Path) -> None:
    """Fill the folders `tensorflow`, `grpcio` and `flatbuffers`."""
    for_mac = ["--only-binary=:all:", "--python-version=3.8", "--platform=macosx_10_11_x86_64"]
    wheel = download(f"tensorflow=={row.version}", row.sha256, for_mac, scratch, log)
    with zipfile.ZipFile(wheel) as archive:
        wanted = ("tensorflow/include/", "tensorflow/xla_aot_runtime_src/")
        names = [name for name in archive.namelist() if name.startswith(wanted)]
        archive.extractall(scratch, names)
    source = download(*GRPCIO, ["--no-binary=:all:", "--no-build-isolation"], scratch, log)
    unpack(source, scratch / "grpcio", strip=1)
    package = conda.download([FLATBUFFERS], WorkContext(log=log))[FLATBUFFERS]
    unpack(package, scratch / "flatbuffers")


def find_zig(clang: int, scratch: Path, log: Path) -> Path:
    """The program that holds this version of clang."""
    if clang == LOCKED_CLANG:
        installed = importlib.util.find_spec("ziglang")
        if not (installed and installed.origin):
            raise StepFailed("ziglang is not installed.", "Run `./run nox -s verify-toolchain`.")
        return Path(installed.origin).with_name("zig")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unsupported(f"Clang {clang} is pinned only for Linux on x86_64.", "Drop --clang.")
    wheel = download(*EARLIER_CLANGS[clang], ["--only-binary=:all:"], scratch, log)
    unpack(wheel, scratch / "zig")
    return scratch / "zig/ziglang/zig"


def values_of(option: str, flags: Sequence[Text], values: Values) -> list[str]:
    """What Bazel is given for one option, such as `--copt`."""
    found = []
    for word in commands.one_flag_each(values.text(flag) for flag in flags):
        name, _, value = word.partition("=")
        if name == option:
            found.append(value)
    return found


def compile_flags(plan: Plan) -> tuple[Text, ...]:
    return next(action.flags for action in plan.actions() if isinstance(action, Compile))


def planned_flags(plan: Plan, clang: Clang, run: Execution) -> list[str]:
    """Run the plan's own actions on this clang, and return the flags that every file then gets."""
    for action in plan.actions():
        if isinstance(action, UseOldCxx):
            actions.perform(replace(action, compiler=clang.command), run)
        elif isinstance(action, ChooseFlag):  # The linker's flags are not used here.
            actions.perform(replace(action, compiler=(*clang.command, "-fsyntax-only")), run)
    flags = values_of("--copt", compile_flags(plan), Values(run.known))
    if flags != values_of("--host_copt", compile_flags(plan), Values(run.known)):
        raise StepFailed("The plan gives the build's own tools other flags than the wheel.")
    cpu = next(action.flags for action in plan.actions() if isinstance(action, CheckBuild))
    return [*cpu, *flags]


def grpcio_jobs(row: Row, grpcio: Path) -> Iterator[Job]:
    listing = (grpcio / "src/python/grpcio/grpc_core_dependencies.py").read_text(encoding="utf-8")

    def job(name: str, flags: Sequence[str], pattern: str) -> Job:
        listed = [grpcio / file for file in re.findall(f"'({pattern})'", listing)]
        files = tuple(file for file in listed if file.name != GRPC_LEFT_OUT)
        return Job(name, tuple(flags), files, len(files))

    includes = [f"-I{grpcio / folder}" for folder in GRPC_INCLUDES]
    yield job("gRPC", (*GRPC, *includes), r"src/core/.*\.cc")
    yield job("zlib", ZLIB, r"third_party/zlib/.*\.c")
    yield job("upb", (*UPB, f"-I{grpcio}/third_party/upb"), r"third_party/upb/.*\.c")
    for name, suffix in (("BoringSSL crypto", ".c"), ("BoringSSL ssl", ".cc")):
        flags = [*BORINGSSL_INTEL, *BORINGSSL_INTEL_BY_SUFFIX[suffix]]
        if row.arch != "x86_64":
            flags = ["-DOPENSSL_NO_ASM", "-std=c++14" if suffix == ".cc" else "-std=gnu17"]
        flags.append(f"-I{grpcio}/third_party/boringssl/include")
        yield job(name, flags, rf"third_party/boringssl/.*\{suffix}")


def header_job(name: str, flags: Sequence[str], headers: Sequence[str], unit: Path) -> Job:
    return Job(name, tuple(flags), (write_unit(unit, headers),), len(headers))


def other_jobs(cxx: Sequence[str], scratch: Path) -> Iterator[Job]:
    """The wheel's sources, the headers with a known fault, and the small files of old code."""
    runtime = scratch / "tensorflow/xla_aot_runtime_src"
    sources = tuple(sorted(runtime.rglob("*.cc")))
    yield Job("the wheel's sources", (*cxx, f"-I{runtime}"), sources, len(sources))

    traits = ["tensorflow/core/framework/type_traits.h"]
    yield header_job("type_traits.h", cxx, traits, scratch / "traits.cc")

    external = scratch / "tensorflow/include/external"
    png = (f"-I{external}/png", f"-I{external}/zlib")
    yield header_job("png", png, ["pngpriv.h"], scratch / "png.c")

    include = scratch / "flatbuffers/include"
    names = ("flatbuffers", "flexbuffers", "idl", "minireflect", "reflection", "util")
    headers = [f"flatbuffers/{name}.h" for name in names]
    yield header_job("FlatBuffers", ("-std=c++14", f"-I{include}"), headers, scratch / "flat.cc")

    for file in sorted(OLD_CODE.iterdir()):
        standard = "-std=c++14" if file.suffix == ".cc" else "-std=gnu17"
        yield Job(file.name, (standard,), (file,), 1)


def with_controls(jobs: Sequence[Job], faults: Sequence[Fault], clang: int) -> Iterator[Job]:
    """The jobs; and after each that has a fault under this clang, the same without its cure."""
    fault_of = {fault.job: fault for fault in faults}
    if unknown := fault_of.keys() - {job.name for job in jobs}:
        raise StepFailed(f"No job shows the faults of {', '.join(sorted(unknown))}.")
    for job in jobs:
        fault = fault_of.get(job.name)
        if fault is None or clang < fault.since:
            yield job
        elif fault.incurable and clang >= fault.incurable:
            yield replace(job, name=f"{job.name}, which nothing cures", error=fault.error)
        else:
            yield job
            name = f"{job.name} without {' '.join(fault.cures)}"
            yield replace(job, name=name, without=fault.cures, error=fault.error)


def compile_job(job: Job, clang: Clang, flags: Sequence[str], log: Path) -> dict[str, Any]:
    started = time.monotonic()
    if not job.files:
        raise StepFailed(f"There are no files for {job.name}.")
    flags = [flag for flag in flags if not flag.startswith(job.without)]
    argv = [*clang.command, "-fsyntax-only", "-Wall", "-O2", "-DNDEBUG", *flags, *job.flags]
    errors = []
    for file in job.files:
        done = process.run([*argv, "-fno-caret-diagnostics", file], log=log, check=False)
        if not done.ok:
            errors += re.findall(r"^.*error: .*", done.tail, re.M) or [f"clang {done.ending}"]
            if job.error:
                break
    if job.error:
        ok = any(re.search(job.error, line) for line in errors)
        outcome = "fails, as expected"
    else:
        ok = not errors
        outcome = f"{job.count} compile"
    if not ok:
        outcome = "\n    ".join(["FAILED", *(errors[:12] or ["It compiles, and should not."])])
    seconds = time.monotonic() - started
    print(f"  {job.name:68}{seconds:4.0f} s  {outcome}", file=sys.stderr, flush=True)
    return {"ok": ok, "files": job.count, "seconds": round(seconds, 1), "errors": errors[:12]}


def run_row(row: Row, major: int, scratch: Path, log: Path, *, quick: bool) -> dict[str, Any]:
    machine = PROFILES[row.profile]
    plan = catalogue().plan(row.recipe, machine, row.options)
    (macos,) = values_of("--macos_minimum_os", compile_flags(plan), Values({}))
    target = f"{row.arch}-macos.{macos}"
    clang = stand_in(find_zig(major, scratch, log), target, scratch, log)
    if clang.major != major:
        raise StepFailed(f"ziglang holds clang {clang.major}, and the builds name {major}.")
    run = Execution(machine, WorkContext(log=log), known={WORK: str(scratch)})
    flags = planned_flags(plan, clang, run)
    title = f"{row.recipe}: {row.version}, {target}, clang {major}"
    print(f"{title}, {shlex.join(flags)}", file=sys.stderr, flush=True)

    fetch(row, scratch, log)
    include = scratch / "tensorflow/include"
    cxx = (*TENSORFLOW, *include_flags(include))
    units = {"main": [f"tensorflow/core/{name}" for name in QUICK_HEADERS]}
    left_out: dict[str, list[str]] = {}
    if not quick:
        units, left_out = sort_headers(include, [*clang.command, *flags, *cxx], scratch)
    jobs = []
    for name, headers in units.items():
        jobs.append(header_job(f"{name} headers", cxx, headers, scratch / f"{name}.cc"))
    jobs += grpcio_jobs(row, scratch / "grpcio")
    jobs += other_jobs(cxx, scratch)
    faults = (*FAULTS, *INTEL_FAULTS) if row.arch == "x86_64" else FAULTS
    jobs = list(with_controls(jobs, faults, major))
    if quick:
        jobs = [job for job in jobs if not job.name.startswith(SLOW)]

    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        done = list(pool.map(lambda job: compile_job(job, clang, flags, log), jobs))
    for reason, names in left_out.items():
        print(f"  Left out: {len(names)} headers that {reason}.", file=sys.stderr)
    return {
        "ok": all(outcome["ok"] for outcome in done),
        "target": target,
        "flags": flags,
        "left_out": left_out,
        "jobs": {job.name: outcome for job, outcome in zip(jobs, done)},
    }


def verify(row: Row, clang: int, *, quick: bool) -> dict[str, Any]:
    log = new_log("verify-toolchain")
    result = {"row": row.recipe, "clang": clang, "log": str(log)}
    try:
        with scratch_folder() as scratch:
            return {**result, **run_row(row, clang, scratch, log, quick=quick)}
    except RecipesError as error:
        print(f"  FAILED: {error}\n  Log: {log}", file=sys.stderr, flush=True)
        return {**result, "ok": False, "problems": [problem.cause for problem in error.problems]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    recipes = [row.recipe for row in ROWS]
    parser.add_argument("--row", action="append", choices=recipes, help="default: all")
    parser.add_argument(
        "--clang",
        action="append",
        type=int,
        choices=[*EARLIER_CLANGS, LOCKED_CLANG],
        help=f"default: {LOCKED_CLANG}",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="only build-m1: three main headers, the small libraries and the old code",
    )
    parser.add_argument("--json", action="store_true", help="print the results as one object")
    arguments = parser.parse_args()
    wanted = arguments.row or (recipes[:1] if arguments.quick else recipes)
    rows = [row for row in ROWS if row.recipe in wanted]
    results = []
    with process.unwinding_on_signals():
        for clang in arguments.clang or [LOCKED_CLANG]:
            results += [verify(row, clang, quick=arguments.quick) for row in rows]
    good = sum(result["ok"] for result in results)
    if arguments.json:
        print(json.dumps({"format": 1, "ok": good == len(results), "rows": results}, indent=2))
    else:
        print(f"{good} of {len(results)} rows passed.")
    return 0 if good == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
