"""Running a source build. `knowledge/bazel/` plans it."""
