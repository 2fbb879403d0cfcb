"""setuptools' two files: `setup.cfg`, and `setup.py`, which is parsed and never run."""

from __future__ import annotations

import ast
import configparser
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrecipes.model.requirements import logical_lines, project_name
from tfrecipes.projects.readers.source import Source, compose, listed, table, without_repeats
from tfrecipes.resolve.requirements import ITEMS, OPTIONAL, WrongLine

_MAX_KB = 256
#: These two keep a file that doubles a list, or calls itself, from taking for ever.
_MAX_LENGTH = 5000
_MAX_CALLS = 50
_FILE_NAME = re.compile(r"(?i)[\w./-]+\.(txt|in|pip|list)")
#: A quoted file name, perhaps after its folder, as in `join("package", "version.txt")`.
_VERSION_FILE = re.compile(
    r"""(?:["'](?P<folder>\w+)["']\s*[,/]\s*)?["'](?P<name>(?:\w+/)*(?:VERSION|version\.txt))["']"""
)
#: A value that only running the file would give.
_UNKNOWN = object()


def read_setup_cfg(source: Source) -> None:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes="#"
    )
    try:
        parser.read_string(source.text)
    except configparser.Error as error:
        # Most of these errors have a line. A `ParsingError` has a list of lines instead.
        number = getattr(error, "lineno", 0) or getattr(error, "errors", [(0,)])[0][0]
        raise source.broken("This is neither a [section] nor a setting in one", number) from error

    metadata = _section(parser, "metadata")
    options = _section(parser, "options")
    source.name = metadata.get("name", "")
    if ":" not in metadata.get("version", ""):  # `attr:` and `file:` point elsewhere.
        source.version = metadata.get("version", "")
    if python := options.get("python_requires") or metadata.get("python_requires"):
        source.allow_python(python.strip("\"' \n"), source.find("python.requires"))
    required = options.get("install_requires") or metadata.get("requires_dist", "")
    _add_setting(source, required, ITEMS)
    _add_setting(source, options.get("tests_require", ""), OPTIONAL)
    for extra in _section(parser, "options.extras_require").values():
        _add_setting(source, extra, OPTIONAL)
    for link in options.get("dependency_links", "").split():
        _add_dependency_link(source, link)


def _section(parser: configparser.ConfigParser, name: str) -> dict[str, str]:
    if not parser.has_section(name):
        return {}
    return {key.replace("-", "_"): value for key, value in parser.items(name)}


def _add_setting(source: Source, value: str, into: str) -> None:
    if value.strip().startswith("file:"):
        for name in map(str.strip, value.strip().removeprefix("file:").split(",")):
            source.include(source.path.parent / name, source.find(re.escape(name)), into)
        return
    if "\n" not in value:  # On one line, a semicolon parts requirements unless a marker follows.
        value = re.sub(r""";(?![^;]*["'])""", "\n", value)
    for _, line in logical_lines(value):
        if not line.startswith("%("):  # This repeats another extra, which is read anyway.
            source.add(line, source.find(rf"(?<![\w-]){re.escape(line[:200])}(?![\w-])"), into)


def _add_dependency_link(source: Source, link: str) -> None:
    """Apply one of `dependency_links`: the place of one package, or a page that lists files."""
    origin = source.find("dependency.links")
    egg = re.search(r"#egg=([A-Za-z0-9][\w.-]*)", link)
    if not egg:
        source.add(f"--find-links {link}", origin)
        return
    name = project_name(re.split(r"-\d", egg[1])[0])  # The name may end in a version.
    for into in (ITEMS, OPTIONAL):
        others = [line for line in source.found[into] if line.name != name]
        if others != source.found[into]:
            source.found[into] = others
            source.add(f"{name} @ {link[: egg.start()]}", origin, into)


def read_setup_py(source: Source) -> None:
    script = _SetupScript(source.path.parent)
    try:
        script.read_block(_parse(source).body, conditional=False)
    except RecursionError as error:
        raise source.broken("The file is too complex to read without running it") from error
    arguments = script.arguments
    source.name = _text(arguments.get("name"))
    source.version = _text(arguments.get("version")) or _version_from_file(source)
    if python := _text(arguments.get("python_requires")):
        source.allow_python(python, source.find("python_requires"))

    required = _entries(arguments.get("install_requires"))
    is_mentioned = re.search(r"(?m)^[^#\n]*install_requires", source.text)
    is_out_of_reach = is_mentioned and "install_requires" not in arguments
    _add_entries(source, required, ITEMS)
    _add_entries(source, _entries(arguments.get("tests_require")), OPTIONAL)
    for extra, value in table(arguments, "extras_require").items():
        if extra.startswith(":"):  # The old way to write a marker.
            required = required + _entries(value)
            _add_entries(source, _entries(value), ITEMS, marker=extra[1:])
        else:
            _add_entries(source, _entries(value), OPTIONAL)
    if is_out_of_reach or _UNKNOWN in required:
        source.wrong(
            "install_requires",
            source.find("install_requires"),
            "cannot be read in full without running the file",
            "List the packages in requirements.txt.",
        )
    # An extra may repeat what is required anyway.
    required_texts = {line.text for line in source.found[ITEMS]}
    source.found[OPTIONAL] = [x for x in source.found[OPTIONAL] if x.text not in required_texts]
    for link in _entries(arguments.get("dependency_links")):
        if isinstance(link, _Conditional):
            link = link.entry
        if isinstance(link, str):
            _add_dependency_link(source, link)


def _version_from_file(source: Source) -> str:
    """Return the version in a file such as `VERSION` that `setup.py` names, or an empty string."""
    for match in _VERSION_FILE.finditer(source.text):
        path = source.path.parent / (match["folder"] or "") / match["name"]
        with suppress(WrongLine):
            text = source.read(path).strip()
            if re.fullmatch(r"\d[\w.+!-]*", text):
                return text
    return ""


def _add_entries(source: Source, entries: list[Any], into: str, marker: str = "") -> None:
    for entry in without_repeats(entries):
        if isinstance(entry, Path):
            source.include(entry, source.find(re.escape(entry.name)), into)
        elif isinstance(entry, str):
            for _number, line in logical_lines(entry):
                text, _, own_marker = line.partition(";")
                if marker:
                    line = compose(text, "", markers=[own_marker, marker])
                source.add(line, _origin(source, text), into)
        elif isinstance(entry, _Conditional) and entry.entry not in entries:
            _add_entries(source, [entry.entry], OPTIONAL, marker)
            if into == ITEMS:
                text = entry.entry.name if isinstance(entry.entry, Path) else entry.entry
                reason = "needed only under a condition in setup.py"
                source.leave_out(text, _origin(source, text), reason)


def _origin(source: Source, text: str) -> str:
    """Return the line of `setup.py` that has a string which starts with this text."""
    return source.find("[\"']" + re.escape(text.strip()[:200]))


@dataclass(frozen=True)
class _Conditional:
    """A requirement, or a file of them, that only one branch of the script adds."""

    entry: str | Path


class _SetupScript:
    """Finds the arguments of `setup()` by following literals, variables and lists.

    A value is a string, a dictionary, a flat list or `_UNKNOWN`. A list holds strings, the paths
    of requirements files, `_Conditional` and `_UNKNOWN`. No condition is ever decided.
    """

    def __init__(self, folder: Path) -> None:
        self.arguments: dict[str, Any] = {}
        self._folder = folder
        self._variables: dict[str, Any] = {}
        self._calls = 0

    def read_block(self, body: list[ast.stmt], conditional: bool) -> None:
        for node in body:
            if isinstance(node, ast.Assign):
                value = self._value(node.value, conditional)
                for target in node.targets:
                    self._assign(target, value, conditional)
            elif isinstance(node, ast.AnnAssign) and node.value:
                self._assign(node.target, self._value(node.value, conditional), conditional)
            elif isinstance(node, ast.AugAssign):
                total = ast.BinOp(node.target, node.op, node.value)
                self._assign(node.target, self._value(total), conditional)
            elif isinstance(node, ast.Expr):
                self._value(node.value, conditional)
            elif isinstance(node, ast.FunctionDef):
                self._variables[node.name] = node
            elif isinstance(node, ast.Return) and node.value:
                self._assign(ast.Name("return"), self._value(node.value), conditional)
            elif isinstance(node, ast.With):
                for item in node.items:
                    self._assign(item.optional_vars, self._value(item.context_expr), False)
                self.read_block(node.body, conditional)
            elif isinstance(node, (ast.For, ast.While)):
                if isinstance(node, ast.For):  # Its variable stands for all entries at once.
                    self._assign(node.target, self._value(node.iter), False)
                self.read_block(node.body, conditional)
            elif isinstance(node, ast.Try):
                self.read_block(node.body + node.orelse + node.finalbody, conditional)
                for handler in node.handlers:
                    self.read_block(handler.body, conditional=True)
            elif isinstance(node, ast.If):
                # A test of a requirements file only skips its comments, or sees that it exists.
                holds = "__main__" in ast.dump(node.test) or self._named_file(node.test)
                self.read_block(node.body, conditional or not holds)
                self.read_block(node.orelse, conditional=True)

    def _assign(self, target: ast.expr | None, value: Any, conditional: bool) -> None:
        if isinstance(target, ast.Name):
            owner, key = self._variables, target.id
        elif isinstance(target, ast.Subscript):
            owner, key = self._value(target.value), self._value(target.slice)
        else:
            return
        if not (isinstance(owner, dict) and isinstance(key, str)):
            return
        if conditional and not isinstance(value, dict):
            value = _joined(owner.get(key), _as_conditional(value))
        owner[key] = value

    def _value(self, node: ast.expr, conditional: bool = False) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._variables.get(node.id, _UNKNOWN)
        if isinstance(node, ast.Starred):
            return self._value(node.value)
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            return _joined(*map(self._value, node.elts))
        if isinstance(node, ast.Dict):
            keys = [self._value(key) if key else None for key in node.keys]
            return self._dictionary(zip(keys, node.values))
        if isinstance(node, ast.IfExp):
            return _as_conditional(_joined(self._value(node.body), self._value(node.orelse)))
        if isinstance(node, ast.Subscript):
            owner, key = self._value(node.value), self._value(node.slice)
            if isinstance(owner, dict) and isinstance(key, str):
                return owner.get(key, _UNKNOWN)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            left, right = self._value(node.left), self._value(node.right)
            if isinstance(left, str) and isinstance(right, str):
                return left + right if len(left + right) <= _MAX_LENGTH else _UNKNOWN
            if not (isinstance(left, str) or isinstance(right, str)):
                return _joined(left, right)
        if isinstance(node, ast.Call):
            return self._call(node, conditional)
        return self._lines_of_file(node)

    def _dictionary(self, pairs: Iterable[tuple[Any, ast.expr]]) -> dict[str, Any]:
        """Return the entries whose keys are known. A key of None stands for `**`."""
        result: dict[str, Any] = {}
        for key, node in pairs:
            if key is None:
                result.update(table(self._value(node)))
            elif isinstance(key, str):
                result[key] = self._value(node)
        return result

    def _call(self, node: ast.Call, conditional: bool) -> Any:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        values = [self._value(argument) for argument in node.args]
        keywords = self._dictionary((keyword.arg, keyword.value) for keyword in node.keywords)
        function = self._variables.get(name)
        if isinstance(function, ast.FunctionDef) and not self._named_file(node):
            return self._call_own(function, values, conditional)
        if name == "setup":
            self.arguments = keywords
            return None
        if name == "dict" and not values:
            return keywords
        if name in ("list", "tuple", "set", "sorted"):
            return _joined(*values)
        owner = self._value(node.func.value) if isinstance(node.func, ast.Attribute) else None
        if isinstance(owner, dict) and name == "update":
            owner.update(table(values[0]) if values else keywords)
        elif isinstance(owner, list) and name in ("append", "extend", "insert"):
            added = _joined(*values[-1:])
            owner[:] = _joined(owner, _as_conditional(added) if conditional else added)
        elif isinstance(owner, list) and name in ("remove", "pop", "clear"):
            owner.append(_UNKNOWN)
        return self._lines_of_file(node)

    def _call_own(self, function: ast.FunctionDef, values: list[Any], conditional: bool) -> Any:
        """Read one of the script's own functions, such as a `main` that calls `setup()`."""
        self._calls += 1
        if self._calls > _MAX_CALLS:
            return _UNKNOWN
        outer = self._variables
        self._variables = {**outer, "return": None}
        names = [argument.arg for argument in function.args.args]
        for name, default in zip(reversed(names), reversed(function.args.defaults)):
            self._variables[name] = self._value(default)
        self._variables.update(zip(names, values))
        self.read_block(function.body, conditional)
        result = self._variables["return"]
        self._variables = outer
        return _UNKNOWN if result is None else result

    def _lines_of_file(self, node: ast.expr) -> Any:
        """Take an expression that names a requirements file for its lines, however it reads it."""
        path = self._named_file(node)
        if path is None:
            return _UNKNOWN
        for value in self._mentioned(node):
            if isinstance(value, list) and any(entry != path for entry in value):
                return [path, _UNKNOWN]  # It also does something with other requirements.
        return [path]

    def _named_file(self, node: ast.expr) -> Path | None:
        """Return the requirements file that an expression names, if it names exactly one."""
        paths: set[Path] = set()
        previous = ""  # It may be the folder, as in `join(here, "requirements", "base.txt")`.
        for value in self._mentioned(node):
            if isinstance(value, list):
                paths.update(entry for entry in value if isinstance(entry, Path))
            elif isinstance(value, str):
                for name in (f"{previous}/{value}", value):
                    path = self._folder / name.lstrip("/")
                    is_list = _FILE_NAME.fullmatch(name) and re.search("(?i)req|dep", name)
                    if is_list and os.path.isfile(path):
                        paths.add(path)
                        break
                previous = value
        return paths.pop() if len(paths) == 1 else None

    def _mentioned(self, node: ast.AST) -> Iterator[Any]:
        """Yield the values of the literals and variables in an expression, from left to right."""
        if isinstance(node, (ast.Constant, ast.Name)):
            yield self._value(node)
        for child in ast.iter_child_nodes(node):
            yield from self._mentioned(child)


def _entries(value: Any) -> list[Any]:
    """Return any value as a list of requirements."""
    if value is None or isinstance(value, (list, str)):
        return listed(value)
    return [_UNKNOWN]


def _joined(*values: Any) -> list[Any]:
    entries = []
    for value in values:
        entries += _entries(value)
    return entries if len(entries) <= _MAX_LENGTH else [_UNKNOWN]


def _as_conditional(value: Any) -> list[Any]:
    return [_Conditional(x) if isinstance(x, (str, Path)) else x for x in _entries(value)]


def _text(value: Any) -> str:
    """Return the string that an argument holds by default, or an empty one."""
    entries = _entries(value)
    if entries and isinstance(entries[0], str):
        return entries[0]
    if entries and isinstance(entries[-1], _Conditional):  # The last branch is the `else`.
        return str(entries[-1].entry)
    return ""


def _parse(source: Source) -> ast.Module:
    if len(source.text) > _MAX_KB * 1024:
        raise source.broken(f"The file is over the limit of {_MAX_KB} KB")
    try:
        return _tree(source.text)
    except SyntaxError as error:
        # These two statements are usually all that ties a setup.py to Python 2.
        text = re.sub(r"(?m)^([ \t]*)print[ \t]+[^(\s].*", r"\1pass", source.text)
        text = re.sub(r"(?m)^([ \t]*except [\w.]+), *(\w+):", r"\1 as \2:", text)
        try:
            return _tree(text)
        except SyntaxError:
            why = f"This is not valid Python 3, and may be Python 2: {error.msg}"
            raise source.broken(why, error.lineno or 0) from error


def _tree(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old files are full of invalid escapes.
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError("it cannot be parsed") from error
