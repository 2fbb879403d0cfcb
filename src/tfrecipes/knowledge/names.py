"""Which releases of TensorFlow and Keras have which modules and names, and where a name went.

Names are dotted and begin with the imported package: `tensorflow.contrib.slim`,
`keras.layers.core.Dense`. An answer of None means that the table cannot tell.
"""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tfrecipes.model import minor, version_tuple
from tfrecipes.tables.name_table import PACKAGES, Origin, View, stored

#: The separate Keras for each release that brings none, best first. Keras 2.2 calls TensorFlow 1's
#: API. Keras 2.3 needs `ops._TensorLike`, which TensorFlow 2.3 removed. Keras 2.4 only forwards to
#: `tf.keras`, and refuses a TensorFlow before 2.2.
_SEPARATE_KERAS = {
    "1.13": ("2.2.4", "2.2.5", "2.3.1"),
    "1.14": ("2.2.5", "2.2.4", "2.3.1"),
    "1.15": ("2.3.1", "2.2.5", "2.2.4"),
    "2.0": ("2.3.1",),
    "2.1": ("2.3.1",),
    "2.2": ("2.4.3", "2.3.1"),
    "2.3": ("2.4.3",),
    "2.4": ("2.4.3",),
}
#: Keras houses these, but they are not the Keras layers of the same names.
_TENSORFLOW_1_LAYERS = re.compile(r"legacy_(tf_layers|rnn|cells)")
#: A name under one of these is offered only after the others.
_LAST_RESORTS = frozenset({"compat", "experimental", "raw_ops", "legacy", "__internal__"})
#: Old prefixes, each with the package that keeps its API alive.
_KEPT_ALIVE = {
    "tensorflow.": "tensorflow.compat.v1.",
    "tensorflow.python.keras.": "tensorflow.keras.",
    "tensorflow.contrib.keras.": "tensorflow.keras.",
    "tensorflow.contrib.lite.": "tensorflow.lite.",
    "keras.": "tensorflow.keras.",
}


def has(name: str, release: str, keras: str = "") -> bool | None:
    """Return whether a release has the name, as an attribute or as a module to import.

    `keras` chooses among the Keras releases that can go with this TensorFlow. Without it, a name
    is present if it is in the release's own Keras or in any of `keras_for(release)`.
    """
    return _any([view.has(name) for view in _views(name, release, keras)])


def importable(name: str, release: str, keras: str = "") -> bool | None:
    """Return whether `import NAME` works. `tensorflow.losses` is only an attribute in 2.x."""
    return _any([view.importable(name) for view in _views(name, release, keras)])


def covered() -> tuple[str, ...]:
    """Return the TensorFlow minors that the table holds, oldest first."""
    return tuple(map(minor, stored().versions("tensorflow")))


def releases_with(name: str) -> tuple[str, ...]:
    """Return the TensorFlow minors that have the name or may have it, oldest first."""
    return tuple(release for release in covered() if has(name, release) is not False)


def keras_for(release: str) -> tuple[str, ...]:
    """Return the separate Keras releases that work with a TensorFlow, best first.

    There are none from 2.5 on: those releases install a `keras` package of their own.
    """
    return _SEPARATE_KERAS.get(minor(release), ())


def keras_releases_with(name: str) -> tuple[str, ...]:
    """Return the Keras minors that have the name or may have it, oldest first."""
    found = []
    for keras in stored().versions("keras"):
        may_have_it = has(name, _release_for(keras), keras) is not False
        if may_have_it and minor(keras) not in found:
            found.append(minor(keras))
    return tuple(found)


def moved_to(name: str, release: str) -> tuple[str, ...]:
    """Return the other public names under which a release has the same thing, best first."""
    views = _views(name, release, "")
    if not views:
        return ()
    target = views[0]
    before = [view for view in _all_views(name) if view.has(name)]
    found = _same_object(name, before, target) or _same_module(name, before, target)
    parent, _, member = name.rpartition(".")
    if not found and not before and releases_with(name) and target.has(parent) is False:
        # A member of a class moves with the class.
        return tuple(f"{new}.{member}" for new in moved_to(parent, release))
    return tuple(sorted(found - {name}, key=lambda new: _distance(new, name)))


def nearest(name: str) -> tuple[str, ...]:
    """Return up to three known names that are spelled most like one that no release had."""
    parts = name.split(".")
    known = len(parts)  # How many of the leading parts some release has.
    while known and not releases_with(".".join(parts[:known])):
        known -= 1
    if known in (0, len(parts)):
        return ()
    parent = ".".join(parts[:known])
    misspelled, *rest = parts[known:]

    spellings: dict[str, set[str]] = {}
    for view in _all_views(name):
        for member in view.members(parent):
            spellings.setdefault(member.lower(), set()).add(member)
    corrected = []
    for close in difflib.get_close_matches(misspelled.lower(), spellings, cutoff=0.7):
        for member in sorted(spellings[close]):
            corrected.append(f"{parent}.{member}")

    # The whole name is offered if it is sure to exist; otherwise, only the corrected start.
    whole_names = []
    for start in corrected:
        whole = ".".join([start, *rest])
        if any(has(whole, release) for release in covered()):
            whole_names.append(whole)
    return tuple((whole_names or corrected)[:3])


def _any(answers: list[bool | None]) -> bool | None:
    """Like `any`, but with no True the result is None unless every answer is a sure False."""
    if True in answers:
        return True
    if None in answers or not answers:
        return None
    return False


def _all_views(name: str) -> Iterator[View]:
    """Yield the installations of every release, oldest first."""
    for release in covered():
        yield from _views(name, release, "")


def _views(name: str, release: str, keras: str) -> tuple[View, ...]:
    """Return the installations that a release stands for; none if the table has no answer."""
    package = name.partition(".")[0]
    if package not in PACKAGES:
        return ()
    views = _installations(minor(release), keras)
    if package == "keras":
        return views
    return views[:1]  # They differ only in their separate Keras.


@cache
def _installations(release: str, keras: str) -> tuple[View, ...]:
    """Return a view of the release with each Keras that can go with it, best first."""
    table = stored()
    tensorflow = table.closest("tensorflow", release)
    if not tensorflow:
        return ()
    own = table.own_keras.get(tensorflow, "")
    # A release that came with Keras 2 works with no other, and one with Keras 3 with any Keras 3.
    both_keras_3 = own.startswith("3.") and keras.startswith("3")
    choices: tuple[str, ...]
    if keras and (not own or both_keras_3):
        choices = (table.closest("keras", keras),)
    elif own:
        choices = (own,)
    else:
        choices = keras_for(tensorflow)

    columns = [f"tensorflow {tensorflow}"]
    for version in table.versions("tf-keras"):
        if minor(version) == minor(tensorflow):
            columns.append(f"tf-keras {version}")
    return tuple(table.view(*columns, f"keras {version}") for version in choices if version)


def _release_for(keras: str) -> str:
    """Return the newest TensorFlow minor that goes with a Keras release."""
    table = stored()
    for version in reversed(table.versions("tensorflow")):
        if keras == table.own_keras.get(version) or keras in keras_for(version):
            return minor(version)
    if version_tuple(keras) >= (3,):
        return covered()[-1]
    return covered()[0]


def _same_path(name: str, target: View) -> Iterator[str]:
    """Yield the name as it stands under the packages that keep an older API alive."""
    for old, new in _KEPT_ALIVE.items():
        moved = new + name.removeprefix(old)
        if name.startswith(old) and target.has(moved):
            yield moved


def _same_object(name: str, before: list[View], target: View) -> set[str]:
    """Return the target's names for what the name meant in the installations that had it."""
    origins = set()
    for view in before:
        if origin := view.origin(name):
            origins.add(origin)
    found = {*_same_path(name, target), *_same_definition(name, origins, target)}
    if before and not found:
        # The definition moved to another file. Its other names of that time may still lead to it.
        found = _by_synonyms(name, before[-1], target) or _by_synonyms(name, before[0], target)
    if name.startswith("keras."):
        for new in list(found):
            short = new.removeprefix("tensorflow.")
            if short.startswith("keras.") and target.has(short):
                found.add(short)
    return found


def _by_synonyms(name: str, old: View, target: View) -> set[str]:
    """Return what the target has of the public names that an object had in an old installation."""
    found: set[str] = set()
    origin = old.origin(name)
    if origin is None:
        return found
    for synonym, module in old.public_names().get(origin.name, ()):
        if module != origin.module:
            continue
        found.update(_same_path(synonym, target))
        new_origin = target.origin(synonym)
        if new_origin and new_origin.name == origin.name:
            found.add(synonym)
    return found


def _same_module(name: str, before: list[View], target: View) -> set[str]:
    """Return the module to which the largest share of a module's own definitions has moved.

    The set is empty unless more than a tenth of its public members went there.
    """
    if not before or target.has(name):
        return set()
    view = before[-1]
    public = [member for member in sorted(view.members(name)) if not member.startswith("_")]
    homes: Counter[str] = Counter()
    for member in public:
        path = f"{name}.{member}"
        origin = view.origin(path)
        if origin is None or not f"{origin.module}.".startswith(f"{name}."):
            continue  # The module does not define it.
        moved = _same_object(path, [view], target)
        if moved:
            closest = min(moved, key=lambda new: _distance(new, path))
            homes[closest.rpartition(".")[0]] += 1
    return {home for home, count in homes.most_common(1) if count > len(public) / 10}


def _same_definition(name: str, origins: set[Origin], target: View) -> Iterator[str]:
    """Yield the target's public names for the definitions."""
    in_keras = any(_is_keras(origin.module) for origin in origins)
    for defined in {origin.name for origin in origins}:
        public = target.public_names().get(defined, ())
        same = [new for new, module in public if Origin(module, defined) in origins]
        if not same and in_keras:
            # Keras rearranged its files several times, so there the definition's name must do.
            # Its backend shares names with unrelated functions, such as `concatenate`.
            for new, module in public:
                if _is_keras(module) and _is_backend(new) == _is_backend(name):
                    same.append(new)
        yield from same


def _is_keras(module: str) -> bool:
    return "keras" in module.split(".") and not _TENSORFLOW_1_LAYERS.search(module)


def _is_backend(name: str) -> bool:
    return not {"backend", "ops"}.isdisjoint(name.split("."))


class _Distance(NamedTuple):
    """How poor a replacement a new name is. Lower is better, and the first difference decides."""

    other_package: bool
    #: The current API comes before one that is kept for old code, or is not stable.
    last_resorts: int
    renamed: bool
    #: The same path under `compat.v1` takes the smallest edit.
    not_compat_v1_twin: bool
    #: Minus the number of parts that both names have.
    shared_parts: int
    #: The usual public name has three parts, as `keras.layers.Dense` does.
    unusual_length: int
    #: The alphabet settles a tie.
    name: str


def _distance(new: str, old: str) -> _Distance:
    new_parts = new.split(".")
    old_parts = old.split(".")
    return _Distance(
        other_package=new_parts[0] != old_parts[0],
        last_resorts=len(_LAST_RESORTS.intersection(new_parts)),
        renamed=new_parts[-1] != old_parts[-1],
        not_compat_v1_twin=new != old.replace("tensorflow.", "tensorflow.compat.v1.", 1),
        shared_parts=-len(set(new_parts) & set(old_parts)),
        unusual_length=abs(len(new_parts) - 3),
        name=new,
    )
