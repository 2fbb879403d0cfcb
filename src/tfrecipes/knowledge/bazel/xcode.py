"""What TensorFlow 2.4 to 2.6 need from Apple's compiler, from Xcode 12 to the current one.

No flag depends on macOS's version: every clang accepts it, or the real compiler is asked.
`checks/verify_toolchain.py` shows that each compiler flag is needed.
"""

from __future__ import annotations

from tfrecipes.knowledge.bazel.compilers import Compiler
from tfrecipes.model import Notice, Ref, Text, join
from tfrecipes.model.compilers import ChooseFlag, JudgeClang

CLANG = "/usr/bin/clang"
#: The clang, in the locked ziglang, with which `checks/verify_toolchain.py` compiles.
CHECKED_CLANG = "22"
#: Apple's clang 12 came with Xcode 12, which was current when these releases were made.
_ERA_CLANG = 12

_WORKAROUNDS = (
    # upb and BoringSSL make warnings errors, and new clangs have new warnings. It also lets an
    # old clang pass over the names of warnings that it does not know.
    "-w",
    # framework/type_traits.h specialises std::is_signed: an error from Xcode 26.4, even with -w.
    "-Wno-invalid-specialization",
)
# From Xcode 16.3, clang itself defines TARGET_OS_MAC, which libpng and zlib take for Mac OS 9.
# With this flag only Apple's header defines it, as before. -UTARGET_OS_MAC would also hide it from
# that header's users, such as 2.4's type_index.h, which needs it to match types across libraries.
_OS_MACROS = ChooseFlag((CLANG,), "-fno-define-target-os-macros", "-w", Ref("macros flag"))
# These flags avoid "malformed trie" in the last link. Bazel 4 gives its own tools no deployment
# target, so they need the second flag to keep the older format.
_LINKING = (
    ChooseFlag((CLANG,), "-Wl,-ld_classic", "-lm", Ref("linker flag")),
    ChooseFlag((CLANG,), "-Wl,-no_fixup_chains", "-lm", Ref("fixups flag")),
)

#: The libraries that a new clang is known to reject; then those whose own sources no check here
#: compiles. The canary step links them into one library.
CANARIES = (
    "@zlib//:zlib",
    "@png//:png",
    "@upb//:upb",
    "@boringssl//:crypto",
    "@boringssl//:ssl",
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


def apple_clang() -> Compiler:
    """Return the selected Xcode's compiler, which Bazel finds itself. Use it with `bazel_flags`."""
    return Compiler(CLANG, actions=(_OS_MACROS, *_LINKING), workarounds=_WORKAROUNDS)


def bazel_flags(oldest_macos: str) -> tuple[Text, ...]:
    """Return the deployment target and compiler flags, for the wheel and the build's tools."""
    return (
        # Without a target the wheel is tagged for the SDK, which may be newer than this Mac.
        f"--macos_minimum_os={oldest_macos}",
        # With only the Command Line Tools, Bazel ignores the flag above, but clang reads this
        # variable.
        f"--action_env=MACOSX_DEPLOYMENT_TARGET={oldest_macos}",
        *(join(f"--{to}=", _OS_MACROS.saves) for to in ("copt", "host_copt")),
        *(join(f"--{to}=", flag.saves) for flag in _LINKING for to in ("linkopt", "host_linkopt")),
    )
