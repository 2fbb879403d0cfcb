"""The requirements of a wheel built from old source, in a form that today's uv accepts."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from email import message_from_string
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tfrecipes.envs.uvconfig import for_uv, private_config

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")


def correct_requirements(wheel: Path) -> None:
    """Rewrite the malformed requirements that old tools let through, such as `opencv>=3.`."""
    path, text = _metadata(wheel)
    head, gap, description = text.partition("\n\n")
    head = re.sub(r"(?m)^(Requires-Dist: )(.+)", lambda x: x[1] + _valid(x[2]), head)
    if head + gap + description == text:
        return
    data = (head + gap + description).encode(errors="surrogateescape")
    with zipfile.ZipFile(wheel) as archive:
        members = [(info, archive.read(info)) for info in archive.infolist()]
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    row = f"{path},sha256={digest},{len(data)}".encode()
    with zipfile.ZipFile(wheel, "w") as archive:
        for info, content in members:
            if info.filename == path.removesuffix("METADATA") + "RECORD":
                content = re.sub(rb"(?m)^%b,[^\r\n]*" % re.escape(path.encode()), row, content)
            archive.writestr(info, data if info.filename == path else content)


def _valid(requirement: str) -> str:
    """Return the requirement as it was meant, or without its versions if that is not clear."""
    wanted, semicolon, marker = requirement.partition(";")
    meant = re.sub(r"([<>]=?\s*[\d.]*\d)\.?\*", r"\1", wanted)
    meant = re.sub(r"(?<=\d)\.(?=\s*([,)]|$))", "", meant)
    bare = re.split(r"[(<>=!~]", wanted)[0]
    for candidate in (wanted, meant, bare):
        try:
            Requirement(candidate + semicolon + marker)
        except InvalidRequirement:
            continue
        return candidate + semicolon + marker
    return requirement


@contextmanager
def known_to_uv(wheels: Sequence[Path]) -> Iterator[dict[str, str | None]]:
    """Yield variables with which uv takes these packages' requirements and builds none of them."""
    if not wheels:
        yield {}
        return
    text = f"dependency-metadata = [{', '.join(map(_table, wheels))}]\n"
    with for_uv() as usual:
        if settings := usual.get("UV_CONFIG_FILE"):
            text += Path(settings).read_text("utf-8")
    with private_config(text) as file:
        yield {"UV_CONFIG_FILE": file, "UV_NO_CONFIG": None}


def _table(wheel: Path) -> str:
    headers = message_from_string(_metadata(wheel)[1])
    extras = headers.get_all("Provides-Extra", [])
    table = {
        "name": headers["Name"],
        "version": headers["Version"],
        "requires-dist": headers.get_all("Requires-Dist", []),
        "provides-extra": [x for x in extras if re.fullmatch(r"[^\W_]([\w.-]*[^\W_])?", x)],
    }
    return "{" + ", ".join(f"{key} = {json.dumps(value)}" for key, value in table.items()) + "}"


def _metadata(wheel: Path) -> tuple[str, str]:
    with zipfile.ZipFile(wheel) as archive:
        path = next(filter(_METADATA.fullmatch, archive.namelist()))
        return path, archive.read(path).decode(errors="surrogateescape").replace("\r\n", "\n")
