"""Finding one file's imports, the names that it takes from them, and whether it needs each."""

from __future__ import annotations

import ast
import re
from collections import ChainMap, deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Optional, Union

from tfrecipes.projects.code.syntax import Parsed

#: What follows these is no part of a package's interface.
_PAST_THE_NAME = re.compile(r"\.__\w+__(?<!__internal__)(\..*)?$|(?<=\.FLAGS)\..*")
#: The words of an identifier that show a test of the version, the platform or what is installed.
_SURROUNDINGS = re.compile(
    r"(?:^|_)(?:version|platform|backend|framework|windows|win32|darwin|macos|linux|colab|kaggle"
    r"|installed|py(?:thon)?_?[23]\d*|(?:tf|keras|tensorflow)_?(?:v?[123]\d*|ver|major|minor)"
    r"|hasattr|getattr|find_spec|type_checking|uname)(?:_|$)|_available$"
)
_DOTTED_SURROUNDINGS = {"os.name", "sys.modules", "sys.hexversion"}
#: Python 3 has no such built-in names, and its dictionaries have no such methods.
_PYTHON2_NAMES = {"xrange", "unicode", "basestring", "raw_input", "unichr", "execfile"}
_PYTHON2_METHODS = {"iteritems", "itervalues", "iterkeys"}
_EVERYTHING = {"Exception", "BaseException"}
_Import = Union[ast.Import, ast.ImportFrom]


class Found(NamedTuple):
    """One import, or one use of a name from an imported module."""

    #: A relative import keeps its leading dots.
    name: str
    #: The module that an import statement loads. It is empty for an attribute.
    module: str
    origin: str
    #: The code copes if it is missing.
    optional: bool
    #: It is inside a function or a branch.
    deferred: bool
    in_main_block: bool = False
    #: The imports that a `try` attempts before it falls back to this one.
    alternatives: tuple[Found, ...] = ()


@dataclass
class Uses:
    found: list[Found] = field(default_factory=list)
    #: The names that the file itself adds to a package, as in `tf.log = tf.math.log`.
    assigned: set[str] = field(default_factory=set)
    python2_idioms: list[Found] = field(default_factory=list)
    #: The last word of each function or method that it calls.
    calls: set[str] = field(default_factory=set)
    has_main_block: bool = False


class _Alias(NamedTuple):
    """The imported name that a variable stands for."""

    name: str
    #: It depends on a test or a `try`, so it may stand for something else.
    uncertain: bool


class _Place(NamedTuple):
    """What holds at one place in the code."""

    scope: ChainMap[str, Optional[_Alias]]
    imports_optional: bool = False
    names_optional: bool = False
    deferred: bool = False
    in_class: bool = False
    in_function: bool = False
    in_main_block: bool = False

    def guarded(self) -> _Place:
        return self._replace(imports_optional=True, names_optional=True)

    def inner(self) -> _Place:
        """Return the place inside a function or class, which does not see a class's names."""
        outer = self.scope.parents if self.in_class else self.scope
        return self._replace(scope=outer.new_child(), in_class=False)


def find_uses(shown: str, parts: Sequence[tuple[str, Parsed]]) -> Uses:
    """Read a file, or the cells of a notebook. A cell comes with its label, a file with none."""
    finder = _Finder(shown)
    top = _Place(ChainMap())
    for label, parsed in parts:
        finder.read(label, parsed.tree, top)
    # A file may define `xrange` itself, or get it from `from past.builtins import *`.
    finder.uses.python2_idioms = [
        idiom for idiom in finder.uses.python2_idioms if idiom.name not in finder.bound
    ]
    return finder.uses


class _Finder:
    """Walks a syntax tree in the order that it runs, keeping track of aliases and guards."""

    def __init__(self, shown: str) -> None:
        self.uses = Uses()
        #: Every variable that the file binds anywhere.
        self.bound: set[str] = set()
        self._shown = shown
        self._label = ""
        #: Variables that hold the outcome of a test of the surroundings.
        self._flags: set[str] = set()
        #: The modules that `pytest.importorskip` has been given.
        self._skipped_without: set[str] = set()
        #: The bodies of the functions that are still to be visited.
        self._functions: deque[tuple[list[ast.stmt], _Place]] = deque()

    def read(self, label: str, tree: ast.Module, place: _Place) -> None:
        self._label = label
        self._block(tree.body, place)
        # Functions come last, because they see names that are bound after them. They still come
        # before a notebook's next cell, which may reuse a name for something else.
        while self._functions:
            self._block(*self._functions.popleft())

    def _block(self, body: list[ast.stmt], place: _Place) -> None:
        for node in body:
            self._visit(node, place)
            if isinstance(node, ast.If) and _leaves_early(node) and self._is_guard(node.test):
                place = place.guarded()

    def _visit(self, node: ast.AST, place: _Place) -> None:
        # A stack, as a sum of a thousand terms is nested too deeply for recursion.
        waiting = [node]
        while waiting:
            node = waiting.pop()
            if visit := _VISITS.get(type(node).__name__):
                visit(self, node, place)
            elif not isinstance(node, ast.Constant):
                waiting += reversed(list(ast.iter_child_nodes(node)))

    def _is_guard(self, test: ast.AST) -> bool:
        return _tests_surroundings(test, self._flags)

    def _add(self, name: str, module: str, line: int, optional: bool, place: _Place) -> None:
        self.uses.found.append(self._found(name, module, line, optional, place))

    def _found(self, name: str, module: str, line: int, optional: bool, place: _Place) -> Found:
        origin = f"{self._shown}:{self._label or line}"
        return Found(name, module, origin, optional, place.deferred, place.in_main_block)

    def _add_idiom(self, name: str, line: int, place: _Place) -> None:
        if not place.names_optional:
            self.uses.python2_idioms.append(self._found(name, "", line, False, place))

    def _bind(self, variable: str, alias: _Alias | None, place: _Place) -> None:
        self.bound.add(variable)
        # Repeating a certain alias under a guard does not make it uncertain.
        if alias and place.scope.get(variable) == _Alias(alias.name, uncertain=False):
            return
        place.scope[variable] = alias

    def _import(self, node: ast.Import | ast.ImportFrom, place: _Place) -> None:
        for imported in node.names:
            variable, module, name = _imported(node, imported)
            # `import a.b` binds `a`, and every other form binds the whole name.
            is_plain = isinstance(node, ast.Import) and not imported.asname
            meaning = variable if is_plain else name
            top = name.partition(".")[0]
            optional = (
                place.imports_optional
                or top in self._skipped_without
                or f"{name}.".startswith("google.colab.")
            )
            self._add(name, module, node.lineno, optional, place)
            if imported.name != "*":
                self._bind(variable, _Alias(meaning, optional) if top else None, place)
            elif top in ("past", "six", "future"):
                self.bound |= _PYTHON2_NAMES

    def _meaning(self, node: ast.expr, place: _Place) -> _Alias | None:
        """Return the imported name that an expression is, if it is one."""
        attributes = ""
        while isinstance(node, ast.Attribute):
            attributes = f".{node.attr}{attributes}"
            node = node.value
        if isinstance(node, ast.Name) and (alias := place.scope.get(node.id)):
            return _Alias(alias.name + attributes, alias.uncertain)
        return None

    def _attribute(self, node: ast.Attribute, place: _Place) -> None:
        alias = self._meaning(node, place)
        if alias and isinstance(node.ctx, ast.Load):
            name = _PAST_THE_NAME.sub("", alias.name)
            self._add(name, "", node.lineno, alias.uncertain or place.names_optional, place)
            return
        if alias:
            self.uses.assigned.add(alias.name)
        self._visit(node.value, place)

    def _name(self, node: ast.Name, place: _Place) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id, None, place)
        elif node.id in _PYTHON2_NAMES and node.id not in place.scope:
            self._add_idiom(node.id, node.lineno, place)

    def _assign(self, node: ast.Assign, place: _Place) -> None:
        self._visit(node.value, place)
        alias = self._meaning(node.value, place)
        guarded = place.imports_optional or place.names_optional
        if alias and guarded:
            alias = _Alias(alias.name, uncertain=True)
        if isinstance(node.value, ast.Constant):  # As in `except ImportError: found = False`.
            is_flag = guarded and (node.value.value is None or isinstance(node.value.value, bool))
        else:
            is_flag = isinstance(node.value, ast.Compare) and self._is_guard(node.value)
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self._visit(target, place)
                continue
            self._bind(target.id, alias, place)
            if is_flag:
                self._flags.add(target.id)

    def _annotated(self, node: ast.AnnAssign, place: _Place) -> None:
        """Annotations are left out, because many are never evaluated."""
        if node.value:
            self._assign(ast.Assign([node.target], node.value, lineno=node.lineno), place)

    def _call(self, node: ast.Call, place: _Place) -> None:
        called = _last_name(node)
        self.uses.calls.add(called)
        # With an argument it is a helper, such as `six.iteritems(d)`.
        if called in _PYTHON2_METHODS and isinstance(node.func, ast.Attribute) and not node.args:
            self._add_idiom(called, node.lineno, place)
        if module := _importorskip_module(node):
            self._skipped_without.add(module.partition(".")[0])
            self._add(module, module, node.lineno, True, place)
        for child in (node.func, *node.args, *(each.value for each in node.keywords)):
            self._visit(child, place)

    def _if(self, node: ast.If, place: _Place) -> None:
        self._visit(node.test, place)
        if _is_main_test(node.test):
            self.uses.has_main_block = True
            self._block(node.body, place._replace(in_main_block=True))
            self._block(node.orelse, place._replace(deferred=True))
            return
        if self._is_guard(node.test):
            place = place.guarded()
        place = place._replace(deferred=True)
        self._block(node.body, place)
        self._block(node.orelse, place)

    def _conditional(self, node: ast.IfExp | ast.BoolOp, place: _Place) -> None:
        parts = node.values if isinstance(node, ast.BoolOp) else [node.test, node.body, node.orelse]
        for part in parts:
            self._visit(part, place)
            if self._is_guard(part):
                place = place.guarded()

    def _try(self, node: ast.Try, place: _Place) -> None:
        self._add_fallbacks(node, place)
        # A handler that gives up makes the import required, except inside a function. There it
        # is how a project reports that an optional feature lacks its package.
        caught = [each.type for each in node.handlers if place.in_function or not _gives_up(each)]
        inside = self._catching(caught, place)
        self._block(node.body, inside)
        self._block(node.orelse, inside)
        for handler in node.handlers:
            if handler.type:
                self._visit(handler.type, place.guarded())
            self._block(handler.body, place.guarded())
        self._block(node.finalbody, place)

    def _add_fallbacks(self, node: ast.Try, place: _Place) -> None:
        """Require one of the imports that the branches of a `try` give to the same variable."""
        if place.imports_optional:
            return
        branches = _import_branches(node)
        if len(branches) < 2:
            return
        by_variable: dict[str, list[Found]] = {}
        for branch in branches:
            for statement in branch:
                for imported in statement.names:
                    variable, module, name = _imported(statement, imported)
                    found = self._found(name, module, statement.lineno, False, place)
                    by_variable.setdefault(variable, []).append(found)
        for variable, imports in by_variable.items():
            if len(imports) == len(branches) and variable != "*":
                *earlier, last = imports
                self.uses.found.append(last._replace(alternatives=tuple(earlier)))

    def _catching(self, caught: Sequence[ast.expr | None], place: _Place) -> _Place:
        imports, names = _catches(caught)
        return place._replace(
            imports_optional=place.imports_optional or imports,
            names_optional=place.names_optional or names,
        )

    def _with(self, node: ast.With, place: _Place) -> None:
        for item in node.items:
            self._visit(item, place)
        self._block(node.body, self._catching(_suppressed(node), place))

    def _loop(self, node: ast.For, place: _Place) -> None:
        self._visit(node.iter, place)
        self._visit(node.target, place)
        self._block(node.body, place)
        self._block(node.orelse, place)

    def _while(self, node: ast.While, place: _Place) -> None:
        self._visit(node.test, place)
        self._block(node.body + node.orelse, place)

    def _comprehension(self, node: ast.ListComp, place: _Place) -> None:
        place = place._replace(scope=place.scope.new_child())
        for loop in node.generators:
            for part in (loop.iter, loop.target, *loop.ifs):
                self._visit(part, place)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.comprehension):
                self._visit(child, place)

    def _decorated(self, node: ast.FunctionDef | ast.ClassDef, place: _Place) -> _Place:
        """Visit a definition's decorators, and return the place of its body."""
        for decorator in node.decorator_list:
            self._visit(decorator, place)
        self._bind(node.name, None, place)
        is_skipped = any(map(_skips_test, node.decorator_list))
        return place.inner().guarded() if is_skipped else place.inner()

    def _function(self, node: ast.FunctionDef | ast.Lambda, place: _Place) -> None:
        args = node.args
        for default in (*args.defaults, *args.kw_defaults):
            if default:
                self._visit(default, place)
        inside = place.inner() if isinstance(node, ast.Lambda) else self._decorated(node, place)
        inside = inside._replace(deferred=True, in_function=True)
        for parameter in (*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg):
            if parameter:
                inside.scope[parameter.arg] = None
        if isinstance(node, ast.Lambda):
            self._visit(node.body, inside)
        else:
            self._functions.append((node.body, inside))

    def _class(self, node: ast.ClassDef, place: _Place) -> None:
        for base in (*node.bases, *node.keywords):
            self._visit(base, place)
        self._block(node.body, self._decorated(node, place)._replace(in_class=True))


#: Keyed by the name of the node's class, as older Pythons lack `ast.TryStar`.
_VISITS: dict[str, Callable[[_Finder, Any, _Place], None]] = {
    "Import": _Finder._import,
    "ImportFrom": _Finder._import,
    "Attribute": _Finder._attribute,
    "Name": _Finder._name,
    "Assign": _Finder._assign,
    "AnnAssign": _Finder._annotated,
    "Call": _Finder._call,
    "If": _Finder._if,
    "IfExp": _Finder._conditional,
    "BoolOp": _Finder._conditional,
    "Try": _Finder._try,
    "TryStar": _Finder._try,
    "With": _Finder._with,
    "AsyncWith": _Finder._with,
    "For": _Finder._loop,
    "AsyncFor": _Finder._loop,
    "While": _Finder._while,
    "ListComp": _Finder._comprehension,
    "SetComp": _Finder._comprehension,
    "DictComp": _Finder._comprehension,
    "GeneratorExp": _Finder._comprehension,
    "FunctionDef": _Finder._function,
    "AsyncFunctionDef": _Finder._function,
    "Lambda": _Finder._function,
    "ClassDef": _Finder._class,
}


def _imported(node: _Import, imported: ast.alias) -> tuple[str, str, str]:
    """Return the variable that an import binds, the module that it loads, and its full name."""
    variable = imported.asname or imported.name.partition(".")[0]
    if isinstance(node, ast.Import):
        return variable, imported.name, imported.name
    module = "." * node.level + (node.module or "")
    if imported.name == "*":
        return variable, module, module
    separator = "." if node.module else ""
    return variable, module, f"{module}{separator}{imported.name}"


def _import_branches(node: ast.Try) -> list[list[_Import]]:
    """Return the imports of a `try`, and of each handler that falls back to other imports."""
    if len(node.handlers) != 1:
        return []
    handler = node.handlers[0]
    catches_imports, _ = _catches([handler.type])
    if not catches_imports:
        return []
    if len(handler.body) == 1 and isinstance(handler.body[0], ast.Try):
        later = _import_branches(handler.body[0])
    else:
        later = [_imports_in(handler.body)]
    return [_imports_in(node.body), *later] if later else []


def _imports_in(body: Sequence[ast.stmt]) -> list[_Import]:
    return [node for node in body if isinstance(node, (ast.Import, ast.ImportFrom))]


def _is_main_test(test: ast.expr) -> bool:
    """Whether a condition is `__name__ == "__main__"`."""
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq)):
        return False
    return "__name__" in (_last_name(test.left), _last_name(test.comparators[0]))


# Guards: the ways in which code copes with a module or a name that may be missing.


def _tests_surroundings(test: ast.AST, flags: Container[str]) -> bool:
    """Whether a condition asks about a version, the platform, a backend or what is installed."""
    for node in ast.walk(test):
        if isinstance(node, ast.Name) and (node.id in flags or _names_surroundings(node.id)):
            return True
        if isinstance(node, ast.Attribute) and (
            _names_surroundings(node.attr)
            or f"{_last_name(node.value)}.{node.attr}" in _DOTTED_SURROUNDINGS
        ):
            return True
    return False


@lru_cache(maxsize=4096)
def _names_surroundings(identifier: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", identifier).lower()
    return bool(_SURROUNDINGS.search(words) or re.match(r"_?(HAS|HAVE)_", identifier))


def _last_name(node: ast.AST) -> str:
    """Return the last word of a dotted name, or of the name that is called."""
    if isinstance(node, ast.Call):
        node = node.func
    return getattr(node, "attr", "") or getattr(node, "id", "")


def _leaves_early(node: ast.If) -> bool:
    """Whether a branch gets by without the code after it. One that raises does not."""
    last = node.body[-1]
    if isinstance(last, ast.Expr):
        return _last_name(last.value) in ("skip", "skipTest")
    return isinstance(last, (ast.Return, ast.Continue))


def _gives_up(handler: ast.ExceptHandler) -> bool:
    """Whether a handler only reports the error and stops the program."""
    last = handler.body[-1]
    if isinstance(last, ast.Raise):
        return not (last.exc and _last_name(last.exc) == "SkipTest")
    return isinstance(last, ast.Expr) and _last_name(last.value) in ("exit", "quit", "_exit")


def _catches(caught: Sequence[ast.expr | None]) -> tuple[bool, bool]:
    """Return whether these exceptions cover a missing import, and a missing attribute."""
    names: set[str] = set()
    for exception in caught:
        if exception is None:  # A bare `except:`.
            return True, True
        names.update(_last_name(node) for node in ast.walk(exception))
    if names & _EVERYTHING:
        return True, True
    covers_imports = bool(names & {"ImportError", "ModuleNotFoundError"})
    return covers_imports, bool(names & {"AttributeError", "NameError"})


def _suppressed(node: ast.With) -> list[ast.expr]:
    """Return the exceptions that a `with` statement swallows or expects."""
    exceptions = []
    for item in node.items:
        call = item.context_expr
        if isinstance(call, ast.Call) and _last_name(call) in (
            "suppress",
            "raises",
            "assertRaises",
        ):
            exceptions += call.args
    return exceptions


def _skips_test(decorator: ast.expr) -> bool:
    return _last_name(decorator) in ("skip", "skipif", "skipIf", "skipUnless", "xfail")


def _importorskip_module(call: ast.Call) -> str:
    """Return the module that a call of `pytest.importorskip` names."""
    if _last_name(call) == "importorskip" and call.args and isinstance(call.args[0], ast.Constant):
        return str(call.args[0].value)
    return ""
