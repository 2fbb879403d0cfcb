"""pyenv's `.python-version`, and the `runtime.txt` of Heroku and Binder."""

from __future__ import annotations

import re

from tfrecipes.model.requirements import logical_lines
from tfrecipes.projects.readers.source import Source


def read(source: Source) -> None:
    """Take the first version. Such a file may also name a virtualenv, which tells nothing."""
    for number, line in logical_lines(source.text):
        if found := re.match(r"(?i)(?:c?python[-@ ]?)?([23]\.\d+)", line):
            source.allow_python(found[1], source.at(number))
            return
