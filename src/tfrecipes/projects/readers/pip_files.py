"""Requirements files, and the listings of pip and conda that people save in their place."""

from __future__ import annotations

import re

from tfrecipes.model.requirements import logical_lines
from tfrecipes.projects.readers import conda_files
from tfrecipes.projects.readers.conda_specs import add_conda
from tfrecipes.projects.readers.source import Source

_CONDA_YAML = re.compile(r"(?m)^dependencies:[ \t]*\n[ \t]*[-#]")
_CONDA_EXPORT = re.compile(r"(?m)^(@EXPLICIT|[\w.-]+=\d[\w.!+]*=\w[\w.+]*)[ \t]*$")
_CONDA_TABLE = re.compile(r"(?m)^# Name +Version +Build.*\n\w[\w.-]* +\d")
_PIP_TABLE = re.compile(r"(?m)^Package +Version.*\n-+ +-+")


def is_plain(text: str) -> bool:
    """Return whether the text is in pip's own format, and is not a listing."""
    return not any(x.search(text) for x in (_CONDA_YAML, _CONDA_EXPORT, _CONDA_TABLE, _PIP_TABLE))


def read(source: Source) -> None:
    if _CONDA_YAML.search(source.text):
        conda_files.read(source)
    elif _CONDA_EXPORT.search(source.text) or _CONDA_TABLE.search(source.text):
        _conda_listing(source)
    elif header := _PIP_TABLE.search(source.text):
        _pip_table(source, source.text.count("\n", 0, header.end()) + 1)
    else:
        source.add_lines(source.path, source.text)


def _conda_listing(source: Source) -> None:
    for number, line in logical_lines(source.text):
        url = re.search(r"/([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)(#.*)?$", line[-300:])
        words = url.groups()[:3] if url else line.replace("<pip>", "pypi_0").split()[:3]
        if line != "@EXPLICIT":
            add_conda(source, " ".join(words), source.at(number))


def _pip_table(source: Source, header_end: int) -> None:
    for number, line in logical_lines(source.text):
        # pip's warnings land among the rows when both of its streams are saved.
        if number <= header_end or re.match(r"WARNING|\[notice\]|You (are|should) |Note:", line):
            continue
        words = line.split()
        if len(words) > 2 and re.match(r"/|[A-Za-z]:[\\/]", words[2]):
            source.leave_out(line, source.at(number), "installed from a folder of the author's")
            source.refuse(words[0], source.at(number), "a folder of the author's")
        else:
            source.add("==".join(words[:2]), source.at(number))
