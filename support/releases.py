"""A loopback index whose tiny wheels have the names and the dependencies of real ones."""

from support.engine import make_wheel
from tfrecipes.envs.records import read_entries
from tfrecipes.tables.releases import DISTRIBUTIONS

_TENSORFLOW = ("numpy>=1.16", "protobuf>=3.9", "h5py", "six~=1.15.0")
PACKAGES = (
    ("tensorflow_cpu", "2.3.0", _TENSORFLOW),
    ("tensorflow_cpu", "2.3.4", _TENSORFLOW),
    ("tensorflow_cpu", "2.2.3", _TENSORFLOW),
    ("tensorflow", "2.3.0", _TENSORFLOW),
    ("tensorflow", "2.13.1", ()),
    *(("numpy", version, ()) for version in ("1.17.0", "1.18.5", "1.21.6")),
    *(("protobuf", version, ()) for version in ("3.15.1", "3.20.3", "4.24.4")),
    *(("h5py", version, ()) for version in ("2.10.0", "3.8.0")),
    *(("six", version, ()) for version in ("1.15.0", "1.16.0")),
    *(("tqdm", version, ()) for version in ("4.50.0", "4.60.0")),
    *(("keras", version, ()) for version in ("2.4.3", "2.11.0")),
    *(("tensorflow_probability", version, ()) for version in ("0.11.1", "0.19.0")),
    ("setuptools", "68.0.0", ()),
    ("scikit_learn", "1.0.2", ("numpy",)),
    ("greedy", "1.0", ("numpy>=1.21",)),
    ("needs_tensorflow", "1.0", ("tensorflow>=2",)),
)


def fill_index(folder):
    for name, version, requires in PACKAGES:
        make_wheel(folder, name, version, requires)


def platform_wheel(folder, name, version, platform):
    wheel = make_wheel(folder, name, version)
    return wheel.rename(wheel.with_name(wheel.name.replace("-any.", f"-{platform}.")))


def pins(lock):
    return {entry.name: entry.version for entry in read_entries(lock)}


def tensorflows(packages):
    return {name: version for name, version in packages.items() if name in DISTRIBUTIONS}
