"""Reads tracebacks, as Python, IPython and pytest print them: their frames, and what is missing.

The text is an excerpt's `joined` form, which has no white space.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tfrecipes.tools.diagnose.reading import Excerpt

#: How far before its error a traceback may start, and how long a frame's path may be.
_REACH = 20_000
_LONGEST_PATH = 400
_PATH_END = re.compile(
    r"""\.pyx?(?=["'],?line|in[\w<]|:\d)|<ipython-input-|CellIn\[|InputIn\[|<(?:stdin|string)>"""
)
_IMPORTING = re.compile(r"""(?:["'],line\d+,|:\d+[:,]?)?in<module>""")
_ERROR = re.compile(r"[a-zS]Error:")
_START = re.compile(r"Traceback\(mostrecentcalllast\)|Duringhandlingoftheabove|wasthedirectcause")
_INSTALLED = re.compile(r"(?:site|dist)-packages/(?:[^/]{1,99}\.egg/)?([\w/-]{1,300})\.pyx?$")
#: Frames that only pass an import or a look-up along.
_PLUMBING = re.compile(
    r"(?:/importlib/\w+|/imp|/runpy|_wrapper|/lazy_loader|/traceback_utils|/six"
    r"|_import_hook|/import_utils|/wrapt/\w+)\.py$"
)


@dataclass(frozen=True)
class Frame:
    #: The dotted name of a file under site-packages. Empty for the user's own code.
    module: str
    is_plumbing: bool
    #: Whether the file was being imported.
    is_import: bool

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


def frames(text: str) -> Iterator[Frame]:
    for end in _PATH_END.finditer(text):
        path = text[max(0, end.start() - _LONGEST_PATH) : end.end()]
        installed = _INSTALLED.search(path)
        module = installed[1].removesuffix("/__init__").replace("/", ".") if installed else ""
        # From 1.15 to 2.1, TensorFlow's files are in a folder of another name.
        module = module.replace("tensorflow_core", "tensorflow")
        is_plumbing = bool(_PLUMBING.search(path))
        is_import = bool(_IMPORTING.match(text, end.end()))
        yield Frame(module, is_plumbing, is_import)


def frames_before(text: str, position: int) -> list[Frame]:
    """Return the frames that lead to the error at `position`, outermost first, without plumbing."""
    stretch = text[max(0, position - _REACH) : position]
    start = max((match.end() for match in _START.finditer(stretch)), default=0)
    return [frame for frame in frames(stretch[start:]) if not frame.is_plumbing]


def last_traceback(text: str) -> list[Frame]:
    """Return the frames that lead to the log's last error."""
    position = max((error.start() for error in _ERROR.finditer(text)), default=0)
    return frames_before(text, position)


#: Only the last ones count: earlier ones are mostly handled, or repeats.
_MOST_MISSING = 8
_MESSAGE = re.compile(
    r"""[Nn]omodulenamed['"](?P<module>[\w.]{1,200})['"]
    | [Mm]odule['"]?(?P<owner>[\w.]{1,200})['"]?hasnoattribute['"](?P<attribute>\w{1,99})['"]
    | 'module'objecthasnoattribute'(?P<bare>\w{1,99})'
    | cannotimportname['"](?P<name>\w{1,99})['"](?:from['"](?P<source>[\w.]{1,200})['"])?""",
    re.VERBOSE,
)
#: What error messages call a module, and what code calls it.
_ALIASES = (
    (r"^tensorflow_core", "tensorflow"),
    (r"^(?:tensorflow\.python\.)?keras\.(?:api\._v[12]|_tf_keras)\.keras", "tensorflow.keras"),
    (r"^tf_keras\.api\._v[12]\.keras", "tf_keras"),
    (r"^tensorflow_estimator\.python\.estimator\.api\._v[12]", "tensorflow"),
    (r"^tensorflow\.(?:_api\.v[12]|tools\.api\.generator\.api)", "tensorflow"),
    (r"^keras\.api(?=\.[a-z]\w+\.)", "keras"),
)


@dataclass(frozen=True)
class Missing:
    #: Dotted, as code writes it.
    name: str
    #: Whether it was imported as a module, and not looked up in one.
    is_module: bool
    #: The message, the same however the log was saved.
    message: str
    #: The top-level package of each frame, outermost first. The user's own code is "".
    callers: tuple[str, ...]

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]

    @property
    def caller(self) -> str:
        return self.callers[-1] if self.callers else ""


def missing_names(log: Excerpt) -> list[Missing]:
    """Return what is missing, the last first."""
    text = log.joined
    matches = list(_MESSAGE.finditer(text))
    found = []
    for match in reversed(matches[-_MOST_MISSING:]):
        before = text[max(0, match.start() - 300) : match.start()]
        name, message = _name_and_message(match, before)
        if not name:
            continue
        for printed, written in _ALIASES:
            name = re.sub(printed, written, name)
        callers = tuple(frame.package for frame in frames_before(text, match.start()))
        found.append(Missing(name, bool(match["module"]), message, callers))
    return found


def _name_and_message(match: re.Match[str], before: str) -> tuple[str, str]:
    """Return the dotted name and the message. Old Pythons name the module only in the code."""
    if module := match["module"]:
        # Python 2 names only the part that it did not find.
        whole = re.findall(
            rf"(?:from|import)((?:tensorflow|google)[\w.]*?\.{re.escape(module)})", before
        )
        return (whole[-1] if whole else module), f"No module named '{module}'"
    if owner := match["owner"]:
        attribute = match["attribute"]
        return f"{owner}.{attribute}", f"module '{owner}' has no attribute '{attribute}'"
    if member := match["bare"]:
        used = re.findall(rf"(?:tf|tensorflow)((?:\.\w+)*?\.{member})", before)
        message = f"'module' object has no attribute '{member}'"
        return (f"tensorflow{used[-1]}" if used else ""), message
    member = match["name"]
    sources = re.findall(r"from((?:tensorflow|keras)[\w.]*?)import", before)
    source = match["source"] or (sources[-1] if sources else "")
    return (f"{source}.{member}" if source else ""), f"cannot import name '{member}'"
