"""Formatting findings for the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from tfrecipes.cli.command import Verbatim
from tfrecipes.model import Problem


def finding_lines(findings: Sequence[Problem]) -> list[str]:
    """Return a paragraph for each finding, marking alternative causes of a message as possible."""
    lines: list[str] = []
    ambiguous = ""
    for finding in findings:
        rivals = [each for each in findings if each.check and each.evidence == finding.evidence]
        if finding.check and len(rivals) > 1 and finding.evidence != ambiguous:
            ambiguous = finding.evidence
            lines += [Verbatim(f'"{ambiguous}" has several possible causes, likeliest first.'), ""]
        label = "possible" if finding.check else finding.severity
        details = {
            "Cause": finding.cause,
            "Check": finding.check,
            "Fix": finding.fix,
            "See": finding.report,
        }
        lines.append(f"{label}: {finding.kind}")
        if finding.evidence and (not finding.check or len(rivals) == 1):
            lines.append(Verbatim(f"  Log:   {finding.evidence}"))
        lines += [f"  {name + ':':6} {text}" for name, text in details.items() if text]
        lines.append("")
    return lines[:-1]
