"""pip-compile for another platform, from metadata alone.

pip-compile resolves for the interpreter that runs it, and ignores `--platform`. This changes the
markers and wheel tags that pip sees, and spares it every download that it can. It reaches into
pip and pip-tools, so both are pinned in `constraints/pip-tools`.
"""

from __future__ import annotations

import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator


def main(request: dict[str, Any]) -> dict[str, Any]:
    _pose_as(request["platforms"], request["markers"])
    _wheels_only(frozenset(request["from_source"]))
    _skip_foreign_wheels(request["markers"]["sys_platform"], frozenset(request["from_source"]))
    _prefer_published_files()
    _hash_from_index(request["later_platforms"])
    _read_metadata_only(Path(request["cache"]))

    from piptools.scripts.compile import cli

    try:
        cli.main(request["arguments"], standalone_mode=False)
    except SystemExit as stop:
        return {"ok": not stop.code}
    return {"ok": True}


def _pose_as(platforms: list[str], values: dict[str, str]) -> None:
    from pip._internal.models.target_python import TargetPython
    from pip._vendor.packaging import markers

    environment = {**markers.default_environment(), **values}
    markers.default_environment = environment.copy
    initialise = TargetPython.__init__

    def target(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        self.platforms = platforms

    TargetPython.__init__ = target


def _wheels_only(from_source: frozenset[str]) -> None:
    from pip._internal.models.format_control import FormatControl

    FormatControl.get_allowed_formats = lambda self, name: frozenset(
        {"binary", "source"} if name in from_source else {"binary"}
    )


def _skip_foreign_wheels(system: str, from_source: frozenset[str]) -> None:
    """Drop other platforms' wheels before pip examines them.

    pip takes seconds to reject the ten thousand files of a project such as grpcio one by one.
    """
    from pip._internal.models.link import Link
    from pip._vendor.packaging.utils import canonicalize_name

    other = {"darwin": "win|linux", "win32": "win32|linux|macosx"}.get(system, "win|macosx")
    abi = f"-(?!cp3{sys.version_info[1]}m?-)[cp][py]\\w+-[^-]+"
    foreign = re.compile(f"({abi}|-[^-]*(musl|i686|{other})[^-]*)\\.whl$")
    parse = Link.from_json

    def from_json(file: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        name = file.get("filename", "")
        if foreign.search(name) and canonicalize_name(name.partition("-")[0]) not in from_source:
            return None
        return parse(file, *args, **kwargs)

    Link.from_json = from_json


def _prefer_published_files() -> None:
    """Use a local folder of wheels only for projects that no index has."""
    from pip._internal.index.package_finder import PackageFinder

    find = PackageFinder.find_all_candidates

    def published(self: Any, project_name: str) -> Any:
        found = find(self, project_name)
        return [candidate for candidate in found if not candidate.link.is_file] or found

    published.cache_clear = getattr(find, "cache_clear", None)  # type: ignore[attr-defined]
    PackageFinder.find_all_candidates = published


def _hash_from_index(later_platforms: list[str]) -> None:
    """Hash the files for the target and for its later systems, by the index's hash if it has one.

    An installer takes the newest wheel that its system can run. Only an index that lists hashes
    lets it pass over one that the lock lacks.
    """
    from pip._internal.models.wheel import Wheel
    from pip._internal.utils.compatibility_tags import get_supported
    from piptools.repositories.pypi import PyPIRepository

    later_tags = get_supported(platforms=later_platforms)
    supported = Wheel.supported
    allow_all_wheels = PyPIRepository.allow_all_wheels

    @contextmanager
    def allow_later_wheels(self: Any) -> Iterator[None]:
        with allow_all_wheels(self):  # It restores `Wheel.supported` at its end.
            Wheel.supported = lambda wheel, tags: supported(wheel, later_tags)
            yield

    download_and_hash = PyPIRepository._get_file_hash
    PyPIRepository.allow_all_wheels = allow_later_wheels
    PyPIRepository._get_hashes_from_pypi = lambda self, ireq: {}
    PyPIRepository._get_file_hash = lambda self, link: (
        f"sha256:{link.hash}" if link.hash_name == "sha256" else download_and_hash(self, link)
    )


def _read_metadata_only(cache: Path) -> None:
    """Read dependencies by range requests, once. For a source archive, use a wheel's metadata."""
    from pip._internal.index.package_finder import LinkEvaluator
    from pip._internal.metadata import get_metadata_distribution
    from pip._internal.operations.prepare import RequirementPreparer
    from pip._vendor.packaging.utils import canonicalize_name

    wheels: dict[str, list[Any]] = {}
    evaluate = LinkEvaluator.evaluate_link

    def remember(self: Any, link: Any) -> Any:
        if link.is_wheel:
            release = "-".join(link.filename.split("-")[:2])
            wheels.setdefault(canonicalize_name(release), []).append(link)
        return evaluate(self, link)

    def sibling(link: Any) -> Any:
        release = canonicalize_name(link.splitext()[0])
        tag = f"-cp3{sys.version_info[1]}-"
        return max(wheels.get(release, ()), key=lambda wheel: tag in wheel.filename, default=None)

    def metadata(self: Any, req: Any) -> Any:
        link = req.link if req.link.is_wheel else sibling(req.link)
        if link is None or link.is_file or req.req is None:
            return None
        kept = cache / f"{link.filename[:150]}-{link.hash}"
        if not kept.is_file():
            self.use_lazy_wheel = True
            dist = link is req.link and self._fetch_metadata_using_link_data_attr(req)
            dist = dist or self._fetch_metadata_using_lazy_wheel(link)
            if dist is None or not link.hash:
                return dist
            partial = cache / f".{os.getpid()}.partial"
            partial.write_bytes(dist.read_text("METADATA").encode())
            partial.replace(kept)
        print(f"[tfrecipes] {link.filename}")
        return get_metadata_distribution(kept.read_bytes(), link.filename, req.req.name)

    LinkEvaluator.evaluate_link = remember
    RequirementPreparer._fetch_metadata_only = metadata
    RequirementPreparer.prepare_linked_requirements_more = lambda *args, **kwargs: None
