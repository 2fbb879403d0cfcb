"""Checking that installed files still match their wheels."""

from __future__ import annotations

from tfrecipes.envs.distributions import has_hash
from tfrecipes.envs.prefixes import Prefix


def damaged_packages(prefix: Prefix) -> list[str]:
    """Return the projects with a file that is missing, or that matches no wheel's record of it."""
    owners: dict[str, set[str]] = {}
    hashes: dict[str, set[str]] = {}
    damaged = set()
    for package in prefix.distributions().values():
        has_record = str(package.info / "METADATA") in package.files
        if package.info.suffix == ".dist-info" and not has_record:
            damaged.add(package.name)
        for path, (digest, _) in package.files.items():
            if digest and not path.endswith(".pyc"):
                # Two wheels may hold one path; the later install wins, and that is no damage.
                owners.setdefault(path, set()).add(package.name)
                hashes.setdefault(path, set()).add(digest)
    for path, projects in owners.items():
        if not projects <= damaged and not has_hash(path, hashes[path]):
            damaged |= projects
    return sorted(damaged)
