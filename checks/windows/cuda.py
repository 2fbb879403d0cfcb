"""Stand-ins for NVIDIA's driver and for conda-forge's CUDA 10, as real Windows binaries."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from support.fetch import cuda_10_channel

_DRIVER = Path(__file__).resolve().parents[2] / "support/cuda_driver.c"
_SMI = '#include <stdio.h>\nint main(void) { puts("Stand-in, 8192, 560.94, 7.5"); }\n'
#: Run in an environment, with the names of its libraries.
PROBE = """\
import ctypes, sys
import tensorflow as tf
assert tf.config.experimental.list_physical_devices("GPU"), "no GPU is listed"
options = {"winmode": 0} if sys.version_info >= (3, 8) else {}
for name in sys.argv[1:]:
    library, path = ctypes.WinDLL(name, **options), ctypes.create_unicode_buffer(999)
    ctypes.windll.kernel32.GetModuleFileNameW(ctypes.c_void_p(library._handle), path, 999)
    assert path.value.startswith(sys.prefix), path.value
"""


def write_stand_ins(folder: Path) -> None:
    """Write `nvcuda.dll`, `nvidia-smi.exe`, and a `channel` whose DLLs hold nothing of CUDA."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "smi.c").write_text(_SMI)
    (folder / "empty.c").write_text("void nothing(void) {}\n")
    _compile(folder / "smi.c", folder / "nvidia-smi.exe")
    _compile(_DRIVER, folder / "nvcuda.dll", "-shared")
    _compile(folder / "empty.c", folder / "empty.dll", "-shared")
    cuda_10_channel(folder / "channel", (folder / "empty.dll").read_bytes())


def _compile(source: Path, target: Path, *flags: str) -> None:
    zig = (sys.executable, "-m", "ziglang", "cc", "-O1", "-target", "x86_64-windows-gnu")
    subprocess.run([*zig, *flags, "-o", str(target), str(source)], check=True)
