"""The Mac builds' real code, compiled with a current clang."""
