"""What TensorFlow 2.4 to 2.6 need from Apple's compiler, from Xcode 12 to the current one.

No flag depends on macOS's version: every clang accepts it, or the real compiler is asked.
`checks/macs/toolchain` shows which old code needs each compiler flag.
"""

from __future__ import annotations

from dataclasses import replace

from tfrecipes.knowledge.bazel.compilers import Compiler
from tfrecipes.model import WORK, Notice, Ref, Text, join
from tfrecipes.model.bazel import ChooseFlag, JudgeClang, UseOldCxx

CLANG = "/usr/bin/clang"
#: The clang, in the locked ziglang, with which `checks/macs/toolchain` compiles.
CHECKED_CLANG = "22"
#: Apple's clang 12 came with Xcode 12, which was current when these releases were made.
_ERA_CLANG = 12

# upb and BoringSSL make warnings errors, and new clangs have new warnings. -Wno-everything cannot
# take its place, because a rule's own -Wall -Werror comes later on the command line.
_WORKAROUNDS = ("-w",)
# Each year's libc++ rejects more of the old sources, so they are compiled against its headers of
# 2021. The compiler, the linker, the SDK and the library that is linked all stay Apple's.
_OLD_CXX = UseOldCxx(
    compiler=(CLANG,),
    up_to=_ERA_CLANG,
    # The headers in the package for Linux choose Apple's layout of strings by macro.
    package="linux-64/libcxx-12.0.1-h4bd325d_1.tar.bz2",
    sha256="eb64bbd2e3b8138695f82364002f9222557fdc42003c9d1ed1057b0f9a067bf9",
    version=12000,
    into=WORK / "compiler",
    # Bazel refuses a header from outside the build, but its toolchain for Xcode allows all of
    # /Applications. It does not hash such headers, so their version is in the name.
    shown_at="/Applications/tfrecipes-libcxx-12.0.1",
    flags=(
        # Some warnings have become errors by default, and -w does not silence those.
        "-Wno-everything",
        # New clangs find errors in templates that are never used, as in FlatBuffers 1.12.
        "-fdelayed-template-parsing",
    ),
    # Clang 19 changed how template template arguments match. Later ones have no way back.
    probed=("-fno-relaxed-template-template-args",),
    remote=False,
    saves=Ref("C++ flags"),
)
# From Xcode 16.3, clang itself defines TARGET_OS_MAC, which libpng and zlib take for Mac OS 9.
# With this flag only Apple's header defines it, as before. -UTARGET_OS_MAC would also hide it from
# that header's users, such as 2.4's type_index.h, which needs it to match types across libraries.
_OS_MACROS = ChooseFlag((CLANG,), "-fno-define-target-os-macros", Ref("macros flag"))
# These flags avoid "malformed trie" in the last link. Bazel 4 gives its own tools no deployment
# target, so they need the second flag to keep the older format.
_LINKING = (
    ChooseFlag((CLANG,), "-Wl,-ld_classic", Ref("linker flag")),
    ChooseFlag((CLANG,), "-Wl,-no_fixup_chains", Ref("fixups flag")),
)

#: The libraries that a new clang is known to reject; then those whose own sources no check here
#: compiles. The canary step links them into one library.
CANARIES = (
    "@zlib//:zlib",
    "@png//:png",
    "@upb//:upb",
    "@boringssl//:crypto",
    "@boringssl//:ssl",
    "@flatbuffers//:flatbuffers",
    "//tensorflow/lite/kernels:builtin_op_kernels",
    "@com_google_absl//absl/strings:strings",
    "@com_google_protobuf//:protobuf",
    "@com_github_grpc_grpc//:grpc++",
    "@llvm-project//llvm:Support",
)

#: How far the build is proven with this Mac's compiler.
EVIDENCE = (
    JudgeClang(
        CLANG,
        _ERA_CLANG,
        known="is of this release's time",
        newer="is newer than this release, which may need --patch to compile",
    ),
    Notice(
        "With the recipe's flags, the release's headers compile for macOS under clang "
        f"{CHECKED_CLANG}. The whole build has not run on a Mac."
    ),
)


def apple_clang(*, remote: bool = False) -> Compiler:
    """Return the selected Xcode's compiler, which Bazel finds itself. Use it with `bazel_flags`.

    With `remote`, the user is told what the workers of a remote executor need.
    """
    actions = (replace(_OLD_CXX, remote=remote), _OS_MACROS, *_LINKING)
    return Compiler(CLANG, actions, workarounds=_WORKAROUNDS)


def bazel_flags(oldest_macos: str) -> tuple[Text, ...]:
    """Return the deployment target and compiler flags, for the wheel and the build's tools."""
    flags: list[Text] = [
        # Without a target the wheel is tagged for the SDK, which may be newer than this Mac.
        f"--macos_minimum_os={oldest_macos}",
        # With only the Command Line Tools, Bazel ignores the flag above, but clang reads this
        # variable.
        f"--action_env=MACOSX_DEPLOYMENT_TARGET={oldest_macos}",
    ]
    for saved in (_OLD_CXX.saves, _OS_MACROS.saves):
        flags += [join("--copt=", saved), join("--host_copt=", saved)]
    for choice in _LINKING:
        flags += [join("--linkopt=", choice.saves), join("--host_linkopt=", choice.saves)]
    return tuple(flags)
