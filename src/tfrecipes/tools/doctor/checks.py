"""Small named checks of an environment's packages. None of them imports TensorFlow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from tfrecipes.envs.constraints import pinned_defects
from tfrecipes.knowledge import macs
from tfrecipes.model import Machine, Problem, minor
from tfrecipes.model.machine import arch_name
from tfrecipes.system import native
from tfrecipes.tables import releases
from tfrecipes.tools.doctor.inventory import InstalledPackage, Inventory, Unmet

#: Other packages often violate TensorFlow's narrow pins, and do no harm. For these projects a
#: violation matters.
_DECISIVE = frozenset({"numpy", "protobuf", "keras", "h5py", "ml-dtypes"})
#: Below this, a limit on the address space is the likeliest cause of an unexplained failure.
_LOW_LIMIT_BYTES = 4 * 2**30
_SYSTEMS = {"linux": "linux", "darwin": "macosx", "win32": "win"}


@dataclass(frozen=True)
class Need:
    """What must become true of one project, or of one variable."""

    name: str
    specifier: str = ""
    #: `install`; `reinstall`, even if the version is right; `remove`; `set` a variable; or
    #: `connect` TensorFlow to its CUDA.
    action: str = "install"

    def __str__(self) -> str:
        return f"{self.name}{self.specifier}"


@dataclass(frozen=True)
class CheckResult:
    """A finding, and the changes of packages that would fix it."""

    finding: Problem
    needs: tuple[Need, ...] = ()
    #: A suspect counts as an error only if the smoke test fails.
    suspect: bool = False


def error(kind: str, cause: str, fix: str, *needs: Need) -> CheckResult:
    return CheckResult(Problem(cause, fix, kind=kind), needs)


def suspect(kind: str, cause: str, fix: str, *needs: Need) -> CheckResult:
    return CheckResult(Problem(cause, fix, kind=kind, severity="warning"), needs, suspect=True)


def bounds(inventory: Inventory) -> Iterator[CheckResult]:
    """Check the release table's limits. conda patches its builds, so there they are only a hint."""
    tensorflow = inventory.tensorflow
    report = suspect if tensorflow.origin == "conda" else error
    for limit in releases.bounds(tensorflow.version):
        wanted = Requirement(limit.text)
        package = inventory.packages.get(wanted.name)
        if package and not package.satisfies(wanted.specifier):
            cause = f"{_named(package)} does not suit TensorFlow {tensorflow.version}. "
            need = Need(wanted.name, limit.text[len(wanted.name) :])
            yield report(limit.kind, cause + limit.reason, f"Install {need}.", need)


def defects(inventory: Inventory) -> Iterator[CheckResult]:
    """Check for versions that run but train wrongly. The user's own pin of one stays."""
    for defect in releases.defects(inventory.tensorflow.version):
        package = inventory.packages.get(defect.package)
        if not package or package.version != defect.version:
            continue
        if defect in pinned_defects(inventory.prefix):
            fix = f"You asked for {defect.pin}. Drop that pin, and run `tfrecipes setup` again."
            yield CheckResult(Problem(defect.reason, fix, kind=defect.kind, severity="warning"))
        else:
            need = Need(defect.package, f"!={defect.version}")
            yield error(defect.kind, defect.reason, f"Install {need}.", need)


def requirements(inventory: Inventory) -> Iterator[CheckResult]:
    """Check the requirements that TensorFlow and its dependencies declare."""
    for package in inventory.closure().values():
        for unmet in inventory.unmet(package):
            need = Need(unmet.name, str(unmet.requirement.specifier))
            have = inventory.packages.get(unmet.name)
            state = f"{have.version} is installed" if have else "it is not installed"
            cause = f"{_named(package)} requires {need}, and {state}."
            yield suspect(_kind_of(unmet, have), cause, f"Install {need}.", need)


def likeliest(checked: Sequence[CheckResult], inventory: Inventory) -> list[CheckResult]:
    """Return the suspects to blame first when the smoke test fails."""
    explained = any(each.needs and not each.suspect for each in checked)
    suspects = [each for each in checked if each.suspect]

    def likely(need: Need) -> bool:
        if need.action == "install" and need.name in _DECISIVE:
            return True
        return not explained and (need.action != "install" or need.name not in inventory.packages)

    found = [each for each in suspects if any(map(likely, each.needs))]
    return found if found or explained else suspects


def companions(inventory: Inventory) -> Iterator[CheckResult]:
    """Check a separate Keras, which TensorFlow before 2.6 does not declare but may still load."""
    keras = inventory.packages.get("keras")
    if not keras or "keras" in inventory.closure():
        return
    for bound in releases.preferences(inventory.tensorflow.version, frozenset({"keras"})):
        wanted = Requirement(bound.text)
        if wanted.name == "keras" and not keras.satisfies(wanted.specifier):
            need = Need("keras", str(wanted.specifier))
            cause = f"{_named(keras)} is installed. {bound.reason}"
            yield suspect("keras-version-mismatch", cause, f"Install {need}.", need)


def one_tensorflow(inventory: Inventory) -> Iterator[CheckResult]:
    newest, *others = inventory.tensorflows
    if others:
        names = " and ".join(map(_named, (newest, *others)))
        yield suspect(
            "several-tensorflows",
            f"{names} overwrite each other's files.",
            f"Uninstall them all, then install {newest.name}=={newest.version} alone.",
            *(Need(other.name, action="remove") for other in others),
            _reinstall(newest),
        )


def intact_files(inventory: Inventory) -> Iterator[CheckResult]:
    """Check the packages' files.

    This visits every file, so it runs only after a failed smoke test.
    """
    for package in inventory.closure().values():
        code = (
            path
            for path in map(Path, package.files)
            if path.suffix in (".py", ".pyd", ".dll") or ".so" in path.suffixes
        )
        inside = (path for path in code if path.is_relative_to(package.info.parent))
        if missing := next((path for path in inside if not os.path.lexists(path)), None):
            name = missing.relative_to(package.info.parent)
            cause = f"{_named(package)} has lost files, such as {name}."
            yield suspect("files-missing", cause, "Install it again.", _reinstall(package))


def architecture(inventory: Inventory, machine: Machine) -> Iterator[CheckResult]:
    """Check the interpreter against the hardware, and each wheel against the interpreter."""
    markers = inventory.markers
    python = arch_name(markers["platform_machine"])
    if machine.arch == "arm64" and python == "x86_64":
        yield error(
            "x86-python-on-arm" if machine.os == "macos" else "docker-qemu-on-arm",
            "This environment's Python is x86_64 code, and the machine's CPU is arm64.",
            "No package can fix that. `tfrecipes setup` makes one with an arm64 Python.",
        )
    here = f"Python {markers['python_version']} on {markers['platform_system']} {python}"
    for package in inventory.closure().values():
        if package.tags and not any(_fits(tag, inventory) for tag in package.tags):
            cause = f"{_named(package)} was built for {package.tags[0]}, and this is {here}."
            yield error("wrong-architecture", cause, "Install it again here.", _reinstall(package))


def plugin_pair(inventory: Inventory, machine: Machine) -> CheckResult | None:
    """Check tensorflow-metal against the release table. The audit of its binary overrides this."""
    plugin, version = inventory.packages.get(releases.METAL), inventory.tensorflow.version
    wanted = releases.metal_plugin(version, machine.arch if machine.os == "macos" else "arm64")
    if not plugin or (wanted and wanted.version == plugin.version):
        return None
    cause = f"{_named(plugin)} was not made for TensorFlow {minor(version)}."
    if wanted and inventory.markers["python_version"] in wanted.pythons:
        need = Need(releases.METAL, f"=={wanted.version}")
        return error("metal-plugin-mismatch", cause, f"Install {need}.", need)
    fix = (
        f"No plugin fits, so uninstall {releases.METAL} and train on the CPU. "
        "`tfrecipes install-metal` makes an environment that uses the GPU."
    )
    return error("metal-plugin-mismatch", cause, fix, Need(releases.METAL, action="remove"))


def plugin_fusion(inventory: Inventory) -> Iterator[CheckResult]:
    """Check for the faulty fusion, in the installed plugin or the one a repair would install."""
    plugin = inventory.packages.get(releases.METAL)
    if not plugin or macs.NO_FUSION.items() <= inventory.variables.items():
        return
    wanted = releases.metal_plugin(inventory.tensorflow.version) or plugin
    if macs.fuses(plugin.version) or macs.fuses(wanted.version):
        needs = [Need(name, f"={value}", "set") for name, value in macs.NO_FUSION.items()]
        yield error(
            "metal-fusion-on",
            f"{releases.METAL} 1.0 and later drop the ReLU of a compiled dense layer, with no "
            "error, and this environment does not switch that fusion off.",
            f"Set {' '.join(map(str, needs))} for the whole environment.",
            *needs,
        )


def cpu_remedy(inventory: Inventory, machine: Machine, cause: str) -> CheckResult:
    """Propose a patch release that needs less of the CPU, or else a build without AVX."""
    tensorflow = inventory.tensorflow
    if not releases.cpu_features(tensorflow.version) <= machine.cpu_features:
        patches = (v for v in releases.versions() if minor(v) == minor(tensorflow.version))
        for version in patches:
            if releases.cpu_features(version) <= machine.cpu_features:
                need = Need(tensorflow.name, f"=={version}")
                return error("cpu-lacks-instructions", cause, f"Install {need}.", need)
    fix = "`tfrecipes install-no-avx` makes an environment that runs on this CPU."
    if machine.os == "windows":
        fix += " It needs Linux."
    return error("cpu-lacks-instructions", cause, fix)


def memory_limit(diagnosed: Sequence[Problem]) -> CheckResult | None:
    """Blame a failed smoke test on this shell's memory limit, if the diagnosed errors allow it."""
    out_of_memory = any(finding.kind == "memory-limit" for finding in diagnosed)
    for flag, limit in native.memory_limits().items():
        if out_of_memory or (limit < _LOW_LIMIT_BYTES and not diagnosed):
            return error(
                "memory-limit",
                f"The smoke test failed under a memory limit of {limit // 2**20} MB "
                f"(`ulimit {flag} {limit // 1024}`), which is probably too little for TensorFlow.",
                f"Raise the limit with `ulimit {flag} unlimited`, or in the settings of your job "
                "or account, and check the environment again.",
            )
    return None


def _named(package: InstalledPackage) -> str:
    return f"{package.name} {package.version}"


def _reinstall(package: InstalledPackage) -> Need:
    return Need(package.name, f"=={package.version}", "reinstall")


def _kind_of(unmet: Unmet, have: InstalledPackage | None) -> str:
    if not have:
        return "package-missing"
    keras = unmet.name in ("keras", "tensorflow-estimator")
    return "keras-version-mismatch" if keras else "requirement-unmet"


def _fits(tag: str, inventory: Inventory) -> bool:
    """Return whether a wheel tag suits the Python, operating system and CPU.

    The system's version is not compared, because tags understate it.
    """
    markers = inventory.markers
    abi, _, platforms = tag.strip().partition("-")[2].partition("-")
    built_for = re.match(r"cp(\d+)", abi)
    if built_for and built_for[1] != markers["python_version"].replace(".", ""):
        return False
    if platforms == "any" or markers["sys_platform"] not in _SYSTEMS:
        return True
    arch = arch_name(markers["platform_machine"])
    intel = ("x86_64", "amd64", "intel", "fat64", "universal")
    spellings = {"arm64": ("arm64", "aarch64"), "x86_64": intel}
    return any(
        _SYSTEMS[markers["sys_platform"]] in platform
        and platform.endswith((*spellings.get(arch, (arch,)), "universal2"))
        for platform in platforms.split(".")
    )
