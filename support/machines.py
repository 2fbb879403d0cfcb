"""Samples of what machines say about themselves.

They are model-written, in each tool's documented format, and were not captured from real machines.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from tfrecipes.machines import detect_macos
from tfrecipes.model import Machine


def bare(arch: str, kernel: str = "") -> Machine:
    """What Python alone knows before the system is asked."""
    return Machine("", kernel, arch, arch, arch, frozenset(), 64, memory_gb=0, disk_free_gb=100)


def sw_vers(version: str) -> str:
    return f"ProductName:\t\tmacOS\nProductVersion:\t\t{version}\nBuildVersion:\t\t23H222\n"


def mac(arch: str, sysctl: str, version: str, displays: str | None = None) -> Machine:
    """Detect a Mac that gives these answers. With no `displays`, asking for them is a failure."""
    answers: dict[Sequence[str], str] = {
        detect_macos.SYSCTL: sysctl,
        detect_macos.SW_VERS: sw_vers(version),
    }
    if displays is not None:
        answers[detect_macos.DISPLAYS] = displays
    return detect_macos.describe_mac(bare(arch), answers.__getitem__)


def write_tree(root: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def apple_sysctl(brand: str, kernel: str = "23.6.0") -> str:
    return f"""\
kern.osrelease: {kernel}
hw.memsize: 17179869184
hw.optional.arm64: 1
sysctl.proc_translated: 0
machdep.cpu.brand_string: {brand}
"""


_EVERY_MAC = (
    "FPU VME DE PSE TSC MSR PAE MCE CX8 APIC SEP MTRR PGE MCA CMOV PAT PSE36 CLFSH DS ACPI MMX "
    "FXSR SSE SSE2 SS HTT TM PBE SSE3 DTES64 MON DSCPL VMX EST TM2 SSSE3 CX16 TPR PDCM SSE4.1"
)
ROSETTA_SYSCTL = f"""\
kern.osrelease: 20.6.0
hw.memsize: 8589934592
sysctl.proc_translated: 1
machdep.cpu.brand_string: VirtualApple @ 2.50GHz processor
machdep.cpu.vendor: GenuineIntel
machdep.cpu.features: {_EVERY_MAC} SSE4.2 AES PCLMULQDQ
"""
COFFEE_LAKE_SYSCTL = f"""\
kern.osrelease: 22.6.0
hw.memsize: 34359738368
machdep.cpu.brand_string: Intel(R) Core(TM) i7-9750H CPU @ 2.60GHz
machdep.cpu.vendor: GenuineIntel
machdep.cpu.features: {_EVERY_MAC} PCLMULQDQ FMA SSE4.2 MOVBE POPCNT AES XSAVE AVX1.0 RDRAND F16C
machdep.cpu.leaf7_features: RDWRFSGS BMI1 AVX2 SMEP BMI2 ERMS INVPCID RDSEED ADX SMAP CLFSOPT
machdep.cpu.extfeatures: SYSCALL XD 1GBPAGE EM64T LAHF LZCNT PREFETCHW RDTSCP TSCI
"""
WESTMERE_SYSCTL = f"""\
kern.osrelease: 17.7.0
hw.memsize: 25769803776
machdep.cpu.brand_string: Intel(R) Xeon(R) CPU           X5670  @ 2.93GHz
machdep.cpu.vendor: GenuineIntel
machdep.cpu.features: {_EVERY_MAC} PCLMULQDQ SSE4.2 POPCNT AES PCID
machdep.cpu.extfeatures: SYSCALL XD 1GBPAGE EM64T LAHF RDTSCP TSCI
"""
PENRYN_SYSCTL = f"""\
kern.osrelease: 17.7.0
hw.memsize: 4294967296
machdep.cpu.brand_string: Intel(R) Core(TM)2 Duo CPU     P8600  @ 2.40GHz
machdep.cpu.vendor: GenuineIntel
machdep.cpu.features: {_EVERY_MAC} XSAVE
machdep.cpu.extfeatures: SYSCALL XD EM64T LAHF
"""

TWO_GPUS = """\
Graphics/Displays:

    Intel UHD Graphics 630:

      Chipset Model: Intel UHD Graphics 630
      Type: GPU
      Bus: Built-In
      VRAM (Dynamic, Max): 1536 MB
      Vendor: Intel
      Metal Support: Metal 3
      Displays:
        Color LCD:
          Display Type: Built-In Retina LCD
          Resolution: 3072 x 1920 Retina

    Radeon Pro 560X:

      Chipset Model: Radeon Pro 560X
      Type: GPU
      Bus: PCIe
      PCIe Lane Width: x8
      VRAM (Total): 4 GB
      Vendor: AMD (0x1002)
      Metal Support: Metal 2
"""
GEFORCE = """\
Graphics/Displays:

    NVIDIA GeForce GTX 1060 6GB:

      Chipset Model: NVIDIA GeForce GTX 1060 6GB
      Type: GPU
      Bus: PCIe
      VRAM (Dynamic, Max): 6143 MB
      Vendor: NVIDIA (0x10de)
      Metal: Supported, feature set macOS GPUFamily1 v3
"""

WESTMERE_FLAGS = (
    "fpu vme de pse tsc msr cx8 cmov mmx fxsr sse sse2 ht syscall nx lm pni pclmulqdq ssse3 cx16 "
    "sse4_1 sse4_2 popcnt aes lahf_lm"
)
V3_FLAGS = f"{WESTMERE_FLAGS} avx avx2 fma f16c bmi1 bmi2 abm movbe xsave"
ZEN2_FLAGS = f"{V3_FLAGS} sse4a rdrand rdseed fsgsbase clflushopt clwb clzero xsavec xsaveopt"


def cpuinfo(flags: str, vendor: str = "GenuineIntel") -> str:
    one = f"""\
processor\t: {{}}
vendor_id\t: {vendor}
cpu family\t: 6
model name\t: Intel(R) Xeon(R) CPU           X5670  @ 2.93GHz
flags\t\t: {flags}
vmx flags\t: vnmi preemption_timer
power management:

"""
    return one.format(0) + one.format(1)


GRAVITON2_CPUINFO = """\
processor\t: 0
BogoMIPS\t: 243.75
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm \
lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU part\t: 0xd0c
"""
