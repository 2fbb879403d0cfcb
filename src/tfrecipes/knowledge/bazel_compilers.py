"""Names that released recipes import. New recipes import `tfrecipes.knowledge.bazel`."""

from tfrecipes.knowledge import bazel
from tfrecipes.knowledge.bazel import ERA_GCC, Compiler, cpu_flags, era_gcc
from tfrecipes.model import Machine

__all__ = ["ERA_GCC", "Compiler", "apple_clang", "cpu_flags", "era_gcc", "system_gcc"]


def system_gcc(name: str, *, for_old_release: bool) -> Compiler:
    """Return the machine's GCC.

    Released recipes pass `--compiler` as the user typed it, so `name` may be a relative path.
    """
    name = bazel.GccOptions(compiler=name).compiler
    return bazel.system_gcc(name, for_old_release=for_old_release)


def apple_clang(machine: Machine) -> Compiler:
    """Return Xcode's compiler, for a recipe that does not pass `xcode.bazel_flags` to its build."""
    if not machine.macos_at_least("13"):  # Xcode 15 needs macOS 13.
        return Compiler("/usr/bin/clang")
    workarounds = (
        # The bundled zlib defines fdopen away under Xcode 16.3's headers, unless it is defined.
        "-Dfdopen=fdopen",
        # The bundled upb makes warnings errors, and Clang 16 has a new one.
        *("-Wno-unknown-warning-option", "-Wno-gnu-offsetof-extensions"),
    )
    note = "This release is years older than this Mac's Xcode, and may need --patch to compile."
    return Compiler("/usr/bin/clang", workarounds=workarounds, notes=(note,))
