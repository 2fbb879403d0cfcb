"""What TensorFlow needs and lacks on Windows."""

from __future__ import annotations

#: Keys of `Machine.tools`.
RUNTIME = "visual-c++-runtime"
LONG_PATHS = "long-paths"
#: TensorFlow 2.1 and later need msvcp140_1.dll. Code from a later compiler than 14.3x can crash
#: in a mutex with an earlier runtime than this.
GOOD_RUNTIME = "14.40"
#: The last minor release whose Windows wheels have CUDA.
LAST_WITH_CUDA = "2.10"
NEEDS_WSL = f"On Windows, the GPU needs WSL 2 or `--tf {LAST_WITH_CUDA}`."
BUILD_IN_WSL = "Build in WSL 2, which `wsl --install` sets up."
#: Each companion whose Windows wheels have ended, and the last TensorFlow that they serve.
LAST_SERVED = {
    "tensorflow-text": "2.10",
    "tensorflow-io": "2.11",
    "tensorflow-addons": "2.14",
    "tensorflow-decision-forests": "",
}
