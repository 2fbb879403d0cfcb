"""conda's `environment.yml` and listings, translated into requirements for the package index."""

from __future__ import annotations

import re
from typing import Any

from packaging.utils import canonicalize_name

from tfrecipes.model.requirements import logical_lines
from tfrecipes.projects.readers.source import Source
from tfrecipes.projects.readers.versions import from_conda
from tfrecipes.system.credentials import redact

_MAX_KB = 256
#: conda's names for projects that the index calls otherwise, and for its metapackages, whose
#: build strings do not show that they stand for Python packages.
_NAMES = {
    "tensorflow": "tensorflow",
    "tensorflow-base": "tensorflow",
    "tensorflow-cpu": "tensorflow",
    "tensorflow-eigen": "tensorflow",
    "tensorflow-gpu": "tensorflow",
    "tensorflow-gpu-base": "tensorflow",
    "tensorflow-mkl": "tensorflow",
    "keras": "keras",
    "keras-base": "keras",
    "keras-gpu": "keras",
    "opencv": "opencv-python",
    "opencv3": "opencv-python",
    "py-opencv": "opencv-python",
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
    "matplotlib": "matplotlib",
    "matplotlib-base": "matplotlib",
    "seaborn": "seaborn",
    "seaborn-base": "seaborn",
    "dask": "dask",
    "dask-core": "dask",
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
#: The end of a package's URL, which gives its name, version and build.
_PACKAGE_URL = re.compile(r"/([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)(?:#.*)?$")


def read_environment(source: Source) -> None:
    for node in _listed(source, _document(source), "dependencies"):
        if node.id == "mapping":
            for line in _listed(source, node, "pip"):
                source.add(_text(source, line), source.at(line.start_mark.line + 1))
        elif node.value:
            add_conda(source, _text(source, node), source.at(node.start_mark.line + 1))


def _document(source: Source) -> Any:
    """Return the tree of nodes. No object is built, so 3.10 stays text and aliases do not grow."""
    import yaml

    if len(source.text) > _MAX_KB * 1024:
        raise source.broken(f"The file is over the limit of {_MAX_KB} KB")
    try:
        return yaml.compose(source.text.expandtabs(4), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line + 1 if error.problem_mark else 0
        raise source.broken(f"This is not valid YAML: {error.problem}", number) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise source.broken("This is not valid YAML") from error


def _listed(source: Source, mapping: Any, key: str) -> list[Any]:
    """Return the nodes of the list under a key."""
    if mapping is None:
        return []
    if mapping.id != "mapping":
        raise source.broken("This is not a conda environment, which has `dependencies:`")
    last = None
    for name, node in mapping.value:
        if name.value == key and node.value:
            last = node
    if last is None:
        return []
    if last.id != "sequence":
        raise source.broken(f"`{key}` must be a list", last.start_mark.line + 1)
    return list(last.value)


def _text(source: Source, node: Any) -> str:
    if node.id != "scalar":
        raise source.broken("A package must be one line of text", node.start_mark.line + 1)
    return str(node.value).strip()


def read_listing(source: Source) -> None:
    """Read the saved output of `conda list`: its table, `--export` or `--explicit`."""
    for number, line in logical_lines(source.text):
        if line == "@EXPLICIT":
            continue
        if url := _PACKAGE_URL.search(line[-300:]):
            words = list(url.groups())
        else:
            words = line.replace("<pip>", "pypi_0").split()[:3]
        add_conda(source, " ".join(words), source.at(number))


def add_conda(source: Source, spec: str, origin: str) -> None:
    """Take a specification such as `numpy=1.19`, `numpy 1.19.5 py37_0` or `conda-forge::numpy`."""
    found = _SPEC.fullmatch(spec.strip()) if len(spec) < 2000 else None
    if not found:
        source.wrong(spec, origin, "is not a conda package", "Write one such as numpy=1.19.")
        return
    name = found[1].lower()
    versions, build = _versions_and_build(found[2])
    channel = spec.strip().rpartition("::")[0]
    # The build string of a Python package has "py" in it, as in `py37_0`.
    is_exact_build = bool(build) and "*" not in build
    if name == "python":
        source.allow_python(versions, origin)
    elif name in ("pip", "wheel"):
        source.leave_out(spec, origin, "an installer that conda adds")
    elif canonicalize_name(name) in _NAMES:
        name = _NAMES[canonicalize_name(name)]
        if name == "opencv-python":  # Its wheels add a fourth number to OpenCV's version.
            versions = re.sub(r"^(==\d+\.\d+\.\d+)$", r"\1.*", versions)
        source.add(name + versions, origin)
    elif "py" not in build and (is_exact_build or _SYSTEM.fullmatch(name)):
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
    if text.startswith("["):  # As in `numpy[version='>=1.16',build=py37_0]`.
        fields = dict(re.findall(r"""(\w+)=['"]?((?:[^'"\],]|,(?!\s*\w+=))*)""", text))
        return from_conda(fields.get("version", "")), fields.get("build", "")
    text = re.sub(r"(?<=[<>=,|])\s+|\s+(?=[,|])", "", text)
    built = re.fullmatch(r"(\S*[\w*])[=\s]+([\w*.+]+)", text)
    if built:  # With a build string, the version is exact.
        return from_conda(re.sub("^=(?!=)", "", built[1])), built[2]
    return from_conda("*" if text == "=*" else text), ""
