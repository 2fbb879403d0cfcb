"""Real binaries for the audits, ELF and Mach-O, from the compiler and linkers in ziglang."""

import struct
import subprocess
import sys
import zipfile
from pathlib import Path

MODULE = "tensorflow/python/_pywrap_tensorflow_internal.so"
MODULE_ID = "@rpath/_pywrap_tensorflow_internal.so"
FRAMEWORK = "tensorflow/libtensorflow_framework.2.dylib"
PLUGIN = "tensorflow-plugins/libmetal_plugin.dylib"
LC_LOAD_DYLIB, LC_REEXPORT_DYLIB = 0xC, 0x8000001F


def call(*argv, text=""):
    done = subprocess.run(list(map(str, argv)), input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def zig(*words):
    return call(sys.executable, "-m", "ziglang", *words)


def content(file):
    return file.read_bytes() if isinstance(file, Path) else file


def wheel(folder, name, files, *, tag="cp39-cp39-linux_x86_64", requires=(), stored=False):
    """A wheel of these files, each given as bytes or a path."""
    path = folder / f"{name}-1.0-{tag}.whl"
    method = zipfile.ZIP_STORED if stored else zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(path, "w", method) as archive:
        for member, file in files.items():
            archive.writestr(member, content(file))
        info = f"{name}-1.0.dist-info"
        needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
        archive.writestr(f"{info}/METADATA", f"Name: {name}\nVersion: 1.0\n{needs}")
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\r\nTag: {tag}\r\n")
    return path


def environment(path, files, *, conda=False):
    """A prefix with these files, named from its site-packages."""
    site = path / "lib/python3.9/site-packages"
    site.mkdir(parents=True)
    (path / "bin").mkdir()
    (path / "bin/python").touch(0o755)
    if conda:
        (path / "conda-meta").mkdir()
    for name, file in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content(file))
    return path


def elf(path, source, *flags):
    """A library for Linux on x86_64, by clang and lld. It links no C library: none is built."""
    code, compiled = path.with_suffix(".c"), path.with_suffix(".o")
    code.write_text(source)
    zig(
        "cc",
        "-target",
        "x86_64-linux-gnu",
        "-fPIC",
        "-O3",
        "-g0",
        *flags,
        "-c",
        code,
        "-o",
        compiled,
    )
    zig("ld.lld", "-shared", "--eh-frame-hdr", "--strip-all", compiled, "-o", path)
    return path


def dylib(
    path,
    install_name,
    *,
    exports=(),
    calls=(),
    pointers=(),
    weak=(),
    links=(),
    arch="arm64",
    macos="12.0",
):
    """Link a library. `calls` are bound lazily and `pointers` at once; `links` are more flags."""
    lines = [f".weak_reference {name}" for name in weak]
    lines += [".text", ".p2align 2", *(f".globl {name}\n{name}: ret" for name in exports)]
    lines += [f"{'bl' if arch == 'arm64' else 'call'} {name}" for name in calls]
    lines += [".data", ".p2align 3", *(f".quad {name}" for name in (*pointers, *weak))]
    code = path.with_suffix(".s")
    code.write_text("\n".join(lines) + "\n")
    target = f"{arch.replace('arm64', 'aarch64')}-macos.{macos}"
    flags = ["-target", target, "-shared", "-nostdlib", "-Wl,-undefined,dynamic_lookup"]
    zig("cc", *flags, f"-Wl,-install_name,{install_name}", code, *links, "-o", path)
    return path


def reexport(path, install_name):
    """Make a library re-export one that it loads. zig's linker has no flag for that."""
    data = bytearray(path.read_bytes())
    command = data.index(install_name.encode()) - 24
    assert struct.unpack_from("<I", data, command) == (LC_LOAD_DYLIB,)
    struct.pack_into("<I", data, command, LC_REEXPORT_DYLIB)
    path.write_bytes(data)


def fat(*slices):
    """The content of a universal file, as `fat.h` lays it out."""
    page = 1 << 14
    header, body = struct.pack(">II", 0xCAFEBABE, len(slices)), b""
    for data in map(content, slices):
        cpu = struct.unpack_from("<II", data, 4)
        header += struct.pack(">5I", *cpu, page + len(body), len(data), 14)
        body += data + bytes(-len(data) % page)
    return header.ljust(page, b"\0") + body
