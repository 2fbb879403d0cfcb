"""Which release a build is of, from `--tf`, `--ref` and `--source`."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TypeVar

from tfrecipes.knowledge import requested
from tfrecipes.knowledge.bazel.options import BuildOptions, validate
from tfrecipes.knowledge.bazel.release import Release
from tfrecipes.knowledge.choice import Candidate, best
from tfrecipes.model import BadInput, Evidence, Unsupported, minor, version_tuple
from tfrecipes.tables import eras, releases

Options = TypeVar("Options", bound=BuildOptions)

#: One release of each kind of build has a shipped lock. The others are resolved on demand.
SHIPPED = ("2.8", "2.12", "2.13", "2.15", "2.17", "2.19", "2.20")
_LINUX = "linux-x86_64"


def release_for(own: Release, options: Options) -> tuple[Release, Options]:
    """Return the release to build, and the options with `--tf` turned into its tag.

    `own` is the recipe's release. On Linux x86_64, the table of eras offers others. Any release
    that cannot be built raises `Unsupported`.
    """
    validate(options)
    version = _requested_version(own, options)
    if options.tf and not (options.ref or options.source):
        options = replace(options, ref=f"v{version}")
    series = minor(version)
    if not version or series == minor(own.version):
        return own, options
    if own.platform == _LINUX and series in eras.buildable():
        return _from_table(own, eras.buildable()[series], options), options

    # With a Bazel, a lock or an older source tree of the user's, the checks against the source
    # decide whether the recipe's own settings can build it.
    same_kind_of_python = eras.era_of(version).hermetic_python == own.era.hermetic_python
    if same_kind_of_python and (options.bazel or options.lock):
        return own, options
    if options.source and version_tuple(version) < version_tuple(own.version):
        return own, options

    # A source tree that is newer than the table is built like the table's last release.
    last = list(eras.buildable().values())[-1]
    is_newer = version_tuple(version) > version_tuple(last.version)
    if own.platform == _LINUX and options.source and is_newer:
        return _from_table(own, last, options), options
    raise _refusal(own, version)


def other_releases(own: Release) -> tuple[Release, ...]:
    """Return the releases beside `own` that have a shipped lock."""
    return tuple(_from_table(own, eras.buildable()[name], BuildOptions()) for name in SHIPPED)


def _requested_version(own: Release, options: BuildOptions) -> str:
    """Return the release or the minor version that the flags name, or an empty string."""
    tag = re.fullmatch(r"[vr](\d{1,3}\.\d{1,3}(\.\d{1,3})?)(-\w+)?", options.ref)
    source_version = tag[1] if tag else options.tree.version
    if not options.tf:
        return source_version

    in_table = [row.version for row in eras.buildable().values()]
    allowed: tuple[str, ...]
    if options.tf.strip().lower() not in ("latest", "newest"):
        allowed = requested.requested_releases(options.tf, None).versions
    elif own.platform == _LINUX:
        allowed = (in_table[-1],)
    else:
        allowed = (own.version,)

    if source_version:
        if minor(source_version) not in map(minor, allowed):
            raise BadInput(
                f"--tf is {options.tf}, but the source is {source_version}.", "Leave --tf out."
            )
        return source_version

    buildable = {own.version, *in_table}
    winner = best(Candidate(version, runs=version in buildable) for version in allowed)
    # The recipe's own patch release is the one that its pins are for.
    if own.version in allowed and minor(winner.release) == minor(own.version):
        return own.version
    return winner.release


def _from_table(own: Release, row: eras.Buildable, options: BuildOptions) -> Release:
    era = eras.era_of(row.version)
    bazel = options.tree.bazel or row.bazel
    needs = {
        "packaging": "TensorFlow's build instructions ask for it.",
        "requests": "TensorFlow's build instructions ask for it.",
    }
    if not era.hermetic_python:
        needs["setuptools<60"] = "Later ones replace distutils, from which the build reads paths."
    if not era.makes_wheel:
        needs["wheel<0.46"] = "Later ones leave bdist_wheel to a newer setuptools."
    return replace(
        own,
        version=row.version,
        sha256=row.sha256,
        bazel_range=(bazel, f"{version_tuple(bazel)[0]}.99"),
        bazel=bazel,
        bazel_sha256=eras.bazel_sha256(bazel),
        pythons=(era.python,),
        requires=row.requires,
        build_requires=needs,
        from_source=releases.from_source(row.version, options.python or era.python),
        evidence=Evidence.RESOLVED if minor(row.version) in SHIPPED else Evidence.PLANNED,
        is_default=False,
    )


def _refusal(own: Release, version: str) -> Unsupported:
    wheel = f"`tfrecipes setup --tf {version}`"
    if own.platform == _LINUX:
        series = [minor(own.version), *eras.buildable()]
        return Unsupported(
            f"{own.recipe} cannot build TensorFlow {version}: no checksums are known for both its "
            "source and its Bazel.",
            f"Choose --tf from: {', '.join(series)}. {wheel} installs the official wheel, which "
            "needs AVX.",
        )
    return Unsupported(
        f"{own.recipe} cannot build TensorFlow {version}: its Bazel, patches and compiler flags "
        f"are those of {minor(own.version)}.",
        f"Install the official wheel with {wheel}, or leave out --tf and --ref to build "
        f"{own.version}.",
    )
