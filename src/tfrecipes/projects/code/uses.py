"""Finding the imports and TensorFlow names in one file, and whether it can run without each."""

from __future__ import annotations

import ast
import re
from collections import ChainMap, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple, Optional

from tfrecipes.projects.code import guards
from tfrecipes.projects.code.syntax import Parsed

#: The packages whose attributes are followed.
FOLLOWED = ("tensorflow", "keras")
#: Importing one of these inside a function is how a project supports several frameworks.
_OTHER_FRAMEWORKS = {
    *("torch", "torchvision", "torchaudio", "pytorch_lightning", "lightning", "jax", "jaxlib"),
    *("flax", "haiku", "optax", "theano", "lasagne", "mxnet", "cntk", "caffe", "caffe2"),
    *("chainer", "cupy", "paddle", "mindspore", "mlx", "plaidml", "tensorrt", "openvino"),
}
#: What follows these is no part of TensorFlow's interface.
_PAST_THE_NAME = re.compile(r"\.__\w+__(?<!__internal__)(\..*)?$|(?<=\.FLAGS)\..*")


class Found(NamedTuple):
    name: str
    #: The module that an import statement loads. It is empty for an attribute.
    module: str
    origin: str
    optional: bool
    deferred: bool


class _Alias(NamedTuple):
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

    def guarded(self) -> _Place:
        return self._replace(imports_optional=True, names_optional=True)

    def inner(self) -> _Place:
        """Return the place inside a function or class, which does not see a class's names."""
        outer = self.scope.parents if self.in_class else self.scope
        return self._replace(scope=outer.new_child(), in_class=False)


@dataclass
class Uses:
    found: list[Found] = field(default_factory=list)
    #: The names that the file itself adds to TensorFlow, as in `tf.log = tf.math.log`.
    assigned: set[str] = field(default_factory=set)
    #: What the file's global variables stand for, where that is a name of TensorFlow's.
    aliases: dict[str, str] = field(default_factory=dict)


def find_uses(shown: str, parts: Sequence[tuple[str, Parsed]]) -> Uses:
    """Read a file, or the cells of a notebook. A cell comes with its label, a file with none."""
    finder = _Finder(shown)
    top = _Place(ChainMap())
    for label, parsed in parts:
        finder.start(label, parsed.text)
        finder.block(parsed.tree.body, top)
        if label:  # A later cell may reuse a name for something else.
            finder.finish_functions()
    finder.finish_functions()
    finder.uses.aliases = {variable: alias.name for variable, alias in top.scope.items() if alias}
    return finder.uses


class _Finder:
    def __init__(self, shown: str) -> None:
        self.uses = Uses()
        self._shown = shown
        self._aliases: set[str] = set()
        #: Only statements with one of these words are visited, which saves most of the time.
        self._words = re.compile("import")
        #: Variables that hold the outcome of a test of the surroundings.
        self._flags: set[str] = set()
        self._skipped_without: set[str] = set()
        self._functions: deque[tuple[list[ast.stmt], _Place]] = deque()
        #: Definitions that had none of the words, and how many aliases were known at the time.
        self._passed: list[tuple[ast.stmt, _Place, int]] = []

    def start(self, label: str, text: str) -> None:
        self._label = label
        self._text = text
        #: Where each line starts, not counting the line ends before it.
        self._starts = [0, *accumulate(map(len, text.split("\n")))]

    def finish_functions(self) -> None:
        """Visit the functions last, because they see names that are bound after them."""
        for node, place, aliases in self._passed:
            if aliases < len(self._aliases):
                self._functions.append(([node], place))
        while self._functions:
            self.block(*self._functions.popleft())
        self._passed.clear()

    def block(self, body: list[ast.stmt], place: _Place) -> None:
        for node in body:
            if place.imports_optional or place.names_optional or self._matters(node):
                self._visit(node, place)
            elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                self._passed.append((node, place, len(self._aliases)))
            if isinstance(node, ast.If) and guards.leaves_early(node) and self._is_guard(node.test):
                place = place.guarded()

    def _matters(self, node: ast.stmt) -> bool:
        decorators = getattr(node, "decorator_list", None)
        first = decorators[0].lineno if decorators else node.lineno
        last = node.end_lineno or first
        start, end = self._starts[first - 1] + first - 1, self._starts[last] + last
        return self._words.search(self._text, start, end) is not None

    def _is_guard(self, test: ast.AST) -> bool:
        return guards.tests_surroundings(test, self._flags)

    def _visit(self, node: ast.AST, place: _Place) -> None:
        if visit := _VISITS.get(type(node)):
            visit(self, node, place)
        else:
            for child in ast.iter_child_nodes(node):
                self._visit(child, place)

    def _add(self, name: str, module: str, line: int, optional: bool, place: _Place) -> None:
        origin = f"{self._shown}:{self._label or line}"
        self.uses.found.append(Found(name, module, origin, optional, place.deferred))

    def _bind(self, variable: str, alias: _Alias | None, place: _Place) -> None:
        if alias and variable not in self._aliases:
            self._aliases.add(variable)
            words = "|".join(rf"{word}\b(?<!\w{word})" for word in sorted(self._aliases))
            self._words = re.compile(f"import|{words}")
        if alias is None or place.scope.get(variable) != (alias.name, False):
            place.scope[variable] = alias

    def _import(self, node: ast.Import | ast.ImportFrom, place: _Place) -> None:
        for each in node.names:
            variable = each.asname or each.name.partition(".")[0]
            if isinstance(node, ast.Import):
                name = module = each.name
                meaning = name if each.asname else variable
            elif node.level or not node.module:
                self._bind(variable, None, place)
                continue
            else:
                module = node.module
                name = meaning = module if each.name == "*" else f"{module}.{each.name}"
            top = name.partition(".")[0]
            optional = (
                place.imports_optional
                or top in self._skipped_without
                or (place.deferred and top in _OTHER_FRAMEWORKS)
                or f"{name}.".startswith("google.colab.")
            )
            self._add(name, module, node.lineno, optional, place)
            if each.name != "*":
                self._bind(variable, _Alias(meaning, optional) if top in FOLLOWED else None, place)

    def _meaning(self, node: ast.expr, place: _Place) -> _Alias | None:
        """Return the TensorFlow name that an expression is, if it is one."""
        attributes = ""
        while isinstance(node, ast.Attribute):
            attributes = f".{node.attr}{attributes}"
            node = node.value
        if isinstance(node, ast.Name) and node.id in self._aliases:
            alias = place.scope.get(node.id)
            return alias and _Alias(alias.name + attributes, alias.uncertain)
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
        if node.id in self._aliases and not isinstance(node.ctx, ast.Load):
            place.scope[node.id] = None

    def _nothing(self, node: ast.AST, place: _Place) -> None:
        pass

    def _assign(self, node: ast.Assign, place: _Place) -> None:
        self._visit(node.value, place)
        alias = self._meaning(node.value, place)
        guarded = place.imports_optional or place.names_optional
        if isinstance(node.value, ast.Constant):
            is_flag = guarded and (node.value.value is None or isinstance(node.value.value, bool))
        else:
            is_flag = isinstance(node.value, ast.Compare) and self._is_guard(node.value)
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self._visit(target, place)
                continue
            self._bind(target.id, alias and _Alias(alias.name, alias.uncertain or guarded), place)
            if is_flag:
                self._flags.add(target.id)

    def _call(self, node: ast.Call, place: _Place) -> None:
        if module := guards.skipped_without(node):
            self._skipped_without.add(module.partition(".")[0])
            self._add(module, module, node.lineno, True, place)
        for child in (node.func, *node.args, *(each.value for each in node.keywords)):
            self._visit(child, place)

    def _if(self, node: ast.If, place: _Place) -> None:
        self._visit(node.test, place)
        if self._is_guard(node.test):
            place = place.guarded()
        self.block(node.body, place)
        self.block(node.orelse, place)

    def _conditional(self, node: ast.IfExp | ast.BoolOp, place: _Place) -> None:
        parts = node.values if isinstance(node, ast.BoolOp) else [node.test, node.body, node.orelse]
        for part in parts:
            self._visit(part, place)
            if self._is_guard(part):
                place = place.guarded()

    def _try(self, node: ast.Try, place: _Place) -> None:
        caught = [each.type for each in node.handlers if not guards.gives_up(each)]
        inside = self._catching(caught, place)
        self.block(node.body, inside)
        self.block(node.orelse, inside)
        for handler in node.handlers:
            if handler.type:
                self._visit(handler.type, place.guarded())
            self.block(handler.body, place.guarded())
        self.block(node.finalbody, place)

    def _catching(self, caught: Sequence[ast.expr | None], place: _Place) -> _Place:
        imports, names = guards.catches(caught)
        return place._replace(
            imports_optional=place.imports_optional or imports,
            names_optional=place.names_optional or names,
        )

    def _with(self, node: ast.With, place: _Place) -> None:
        for item in node.items:
            self._visit(item, place)
        self.block(node.body, self._catching(guards.suppressed(node), place))

    def _loop(self, node: ast.For, place: _Place) -> None:
        self._visit(node.iter, place)
        self._visit(node.target, place)
        self.block(node.body, place)
        self.block(node.orelse, place)

    def _while(self, node: ast.While, place: _Place) -> None:
        self._visit(node.test, place)
        self.block(node.body + node.orelse, place)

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
        is_skipped = any(map(guards.skips_test, node.decorator_list))
        return place.inner().guarded() if is_skipped else place.inner()

    def _function(self, node: ast.FunctionDef | ast.Lambda, place: _Place) -> None:
        args = node.args
        for default in filter(None, (*args.defaults, *args.kw_defaults)):
            self._visit(default, place)
        inside = place.inner() if isinstance(node, ast.Lambda) else self._decorated(node, place)
        inside = inside._replace(deferred=True)
        for each in (*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg):
            if each:
                inside.scope[each.arg] = None
        if isinstance(node, ast.Lambda):
            self._visit(node.body, inside)
        else:
            self._functions.append((node.body, inside))

    def _annotated(self, node: ast.AnnAssign, place: _Place) -> None:
        """Annotations are left out, because many are never evaluated."""
        if node.value:
            self._assign(ast.Assign([node.target], node.value, lineno=node.lineno), place)

    def _class(self, node: ast.ClassDef, place: _Place) -> None:
        for base in (*node.bases, *node.keywords):
            self._visit(base, place)
        self.block(node.body, self._decorated(node, place)._replace(in_class=True))


_VISITS = {
    getattr(ast, kind): getattr(_Finder, method)
    for method, kinds in {
        "_import": "Import ImportFrom",
        "_attribute": "Attribute",
        "_name": "Name",
        "_nothing": "Constant Load",
        "_assign": "Assign",
        "_annotated": "AnnAssign",
        "_call": "Call",
        "_if": "If",
        "_conditional": "IfExp BoolOp",
        "_try": "Try TryStar",
        "_with": "With AsyncWith",
        "_loop": "For AsyncFor",
        "_while": "While",
        "_comprehension": "ListComp SetComp DictComp GeneratorExp",
        "_function": "FunctionDef AsyncFunctionDef Lambda",
        "_class": "ClassDef",
    }.items()
    for kind in kinds.split()
    if hasattr(ast, kind)
}
