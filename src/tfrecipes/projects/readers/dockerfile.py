"""A Dockerfile: the TensorFlow and Python of its image, and what it installs with pip."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfrecipes.projects.readers.pip_commands import from_command, ties_of_command
from tfrecipes.projects.readers.source import Source
from tfrecipes.projects.readers.versions import series

_MAX_VALUE = 2000
_TENSORFLOW_IMAGE = re.compile(
    r"(intel-optimized-)?tensorflow(-(gpu|training|notebook|aarch64))?|tf2?-[cg]pu(\.\d.*)?"
)


def read(source: Source) -> None:
    variables: dict[str, str] = {}
    for number, instruction, text in _instructions(source.text):
        text = _filled(text, variables)
        if instruction in ("ARG", "ENV"):
            pairs = re.findall(r"""(?<!\S)(\w+)=("[^"]*"|'[^']*'|\S*)""", text)
            for name, value in pairs or re.findall(r"^(\w+)\s+(.+)", text):
                variables[name] = value.strip("\"'")[:_MAX_VALUE]
        elif instruction == "FROM":
            image = next((word for word in text.split() if not word.startswith("--")), "")
            _image(source, image.strip("\"'").lower(), source.at(number))
        elif instruction == "RUN":
            if text.startswith("["):  # The form that lists the words as JSON.
                text = re.sub(r'"\s*,\s*"', '" "', text.strip("[] "))
            source.keep(from_command(text, source.at(number)))
            source.ties += ties_of_command(text, source.at(number), variables)


def _instructions(text: str) -> Iterator[tuple[int, str, str]]:
    pending: list[str] = []
    start = 0
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            start = start if pending else number
            pending.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                word, *rest = " ".join(pending).split(maxsplit=1)
                yield start, word.upper(), "".join(rest)
                pending = []


def _filled(text: str, variables: dict[str, str]) -> str:
    """Fill in the variables that have a value or a default."""
    return re.sub(
        r"\$(?:\{(\w+)(?::?-([^}$]*))?\}|(\w+))",
        lambda found: variables.get(found[1] or found[3]) or found[2] or found[0],
        text,
        count=200,
    )


def _image(source: Source, image: str, origin: str) -> None:
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    if name == "python" and (version := re.match(r"\d\.\d+", tag)):
        source.allow_python(version[0], origin)
    if not _TENSORFLOW_IMAGE.fullmatch(name):
        return
    source.add(f"tensorflow{_release(name, tag)}", origin)
    if python := re.search(r"(?:py|python-?)3\.?(\d+)", f"{name}:{tag}"):
        source.allow_python(f"3.{python[1]}", origin)


def _release(name: str, tag: str) -> str:
    if google := re.match(r"tf2?-[cg]pu\.(\d)-(\d+)", name):
        return series(f"{google[1]}.{google[2]}")
    # NVIDIA's tags start with a year and a month, and give only the major version, as in -tf2.
    found = re.search(r"(?:^|tf-?|tensorflow-)([12]\.\d+(?:\.\d+)?(?:rc\d)?)", tag)
    found = found or re.search(r"-tf([12])\b", tag)
    return series(found[1]) if found else ""
