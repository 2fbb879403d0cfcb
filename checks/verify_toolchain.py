"""Compiles what can be had of each Mac build's real code, for macOS, with its plan's flags.

The compiler is ziglang's clang, with macOS's C headers and a current libc++. TensorFlow's wheel
gives its headers and those of what it bundles; grpcio's source distribution of that time gives
upb, BoringSSL and zlib. Each flag is then taken away in turn, and its fault must come back.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import sys
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from verify_toolchain_headers import include_flags, sort_headers, write_unit

from tfrecipes.engine.actions.compilers import accepts
from tfrecipes.engine.catalogue import catalogue
from tfrecipes.envs import installer, pipconfig
from tfrecipes.envs.payload import scratch_folder
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.fetch.archives import unpack
from tfrecipes.knowledge.bazel import xcode
from tfrecipes.knowledge.profiles import PROFILES
from tfrecipes.machines.pythons import ensure_python
from tfrecipes.model import RecipesError, StepFailed, Values
from tfrecipes.model.bazel import CheckBuild, Compile
from tfrecipes.model.compilers import ChooseFlag
from tfrecipes.system import process
from tfrecipes.system.home import cache, new_log
from tfrecipes.system.storage import file_sha256
from tfrecipes.system.work_context import WorkContext

ZIG = (sys.executable, "-m", "ziglang")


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
QUICK_HEADERS = ("framework/op_kernel.h", "framework/dataset.h", "kernels/cwise_ops.h")

# The flags of each project's own BUILD file. Bazel's toolchain adds -Wall to all.
TENSORFLOW = ("-std=c++14", "-DEIGEN_USE_THREADS", "-DEIGEN_MPL2_ONLY")
UPB = ("-Werror", "-Wno-long-long", "-pedantic", "-Wstrict-prototypes")
ZLIB = ("-Wno-shift-negative-value", "-DZ_HAVE_UNISTD_H")
BORINGSSL_INTEL = (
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
class Job:
    """One run of the compiler."""

    name: str
    flags: tuple[str, ...]
    files: tuple[Path, ...]
    #: What it covers, for the report.
    count: int
    #: A flag of the plan's to leave out, and the error that must then appear.
    without: str = ""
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


def fetch(row: Row, scratch: Path, log: Path) -> tuple[Path, Path]:
    """The folders of TensorFlow's headers and of grpcio's source."""
    for_mac = ["--only-binary=:all:", "--python-version=3.8", "--platform=macosx_10_11_x86_64"]
    wheel = download(f"tensorflow=={row.version}", row.sha256, for_mac, scratch, log)
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.startswith("tensorflow/include/")]
        archive.extractall(scratch, names)
    source = download(*GRPCIO, ["--no-binary=:all:", "--no-build-isolation"], scratch, log)
    unpack(source, scratch / "grpcio", strip=1)
    return scratch / "tensorflow/include", scratch / "grpcio"


def planned_flags(row: Row, log: Path) -> tuple[str, list[str], tuple[str, ...]]:
    """The plan's target, its flags for every file as this clang answers its probes, and its CPU."""
    actions = list(catalogue().plan(row.recipe, PROFILES[row.profile], row.options).actions())
    compile_ = next(action for action in actions if type(action) is Compile)

    def values_of(option: str, values: Values) -> list[str]:
        words = (values.text(flag).partition("=") for flag in compile_.flags)
        return [value for name, _, value in words if name == option]

    (macos,) = values_of("--macos_minimum_os", Values({}))
    target = f"{row.arch}-macos.{macos}"
    chosen = {}
    for action in actions:
        if isinstance(action, ChooseFlag):
            accepted = accepts((*ZIG, "cc", "-target", target), action.flag, WorkContext(log=log))
            chosen[action.saves] = action.flag if accepted else action.otherwise
    flags = values_of("--copt", Values(chosen))
    if flags != values_of("--host_copt", Values(chosen)):
        raise StepFailed("The plan gives the build's own tools other flags than the wheel.")
    return target, flags, next(a.flags for a in actions if isinstance(a, CheckBuild))


def clang_for(target: str, scratch: Path, log: Path) -> list[str]:
    """Plain clang with the headers that `zig c++` uses, which itself has no -fsyntax-only."""
    empty = write_unit(scratch / "empty.cc", ())
    argv = [*ZIG, "c++", "-target", target, "-###", "-c", str(empty)]
    shown = process.run(argv, cwd=scratch, check=False, log=log)  # It writes an empty object file.
    if '"-cc1"' not in shown.tail:
        raise StepFailed(f"ziglang does not run.\n{shown.last_lines(3)}")
    words = shlex.split(next(line for line in shown.tail.splitlines() if '"-cc1"' in line))
    if f"clang version {xcode.CHECKED_CLANG}." not in process.run([words[0], "clang", "-v"]).tail:
        raise StepFailed(f"The builds say that clang {xcode.CHECKED_CLANG} was checked: update it.")
    pairs = [pair for pair in zip(words, words[1:]) if pair[0] in ("-isystem", "-D")]
    triple = words[words.index("-triple") + 1]
    return [words[0], "clang", "-target", triple, "-nostdinc", *map("".join, pairs)]


def library_jobs(row: Row, include: Path, grpcio: Path, scratch: Path) -> Iterator[Job]:
    listing = (grpcio / "src/python/grpcio/grpc_core_dependencies.py").read_text(encoding="utf-8")

    def job(name: str, flags: Sequence[str], pattern: str) -> Job:
        files = tuple(grpcio / file for file in re.findall(f"'(third_party/{pattern})'", listing))
        return Job(name, tuple(flags), files, len(files))

    png = write_unit(scratch / "png.c", ["pngpriv.h"])
    yield Job("png", (f"-I{include}/external/png", f"-I{include}/external/zlib"), (png,), 1)
    yield job("zlib", ZLIB, r"zlib/.*\.c")
    yield job("upb", (*UPB, f"-I{grpcio}/third_party/upb"), r"upb/.*\.c")
    for name, suffix in (("BoringSSL crypto", ".c"), ("BoringSSL ssl", ".cc")):
        flags = [*BORINGSSL_INTEL, *BORINGSSL_INTEL_BY_SUFFIX[suffix]]
        if row.arch != "x86_64":
            flags = ["-DOPENSSL_NO_ASM", "-std=c++14" if suffix == ".cc" else "-std=gnu17"]
        flags.append(f"-I{grpcio}/third_party/boringssl/include")
        yield job(name, flags, rf"boringssl/.*\{suffix}")


def controls(row: Row, jobs: Sequence[Job], cxx: Sequence[str], scratch: Path) -> Iterator[Job]:
    """For each known fault: the code that shows it, without the one flag that cures it."""
    traits = write_unit(scratch / "traits.cc", ["tensorflow/core/framework/type_traits.h"])
    named = {job.name: job for job in (*jobs, Job("type_traits.h", tuple(cxx), (traits,), 1))}
    faults = [
        ("type_traits.h", "-Wno-invalid-specialization", "-Winvalid-specialization"),
        ("png", "-fno-define-target-os-macros", "'fp.h' file not found"),
        ("zlib", "-fno-define-target-os-macros", "stdio.h"),
        ("upb", "-w", "-Wc23-extensions"),
    ]
    if row.arch == "x86_64":
        faults.append(("BoringSSL crypto", "-w", "-Werror"))
    for name, flag, error in faults:
        job = named[name]
        yield Job(f"{name} without {flag}", job.flags, job.files, job.count, flag, error)


def compile_job(job: Job, clang: Sequence[str], flags: Sequence[str], log: Path) -> dict[str, Any]:
    started = time.monotonic()
    is_c = job.files[0].suffix == ".c"  # libc++'s headers are for C++ alone.
    system = [word for word in clang if not (is_c and re.match("-isystem.*libcxx", word))]
    kept = [flag for flag in flags if flag != job.without]
    argv = [*system, "-fsyntax-only", "-Wall", "-O2", "-DNDEBUG", *kept, *job.flags]
    errors = []
    for file in job.files:
        done = process.run([*argv, "-fno-caret-diagnostics", file], log=log, check=False)
        if not done.ok:
            errors += re.findall(r"^.*error: .*", done.tail, re.M) or [f"clang {done.ending}"]
            if job.without:
                break
    ok = any(job.error in line for line in errors) if job.without else not errors
    seconds = time.monotonic() - started
    outcome = "fails, as it must" if job.without else f"{job.count} compile"
    if not ok:
        outcome = "\n    ".join(["FAILED", *(errors[:12] or ["It compiles without that flag."])])
    print(f"  {job.name:52}{seconds:4.0f} s  {outcome}", file=sys.stderr, flush=True)
    return {"ok": ok, "files": job.count, "seconds": round(seconds, 1), "errors": errors[:12]}


def verify(row: Row, *, quick: bool) -> dict[str, Any]:
    log = new_log("verify-toolchain")
    result: dict[str, Any] = {"row": row.recipe, "ok": False, "log": str(log)}
    try:
        with scratch_folder() as scratch:
            target, flags, cpu = planned_flags(row, log)
            print(f"{row.recipe}: {row.version}, {target}, {shlex.join(flags)}", file=sys.stderr)
            clang = [*clang_for(target, scratch, log), *cpu]
            include, grpcio = fetch(row, scratch, log)
            cxx = (*TENSORFLOW, *include_flags(include))
            units = {"main": [f"tensorflow/core/{name}" for name in QUICK_HEADERS]}
            left_out: dict[str, list[str]] = {}
            if not quick:
                units, left_out = sort_headers(include, [*clang, *flags, *cxx], scratch)
            jobs = [
                Job(
                    f"{name} headers", cxx, (write_unit(scratch / f"{name}.cc", names),), len(names)
                )
                for name, names in units.items()
            ]
            jobs += library_jobs(row, include, grpcio, scratch)
            jobs += list(controls(row, jobs, cxx, scratch))
            jobs = [job for job in jobs if not (quick and job.name.startswith("BoringSSL"))]
            with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
                done = list(pool.map(lambda job: compile_job(job, clang, flags, log), jobs))
    except RecipesError as error:
        print(f"  FAILED: {error}\n  Log: {log}", file=sys.stderr, flush=True)
        return {**result, "problems": [problem.cause for problem in error.problems]}
    for reason, names in left_out.items():
        print(f"  Left out: {len(names)} headers that {reason}.", file=sys.stderr)
    result.update(target=target, flags=flags, left_out=left_out, ok=all(job["ok"] for job in done))
    return {**result, "jobs": {job.name: outcome for job, outcome in zip(jobs, done)}}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    recipes = [row.recipe for row in ROWS]
    parser.add_argument("--row", action="append", choices=recipes, help="default: all")
    parser.add_argument(
        "--quick", action="store_true", help="three main headers, png, zlib and upb, of build-m1"
    )
    parser.add_argument("--json", action="store_true", help="print the results as one object")
    arguments = parser.parse_args()
    wanted = arguments.row or (recipes[:1] if arguments.quick else recipes)
    with process.unwinding_on_signals():
        results = [verify(row, quick=arguments.quick) for row in ROWS if row.recipe in wanted]
    good = sum(result["ok"] for result in results)
    if arguments.json:
        print(json.dumps({"format": 1, "ok": good == len(results), "rows": results}, indent=2))
    else:
        print(f"{good} of {len(results)} rows passed.")
    return 0 if good == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
