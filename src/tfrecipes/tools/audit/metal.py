"""Whether a Metal plugin loads into a TensorFlow, decided from the two binaries on any machine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Problem, version_tuple
from tfrecipes.tools.audit.binaries import Binary
from tfrecipes.tools.audit.dyld import Process
from tfrecipes.tools.audit.macho import Image, is_macho, slices
from tfrecipes.tools.audit.report import AuditReport
from tfrecipes.tools.audit.trees import InstalledTree, Tree, WheelTree

_PLUGINS = "tensorflow-plugins"
_MODULES = [
    f"{package}/python/_pywrap_tensorflow_internal.{suffix}"
    for package in ("tensorflow", "tensorflow_core")
    for suffix in ("so", "pyd")
]
_PAIR = "Install a pair that loads with `tfrecipes install-metal`, or uninstall tensorflow-metal."


def audit_wheels(tensorflow: Path, plugin: Path, macos: str = "") -> AuditReport:
    """Audit two wheels. If `macos` is given, needing a newer macOS is a problem too."""
    return audit(WheelTree(tensorflow), WheelTree(plugin), macos)


def audit_environment(prefix: Prefix, macos: str = "") -> AuditReport:
    """Audit the TensorFlow and the plugin in an environment."""
    return audit(InstalledTree(prefix), InstalledTree(prefix), macos)


def has_plugin(prefix: Prefix) -> bool:
    return bool(_plugins(InstalledTree(prefix)))


def has_mac_tensorflow(tree: Tree) -> bool:
    module = next(filter(None, map(tree.find, _MODULES)), None)
    if module is None:
        return False
    with module.parsing():
        return is_macho(module.head())


def audit(tensorflow: Tree, plugin: Tree | None, macos: str = "") -> AuditReport:
    """Load a TensorFlow as dyld would, and then each plugin of another tree, if one is given."""
    module, plugins = _module(tensorflow), _plugins(plugin) if plugin else []
    ours = _architectures(module, tensorflow)
    if plugin and not plugins:
        raise BadInput(
            f"{plugin.label} contains no Metal plugin: there is no .dylib in {_PLUGINS}.",
            "Name a tensorflow-metal wheel with --plugin.",
        )
    trees = [tensorflow, plugin] if plugin else [tensorflow]
    theirs = {binary: _architectures(binary, trees[-1]) for binary in plugins}
    problems = [_wrong_architecture(b, ours, theirs[b]) for b in plugins if not ours & theirs[b]]
    shared = sorted(arch for arch in ours if not plugins or any(arch in t for t in theirs.values()))
    declared = {name: version for tree in trees for name, version in _tagged_macos(tree).items()}
    for arch in shared:
        process = Process(trees, arch)
        process.open(module)
        opened = [process.open(binary) for binary in plugins if arch in theirs[binary]]
        # dyld binds nothing until it has every library.
        problems += _missing_libraries(process) or [
            fault for image in opened for fault in _missing_symbols(process, image)
        ]
        for name, image in process.images.items():
            declared[name] = max(declared.get(name, ""), image.macos, key=version_tuple)

    newest = max(declared, key=lambda name: version_tuple(declared[name]), default="")
    needed = declared.get(newest, "")
    subject = "The plugin" if plugin else "TensorFlow"
    if problems:
        summary = f"{subject} will not load: it needs {problems[0].name}."
    else:
        on = f" on macOS {needed} or later" if needed else ""
        summary = f"{subject} will load{on} ({', '.join(shared)})."
    if macos and version_tuple(f"{macos}.0") < version_tuple(needed):
        summary = summary if problems else f"{subject} needs macOS {needed}, not {macos}."
        problems.append(_old_macos(newest, needed, macos))
    notes = [f"macOS {needed} is the minimum that {_base(newest)} declares."] if needed else []
    notes += _python_notes(tensorflow, plugin) if plugin else ["There is no Metal plugin to check."]
    facts = {"audit": "metal", "macos": needed, "declared": declared, "architectures": shared}
    return AuditReport(summary, tuple(dict.fromkeys(problems)), tuple(notes), facts)


def _missing_libraries(process: Process) -> list[Problem]:
    missing = []
    for image, library in process.missing_libraries:
        file = image.binary.name
        cause = f"{_base(file)} needs the library {library}, which TensorFlow does not provide."
        fix = _PAIR if file.startswith(_PLUGINS) else "Install TensorFlow again."
        missing.append(Problem(cause, fix, kind="library", name=library, file=file))
    return missing


def _missing_symbols(process: Process, image: Image) -> list[Problem]:
    with image.binary.parsing():
        imports = image.imports()
        image.binary.finish()
    missing, file = [], image.binary.name
    for wanted in imports:
        if process.lacks(image, wanted):
            where = "no library in TensorFlow's global namespace exports"
            if wanted.ordinal > 0:
                where = f"{_base(image.dependencies[wanted.ordinal - 1].name)} does not export"
            cause = f"{_base(file)} needs the symbol {wanted.symbol}, which {where}."
            missing.append(Problem(cause, _PAIR, kind="symbol", name=wanted.symbol, file=file))
    return missing


def _plugins(tree: Tree) -> list[Binary]:
    names = (name for name in tree.names(_PLUGINS) if name.count("/") == 1)
    return list(filter(None, (tree.find(name) for name in names if name.endswith(".dylib"))))


def _module(tree: Tree) -> Binary:
    """Return the extension module through which Python loads TensorFlow."""
    module = next(filter(None, map(tree.find, _MODULES)), None)
    if module:
        return module
    cause = f"{tree.label} contains no TensorFlow binaries"
    if not isinstance(tree, WheelTree):
        raise BadInput(f"{cause}.", "Install TensorFlow with `tfrecipes install-metal`.")
    if _plugins(tree):
        raise BadInput(
            f"{cause}: it is a plugin.", "Run `tfrecipes audit TF_WHEEL --plugin METAL_WHEEL`."
        )
    requirements = (
        line.split(";")[0].strip() for line in tree.metadata("METADATA", "Requires-Dist")
    )
    builds = (re.match(r"(tensorflow([-_]macos)?) *(\(?==.*|$)", line) for line in requirements)
    # tensorflow-macos 2.15.1 depends on itself.
    itself = [name.replace("_", "-") for name in tree.metadata("METADATA", "Name")]
    others = [build[0] for build in builds if build and build[1].replace("_", "-") not in itself]
    if others:
        raise BadInput(f"{cause}: it only depends on {others[0]}.", "Audit that wheel instead.")
    raise BadInput(
        f"{cause}: it is an empty wheel, or another project's.",
        "Name a macOS wheel of tensorflow or tensorflow-macos, which is over 100 MB.",
    )


def _architectures(binary: Binary, tree: Tree) -> set[str]:
    with binary.parsing():
        found, head = set(slices(binary)), binary.head()
    if found:
        return found
    system = {b"\x7fE": "Linux", b"MZ": "Windows"}.get(head[:2])
    if system:
        raise BadInput(
            f"{tree.label} is for {system}, and Metal plugins load only on macOS.",
            "Get the Mac's wheel: "
            "`pip download --no-deps --platform macosx_14_0_arm64 --python-version X.Y NAME`.",
        )
    raise BadInput(
        f"{binary.name} in {tree.label} is not a 64-bit Mach-O file.",
        "It is probably damaged. Download or install it again.",
    )


def _wrong_architecture(binary: Binary, ours: set[str], theirs: set[str]) -> Problem:
    wanted, built = " and ".join(sorted(ours)), " and ".join(sorted(theirs))
    cause = f"{_base(binary.name)} is built for {built}, and TensorFlow for {wanted}."
    fix = "Take both wheels for the same architecture. On Apple silicon, that is arm64."
    return Problem(
        cause, fix, kind="architecture", name=f"a TensorFlow for {built}", file=binary.name
    )


def _old_macos(file: str, needed: str, macos: str) -> Problem:
    cause = f"{_base(file)} was built for macOS {needed} or later, and the machine has {macos}."
    fix = "Update macOS, or run `tfrecipes doctor` to see what fits this one."
    return Problem(cause, fix, kind="macos", name=needed, file=file)


def _tags(tree: Tree) -> Sequence[str]:
    return tree.metadata("WHEEL", "Tag") if isinstance(tree, WheelTree) else ()


def _tagged_macos(tree: Tree) -> dict[str, str]:
    """Return the oldest macOS on which pip accepts the wheel's file name."""
    versions = [".".join(pair) for pair in re.findall(r"macosx_(\d+)_(\d+)_", tree.label)]
    if not versions or not isinstance(tree, WheelTree):
        return {}
    return {tree.label: min(versions, key=version_tuple)}


def _python_notes(tensorflow: Tree, plugin: Tree) -> list[str]:
    ours, theirs = (
        {tag.split("-")[0] for tag in _tags(tree) if tag.startswith("cp")}
        for tree in (tensorflow, plugin)
    )
    if not ours or not theirs or ours & theirs:
        return []
    return [
        f"The wheels are for different Pythons ({min(ours)} and {min(theirs)}), "
        "so pip will not install them together."
    ]


def _base(name: str) -> str:
    return PurePosixPath(name).name
