"""Data files written without NumPy, and faults for a real TensorFlow."""

import gzip
import random
import struct
import textwrap
import zipfile

from tfrecipes.envs.prefixes import Prefix


def npy(shape, data, kind="|u1"):
    header = repr({"descr": kind, "fortran_order": False, "shape": shape}).encode() + b"\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


def write_npz(path, **arrays):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for key, content in arrays.items():
            archive.writestr(f"{key}.npy", content)
    return path


def write_idx(path, shape, data, packed=False):
    content = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + data
    path.write_bytes(gzip.compress(content) if packed else content)
    return path


def stripes(count, side=8):
    """Images sorted by class, in which row N is bright for class N."""
    noise = random.Random(0)
    labels = bytes(index * 4 // count for index in range(count))
    pixels = bytes(
        255 if pixel // side == label else noise.randrange(60)
        for label in labels
        for pixel in range(side * side)
    )
    return pixels, labels


def after_import(env, code):
    """Make every Python of this environment run `code` once it has imported TensorFlow as `tf`."""
    site = Prefix(env).site_packages
    (site / "fault.pth").write_text("import fault\n")
    (site / "fault.py").write_text(_HOOK.format(code=textwrap.dedent(code)))


_HOOK = """
import builtins
real = builtins.__import__

def hooked(name, *args, **keywords):
    if name != "tensorflow":
        return real(name, *args, **keywords)
    builtins.__import__ = real
    tf = real(name, *args, **keywords)
    exec({code!r}, dict(tf=tf))
    return tf

builtins.__import__ = hooked
"""
