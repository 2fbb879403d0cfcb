"""Whether a Metal plugin loads into a TensorFlow, decided from the two binaries on any machine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, Problem, version_tuple
from tfrecipes.tools.audit.binaries import Binary, InstalledTree, Tree, WheelTree
from tfrecipes.tools.audit.macho import Image, Process, is_macho, slices
from tfrecipes.tools.audit.report import AuditReport

_PLUGINS = "tensorflow-plugins"
#: The extension module through which Python loads TensorFlow.
_MODULES = (
    "tensorflow/python/_pywrap_tensorflow_internal.so",
    "tensorflow/python/_pywrap_tensorflow_internal.pyd",
    "tensorflow_core/python/_pywrap_tensorflow_internal.so",
    "tensorflow_core/python/_pywrap_tensorflow_internal.pyd",
)
_INSTALL_A_PAIR = (
    "Install a pair that loads with `tfrecipes install-metal`, or uninstall tensorflow-metal."
)


def audit_wheels(tensorflow: Path, plugin: Path, macos: str = "") -> AuditReport:
    """Audit two wheels. If `macos` is given, needing a newer macOS is a problem too."""
    return audit(WheelTree(tensorflow), WheelTree(plugin), macos)


def audit_environment(prefix: Prefix, macos: str = "") -> AuditReport:
    """Audit the TensorFlow and the plugin in an environment."""
    return audit(InstalledTree(prefix), InstalledTree(prefix), macos)


def has_plugin(prefix: Prefix) -> bool:
    return bool(_plugins(InstalledTree(prefix)))


def has_mac_tensorflow(tree: Tree) -> bool:
    module = _find_module(tree)
    if module is None:
        return False
    with module.parsing():
        return is_macho(module.head())


def audit(tensorflow: Tree, plugin: Tree | None, macos: str = "") -> AuditReport:
    """Load a TensorFlow as dyld would, and then each plugin of another tree, if one is given."""
    module = _module(tensorflow)
    trees = [tensorflow]
    module_archs = _architectures(module, tensorflow)
    plugin_archs = {}
    if plugin:
        trees.append(plugin)
        plugin_archs = {binary: _architectures(binary, plugin) for binary in _plugins(plugin)}
        if not plugin_archs:
            raise BadInput(
                f"{plugin.label} contains no Metal plugin: there is no .dylib in {_PLUGINS}.",
                "Name a tensorflow-metal wheel with --plugin.",
            )

    problems = []
    for binary, archs in plugin_archs.items():
        if not archs & module_archs:
            problems.append(_wrong_architecture(binary, module_archs, archs))

    # The oldest macOS that each wheel's name, and each loaded file, declares.
    declared: dict[str, str] = {}
    for tree in trees:
        declared.update(_tagged_macos(tree))
    architectures = []
    for arch in sorted(module_archs):
        plugins = [binary for binary, archs in plugin_archs.items() if arch in archs]
        if plugin and not plugins:
            continue
        architectures.append(arch)
        process = Process(trees, arch)
        problems += _load(process, module, plugins)
        for name, image in process.images.items():
            declared[name] = max(declared.get(name, ""), image.macos, key=version_tuple)

    newest = max(declared, key=lambda name: version_tuple(declared[name]), default="")
    needed = declared.get(newest, "")
    macos_too_old = bool(macos) and version_tuple(f"{macos}.0") < version_tuple(needed)
    subject = "The plugin" if plugin else "TensorFlow"
    if problems:
        summary = f"{subject} will not load: it needs {problems[0].name}."
    elif macos_too_old:
        summary = f"{subject} needs macOS {needed}, not {macos}."
    else:
        on = f" on macOS {needed} or later" if needed else ""
        summary = f"{subject} will load{on} ({', '.join(architectures)})."
    if macos_too_old:
        problems.append(_old_macos(newest, needed, macos))

    notes = []
    if needed:
        notes.append(f"macOS {needed} is the minimum that {_file_name(newest)} declares.")
    if plugin:
        notes += _python_notes(tensorflow, plugin)
    else:
        notes.append("There is no Metal plugin to check.")
    facts = {
        "audit": "metal",
        "macos": needed,
        "declared": declared,
        "architectures": architectures,
    }
    # Each architecture of a universal file may show the same problem.
    unique = tuple(dict.fromkeys(problems))
    return AuditReport(summary, unique, tuple(notes), facts)


def _load(process: Process, module: Binary, plugins: Sequence[Binary]) -> list[Problem]:
    """Open TensorFlow and then its plugins, and return what would stop them."""
    process.open(module)
    images = [process.open(binary) for binary in plugins]
    # dyld binds nothing until it has every library.
    if process.missing_libraries:
        return _missing_libraries(process)
    problems = []
    for image in images:
        problems += _missing_symbols(process, image)
    return problems


def _missing_libraries(process: Process) -> list[Problem]:
    missing = []
    for image, library in process.missing_libraries:
        file = image.binary.name
        cause = (
            f"{_file_name(file)} needs the library {library}, which TensorFlow does not provide."
        )
        fix = _INSTALL_A_PAIR if file.startswith(_PLUGINS) else "Install TensorFlow again."
        missing.append(Problem(cause, fix, kind="library", name=library, file=file))
    return missing


def _missing_symbols(process: Process, image: Image) -> list[Problem]:
    with image.binary.parsing():
        imports = image.imports()
        image.binary.finish()
    file = image.binary.name
    missing = []
    for wanted in imports:
        if process.lacks(image, wanted):
            where = "no library in TensorFlow's global namespace exports"
            if wanted.ordinal > 0:
                where = f"{_file_name(image.dependencies[wanted.ordinal - 1].name)} does not export"
            cause = f"{_file_name(file)} needs the symbol {wanted.symbol}, which {where}."
            missing.append(
                Problem(cause, _INSTALL_A_PAIR, kind="symbol", name=wanted.symbol, file=file)
            )
    return missing


def _plugins(tree: Tree) -> list[Binary]:
    """Return the libraries that lie directly in the plugins' folder."""
    plugins = []
    for name in tree.names(_PLUGINS):
        if name.count("/") == 1 and name.endswith(".dylib"):
            binary = tree.find(name)
            if binary:
                plugins.append(binary)
    return plugins


def _find_module(tree: Tree) -> Binary | None:
    for name in _MODULES:
        module = tree.find(name)
        if module:
            return module
    return None


def _module(tree: Tree) -> Binary:
    """Return TensorFlow's extension module, or say what the tree holds instead."""
    module = _find_module(tree)
    if module:
        return module
    cause = f"{tree.label} contains no TensorFlow binaries"
    if not isinstance(tree, WheelTree):
        raise BadInput(f"{cause}.", "Install TensorFlow with `tfrecipes install-metal`.")
    if _plugins(tree):
        raise BadInput(
            f"{cause}: it is a plugin.", "Run `tfrecipes audit TF_WHEEL --plugin METAL_WHEEL`."
        )
    real_build = _required_tensorflow(tree)
    if real_build:
        raise BadInput(f"{cause}: it only depends on {real_build}.", "Audit that wheel instead.")
    raise BadInput(
        f"{cause}: it is an empty wheel, or another project's.",
        "Name a macOS wheel of tensorflow or tensorflow-macos, which is over 100 MB.",
    )


def _required_tensorflow(wheel: WheelTree) -> str | None:
    """Return the requirement through which a wheel with no code of its own gets TensorFlow."""
    own_names = [name.replace("_", "-") for name in wheel.metadata("METADATA", "Name")]
    for line in wheel.metadata("METADATA", "Requires-Dist"):
        requirement = line.split(";")[0].strip()
        match = re.match(r"(tensorflow([-_]macos)?) *(\(?==.*|$)", requirement)
        # tensorflow-macos 2.15.1 depends on itself.
        if match and match[1].replace("_", "-") not in own_names:
            return match[0]
    return None


def _architectures(binary: Binary, tree: Tree) -> set[str]:
    with binary.parsing():
        found = set(slices(binary))
        head = binary.head()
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
    wanted = " and ".join(sorted(ours))
    built = " and ".join(sorted(theirs))
    cause = f"{_file_name(binary.name)} is built for {built}, and TensorFlow for {wanted}."
    fix = "Take both wheels for the same architecture. On Apple silicon, that is arm64."
    return Problem(
        cause, fix, kind="architecture", name=f"a TensorFlow for {built}", file=binary.name
    )


def _old_macos(file: str, needed: str, macos: str) -> Problem:
    cause = (
        f"{_file_name(file)} was built for macOS {needed} or later, and the machine has {macos}."
    )
    fix = "Update macOS, or run `tfrecipes doctor` to see what fits this one."
    return Problem(cause, fix, kind="macos", name=needed, file=file)


def _python_tags(tree: Tree) -> set[str]:
    """Return the CPythons that a wheel is for, such as `cp39`."""
    if not isinstance(tree, WheelTree):
        return set()
    return {tag.split("-")[0] for tag in tree.metadata("WHEEL", "Tag") if tag.startswith("cp")}


def _tagged_macos(tree: Tree) -> dict[str, str]:
    """Return the oldest macOS on which pip accepts the wheel's file name."""
    versions = [".".join(pair) for pair in re.findall(r"macosx_(\d+)_(\d+)_", tree.label)]
    if not versions or not isinstance(tree, WheelTree):
        return {}
    return {tree.label: min(versions, key=version_tuple)}


def _python_notes(tensorflow: Tree, plugin: Tree) -> list[str]:
    ours = _python_tags(tensorflow)
    theirs = _python_tags(plugin)
    if not ours or not theirs or ours & theirs:
        return []
    return [
        f"The wheels are for different Pythons ({min(ours)} and {min(theirs)}), "
        "so pip will not install them together."
    ]


def _file_name(name: str) -> str:
    return PurePosixPath(name).name
