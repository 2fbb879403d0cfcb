"""Build TensorFlow 2.4 on an Intel Mac: with CUDA 10.1, or tuned for its CPU."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

from tfrecipes.knowledge import bazel
from tfrecipes.knowledge.bazel import xcode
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

PINS = bazel.load_pins(__file__)
RELEASE = bazel.Release.from_pins("build-cuda-macos", PINS)
CUDA = PINS["cuda"]

NO_CUDA = "Add --no-cuda to build a wheel that is tuned for the CPU."
#: `sysctl`'s name for each instruction set that the official wheels leave unused or assume.
SYSCTLS = {"sse4_2": "sse4_2", "avx": "avx1_0", "avx2": "avx2_0", "fma": "fma"}
CUDA_PATCH = Ref("CUDA patch")
ABSL_PATCH = bazel.Patch(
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
class Options(bazel.BuildOptions):
    cuda: bool = option(True, "Build for an NVIDIA GPU. Without it, any Intel Mac will do.")
    compute_capabilities: str = option("", "The GPUs to build for: 5.2,6.1. Default: this one.")
    cuda_path: Path = option(Path("/usr/local/cuda"), "The CUDA toolkit's folder.")
    cudnn: Optional[Path] = option(None, "NVIDIA's cuDNN archive, if it is not in that folder.")


def plan(machine: Machine, options: Options) -> Plan:
    # Only the pinned release builds here, so this refuses a --tf or a --ref that needs another.
    _, options = bazel.release_for(RELEASE, options)
    python = bazel.python_for(RELEASE, options, machine)
    cpu = bazel.target(options, machine, "x86_64")
    if not options.cuda and (options.compute_capabilities or options.cudnn):
        raise BadInput("--compute-capabilities and --cudnn need CUDA.", "Leave --no-cuda out.")

    intel_mac = Require(
        machine.arch == "x86_64" and machine.macos_at_least(CUDA["macos"]),
        what=f"an Intel Mac with macOS {CUDA['macos']} or later",
        cause=f"This recipe builds on an Intel Mac with macOS {CUDA['macos']} or later, and this "
        f"is {machine.os} ({machine.os_version}) on {machine.arch}.",
        fix=bazel.other_build(machine, RELEASE),
    )
    requires = [intel_mac]
    # On a machine of the wrong kind, the advice to add --no-cuda would not help.
    if options.cuda and intel_mac.holds:
        requires += cuda_requires(machine)

    build = bazel.Build(
        release=RELEASE,
        machine=machine,
        options=options,
        python=python,
        cpu=cpu,
        cpu_flags=bazel.cpu_flags(cpu, "apple-clang", "10.0.0"),
        compiler=xcode.apple_clang(remote=bool(options.remote_executor)),
        requires=tuple(requires),
        smoke=Smoke(),
        preparations=system_checks(options, cpu.features & machine.cpu_features),
        flags=xcode.bazel_flags(CUDA["macos"]),
        canaries=xcode.CANARIES,
        notices=(DURATION, *xcode.EVIDENCE),
    )
    if options.cuda:
        build = with_cuda(build, options)
    return build.plan()


def cuda_requires(machine: Machine) -> list[Require]:
    gpu = machine.gpu("nvidia")
    capability = gpu.compute_capability if gpu else ""
    lowest = CUDA["capabilities"][0]
    return [
        Require(
            minor(machine.os_version) == CUDA["macos"],
            what=f"macOS {CUDA['macos']}",
            cause=f"NVIDIA's drivers end at macOS {CUDA['macos']}, and this is "
            f"{machine.os_version}.",
            fix=NO_CUDA,
        ),
        Require(gpu is not None, "an NVIDIA GPU", "This Mac has no NVIDIA GPU.", NO_CUDA),
        Require(
            not capability or version_tuple(capability) >= version_tuple(lowest),
            what=f"compute capability {lowest} or later",
            cause=f"This GPU's compute capability is {capability}, below TensorFlow's lowest.",
            fix=NO_CUDA,
        ),
    ]


def system_checks(options: Options, cpu_features: frozenset[str]) -> tuple[Step, ...]:
    """Return the steps that check the Mac. With --no-cuda, NVIDIA's have no actions."""
    cpu_probes = []
    for feature, key in SYSCTLS.items():
        if feature in cpu_features:
            probe = Probe(
                what=f"a CPU with {feature}",
                fix="Name this machine's CPU with --cpu.",
                argv=("/usr/sbin/sysctl", "-n", f"hw.optional.{key}"),
                pattern="^1",
            )
            cpu_probes.append(probe)

    driver: list[Action] = []
    toolkit: list[Action] = []
    cudnn: list[Action] = []
    compiler = ANY_CLANG
    if options.cuda:
        driver.append(DRIVER)
        toolkit.append(toolkit_probe(options))
        if options.cudnn:
            cudnn.append(Unpack(str(options.cudnn), cudnn_folder(options), strip=1))
        cudnn.append(cudnn_probe(options))
        compiler = XCODE

    needs = ("require",)
    return (
        Step("cpu-flags", "Check the CPU's instruction sets", tuple(cpu_probes), needs),
        Step("driver", "Check NVIDIA's driver", tuple(driver), needs),
        Step("cuda", f"Check CUDA {CUDA['toolkit']}", tuple(toolkit), needs),
        Step("cudnn", f"Check cuDNN {CUDA['cudnn']}", tuple(cudnn), needs),
        Step("xcode", "Check Xcode", (compiler,), needs),
    )


def cudnn_folder(options: Options) -> Text:
    return WORK / "cudnn" if options.cudnn else str(options.cuda_path)


def toolkit_probe(options: Options) -> Probe:
    return Probe(
        f"CUDA {CUDA['toolkit']}",
        "Get it from https://developer.nvidia.com/cuda-toolkit-archive, or name its folder with "
        "--cuda-path.",
        (f"{options.cuda_path}/bin/nvcc", "--version"),
        pattern=r"release ([\d.]+)",
        at_least=CUDA["toolkit"],
        at_most=CUDA["toolkit"],
    )


def cudnn_probe(options: Options) -> Probe:
    major_version, minor_version = CUDA["cudnn"].split(".")
    return Probe(
        f"cuDNN {CUDA['cudnn']}",
        f"Get it for CUDA {CUDA['toolkit']} from https://developer.nvidia.com/rdp/cudnn-archive "
        "(it needs a login), and name the archive with --cudnn.",
        path=join(cudnn_folder(options), "/include/cudnn.h"),
        pattern=rf"CUDNN_MAJOR +{major_version}\s+#define CUDNN_MINOR +{minor_version}\b",
    )


def with_cuda(build: bazel.Build, options: Options) -> bazel.Build:
    """Return the build with the patches, answers and flags that CUDA needs on a Mac."""
    folders: list[Text] = [str(options.cuda_path)]
    cuda_paths = join(str(options.cuda_path))
    notes = []
    if options.cudnn:
        folders.append(cudnn_folder(options))
        cuda_paths = join(cuda_paths, ",", cudnn_folder(options))
        notes.append(
            f"The wheel loads cuDNN from the build's folder: copy it to {options.cuda_path} too."
        )

    # NCCL is for Linux, yet TensorFlow leaves it out only on Windows.
    flags = [*build.flags, "--config=nonccl"]
    # TensorFlow opens CUDA's libraries by name, and macOS strips DYLD_LIBRARY_PATH.
    flags += [join("--linkopt=-Wl,-rpath,", folder, "/lib") for folder in folders]

    wanted = options.compute_capabilities or default_capabilities(build.machine)
    answers: dict[str, Text] = {
        "TF_NEED_CUDA": "1",
        "TF_NEED_TENSORRT": "0",
        "TF_CUDA_CLANG": "0",
        "TF_CUDA_VERSION": CUDA["toolkit"],
        "TF_CUDNN_VERSION": CUDA["cudnn"].partition(".")[0],
        "TF_CUDA_PATHS": cuda_paths,
        "TF_CUDA_COMPUTE_CAPABILITIES": capabilities(wanted),
        "GCC_HOST_COMPILER_PATH": "/usr/bin/gcc",
    }
    return replace(
        build,
        smoke=Smoke(device="gpu"),
        downloads=(Download(CUDA["patch"], "", CUDA_PATCH, max_mb=1),),
        patches=(bazel.Patch(CUDA_PATCH), ABSL_PATCH),
        answers=answers,
        flags=tuple(flags),
        notes=tuple(notes),
    )


def default_capabilities(machine: Machine) -> str:
    gpu = machine.gpu("nvidia")
    if gpu and gpu.compute_capability in CUDA["capabilities"]:
        return gpu.compute_capability
    return str(CUDA["default_capabilities"])


def capabilities(text: str) -> str:
    """Return the compute capabilities in the form that `configure` accepts.

    Given a list that it cannot read, `configure` would use its default.
    """
    items = re.findall(r"[^\s,;]+", text.lower())
    if not items:
        items = [text]  # It holds only separators, and is refused below.
    accepted = []
    for item in items:
        number = re.sub(r"^(?:sm|compute)_(\d)(\d)$", r"\1.\2", item)  # sm_61 is 6.1.
        if number not in CUDA["capabilities"]:
            raise BadInput(
                f"TensorFlow with CUDA {CUDA['toolkit']} cannot build for compute capability "
                f"{item[:40]!r}.",
                f"Choose from: {', '.join(CUDA['capabilities'])}.",
            )
        if item not in accepted:
            accepted.append(item)
    return ",".join(accepted)


RECIPE = Recipe(
    "Build TensorFlow 2.4 on an Intel Mac, with CUDA 10.1 or tuned for the CPU",
    plan,
    Options,
    evidence=Evidence.REHEARSED,
    locks=RELEASE.locks,
    example="high-sierra-cuda",
    pythons=RELEASE.pythons,
)
