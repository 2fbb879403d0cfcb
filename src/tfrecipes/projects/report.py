"""What was chosen for a project and why, for people and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from tfrecipes.model.targets import Target
from tfrecipes.projects.changes import Change
from tfrecipes.projects.facts import Project
from tfrecipes.resolve.index import Index

#: A conda export can list fifty system libraries, which would bury the changes that matter.
_LEFT_OUT = 12
_FILES_SHOWN = 6


@dataclass(frozen=True)
class Download:
    """What a set of versions takes to install, if nothing is cached."""

    #: 0 if the index gives no sizes.
    megabytes: int
    from_source: tuple[str, ...]
    #: False if more will come: a GPU's libraries, or in a plan what the packages depend on.
    is_whole: bool

    @classmethod
    def of(
        cls, versions: Mapping[str, str], target: Target, index: Index, is_whole: bool
    ) -> Download:
        index.prefetch(versions)
        megabytes = 0.0
        from_source = []
        for name, version in versions.items():
            published = index.release(name, version)
            if published is None:
                continue
            megabytes += published.megabytes(target)
            if not published.has_wheel(target):
                from_source.append(f"{name} {version}")
        return cls(round(megabytes), tuple(from_source), is_whole)

    def lines(self) -> list[str]:
        lines = []
        if self.megabytes:
            about = "about" if self.is_whole else "at least"
            lines.append(f"Download: {about} {self.megabytes:,} MB, less what is cached")
        if self.from_source:
            lines.append(f"Built from source: {', '.join(self.from_source)}")
        return lines


@dataclass(frozen=True)
class Report:
    project: Project
    #: Why that release, and why that Python.
    reasons: dict[str, str]
    #: Empty if `--lock` chose them.
    release: str = ""
    python: str = ""
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()
    download: Download | None = None
    #: The candidates that failed before this one.
    tried: list[str] = field(default_factory=list)

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(each.path for each in self.project.declarations))

    def as_json(self) -> dict[str, Any]:
        dated = self.project.dated
        return {
            "folder": str(self.project.folder),
            "date": dated.day.isoformat() if dated else None,
            "date_source": dated.source if dated else None,
            "sources": self.sources,
            "code_files": len(self.project.code.files),
            "tensorflow": self.release or None,
            "python": self.python or None,
            "reasons": self.reasons,
            "changes": [asdict(change) for change in self.changes],
            "download_mb": self.download.megabytes if self.download else None,
            "from_source": self.download.from_source if self.download else None,
            "notes": list(self.notes),
            "tried": self.tried,
        }

    def lines(self) -> list[str]:
        code = self.project.code
        dated = self.project.dated
        files = "1 code file" if len(code.files) == 1 else f"{len(code.files)} code files"
        read = f"{_some(self.sources)}, and {files}" if self.sources else files
        lines = [f"Read: {read}"]
        if code.mains:
            lines.append(f"Main: {_some([entry.path for entry in code.mains])}")
        if dated:
            lines.append(f"Date: {dated.day}, from {dated.source}")
        elif self.release:
            lines.append(
                "Date: none found, so packages are of the release's time. --date sets one."
            )
        if self.release:
            lines.append(f"TensorFlow {self.release}: {self.reasons['release']}")
            lines.append(f"Python {self.python}: {self.reasons['python']}")

        # The resolver has announced each build already.
        lines += [each.text for each in self.changes if each.kind in ("moved", "added")]
        left_out = [each for each in self.changes if each.kind in ("left-out", "optional")]
        lines += [each.text for each in left_out[:_LEFT_OUT]]
        if rest := left_out[_LEFT_OUT:]:
            lines.append(f"Also left out (--json says why): {', '.join(x.package for x in rest)}.")
        if self.download:
            lines += self.download.lines()
        return [*lines, *(f"Note: {note}" for note in self.notes)]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _FILES_SHOWN} more" if len(names) > _FILES_SHOWN else ""
    return ", ".join(names[:_FILES_SHOWN]) + more
