"""Reads the commands and the examples out of the manual.

At a release, `python -m support.manual > tests/compatibility/data/commands/COMMIT.txt` records
its commands, and the tests then hold every later version to them.
"""

import re
import shlex
from functools import cache

from support.program import ROOT
from tfrecipes.cli.tasks import build_namespace
from tfrecipes.engine.catalogue import catalogue

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
_SHELLS = ("sh", "bat")
#: The ways to start the program. The last is a bundle's launcher.
_PROGRAM = re.compile(r"tfrecipes|invoke|\./run|\./run\.cmd|\S+/tool/run")
_OWN_MODULE = re.compile(r"python -m (checks|scripts|benchmarks)\.")


@cache
def tasks():
    """Return the program's tasks, keyed by each of their names."""
    namespace = build_namespace()
    found = {}
    for name, aliases in namespace.task_names.items():
        for each in (name, *aliases):
            found[each] = namespace[name]
    return found


def pages(root=ROOT):
    found = [root / "README.md", root / "CONTRIBUTING.md"]
    found += sorted(root.glob("docs/**/*.md"))
    found += sorted(root.glob("recipes/*/README.md"))
    return found


def code_blocks(page, *languages):
    blocks = _BLOCK.findall(page.read_text("utf-8"))
    return [code for language, code in blocks if language in languages]


def inline_code(page):
    prose = _BLOCK.sub("", page.read_text("utf-8"))
    return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose)]


def commands(root=ROOT):
    """Return each command of the manual once, starting with `tfrecipes`, `nox` or `python -m`."""
    found = set()
    for page in pages(root):
        for block in code_blocks(page, *_SHELLS):
            for line in block.replace("\\\n", " ").splitlines():
                found.update(commands_in(line))
        for code in inline_code(page):
            if _starts_with_a_task(code):
                found.update(commands_in(f"tfrecipes {code}"))
            elif " " in code:
                found.update(commands_in(code))
    return sorted(found)


def commands_in(line):
    """Return our commands in a line of shell, which may pipe, loop or redirect."""
    line = line.replace("\\", "/")  # A path on Windows.
    line = re.sub(r"[\[\]]", "", line)  # An optional part, as in `exec [--env E]`.
    found = []
    for words in _simple_commands(line):
        if words[0] in ("do", "time", "sh"):
            words = words[1:]
        while words and re.match(r"\w+=", words[0]):  # A variable for this command.
            words = words[1:]
        if not words:
            continue
        if _PROGRAM.fullmatch(words[0]):
            words = ["tfrecipes", *words[1:]]
        if words[:2] == ["tfrecipes", "nox"]:
            words = words[1:]
        command = shlex.join(words)
        if words[0] in ("tfrecipes", "nox") or _OWN_MODULE.match(command):
            found.append(command)
    return found


def _simple_commands(line):
    """Split a line at the shell's operators, and return the words of each part."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:  # An open quote: this is a message or a pattern, and no command.
        return []
    parts = [[]]
    for token in tokens:
        if re.fullmatch(r"[();<>|&]+", token):
            parts.append([])
        else:
            parts[-1].append(token)
    return [words for words in parts if words]


def _starts_with_a_task(code):
    """Prose leaves the program's name out, as in `doctor --fix` and `build-m1.numpy`."""
    word = code.partition(" ")[0]
    recipe = word.partition(".")[0]
    return word == "help" or word in tasks() or recipe in catalogue().recipes


if __name__ == "__main__":
    print("\n".join(commands()))
