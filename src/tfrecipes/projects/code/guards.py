"""Recognising the ways in which code copes with a module or a name that may be missing."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Sequence
from functools import lru_cache

#: The words of an identifier that show a test of the version, the platform or what is installed.
_SURROUNDINGS = re.compile(
    r"(?:^|_)(?:version|platform|backend|framework|windows|win32|darwin|macos|linux|colab|kaggle"
    r"|installed|py(?:thon)?_?[23]\d*|(?:tf|keras|tensorflow)_?(?:v?[123]\d*|ver|major|minor)"
    r"|hasattr|getattr|find_spec|type_checking|uname)(?:_|$)|_available$"
)
_DOTTED_SURROUNDINGS = {"os.name", "sys.modules", "sys.hexversion"}
_EVERYTHING = {"Exception", "BaseException"}


def tests_surroundings(test: ast.AST, flags: Container[str]) -> bool:
    """Whether a condition asks about a version, the platform, a backend or what is installed."""
    for node in ast.walk(test):
        if isinstance(node, ast.Name) and (node.id in flags or _is_telling(node.id)):
            return True
        if isinstance(node, ast.Attribute) and (
            _is_telling(node.attr) or f"{_last(node.value)}.{node.attr}" in _DOTTED_SURROUNDINGS
        ):
            return True
    return False


@lru_cache(maxsize=4096)
def _is_telling(identifier: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", identifier).lower()
    return bool(_SURROUNDINGS.search(words) or re.match(r"_?(HAS|HAVE)_", identifier))


def _last(node: ast.AST) -> str:
    """Return the last word of a dotted name, or of the name that is called."""
    if isinstance(node, ast.Call):
        node = node.func
    return getattr(node, "attr", "") or getattr(node, "id", "")


def leaves_early(node: ast.If) -> bool:
    """Whether a branch gets by without the code after it. One that raises does not."""
    last = node.body[-1]
    if isinstance(last, ast.Expr):
        return _last(last.value) in ("skip", "skipTest")
    return isinstance(last, (ast.Return, ast.Continue))


def gives_up(handler: ast.ExceptHandler) -> bool:
    """Whether a handler only reports the error and stops the program."""
    last = handler.body[-1]
    if isinstance(last, ast.Raise):
        return not (last.exc and _last(last.exc) == "SkipTest")
    return isinstance(last, ast.Expr) and _last(last.value) in ("exit", "quit", "_exit")


def catches(caught: Sequence[ast.expr | None]) -> tuple[bool, bool]:
    """Return whether these exceptions cover a missing import, and a missing attribute."""
    names = {_last(node) for each in caught if each for node in ast.walk(each)}
    if None in caught or names & _EVERYTHING:
        return True, True
    return bool(names & {"ImportError", "ModuleNotFoundError"}), "AttributeError" in names


def suppressed(node: ast.With) -> list[ast.expr]:
    """Return the exceptions that a `with` statement swallows or expects."""
    calls = [item.context_expr for item in node.items]
    return [
        argument
        for call in calls
        if isinstance(call, ast.Call) and _last(call) in ("suppress", "raises", "assertRaises")
        for argument in call.args
    ]


def skips_test(decorator: ast.expr) -> bool:
    return _last(decorator) in ("skip", "skipif", "skipIf", "skipUnless", "xfail")


def skipped_without(call: ast.Call) -> str:
    """Return the module that a call of `pytest.importorskip` names."""
    if _last(call) == "importorskip" and call.args and isinstance(call.args[0], ast.Constant):
        return str(call.args[0].value)
    return ""
