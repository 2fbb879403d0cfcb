"""Running a source build. `knowledge/bazel/` plans it, with the actions in `model/bazel.py`.

- `source_tree`: the patched copy of the source.
- `compilers`: the compiler's headers and flags.
- `preflight`: the checks that come before hours of compiling.
- `steps`: configure, fetch, the `canary`, compile and package.
- `commands` runs Bazel for those steps, and `output` reads what it prints.
"""
