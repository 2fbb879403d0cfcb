"""Whether the Linux x86_64 binaries of a wheel or an environment need more than a CPU has."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Problem, Unsupported
from tfrecipes.system.work_context import QUIET, WorkContext
from tfrecipes.tables.cpus import find_cpu
from tfrecipes.tools.audit.binaries import Binary, InstalledTree, Tree, WheelTree
from tfrecipes.tools.audit.elf import Elf, architecture
from tfrecipes.tools.audit.macho import is_macho
from tfrecipes.tools.audit.report import AuditReport

#: How many functions to decode across all binaries.
_FUNCTIONS_IN_ALL = 20_000
_MIN_FUNCTIONS_EACH = 300
#: The name of one of several builds of a library, such as `libmkl_avx2.so`.
_VARIANT = re.compile(
    r"[-_.](avx[^/]*|s?sse\d|fma\d?|mc3?|x86.64.v\d|zen\d|haswell|skylakex?|(sandy|ivy)bridge"
    r"|(ice|alder|cascade|cooper)lake|sapphirerapids)(?![a-z])[^/]*$",
    re.IGNORECASE,
)
#: Each key implies its value, which a list of CPU features may leave out.
_IMPLIED = {"pni": "sse3", "ssse3": "sse3", "sse4a": "sse3", "abm": "popcnt"}


def audit_wheel(
    path: Path,
    cpu: str,
    features: Iterable[str] | None = None,
    *,
    ctx: WorkContext = QUIET,
) -> AuditReport:
    """Audit a wheel for the CPU of this name, or for one that has exactly `features`."""
    return audit(WheelTree(path), cpu, features, ctx=ctx)


def audit_environment(
    prefix: Prefix,
    cpu: str,
    features: Iterable[str] | None = None,
    *,
    ctx: WorkContext = QUIET,
) -> AuditReport:
    """Audit every package of a virtualenv, and in a conda prefix all of `lib`."""
    return audit(InstalledTree(prefix), cpu, features, ctx=ctx)


def audit(
    tree: Tree,
    cpu: str,
    features: Iterable[str] | None = None,
    *,
    ctx: WorkContext = QUIET,
) -> AuditReport:
    """Audit any tree of files. With no `features`, they are those of the CPU's name."""
    if features is None:
        known = find_cpu(cpu)
        if known.arch != "x86_64":
            raise BadInput(
                f"{known.name} is an {known.arch} CPU, and this audit reads x86_64 code only.",
                "Name an x86_64 CPU, such as `--cpu westmere`.",
            )
        cpu = known.name
        features = known.features
    have = set(features)
    for feature, implied in _IMPLIED.items():
        if feature in have:
            have.add(implied)

    binaries = _binaries(tree)
    if not importlib.util.find_spec("iced_x86"):
        raise Unsupported(
            "The CPU audit decodes x86 code with iced-x86, which has wheels only for x86_64.",
            "Run it on an x86_64 machine. Or install Rust, and then iced-x86 beside tfrecipes.",
        )
    variants = _variants([binary.name for binary in binaries])
    judged = [binary for binary in binaries if binary.name not in variants]
    needs, unread = _needs(judged, ctx)
    if unread and len(unread) == len(judged):
        raise BadInput(
            f"Cannot tell what {tree.label} needs: {unread[0]} does not say where its code is.",
            f"Run it as that CPU instead: `tfrecipes smoke --emulate {cpu}`.",
        )

    problems = []
    for feature, files in needs.items():
        if feature not in have:
            problems.append(_missing_feature(feature, files, cpu))
    read = len(judged) - len(unread)
    if problems:
        missing = ", ".join(problem.name for problem in problems)
        summary = f"{tree.label} will not run on {cpu}, which lacks {missing}."
    elif binaries:
        summary = f"Found nothing that {cpu} lacks in {_count(read)} of {tree.label}."
    else:
        summary = f"{tree.label} contains no machine code, so any CPU can run it."
    notes = []
    if needs:
        notes.append(f"Needs: {', '.join(needs)}.")
    if variants:
        notes.append(f"Left out {_count(len(variants))} named for a CPU, such as {variants[0]}.")
    if unread:
        notes.append(f"Could not read {_count(len(unread))} with no map of its code: {unread[0]}.")
    facts = {
        "audit": "cpu",
        "cpu": cpu,
        "needs": needs,
        "binaries": read,
        "variants": variants,
        "unread": unread,
    }
    return AuditReport(summary, tuple(problems), tuple(notes), facts)


def _needs(
    binaries: Sequence[Binary], ctx: WorkContext
) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Return the files that need each feature, with their evidence; and the files not read."""
    # That module needs iced-x86, which not every machine has.
    from tfrecipes.tools.audit.instructions import FEATURES

    needs: dict[str, dict[str, str]] = {feature: {} for feature in FEATURES}
    unread = []
    for binary, found in zip(binaries, _examine_all(binaries, ctx)):
        if found is None:
            unread.append(binary.name)
            continue
        for feature, sign in found.items():
            needs[feature][binary.name] = sign
    return {feature: files for feature, files in needs.items() if files}, unread


def _examine_all(binaries: Sequence[Binary], ctx: WorkContext) -> list[dict[str, str] | None]:
    """Return the features that each binary needs.

    Inflating the largest takes as long as all the rest, so a second thread reads the rest.
    """
    from tfrecipes.tools.audit.instructions import needed_features

    def examine(binary: Binary) -> dict[str, str] | None:
        sample_size = max(_MIN_FUNCTIONS_EACH, _FUNCTIONS_IN_ALL // len(binaries))
        with binary.parsing():
            found = needed_features(Elf(binary), sample_size)
            binary.finish()
        return found

    pool = ThreadPoolExecutor(1)
    try:
        later = {binary: pool.submit(examine, binary) for binary in binaries[1:]}
        results = []
        for done, binary in enumerate(binaries):
            ctx.reporter.status(binary.name)
            ctx.reporter.progress(done, len(binaries))
            if binary in later:
                results.append(later[binary].result())
            else:
                results.append(examine(binary))
        return results
    finally:
        pool.shutdown(cancel_futures=True)


def _binaries(tree: Tree) -> list[Binary]:
    """Return the x86_64 ELF files, largest first."""
    ours = []
    foreign = []  # The systems that the other binaries are for.
    for binary in tree.candidates():
        with binary.parsing():
            head = binary.head()
        arch = architecture(head)
        if arch == "x86_64":
            ours.append(binary)
        elif arch:
            foreign.append(f"Linux on {arch}")
        elif is_macho(head):
            foreign.append("macOS")
        elif head.startswith(b"MZ") and binary.name.lower().endswith((".pyd", ".dll")):
            foreign.append("Windows")
        elif binary.name.endswith(".so") and (not head or head.startswith(b"\x7fELF")):
            raise BadInput(
                f"{binary.name} in {tree.label} is empty or truncated.",
                "Download or install it again.",
            )
    if not ours and isinstance(tree, WheelTree):
        if not tree.metadata("WHEEL", "Wheel-Version"):
            raise BadInput(f"{tree.path} is a zip file, but not a wheel.", "Name a .whl file.")
        platforms = {tag.split("-")[-1] for tag in tree.metadata("WHEEL", "Tag")}
        if not any(re.fullmatch(r"any|\w*linux\w*_x86_64", name) for name in platforms):
            foreign += sorted(platforms)
    if foreign and not ours:
        raise BadInput(
            f"{tree.label} is for {foreign[0]}, and the CPU audit reads only Linux x86_64 code.",
            "Name a Linux x86_64 wheel or environment. For a Mac's TensorFlow, leave --cpu out.",
        )
    return sorted(ours, key=lambda binary: -binary.size)


def _variants(names: Sequence[str]) -> list[str]:
    """Return the files that are one CPU's build of a library, among which a loader chooses."""
    variants = []
    for name in names:
        if "glibc-hwcaps/" in name or _has_sibling_build(name, names):
            variants.append(name)
    return variants


def _has_sibling_build(name: str, names: Sequence[str]) -> bool:
    """Return whether a file is named for a CPU, and another has the same name up to there."""
    match = _VARIANT.search(name)
    if match is None or match.start() == 0:
        return False
    stem = name[: match.start()]
    return any(other != name and other.startswith(stem) for other in names)


def _missing_feature(feature: str, files: dict[str, str], cpu: str) -> Problem:
    from tfrecipes.tools.audit.instructions import AT_LOAD

    # Code that runs at load is the strongest evidence.
    at_load = [name for name, sign in files.items() if sign == AT_LOAD]
    file = at_load[0] if at_load else next(iter(files))
    more = f" So do {len(files) - 1} more." if len(files) > 2 else ""
    cause = f"{cpu} lacks {feature}: {file} uses it {files[file]}.{more}"
    fix = f"Rebuild it for {cpu}, with that CPU's -march in place of -march=native."
    if "tensorflow" in file:
        fix = (
            "Use `tfrecipes install-no-avx`, which needs no build, "
            f"or `tfrecipes build-old-cpu --cpu {cpu}`."
        )
    return Problem(cause, fix, kind="cpu", name=feature, file=file)


def _count(binaries: int) -> str:
    return "1 binary" if binaries == 1 else f"{binaries} binaries"
