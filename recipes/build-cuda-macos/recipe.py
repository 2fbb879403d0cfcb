"""Build TensorFlow 2.4 on an Intel Mac: with CUDA 10.1, or tuned for its CPU."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

from tfrecipes.knowledge.bazel import (
    Build,
    BuildOptions,
    Patch,
    Release,
    cpu_flags,
    load_pins,
    other_build,
    python_for,
    release_for,
    target,
    xcode,
)
from tfrecipes.model import (
    FOLDER,
    WORK,
    Action,
    BadInput,
    Download,
    Evidence,
    Machine,
    Notice,
    Plan,
    Probe,
    Recipe,
    Ref,
    Require,
    Smoke,
    Step,
    Text,
    Unpack,
    join,
    minor,
    option,
    version_tuple,
)

PINS = load_pins(__file__)
RELEASE = Release.from_pins("build-cuda-macos", PINS)
CUDA = PINS["cuda"]

NO_CUDA = "Add --no-cuda to build a wheel that is tuned for the CPU."
#: `sysctl`'s name for each instruction set that the official wheels leave unused or assume.
SYSCTLS = {"sse4_2": "sse4_2", "avx": "avx1_0", "avx2": "avx2_0", "fma": "fma"}
CUDA_PATCH = Ref("CUDA patch")
ABSL_PATCH = Patch(
    FOLDER / "patches/absl-compressed-tuple.patch",
    appended_to="third_party/com_google_absl_fix_mac_and_nvcc_build.patch",
)
DRIVER = Probe(
    "NVIDIA's CUDA driver",
    "Install NVIDIA's Web Driver for this exact macOS build, then the CUDA driver that comes with "
    f"the CUDA {CUDA['toolkit']} toolkit, and restart.",
    ("/usr/sbin/kextstat", "-l", "-b", "com.nvidia.CUDA"),
    pattern=r"com\.nvidia\.CUDA",
)
XCODE = Probe(
    f"Xcode {CUDA['xcode']}, whose compiler nvcc accepts",
    "Get it from https://developer.apple.com/download/all/ (it needs a login), then run "
    "`sudo xcode-select -s /Applications/Xcode.app`.",
    ("xcodebuild", "-version"),
    pattern=r"^Xcode ([\d.]+)",
    at_least=CUDA["xcode"],
    at_most=CUDA["xcode"],
)
ANY_CLANG = Probe("Apple's compiler", "Run `xcode-select --install`.", ("xcrun", "clang", "-v"))
DURATION = Notice(
    "This build takes hours: an estimate is 4 to 12 on four cores, and no run has been timed. "
    "`tfrecipes setup` installs a ready wheel in minutes, as `install-metal` does on a Mac whose "
    "GPU it supports."
)


@dataclass(frozen=True)
class Options(BuildOptions):
    cuda: bool = option(True, "Build for an NVIDIA GPU. Without it, any Intel Mac will do.")
    compute_capabilities: str = option("", "The GPUs to build for: 5.2,6.1. Default: this one.")
    cuda_path: Path = option(Path("/usr/local/cuda"), "The CUDA toolkit's folder.")
    cudnn: Optional[Path] = option(None, "NVIDIA's cuDNN archive, if it is not in that folder.")


def plan(machine: Machine, options: Options) -> Plan:
    _, options = release_for(RELEASE, options)
    python = python_for(RELEASE, options, machine)
    cpu = target(options, machine, "x86_64")
    flags = cpu_flags(cpu, "apple-clang", "10.0.0")
    mac = Require(
        machine.arch == "x86_64" and machine.macos_at_least(CUDA["macos"]),
        f"an Intel Mac with macOS {CUDA['macos']} or later",
        f"This recipe builds on an Intel Mac with macOS {CUDA['macos']} or later, and this is "
        f"{machine.os} ({machine.os_version}) on {machine.arch}.",
        other_build(machine, RELEASE),
    )
    features = tuple(
        Probe(
            f"a CPU with {feature}",
            "Name this machine's CPU with --cpu.",
            ("/usr/sbin/sysctl", "-n", f"hw.optional.{key}"),
            pattern="^1",
        )
        for feature, key in SYSCTLS.items()
        if feature in cpu.features & machine.cpu_features
    )
    system = cuda_steps(options) if options.cuda else {"xcode": (ANY_CLANG,)}
    summaries = {
        "cpu-flags": "Check the CPU's instruction sets",
        "driver": "Check NVIDIA's driver",
        "cuda": f"Check CUDA {CUDA['toolkit']}",
        "cudnn": f"Check cuDNN {CUDA['cudnn']}",
        "xcode": "Check Xcode",
    }
    actions = {"cpu-flags": features, **system}
    steps = (Step(n, text, actions.get(n, ()), ("require",)) for n, text in summaries.items())
    build = Build(
        RELEASE,
        machine,
        options,
        python,
        cpu,
        flags,
        xcode.apple_clang(remote=bool(options.remote_executor)),
        (mac,),
        Smoke(),
        tuple(steps),
        flags=xcode.bazel_flags(CUDA["macos"]),
        canaries=xcode.CANARIES,
        notices=(DURATION, *xcode.EVIDENCE),
    )
    if options.cuda:
        return with_cuda(build, options, on_mac=mac.holds).plan()
    if options.compute_capabilities or options.cudnn:
        raise BadInput("--compute-capabilities and --cudnn need CUDA.", "Leave --no-cuda out.")
    return build.plan()


def cudnn_folder(options: Options) -> Text:
    return WORK / "cudnn" if options.cudnn else str(options.cuda_path)


def cuda_steps(options: Options) -> dict[str, tuple[Action, ...]]:
    toolkit = Probe(
        f"CUDA {CUDA['toolkit']}",
        "Get it from https://developer.nvidia.com/cuda-toolkit-archive, or name its folder with "
        "--cuda-path.",
        (f"{options.cuda_path}/bin/nvcc", "--version"),
        pattern=r"release ([\d.]+)",
        at_least=CUDA["toolkit"],
        at_most=CUDA["toolkit"],
    )
    major, least = CUDA["cudnn"].split(".")
    cudnn = Probe(
        f"cuDNN {CUDA['cudnn']}",
        f"Get it for CUDA {CUDA['toolkit']} from https://developer.nvidia.com/rdp/cudnn-archive "
        "(it needs a login), and name the archive with --cudnn.",
        path=join(cudnn_folder(options), "/include/cudnn.h"),
        pattern=rf"CUDNN_MAJOR +{major}\s+#define CUDNN_MINOR +{least}\b",
    )
    unpack = [Unpack(str(options.cudnn), cudnn_folder(options), strip=1)] if options.cudnn else []
    return {"driver": (DRIVER,), "cuda": (toolkit,), "cudnn": (*unpack, cudnn), "xcode": (XCODE,)}


def with_cuda(build: Build, options: Options, *, on_mac: bool) -> Build:
    machine, gpu = build.machine, build.machine.gpu("nvidia")
    own = gpu.compute_capability if gpu else ""
    requires = (
        Require(
            minor(machine.os_version) == CUDA["macos"],
            f"macOS {CUDA['macos']}",
            f"NVIDIA's drivers end at macOS {CUDA['macos']}, and this is {machine.os_version}.",
            NO_CUDA,
        ),
        Require(gpu is not None, "an NVIDIA GPU", "This Mac has no NVIDIA GPU.", NO_CUDA),
        Require(
            not own or version_tuple(own) >= version_tuple(CUDA["capabilities"][0]),
            f"compute capability {CUDA['capabilities'][0]} or later",
            f"This GPU's compute capability is {own}, below TensorFlow's lowest.",
            NO_CUDA,
        ),
    )
    folders = list(dict.fromkeys([str(options.cuda_path), cudnn_folder(options)]))
    default = own if own in CUDA["capabilities"] else CUDA["default_capabilities"]
    answers: dict[str, Text] = {
        "TF_NEED_CUDA": "1",
        "TF_NEED_TENSORRT": "0",
        "TF_CUDA_CLANG": "0",
        "TF_CUDA_VERSION": CUDA["toolkit"],
        "TF_CUDNN_VERSION": CUDA["cudnn"].partition(".")[0],
        "TF_CUDA_PATHS": join(*[part for folder in folders for part in (",", folder)][1:]),
        "TF_CUDA_COMPUTE_CAPABILITIES": capabilities(options.compute_capabilities or default),
        "GCC_HOST_COMPILER_PATH": "/usr/bin/gcc",
    }
    kept = f"The wheel loads cuDNN from the build's folder: copy it to {options.cuda_path} too."
    return replace(
        build,
        requires=(*build.requires, *requires) if on_mac else build.requires,
        smoke=Smoke(device="gpu"),
        downloads=(Download(CUDA["patch"], "", CUDA_PATCH, max_mb=1),),
        patches=(Patch(CUDA_PATCH), ABSL_PATCH),
        answers=answers,
        flags=(
            *build.flags,
            "--config=nonccl",  # NCCL is for Linux, yet TensorFlow leaves it out only on Windows.
            # TensorFlow opens CUDA's libraries by name, and macOS strips DYLD_LIBRARY_PATH.
            *(join("--linkopt=-Wl,-rpath,", folder, "/lib") for folder in folders),
        ),
        notes=(kept,) if options.cudnn else (),
    )


def capabilities(text: str) -> str:
    """Return the compute capabilities in the form that `configure` accepts.

    Given a list that it cannot read, `configure` would use its default.
    """
    items = [item for item in re.split(r"[\s,;]+", text.lower()) if item]
    for item in items or [text]:
        if re.sub(r"^(?:sm|compute)_(\d)(\d)$", r"\1.\2", item) not in CUDA["capabilities"]:
            raise BadInput(
                f"TensorFlow with CUDA {CUDA['toolkit']} cannot build for compute capability "
                f"{item[:40]!r}.",
                f"Choose from: {', '.join(CUDA['capabilities'])}.",
            )
    return ",".join(dict.fromkeys(items))


RECIPE = Recipe(
    "Build TensorFlow 2.4 on an Intel Mac, with CUDA 10.1 or tuned for the CPU",
    plan,
    Options,
    evidence=Evidence.REHEARSED,
    locks=RELEASE.locks,
    example="high-sierra-cuda",
    pythons=RELEASE.pythons,
)
