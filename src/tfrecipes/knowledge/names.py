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

from tfrecipes.model import minor, version_tuple
from tfrecipes.tables.name_table import PACKAGES, View, stored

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
    found = (
        minor(keras)
        for keras in stored().versions("keras")
        if has(name, _release_for(keras), keras) is not False
    )
    return tuple(dict.fromkeys(found))


def moved_to(name: str, release: str) -> tuple[str, ...]:
    """Return the other public names under which a release has the same thing, best first."""
    views = _views(name, release, "")
    if not views:
        return ()
    target = views[0]
    everywhere = [view for other in covered() for view in _views(name, other, "")]
    before = [view for view in everywhere if view.has(name)]
    found = _same_object(name, before, target) or set(_same_module(name, before, target))
    parent, _, member = name.rpartition(".")
    if not found and not before and releases_with(name) and target.has(parent) is False:
        # A member of a class moves with the class.
        return tuple(f"{new}.{member}" for new in moved_to(parent, release))
    return tuple(sorted(found - {name}, key=lambda new: _rank(new, name)))


def nearest(name: str) -> tuple[str, ...]:
    """Return up to three known names that are spelled most like one that no release had."""
    parts = name.split(".")
    known = (n for n in range(len(parts), 0, -1) if releases_with(".".join(parts[:n])))
    length = next(known, 0)
    if length in (0, len(parts)):
        return ()
    parent, wrong, rest = ".".join(parts[:length]), parts[length], parts[length + 1 :]
    spellings: dict[str, set[str]] = {}
    for release in covered():
        for view in _views(name, release, ""):
            for member in view.members(parent):
                spellings.setdefault(member.lower(), set()).add(member)
    close = difflib.get_close_matches(wrong.lower(), spellings, cutoff=0.7)
    found = [f"{parent}.{member}" for key in close for member in sorted(spellings[key])]
    whole = (".".join([start, *rest]) for start in found)
    certain = [new for new in whole if any(has(new, release) for release in covered())]
    return tuple((certain or found)[:3])


def _any(answers: list[bool | None]) -> bool | None:
    if True in answers:
        return True
    return None if None in answers or not answers else False


def _views(name: str, release: str, keras: str) -> tuple[View, ...]:
    """Return the installations that a release stands for; none if the table has no answer."""
    package = name.partition(".")[0]
    if package not in PACKAGES:
        return ()
    views = _installations(minor(release), keras)
    return views if package == "keras" else views[:1]


@cache
def _installations(release: str, keras: str) -> tuple[View, ...]:
    table = stored()
    tensorflow = table.closest("tensorflow", release)
    if not tensorflow:
        return ()
    own = table.own_keras.get(tensorflow, "")
    # A release that came with Keras 2 works with no other, and one with Keras 3 with any Keras 3.
    if keras and (not own or (own.startswith("3.") and keras.startswith("3"))):
        choices: tuple[str, ...] = (table.closest("keras", keras),)
    else:
        choices = (own,) if own else keras_for(tensorflow)
    legacy = [x for x in table.versions("tf-keras") if minor(x) == minor(tensorflow)]
    others = [f"tensorflow {tensorflow}", *(f"tf-keras {version}" for version in legacy)]
    return tuple(table.view(*others, f"keras {version}") for version in choices if version)


def _release_for(keras: str) -> str:
    """Return the newest TensorFlow minor that goes with a Keras release."""
    table = stored()
    fitting = [
        minor(version)
        for version in table.versions("tensorflow")
        if keras in (table.own_keras.get(version), *keras_for(version))
    ]
    if fitting:
        return fitting[-1]
    return covered()[-1 if version_tuple(keras) >= (3,) else 0]


def _same_path(name: str, target: View) -> Iterator[str]:
    """Yield the name as it stands under the packages that keep an older API alive."""
    for old, new in (
        ("tensorflow.", "tensorflow.compat.v1."),
        ("tensorflow.python.keras.", "tensorflow.keras."),
        ("tensorflow.contrib.keras.", "tensorflow.keras."),
        ("tensorflow.contrib.lite.", "tensorflow.lite."),
        ("keras.", "tensorflow.keras."),
    ):
        if name.startswith(old) and target.has(moved := new + name[len(old) :]):
            yield moved


def _same_object(name: str, before: list[View], target: View) -> set[str]:
    """Return the target's names for what the name meant in the installations that had it."""
    origins = {origin for view in before if (origin := view.origin(name))}
    found = {*_same_path(name, target), *_same_definition(name, origins, target)}
    for view in before[-1:] + before[:1]:
        if found or not (origin := view.origin(name)):
            continue
        # The definition is in another file now. Its other names of that time may still lead to it.
        for synonym, module in view.public_names().get(origin[1], ()):
            if module == origin[0]:
                found.update(_same_path(synonym, target))
                if (target.origin(synonym) or ("", ""))[1] == origin[1]:
                    found.add(synonym)
    if name.startswith("keras."):
        short = (new.removeprefix("tensorflow.") for new in found)
        found.update([new for new in short if new.startswith("keras.") and target.has(new)])
    return found


def _same_module(name: str, before: list[View], target: View) -> Iterator[str]:
    """Yield the module to which the largest share of a module's own definitions has moved."""
    if not before or target.has(name):
        return
    view = before[-1]
    members = [f"{name}.{x}" for x in sorted(view.members(name)) if not x.startswith("_")]
    own = [x for x in members if f"{(view.origin(x) or ('',))[0]}.".startswith(f"{name}.")]
    homes: Counter[str] = Counter()
    for member in own:
        if moved := _same_object(member, [view], target):
            homes[min(moved, key=lambda new: _rank(new, member)).rpartition(".")[0]] += 1
    yield from (home for home, count in homes.most_common(1) if count > len(members) / 10)


def _same_definition(name: str, origins: set[tuple[str, str]], target: View) -> Iterator[str]:
    """Yield the target's public names for the definitions, each a module and a name in it."""
    in_keras = any(_is_keras(module) for module, _ in origins)
    for defined in {defined for _, defined in origins}:
        public = target.public_names().get(defined, ())
        same = [new for new, module in public if (module, defined) in origins]
        if not same and in_keras:
            # Keras rearranged its files several times, so there the definition's name must do.
            # Its backend shares names with unrelated functions, such as `concatenate`.
            backend = _is_backend(name)
            same = [
                new for new, module in public if _is_keras(module) and _is_backend(new) == backend
            ]
        yield from same


def _is_keras(module: str) -> bool:
    return "keras" in module.split(".") and not _TENSORFLOW_1_LAYERS.search(module)


def _is_backend(name: str) -> bool:
    return not {"backend", "ops"}.isdisjoint(name.split("."))


def _rank(new: str, old: str) -> tuple[bool, int, bool, bool, int, int, str]:
    """Prefer the same package, the current API, a like name, and then one of three parts."""
    parts, before = new.split("."), old.split(".")
    return (
        parts[0] != before[0],
        len(_LAST_RESORTS.intersection(parts)),
        parts[-1] != before[-1],
        new != old.replace("tensorflow.", "tensorflow.compat.v1.", 1),
        -len(set(parts) & set(before)),
        abs(len(parts) - 3),
        new,
    )
