"""The flags that every source build shares, and what they ask of Bazel."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Optional

from tfrecipes.knowledge.bazel import trees
from tfrecipes.model import BadInput, Machine, Requirements, Text, join, option
from tfrecipes.model.bazel import CACHES_LINK
from tfrecipes.tables.cpus import Cpu, find_cpu, target_cpu

#: The memory for one compiler on TensorFlow's larger kernels, and for Bazel itself.
GB_PER_JOB = 2
GB_FOR_BAZEL = 2
#: `[user:password@]host[:port]`, and the two kinds of address that Bazel takes.
_HOST = r"([^/\s]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?"
_GRPC_ADDRESS = rf"(grpcs?://)?{_HOST}/?"
_HTTP_ADDRESS = rf"https?://{_HOST}(/\S*)?"
#: How many actions run at once with a remote executor, unless `--jobs` says.
_REMOTE_JOBS = 32


@dataclass(frozen=True)
class BuildOptions:
    """The flags of a recipe that builds TensorFlow. Subclass it to add more."""

    python: str = option("", "The Python, as X.Y. A missing one comes from conda-forge.")
    ref: str = option("", "A tag, branch or commit to build in place of the pinned release.")
    source: Optional[Path] = option(None, "Build a copy of this source folder. It is only read.")
    patch: tuple[str, ...] = option((), "A unified diff to apply too. Repeat it for more.")
    lock: Optional[Requirements] = option(
        None, "Hashed pins of the source's requirements, for a release that needs others."
    )
    bazel: Optional[Path] = option(None, "Use this Bazel instead of downloading the pinned one.")
    cpu: str = option("", "The CPU that will run the wheel. Default: this machine's.")
    jobs: int = option(0, "The most actions at once. Default: what cores and memory allow.")
    output: Optional[Path] = option(None, "Copy the wheel to this folder.")
    disk_cache: bool = option(True, "Keep each compiled file in the cache, for later builds.")
    remote_cache: str = option("", "A shared Bazel cache: grpc://, grpcs://, http:// or https://.")
    remote_executor: str = option("", "A Remote Execution API service: grpc:// or grpcs://.")
    bazel_flag: tuple[str, ...] = option((), "One more flag for `bazel build`. Repeat it for more.")
    tf: str = option("", "The release to build, such as 2.20. Default: the article's.")

    #: What `source` says of itself. It is read with the flags, so that planning needs no I/O.
    tree: ClassVar[trees.Facts] = trees.Facts()

    def __post_init__(self) -> None:
        if self.source:
            object.__setattr__(self, "tree", trees.facts_of(Path(self.source)))


@dataclass(frozen=True)
class GccOptions(BuildOptions):
    """The flags of a build on Linux. `gcc_for` turns them into a compiler."""

    compiler: str = option("", "`system`, or a compiler's path. Default: one from conda-forge.")

    def __post_init__(self) -> None:
        super().__post_init__()
        # As with a flag of type `Path`, a path is made absolute when it is read, not in the plan.
        if "/" in self.compiler:
            path = os.path.abspath(os.path.expanduser(self.compiler))
            object.__setattr__(self, "compiler", path)


def validate(options: BuildOptions) -> None:
    """Raise `BadInput` for a flag that no build could use."""
    if options.ref and options.source:
        raise BadInput("--ref and --source each name a source.", "Give only one of them.")
    if options.ref and not _is_git_ref(options.ref):
        raise BadInput(
            f"--ref {options.ref[:80]!r} is not the name of a tag, branch or commit.",
            "Give one such as v2.4.4.",
        )
    if options.python and not re.fullmatch(r"3\.\d{1,2}", options.python):
        raise BadInput(f"--python cannot be {options.python[:80]!r}.", "Give it as X.Y: 3.7.")
    if options.jobs < 0:
        raise BadInput(f"--jobs cannot be {options.jobs}.", "Give 1 or more, or leave it out.")
    for flag in options.bazel_flag:
        if not flag.startswith("-"):
            raise BadInput(
                "Each --bazel-flag must be one whole flag.", "Write --bazel-flag=--NAME=VALUE."
            )
    cache = options.remote_cache
    if cache and not (_is_grpc_address(cache) or re.fullmatch(_HTTP_ADDRESS, cache)):
        raise _bad_address("--remote-cache", "grpc(s)://HOST:PORT, or http(s)://HOST/PATH")
    if options.remote_executor and not _is_grpc_address(options.remote_executor):
        raise _bad_address("--remote-executor", "grpc(s)://HOST:PORT")


def _is_git_ref(name: str) -> bool:
    """Return whether the name is safe to put in the URL of a source archive."""
    return bool(re.fullmatch(r"\w[\w./+-]{0,199}", name)) and ".." not in name


def _is_grpc_address(url: str) -> bool:
    # A bare HOST:PORT will do, but a login must follow a scheme.
    if "@" in url and "://" not in url:
        return False
    return bool(re.fullmatch(_GRPC_ADDRESS, url))


def _bad_address(flag: str, forms: str) -> BadInput:
    # The address is not repeated in the message: a malformed one would defeat redaction.
    return BadInput(
        f"The value of {flag} is not an address that Bazel can use.",
        f"Give {forms}. Percent-encode any password.",
    )


def target(options: BuildOptions, machine: Machine, arch: str) -> Cpu:
    """Return the CPU to build for: the one that `--cpu` names, or else the machine's.

    `arch` is the recipe's architecture, `x86_64` or `arm64`. A machine of another architecture
    gets a generic CPU, so that planning goes on and the recipe's own `Require` refuses it.
    """
    cpu = target_cpu(options.cpu, machine)
    if cpu.arch == arch:
        return cpu
    if options.cpu and machine.arch == arch:
        raise BadInput(
            f"{cpu.name} is an {cpu.arch} CPU, and this recipe builds for {arch}.",
            f"Name an {arch} CPU with --cpu.",
        )
    return find_cpu(arch)


def local_jobs(machine: Machine, limit: int = 0) -> int:
    """Return how many compilers can run here at once without running out of memory."""
    by_memory = (round(machine.memory_gb) - GB_FOR_BAZEL) // GB_PER_JOB
    jobs = min(machine.cores, by_memory)
    if limit:
        jobs = min(jobs, limit)
    return max(1, jobs)


def resource_flags(options: BuildOptions, machine: Machine) -> list[Text]:
    """Return the flags that set where actions run, how many at once, and where they are cached."""
    jobs = local_jobs(machine, options.jobs)
    flags: list[Text] = [join("--repository_cache=", CACHES_LINK / "repositories")]
    if options.remote_executor:
        flags += [
            f"--jobs={options.jobs or _REMOTE_JOBS}",
            f"--local_cpu_resources={jobs}",
            f"--remote_executor={_address(options.remote_executor)}",
            # Only compile actions run remotely, so a worker needs neither our Python nor the
            # target's CPU.
            "--spawn_strategy=local",
            "--strategy=CppCompile=remote,local",
            "--remote_timeout=3600",
        ]
    else:
        flags.append(f"--jobs={jobs}")
    if options.remote_cache:
        flags.append(f"--remote_cache={_address(options.remote_cache)}")
    # Older Bazels refuse a disk cache beside a gRPC service.
    remote = options.remote_executor or options.remote_cache
    if options.disk_cache and not remote:
        flags.append(join("--disk_cache=", CACHES_LINK / "actions"))
    return flags


def _address(url: str) -> str:
    """Return the URL with a scheme.

    Without one, some Bazel versions assume TLS and others do not.
    """
    if "://" not in url:
        url = f"grpc://{url}"
    return url.rstrip("/")
