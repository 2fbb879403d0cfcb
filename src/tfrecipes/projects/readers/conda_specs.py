"""Translates conda's package specifications into requirements for the package index."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from tfrecipes.projects.readers.source import Source
from tfrecipes.projects.readers.versions import from_conda
from tfrecipes.system.credentials import redact

#: conda's names for projects that the index calls otherwise, and for its metapackages, whose
#: build strings do not show that they stand for Python packages.
_NAMES = {
    **dict.fromkeys(("tensorflow", "tensorflow-base", "tensorflow-cpu"), "tensorflow"),
    **dict.fromkeys(("tensorflow-gpu", "tensorflow-gpu-base"), "tensorflow"),
    **dict.fromkeys(("tensorflow-mkl", "tensorflow-eigen"), "tensorflow"),
    **dict.fromkeys(("keras", "keras-base", "keras-gpu"), "keras"),
    **dict.fromkeys(("opencv", "opencv3", "py-opencv"), "opencv-python"),
    **dict.fromkeys(("pytorch", "pytorch-cpu", "pytorch-gpu"), "torch"),
    **dict.fromkeys(("matplotlib", "matplotlib-base"), "matplotlib"),
    **dict.fromkeys(("seaborn", "seaborn-base"), "seaborn"),
    **dict.fromkeys(("dask", "dask-core"), "dask"),
    "typing-extensions": "typing-extensions",
    "brotli-python": "brotli",
    "geopandas-base": "geopandas",
    "msgpack-python": "msgpack",
    "numpy-base": "numpy",
    "py-xgboost": "xgboost",
    "pyqt": "pyqt5",
    "pytables": "tables",
    "python-blosc": "blosc",
    "python-fastjsonschema": "fastjsonschema",
    "python-flatbuffers": "flatbuffers",
    "python-graphviz": "graphviz",
    "python-kaleido": "kaleido",
    "python-lmdb": "lmdb",
    "python-tzdata": "tzdata",
    "python-xxhash": "xxhash",
    "torchvision-cpu": "torchvision",
}
#: The usual programs and native libraries. An export's build strings tell the others.
_SYSTEM = re.compile(
    r"_.*|lib(?!rosa|sass|clang$|cst|tmux|pysal|svm$|archive-c).*|(xorg|m2w64|m2|msys2|r|font|fonts"
    r"|gst|aws-c|vs\d+|ucrt|vc\d*|mkl|sysroot|binutils|gcc|gxx|gfortran|clang|clangxx|ld)([-_].*)?"
    r"|cuda(?!-python).*|cudnn|cupti|nccl|nvcc.*|cpuonly|pytorch-(cuda|mutex)|nomkl|(open)?blas.*"
    r"|(intel|llvm)-openmp|tbb|icc_rt|ca-certificates|openssl|sqlite|readline|ncurses|tk|xz|zlib"
    r"|bzip2|zstd|lz4-c|tzdata|hdf[45]|jpeg|openjpeg|giflib|freetype|fontconfig|icu|qt\d?(-.*)?|sip"
    r"|glib|dbus|expat|pcre2?|gstreamer|cairo|pango|pixman|harfbuzz|graphite2|graphviz|ffmpeg|x264"
    r"|c-ares|krb5|zeromq|yaml|pandoc|nodejs|git|git-lfs|curl|wget|make|cmake|swig|bazel|openjdk"
    r"|(c|cxx|fortran)-compiler|compilers|pkg-config|openmpi|mpich|mpi|boost(-cpp)?|eigen|geos|proj"
    r"|python[-_]abi|python\.app|winpty|anaconda|tensorflow-deps|portaudio|sox|unzip"
    r"|pthread-stubs|snappy|tktable|unixodbc|poppler.*|util-linux|xerces-c|jasper|lcms2|gmp|mpfr"
    r"|mpc|gettext|nettle|gnutls|lame|openh264|lzo|abseil-cpp|grpc-cpp|re2|perl|sed|proj4"
)
#: The channels whose packages are those of the same name on the index.
_PUBLIC_CHANNEL = re.compile(
    r"(^|/)(conda-forge|defaults|main|free|anaconda|bioconda|pytorch|nvidia|intel|apple|pyg|plotly"
    r"|huggingface|fastai|pyviz|bokeh|numba|rapidsai|menpo)(/|$)"
)
_SPEC = re.compile(r"(?:\S*::)?(\w[\w.-]*)\s*(.*)")


def add_conda(source: Source, spec: str, origin: str) -> None:
    """Take a specification such as `numpy=1.19`, `numpy 1.19.5 py37_0` or `conda-forge::numpy`."""
    found = _SPEC.fullmatch(spec.strip()) if len(spec) < 2000 else None
    if not found:
        source.wrong(spec, origin, "is not a conda package", "Write one such as numpy=1.19.")
        return
    name = found[1].lower()
    versions, build = _versions_and_build(found[2])
    channel = spec.strip().rpartition("::")[0]
    if name == "python":
        source.allow_python(versions, origin)
    elif name in ("pip", "wheel"):
        source.leave_out(spec, origin, "an installer that conda adds")
    elif canonicalize_name(name) in _NAMES:
        name = _NAMES[canonicalize_name(name)]
        if name == "opencv-python":  # Its wheels add a fourth number to OpenCV's version.
            versions = re.sub(r"^(==\d+\.\d+\.\d+)$", r"\1.*", versions)
        source.add(name + versions, origin)
    elif "py" not in build and (_SYSTEM.fullmatch(name) or re.fullmatch(r"[^*]+", build)):
        source.leave_out(spec, origin, "not a Python package")
    elif re.fullmatch(r"_.*|python[-_]abi|anaconda|python\.app|sip", name):
        source.leave_out(spec, origin, "part of conda")
    elif channel and not _PUBLIC_CHANNEL.search(channel):
        place = f"the conda channel {redact(channel)}"
        source.leave_out(spec, origin, f"from {place}")
        source.refuse(name, origin, place)
    else:
        source.add(name + versions, origin)


def _versions_and_build(text: str) -> tuple[str, str]:
    if text.startswith("["):
        fields = dict(re.findall(r"""(\w+)=['"]?((?:[^'"\],]|,(?!\s*\w+=))*)""", text))
        return from_conda(fields.get("version", "")), fields.get("build", "")
    text = re.sub(r"(?<=[<>=,|])\s+|\s+(?=[,|])", "", text)
    built = re.fullmatch(r"(\S*[\w*])[=\s]+([\w*.+]+)", text)
    if built:  # With a build string, the version is exact.
        return from_conda(re.sub("^=(?!=)", "", built[1])), built[2]
    return from_conda(text.removeprefix("=") if text == "=*" else text), ""
