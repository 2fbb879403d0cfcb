"""Runs inside a target environment: what TensorFlow lists, and where its libraries come from."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
from typing import Any


def mapped() -> set[str]:
    with open("/proc/self/maps") as maps:
        paths = {line.split(None, 5)[-1].strip() for line in maps}
    return {
        path for path in paths if re.search(r"/lib(cu(?!da\.so|rl)|nv(?!idia)|nccl)[^/]*\.so", path)
    }


def opened_by_cudnn() -> set[str]:
    """Return the names that cuDNN's files hold, of libraries that they open when first used."""
    names = set()
    for path in (path for path in mapped() if "/libcudnn" in path):
        with open(path, "rb") as stream:
            text = stream.read(32 << 20)  # Its strings come before its kernels.
        names.update(re.findall(rb"lib(?:cudnn_|cublas|nvrtc)\w*\.so(?:\.\d+)*(?=\0)", text))
    # cuDNN 9 adds its major version to the names of its parts.
    return {re.sub(r"^(libcudnn_\w+\.so)$", r"\1.9", name.decode()) for name in names}


def main(request: dict[str, Any]) -> dict[str, Any]:
    import tensorflow as tf

    if request["hidden"]:  # Programs often choose their card only now.
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    gpus = tf.config.experimental.list_physical_devices("GPU")
    failed = []
    # A library also looks in its own folder, and TensorFlow in its package's.
    folders = ["", *{os.path.dirname(path) + "/" for path in mapped() if "/libcudnn" in path}]
    folders.append(os.path.dirname(tf.__file__) + "/")
    later = sorted({*request["later"], *opened_by_cudnn()}) if gpus else []
    for name in later:
        for folder in folders:
            try:
                ctypes.CDLL(folder + name)
                break
            except OSError:
                continue
        else:
            failed.append(name)
    return {
        "gpus": len(gpus),
        "later": later,
        "failed": failed,
        "mapped": sorted(mapped()),
        "ptxas": shutil.which("ptxas"),
        "flags": os.environ.get("XLA_FLAGS", ""),
    }
