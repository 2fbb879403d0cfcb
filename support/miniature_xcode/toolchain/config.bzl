"""Stands in for Bazel's toolchain for Xcode, which it sets up only on a Mac."""

load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "tool_path")

def _config(ctx):
    paths = [tool_path(name = "gcc", path = "clang")]
    for name in ("ar", "cpp", "gcov", "ld", "nm", "objdump", "strip"):
        paths.append(tool_path(name = name, path = "/bin/false"))
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = "xcode",
        host_system_name = "local",
        target_system_name = "local",
        target_cpu = "arm64",
        target_libc = "unknown",
        compiler = "clang",
        abi_version = "unknown",
        abi_libc_version = "unknown",
        tool_paths = paths,
        # Bazel's own allows the first, where Xcode is. The test fills in the second.
        cxx_builtin_include_directories = ["/Applications/", "SDK_FOLDER"],
    )

config = rule(implementation = _config, provides = [CcToolchainConfigInfo])
