"""Which headers of TensorFlow's wheel can be compiled, and in which translation unit."""

from __future__ import annotations

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

#: Under `external/`: the folders that Bazel puts on the include path.
_EXTERNAL = """
    boringssl/src/include com_github_grpc_grpc/include com_googlesource_code_re2 curl/include dlpack
    double_conversion farmhash_archive/src flatbuffers/include gemmlowp gif highwayhash
    icu/icu4c/source/common libjpeg_turbo llvm-project/llvm/include llvm-project/mlir/include lmdb
    local_config_python/numpy_include local_config_python/python_include nsync/public org_sqlite
    png ruy snappy zlib
""".split()  # noqa: SIM905
_HEADERS = (
    *(f"{top}/**/*.h" for top in ("absl", "google", "tensorflow")),
    "external/com_github_grpc_grpc/include/grpcpp/*.h",
    "external/com_googlesource_code_re2/re2/*.h",
    "external/double_conversion/**/*.h",
    "external/gemmlowp/public/*.h",
    "external/highwayhash/**/*.h",
    "external/icu/icu4c/source/common/unicode/*.h",
    "external/snappy/*.h",
)
#: Eigen's other files are parts of these, and cannot be included by themselves.
_EIGEN = (
    "Eigen/Dense",
    "Eigen/SparseCore",
    "unsupported/Eigen/CXX11/Tensor",
    "unsupported/Eigen/MatrixFunctions",
    "unsupported/Eigen/SpecialFunctions",
)

NOT_IN_WHEEL = "need a file that the wheel lacks (LLVM, pybind11, googletest, CUDA)"
_LEFT_OUT = {
    "are for GPUs or phones": (
        "*/gpu_device.h",
        "*/bias_op_gpu.h",
        "*/reduction_ops_common_gpu.h",
        "*/sparse_to_dense_op_gpu.h",
        "*/tile_ops_gpu_impl.h",
        "*/util/permutation_*_iterator.h",
        "*/util/transform_output_iterator.h",
        "*/monitoring/mobile_*.h",
    ),
    "are fragments of another file": (
        "*/gather_nd_op_cpu_impl.h",
        "*/scatter_nd_op_cpu_impl.h",
        "*/slice_op_cpu_impl.h",
        "*/tile_ops_cpu_impl.h",
    ),
}
#: Parts of a public header, which must come first.
_INNER = ("*/platform/default/*",)
#: The first unit that matches takes a header. Some are moved, since two define the same name.
_UNITS = {
    "bundled": (
        "absl/*",
        "google/*",
        "Eigen/*",
        "unsupported/*",
        "*/rpc/grpc_state.h",
        "*/cwise_ops_common.h",
        "*/cwise_op_clip.h",
        "*/ragged_tensor_variant.h",
        "*/data/batch_parallelization.h",
    ),
    "compiler": (
        "tensorflow/compiler/*",
        "tensorflow/cc/*",
        "*/data/map_parallelization.h",
        "*/sparse_tensor_dense_add_op.h",
        "*/segment_reduction_ops_impl.h",
        "tensorflow/c/experimental/stream_executor/*",
        "tensorflow/c/kernels*.h",
    ),
    "kernels": ("tensorflow/core/kernels/*", "*/data/enable_gradient_descent.h"),
    "external": (
        "external/*",
        "*/data/disable_prefetch_legacy_autotune.h",
    ),
    "core": ("*",),
}


def include_flags(root: Path) -> list[str]:
    return [f"-I{folder}" for folder in _folders(root)]


def write_unit(path: Path, headers: Iterable[str]) -> Path:
    path.write_text("".join(f'#include "{name}"\n' for name in headers), encoding="utf-8")
    return path


def sort_headers(
    root: Path, compiler: Sequence[str], scratch: Path
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The headers by unit, and those that are left out by reason.

    Nothing is left out for failing to compile, so no fault can hide there.
    """
    files = (file for pattern in _HEADERS for file in root.glob(pattern))
    headers = [*_EIGEN, *(file.relative_to(root).as_posix() for file in files)]
    headers.sort(key=lambda name: (_matches(name, _INNER), name))
    # A header for GPUs would change what the later ones include.
    plain = [name for name in headers if not any(_matches(name, p) for p in _LEFT_OUT.values())]
    users, missing = _include_graph(root, plain, compiler, scratch)

    reasons = {NOT_IN_WHEEL: _with_users(missing, users)}
    for reason, patterns in _LEFT_OUT.items():
        reasons[reason] = _with_users((name for name in headers if _matches(name, patterns)), users)
    units, left_out = defaultdict(list), defaultdict(list)
    for name in headers:
        if reason := next((text for text, names in reasons.items() if name in names), ""):
            left_out[reason].append(name)
        else:
            units[next(unit for unit in _UNITS if _matches(name, _UNITS[unit]))].append(name)
    return dict(units), dict(left_out)


def _folders(root: Path) -> list[Path]:
    return [root, *(root / "external" / name for name in _EXTERNAL)]


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _include_graph(
    root: Path, headers: Sequence[str], compiler: Sequence[str], scratch: Path
) -> tuple[dict[str, set[str]], list[str]]:
    """Which files include each file, as the preprocessor sees it; and the files that it misses."""
    unit = write_unit(scratch / "all.cc", headers)

    def preprocess(*flags: str) -> str:
        """An `#error` fails the command, which still goes on to the end."""
        argv = [*compiler, *flags, str(unit)]
        return subprocess.run(argv, capture_output=True, check=False).stdout.decode(
            errors="replace"
        )

    rule = preprocess("-M", "-MG")
    names = re.split(r"(?<!\\)\s+", rule.replace("\\\n", " ").strip())[1:]
    missing = [name for name in names if not os.path.isabs(name)]
    for name in missing:
        (scratch / "empty" / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / "empty" / name).touch()
    text = preprocess(f"-I{scratch / 'empty'}", "-E", "-dI")

    users, current = defaultdict(set), unit
    for entered, name in re.findall(r'^(?:# \d+ "(.*)"|#include ["<](.*?)[">])', text, re.M):
        if entered:
            current = Path(entered)
        elif current.is_relative_to(root):
            places = (folder / name for folder in (current.parent, *_folders(root)))
            found = next(filter(Path.is_file, places), None)
            included = os.path.relpath(found, root) if found else name
            users[included].add(os.path.relpath(current, root))
    return users, missing


def _with_users(names: Iterable[str], users: dict[str, set[str]]) -> set[str]:
    """These files, and all that include one of them, directly or not."""
    found = set(names)
    waiting = list(found)
    while waiting:
        new = users[waiting.pop()] - found
        found |= new
        waiting += new
    return found
