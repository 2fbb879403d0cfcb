"""Works out the names in each module of a package from its source, without importing it."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tfrecipes.tables.name_table import API_ROOT, LISTS_HIDDEN_NAMES, PACKAGES, UNLISTED

#: Source that adds names to its own module in a way that cannot be followed.
_DYNAMIC = re.compile(r"(globals|locals|vars)\(\)(\[|\.update)|^\s*exec\b|def __getattr__", re.M)
_REPLACED = re.compile(r"sys\.modules\[__name__\] *=|setattr\(_?sys\.modules")
#: Modules that get their names from protobuf or from compiled code.
_NATIVE = re.compile(r"_pb2$|\._pywrap\w*$")
_GENERATED = re.compile(r"\.(_api|api|_tf_keras)\b")
#: `tf.compat.v1.compat.v2` is a copy of `tf.compat.v2`.
_NESTED_COMPAT = re.compile(r"(\.compat\.v[12])+(\.compat\.v[12])")
#: TensorBoard adds these to TensorFlow 2's `tf.summary`.
_SUMMARIES = ("audio", "histogram", "image", "scalar", "text")
#: An empty module. It stands for a lazy loader that refuses every name under Keras 3.
_KERAS_2_ONLY = "tensorflow._api.keras_2_only"


class Place(NamedTuple):
    """A module, or what a chain of attributes leads to from it."""

    module: str
    attributes: tuple[str, ...] = ()


class Scope:
    """The variables of one module. A variable that the module defines itself maps to None."""

    def __init__(self, name: str, *, is_package: bool) -> None:
        self.name, self.is_package = name, is_package
        self.names: dict[str, Place | None] = {}
        self.strings: dict[str, str] = {}
        self.exported: list[str] | None = None
        #: Modules of other packages from which it imports everything; "" if any name may exist.
        self.stars: set[str] = set()


def entries(files: Mapping[str, str], *, keras_3: bool = False) -> dict[str, set[str]]:
    """Return each module's entries for the table, given the source of each file by its path."""
    return _Reader(files, keras_3).entries()


@cache
def _parse(source: str) -> Sequence[ast.stmt] | None:
    try:
        return ast.parse(source).body
    except SyntaxError:
        return None


def _modules(files: Mapping[str, str]) -> dict[str, tuple[str, bool]]:
    """Return each module's source, and whether it is a package."""
    found = {_KERAS_2_ONLY: ("", False)} if any(x.startswith("tensorflow/") for x in files) else {}
    # From 1.15 to 2.1, `tensorflow` only forwards to `tensorflow_core`, which is therefore read
    # last. The remains of `contrib` in 2.0 are not forwarded, and so cannot be imported.
    forwarder = files.get("tensorflow/__init__", "")
    for path in sorted(files, key=lambda x: (x.startswith("tensorflow_core/"), "__init__" in x)):
        name = re.sub(r"^tensorflow_core\b", "tensorflow", path).replace("/", ".")
        if name.partition(".")[0] not in PACKAGES or _NESTED_COMPAT.search(name):
            continue
        if path.startswith("tensorflow_core/contrib/") and '"tensorflow.contrib"' not in forwarder:
            continue
        source = re.sub(r"\btensorflow_core\b", "tensorflow", files[path])
        found[name.removesuffix(".__init__")] = (source, name.endswith(".__init__"))
        while name := name.rpartition(".")[0]:
            found.setdefault(name, ("", True))
    if "__path__.append" in found.get("keras", ("",))[0]:
        # Some releases of Keras 3 keep their public modules in `api`, and search there too.
        for name in [x for x in found if x.startswith("keras.api.")]:
            found.setdefault(name.replace(".api.", ".", 1), found[name])
    return found


class _Reader:
    def __init__(self, files: Mapping[str, str], keras_3: bool) -> None:
        self.sources, self.keras_3 = _modules(files), keras_3
        self.packages = {name for name in self.sources if "." not in name}
        self.submodules: dict[str, list[str]] = defaultdict(list)
        for name in self.sources:
            parent, _, child = name.rpartition(".")
            self.submodules[parent].append(child)
        self.scopes: dict[str, Scope] = {}
        #: Assignments to attributes, which may belong to another module.
        self.patches: list[tuple[Place, str, Place | None]] = []

    def entries(self) -> dict[str, set[str]]:
        for name in sorted(self.sources):
            self.scope(name)
        for owner, name, value in self.patches:
            module, attributes = self.resolve(owner)
            if module in self.scopes and not attributes:
                self.scopes[module].names[name] = value
        for name, scope in self.scopes.items():
            if re.fullmatch(r"tensorflow\._api\.(v2|v[12]\.compat\.v2)\.summary", name):
                scope.names.update(dict.fromkeys(_SUMMARIES))
        return {name: set(self._entries(scope)) for name, scope in self.scopes.items()}

    def _entries(self, scope: Scope) -> Iterator[str]:
        yield "."
        yield from (f"*>{star}" if star else "*" for star in scope.stars)
        generated = bool(_GENERATED.search(scope.name)) or scope.name == "tensorflow"
        hidden = LISTS_HIDDEN_NAMES.match(scope.name)
        for name in scope.names:
            module, attributes = self.resolve(Place(scope.name, (name,)))
            is_module = not attributes and module in self.sources
            if name[0] == "_" and (generated or not hidden or UNLISTED.fullmatch(name)):
                if name.startswith("__") and generated and name != "__all__":
                    yield f"{name}>{module}" if is_module else name
            elif UNLISTED.fullmatch(name) and not generated:
                continue
            elif not (scope.is_package or generated) or module.partition(".")[0] not in PACKAGES:
                yield name
            elif is_module or module not in self.sources:
                yield f"{name}>{'.'.join((module, *attributes))}"
            elif module == scope.name or len(attributes) > 1 or scope.name.endswith(".raw_ops"):
                yield name
            else:
                yield f"{name}={module}" + ("" if attributes == (name,) else f":{attributes[0]}")

    def resolve(self, place: Place, seen: frozenset[Place] = frozenset()) -> Place:
        """Follow imports to the module that a place is, or to the one that defines it."""
        module, attributes = _NESTED_COMPAT.sub(r"\2", place.module), place.attributes
        package, *rest = module.split(".")
        if module not in self.sources and package == "tensorflow" and package in self.packages:
            # Such a module is on the package's `__path__`, and is also one of its attributes.
            module, attributes = package, (*rest, *attributes)
        if module not in self.sources or not attributes:
            return Place(module, attributes)
        step, child = Place(module, attributes[:1]), f"{module}.{attributes[0]}"
        names = self.scope(module).names
        value = names.get(attributes[0])
        if value and step not in seen:
            found = self.resolve(value, seen | {step})
            if found.attributes or not attributes[1:]:
                return Place(found.module, found.attributes + attributes[1:])
            return self.resolve(Place(found.module, attributes[1:]), seen)
        if (value or attributes[0] not in names) and (
            _NESTED_COMPAT.sub(r"\2", child) in self.sources
        ):
            return self.resolve(Place(child, attributes[1:]), seen)
        return Place(module, attributes)

    def scope(self, name: str) -> Scope:
        if name not in self.scopes:
            source, is_package = self.sources[name]
            scope = self.scopes[name] = Scope(name, is_package=is_package)
            body = _parse(source)
            dynamic = _DYNAMIC.search(source) or _REPLACED.search(source) or _NATIVE.search(name)
            generated = name == "tensorflow" or _GENERATED.search(name)
            if body is None or (dynamic and not generated):
                scope.stars.add("")
            if not name.endswith("_pb2"):
                self._run(scope, body or ())
        return self.scopes[name]

    def _run(self, scope: Scope, body: Sequence[ast.AST]) -> None:
        for node in body:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    first = alias.name.partition(".")[0]
                    scope.names[alias.asname or first] = Place(
                        alias.name if alias.asname else first
                    )
            elif isinstance(node, ast.ImportFrom):
                self._import_from(scope, node)
            elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                scope.names[node.name] = None
            elif isinstance(node, ast.Assign):
                for target in node.targets:
                    self._assign(scope, target, node.value)
            elif isinstance(node, ast.AnnAssign) and node.value:
                self._assign(scope, node.target, node.value)
            elif isinstance(node, (ast.Expr, ast.AugAssign)):
                self._call(scope, node)
            elif isinstance(node, ast.Delete):
                if node.col_offset == 0:
                    for target in node.targets:
                        scope.names.pop(getattr(target, "id", ""), None)
            elif isinstance(node, ast.If):
                if not re.match(r"[\w.]*TYPE_CHECKING$|__name__ ==", ast.unparse(node.test)):
                    self._run(scope, node.body)
                self._run(scope, node.orelse)
            elif isinstance(node, ast.Try):
                self._run(scope, [*node.handlers, *node.body, *node.orelse, *node.finalbody])
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                scope.names[node.id] = None
            else:
                self._run(scope, list(ast.iter_child_nodes(node)))

    def _import_from(self, scope: Scope, node: ast.ImportFrom) -> None:
        parts = scope.name.split(".")
        base = parts[: len(parts) - node.level + scope.is_package] if node.level else []
        module = ".".join([*base, *filter(None, [node.module])])
        if module.startswith("tensorboard.summary") and API_ROOT.fullmatch(scope.name):
            return
        for alias in node.names:
            if alias.name == "*":
                self._import_all(scope, module)
            else:
                scope.names[alias.asname or alias.name] = Place(module, (alias.name,))

    def _import_all(self, scope: Scope, module: str) -> None:
        found = self.resolve(Place(module))
        if found.attributes or found.module not in self.sources:
            package = module.partition(".")[0]
            scope.stars.add(module if package in {*PACKAGES} - self.packages else "")
            return
        source = self.scope(found.module)
        names = source.exported
        if names is None:
            scope.stars |= source.stars
            names = [name for name in source.names if name[0] != "_"]
            # Importing a submodule makes it an attribute of its package.
            names += self.submodules[source.name]
        scope.names.update({name: Place(source.name, (name,)) for name in names})

    def _assign(self, scope: Scope, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Attribute):
            self._set(scope, target.value, target.attr, value)
        elif not isinstance(target, ast.Name):
            self._run(scope, [target])
        elif target.id == "__all__":
            items = [_string(scope, item) for item in getattr(value, "elts", [value])]
            scope.exported = items if all(items) else None
        else:
            scope.names[target.id] = self._place(scope, value)
            scope.strings[target.id] = _string(scope, value)

    def _call(self, scope: Scope, node: ast.Expr | ast.AugAssign) -> None:
        call = node.value
        changed = node.target if isinstance(node, ast.AugAssign) else getattr(call, "func", None)
        if getattr(getattr(changed, "value", changed), "id", "") == "__all__":
            scope.exported = None
        elif isinstance(call, ast.Call) and getattr(call.func, "id", "") == "setattr":
            self._set(scope, call.args[0], _string(scope, call.args[1]), call.args[2])
        elif isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "package_hook":
            options = {x.arg: _string(scope, x.value) for x in call.keywords}
            module = options.get("child_package_str", "")
            if module.partition(".")[0] in PACKAGES:
                scope.names[module.rpartition(".")[2]] = Place(module)
        elif isinstance(call, ast.Call) and "globals()" in map(ast.unparse, call.args):
            # A function that is handed the module's variables may add to them.
            scope.stars.add("")

    def _set(self, scope: Scope, owner: ast.expr, name: str, value: ast.expr) -> None:
        place = self._place(scope, owner)
        if place == Place(scope.name) and not name:
            scope.stars.add("")
        elif place == Place(scope.name):
            scope.names[name] = self._place(scope, value)
        elif place and name:
            self.patches.append((place, name, self._place(scope, value)))

    def _place(self, scope: Scope, node: ast.expr) -> Place | None:
        """Return what an expression refers to, or None if it makes a new object."""
        if isinstance(node, ast.Name) and node.id in scope.names:
            return scope.names[node.id] or Place(scope.name, (node.id,))
        if isinstance(node, ast.Attribute) and (owner := self._place(scope, node.value)):
            return Place(owner.module, (*owner.attributes, node.attr))
        if isinstance(node, ast.Subscript) and ast.unparse(node).endswith(".modules[__name__]"):
            return Place(scope.name)
        if isinstance(node, ast.Call):
            function = getattr(node.func, "id", "") or getattr(node.func, "attr", "")
            if function.endswith("KerasLazyLoader"):
                return self._keras({x.arg: _string(scope, x.value) for x in node.keywords})
            if function.endswith("LazyLoader") and len(node.args) >= 3:
                module = _string(scope, node.args[2])
                place = Place(module) if module else None
                # Once it has loaded, the loader stores the module under its own name as well.
                scope.names.setdefault(_string(scope, node.args[0]) or "_", place)
                return place
        return None

    def _keras(self, options: Mapping[str | None, str]) -> Place:
        """Return the module that `KerasLazyLoader` loads when it is given these options."""
        submodule = options.get("submodule", "")
        if self.keras_3 and submodule.startswith("__internal__"):
            return Place(_KERAS_2_ONLY)
        api = "_tf_keras" if self.keras_3 else f"api._{options.get('mode') or 'v2'}"
        return Place(f"keras.{api}.keras.{submodule}".rstrip("."))


def _string(scope: Scope, node: ast.expr) -> str:
    """Return the value of a constant string expression, or nothing."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        left, right = _string(scope, node.left), _string(scope, node.right)
        return left + right if left and right else ""
    return scope.strings.get(node.id, "") if isinstance(node, ast.Name) else ""
