"""Parsing Python of any age, whichever Python the tool itself runs on.

Where a file does not parse, each statement that is at fault gives way to one that has the same
dotted names and the same place in the file's blocks.
"""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass


def _string_pattern(quote: str) -> str:
    """Return the pattern of a string between three of these quotes, or else between single ones."""
    plain = rf"[^{quote}\\]*"
    triple = rf"{quote * 3}{plain}(?:(?:\\.|{quote}(?!{quote * 2})){plain})*{quote * 3}"
    in_line = rf"[^{quote}\\\n]*"
    single = rf"{quote}{in_line}(?:\\.{in_line})*{quote}"
    return f"{triple}|{single}"


_STRING = _string_pattern('"') + "|" + _string_pattern("'")
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|#[^\n]*", re.DOTALL)
#: What decides where a statement ends: strings, comments, brackets and line ends.
_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|\\\n|[()\[\]{{}}\n]", re.DOTALL)
_MAGIC = re.compile(r"[ \t]*(?:(?:[\w, ]+=[ \t]*)?[!%?](?:\\\n|.)*|[\w.]+\?+[ \t]*$)", re.MULTILINE)
#: IPython runs these without their `%` too.
_BARE_MAGIC = re.compile(r"[ \t]*(?:(?:pip3?|conda|cd|ls|mkdir|cat|rm|cp|mv) +[^=(\s]|ls$|pwd$)")
_DOTTED = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+", re.ASCII)
#: Syntax that only Python 2 has.
_PYTHON2 = re.compile(
    r"""(?:^|[:;]\s*)(?:print|exec)(?:\s+[^\s(=]|["'])|^except\b[^:]*,\s*\w+\s*:|`|<>"""
    r"""|^raise\s+[\w.]+\s*,|\bur["']|(?<![\w.])(?:0\d+|\d+L|0x[\da-fA-F]+L)\b"""
    r"|\blambda\s*\(|^def\s+\w+\s*\((?:[^()]*,)?\s*\("
)
#: Syntax of some Python 3: `async` as a name up to 3.6, and what came after 3.9.
_OTHER_PYTHON3 = re.compile(
    r"""\b(?:async|await)\b|^(?:match|case)\b.*:|^except\s*\*|^type\s+\w|^with\s*\("""
    r"""|^(?:def|class)\s+\w+\s*\[|\b(?:[fFt][rR]?|[rR][fFt])["']|\[[^\]]*\*|:\s*\*\w""",
    re.DOTALL,
)
_CLAUSE = re.compile(r"(else|elif|except|finally|try|def|async\s+def|case)\b")
#: What has to come before a clause for it to parse.
_BEFORE_CLAUSE = {
    "else": "if 1: pass\n",
    "elif": "if 1: pass\n",
    "except": "try: pass\n",
    "finally": "try: pass\n",
}
_FAULTS = (SyntaxError, ValueError, RecursionError, MemoryError)


@dataclass(frozen=True)
class Parsed:
    tree: ast.Module
    #: The text that the tree was made from. Its lines are numbered as the original's are.
    text: str
    is_python2: bool = False
    #: The first line that no Python accepts, or 0.
    broken_line: int = 0


def parse(text: str) -> Parsed:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old code is full of invalid escape sequences.
        try:
            return Parsed(ast.parse(text), text)
        except _FAULTS as error:
            return _recover(text, error)


def statements(text: str, *, magics: bool = False) -> Iterator[str]:
    """Split text into logical lines. With `magics`, IPython's commands end with their line."""
    start = 0
    while start < len(text):
        end = len(text)
        depth = 0
        if magics and (magic := _MAGIC.match(text, start)):
            end = magic.end() + 1
        else:
            for token in _TOKEN.finditer(text, start):
                if token[0] in "([{":
                    depth += 1
                elif token[0] in ")]}":
                    depth -= 1
                elif token[0] == "\n" and depth <= 0:
                    end = token.end()
                    break
        yield text[start:end]
        start = end


def is_magic(statement: str) -> bool:
    return bool(_MAGIC.match(statement) or _BARE_MAGIC.match(statement))


def replaced(statement: str, code: str) -> str:
    """Return `code` with the statement's indentation and number of lines."""
    indent = statement[: len(statement) - len(statement.lstrip(" \t"))]
    return indent + code + "\n" * statement.count("\n")


def _blank(string_or_comment: re.Match[str]) -> str:
    return "" if string_or_comment[0].startswith("#") else '""'


def _recover(text: str, error: Exception) -> Parsed:
    """Parse a text that failed with `error`, with a stand-in for each statement at fault."""
    is_python2 = isinstance(error, TabError)
    broken = 0
    line = 1
    kept = []
    for statement in statements(text.replace("\0", " ").expandtabs(8)):
        code = _STRING_OR_COMMENT.sub(_blank, statement).strip()
        if code and not _is_valid(statement.strip(), code):
            if _PYTHON2.search(code):
                is_python2 = True
            elif not _OTHER_PYTHON3.search(code):
                broken = broken or line
            statement = replaced(statement, _stand_in(code))
        kept.append(statement)
        line += statement.count("\n")
    text = "".join(kept)
    try:
        return Parsed(ast.parse(text), text, is_python2, broken)
    except _FAULTS as second:
        broken = broken or getattr(second, "lineno", None) or 1
    # The blocks are beyond repair, so only the statements that start a line can be trusted.
    text = ""
    for statement in kept:
        text += statement if _parses(statement) else "\n" * statement.count("\n")
    tree = ast.parse(text if _parses(text) else "")
    return Parsed(tree, text, is_python2, broken)


def _parses(text: str) -> bool:
    try:
        ast.parse(text)
    except _FAULTS:
        return False
    return True


def _clause(code: str) -> str:
    found = _CLAUSE.match(code)
    return found[1].split()[-1] if found else ""


def _is_valid(statement: str, code: str) -> bool:
    """Whether a statement parses, given the least that has to stand around it."""
    clause = _clause(code)
    if code.startswith("match") and code.endswith(":"):
        return False
    text = _BEFORE_CLAUSE.get(clause, "") + statement
    if code.endswith(":"):
        text += "\n pass"
    if clause == "try":
        text += "\nfinally: pass"
    if code.startswith("@"):
        text += "\ndef f(): pass"
    return _parses(text)


def _stand_in(code: str) -> str:
    """Return a valid statement of the same kind, given one without its strings and comments."""
    names = []
    for name in _DOTTED.findall(code):
        if not any(keyword.iskeyword(part) for part in name.split(".")):
            names.append(name)
    uses = f"[{', '.join(names)}]"
    body = "" if code.endswith(":") else f" {uses}"
    clause = _clause(code)
    if clause == "except":
        caught = re.findall(r"\b\w*(?:Error|Exception)\b", code.partition(":")[0], re.ASCII)
        return f"except [{', '.join(caught)}]:{body}"
    if clause == "def":
        return f"def _():{body}"
    if clause in ("else", "try", "finally"):
        return f"{clause}:{body}"
    if clause == "elif":
        return f"elif {uses}:{body}"
    if code.endswith(":") or re.match(r"(if|for|while)\b", code):
        return f"if {uses}:{body}"
    return uses
