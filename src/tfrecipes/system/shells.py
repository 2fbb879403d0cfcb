"""Commands that the user can paste into their own shell."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path


class Shell:
    """sh, and all that are like it."""

    def quote(self, word: str) -> str:
        return shlex.quote(word)

    def join(self, words: Iterable[str]) -> str:
        return " ".join(map(self.quote, words))

    def split(self, line: str) -> list[str]:
        """Return the words of a flag's value. Raise `ValueError` for an unclosed quote."""
        return shlex.split(line)

    def chain(self, commands: Iterable[str]) -> str:
        return " && ".join(commands)

    def assignment(self, name: str, value: str) -> str:
        return f"export {name}={self.quote(value)}"

    def activation(self, folders: Sequence[Path], *, has_script: bool) -> str:
        """Return the command that puts an environment's programs first."""
        if has_script:
            return f"source {self.quote(str(folders[0] / 'activate'))}"
        return f'export PATH={self.quote(str(folders[0]))}:"$PATH"'


class Cmd(Shell):
    def quote(self, word: str) -> str:
        if re.fullmatch(r"[\w\\/:.,=+@~\[\]-]+", word):
            return word
        # Only outside quotes can a percent sign be escaped.
        parts = (re.sub(r'(\\*)("|$)', r"\1\1\2\2", part) for part in word.split("%"))
        return "^%".join(f'"{part}"' for part in parts)

    def split(self, line: str) -> list[str]:
        words = shlex.shlex(line, posix=True)
        words.whitespace_split = True
        words.commenters = ""
        words.escape = ""  # A backslash is part of a path.
        return list(words)

    def assignment(self, name: str, value: str) -> str:
        return f'set "{name}={value}"'

    def activation(self, folders: Sequence[Path], *, has_script: bool) -> str:
        return self.assignment("PATH", ";".join([*map(str, folders), "%PATH%"]))


class PowerShell(Cmd):
    def quote(self, word: str) -> str:
        is_plain = re.fullmatch(r"--[\w-]+|-\w+|[\w\\/.][\w\\/:.=+-]*", word)
        return word if is_plain else self._literal(word)

    def _literal(self, text: str) -> str:
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"

    def join(self, words: Iterable[str]) -> str:
        line = super().join(words)
        return f"& {line}" if line.startswith("'") else line

    def chain(self, commands: Iterable[str]) -> str:
        return "; ".join(commands)  # The PowerShell that comes with Windows has no `&&`.

    def assignment(self, name: str, value: str) -> str:
        return f"$env:{name} = {self._literal(value)}"

    def activation(self, folders: Sequence[Path], *, has_script: bool) -> str:
        """By default PowerShell refuses to run a script such as activate.ps1."""
        first = "".join(f"{folder};" for folder in folders)
        return f"{self.assignment('Path', first)} + $env:Path"


def shell_for(system: str, variables: Mapping[str, str]) -> Shell:
    """PowerShell shows itself by adding the user's own folder of modules to PSModulePath."""
    if system != "nt":
        return Shell()
    profile = variables.get("USERPROFILE")
    if profile is not None and profile.lower() in variables.get("PSMODULEPATH", "").lower():
        return PowerShell()
    return Cmd()


shell = shell_for(os.name, os.environ)
