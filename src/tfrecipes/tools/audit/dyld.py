"""What macOS's loader does when TensorFlow, already imported, opens a plugin."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from tfrecipes.tools.audit.binaries import Binary
from tfrecipes.tools.audit.macho import FLAT, Image, Import, slices
from tfrecipes.tools.audit.trees import Tree

#: A flat import does not name its library, and macOS's libraries are not available to read. So a
#: symbol counts as TensorFlow's if it is C++, or has a prefix of TensorFlow's C API.
_TENSORFLOW = re.compile(r"__Z|_(TF[A-Z]*|SE|SP|TP|TSL|PJRT)_")
#: The exceptions are symbols in `std` or `__cxxabiv1`, global operators, and the type_info of
#: built-in types.
_LIBCXX = re.compile(
    r"__Z(T[A-Z]|GV|Th\w+?_)?(N?[KR]*(S[tabsiod]|10__cxxabiv1)|n[wa]|d[la]|P?K?[a-z]$)"
)


class Process:
    """The images that one Python process has loaded, for one architecture."""

    def __init__(self, trees: Sequence[Tree], arch: str) -> None:
        self._trees = trees
        self._arch = arch
        self.images: dict[str, Image] = {}
        #: Each image's dependencies in order. None is a library that is not among the files.
        self._links: dict[Image, list[Image | None]] = {}
        #: Images opened with RTLD_LOCAL. Flat look-ups skip them, but not their dependencies.
        self._hidden: set[Image] = set()
        #: Each library that was not found, after the image that needs it.
        self.missing_libraries: list[tuple[Image, str]] = []

    def open(self, binary: Binary) -> Image:
        """Simulate `dlopen` with RTLD_LOCAL, as TensorFlow opens its own module and each plugin."""
        top = self._load(binary)
        if top is None:
            raise ValueError(f"{binary.name} has no {self._arch} code")
        self._hidden.add(top)
        # Python's own program adds the prefix's `lib` to the search, where conda keeps libraries.
        pending = [(top, ["../.."])]
        for image, inherited in pending:
            if image in self._links:
                continue
            rpaths = [*(_beside(image, path) for path in image.rpaths), *inherited]
            links = [self._locate(image, needed.name, rpaths) for needed in image.dependencies]
            self._links[image] = links
            for needed, link in zip(image.dependencies, links):
                if link:
                    pending.append((link, rpaths))
                elif not needed.weak and not needed.name.startswith("/"):
                    self.missing_libraries.append((image, needed.name))
        return top

    def lacks(self, image: Image, wanted: Import) -> bool:
        """Return whether binding this import must fail. Imports from macOS are assumed to exist."""
        if wanted.weak:
            return False
        if wanted.ordinal > 0:
            library = self._links[image][wanted.ordinal - 1]
            return library is not None and not self._exports(library, wanted.symbol)
        if wanted.ordinal != FLAT or not is_tensorflows(wanted.symbol):
            return False
        visible = [i for i in self.images.values() if i is image or i not in self._hidden]
        visible.sort(key=lambda other: other.binary.size)  # The largest may never need reading.
        return not any(self._exports(other, wanted.symbol) for other in visible)

    def _exports(self, library: Image, symbol: str) -> bool:
        pending = [(library, symbol)]
        for image, name in pending:
            with image.binary.parsing():
                found = image.export(name)
            links = self._links[image]
            if found is None:
                passed = zip(image.dependencies, links)
                onward = [(link, name) for needed, link in passed if link and needed.reexported]
            elif found.ordinal and (link := links[found.ordinal - 1]):
                onward = [(link, found.symbol)]
            else:
                return True
            pending += [step for step in onward if step not in pending and len(pending) < 64]
        return False

    def _locate(self, image: Image, name: str, rpaths: Sequence[str]) -> Image | None:
        # An image that is already loaded answers to its install name, wherever the rpaths lead.
        loaded = next((i for i in self.images.values() if i.install_name == name), None)
        if loaded:
            return loaded
        if name.startswith("@rpath/"):
            paths = [posixpath.join(rpath, name[len("@rpath/") :]) for rpath in rpaths]
        else:
            paths = [_beside(image, name)]
        relative = (posixpath.normpath(path) for path in paths if not path.startswith("/"))
        binaries = (tree.find(path) for path in relative for tree in self._trees)
        return next(filter(None, map(self._load, filter(None, binaries))), None)

    def _load(self, binary: Binary) -> Image | None:
        if binary.name not in self.images:
            with binary.parsing():
                start = slices(binary).get(self._arch)
                if start is None:
                    return None
                self.images[binary.name] = Image(binary, start)
        return self.images[binary.name]


def is_tensorflows(symbol: str) -> bool:
    """Return whether a flat import can only come from TensorFlow, and not from macOS."""
    return bool(_TENSORFLOW.match(symbol)) and not _LIBCXX.match(symbol)


def _beside(image: Image, path: str) -> str:
    return path.replace("@loader_path", posixpath.dirname(image.binary.name) or ".", 1)
