load(":config.bzl", "config")

config(name = "config")

# The test writes `clang`.
cc_toolchain(
    name = "xcode",
    all_files = "clang",
    compiler_files = "clang",
    dwp_files = "clang",
    linker_files = "clang",
    objcopy_files = "clang",
    strip_files = "clang",
    toolchain_config = ":config",
)

cc_toolchain_suite(
    name = "toolchain",
    toolchains = {"k8": ":xcode"},
)
