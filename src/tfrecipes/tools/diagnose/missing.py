"""Finds the modules and names that a log says are missing, and who asked for them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tfrecipes.tools.diagnose.excerpts import Excerpt
from tfrecipes.tools.diagnose.tracebacks import frames_before

#: Only the last ones count: earlier ones are mostly handled, or repeats.
_MOST = 8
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
    text, found = log.joined, []
    for match in reversed(list(_MESSAGE.finditer(text))[-_MOST:]):
        name, message = _named(match, text[max(0, match.start() - 300) : match.start()])
        for printed, written in _ALIASES:
            name = re.sub(printed, written, name)
        callers = tuple(frame.package for frame in frames_before(text, match.start()))
        if name:
            found.append(Missing(name, bool(match["module"]), message, callers))
    return found


def _named(match: re.Match[str], before: str) -> tuple[str, str]:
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
