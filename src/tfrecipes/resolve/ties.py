"""Which place a package must come from, when a project's files tie it to one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from tfrecipes.model import Tie
from tfrecipes.model.requirements import blocks, project_name
from tfrecipes.tables import releases

#: The default index and its well-known copies. They hold the same packages, so naming one of them
#: ties nothing, and the user's own mirror stands in for it.
_PUBLIC = re.compile(
    r"https?://(pypi\.(python\.)?org|(pypi|mirrors?)\.[\w.]+\.edu\.cn|pypi\.douban(io)?\.com"
    r"|mirrors\.(aliyun|(cloud\.)?tencent|163)\.com|mirror\.(baidu|kakao)\.com"
    r"|(mirrors|repo)\.huaweicloud\.com|(www\.)?piwheels\.org)(/|$)"
)
#: These add a vendor's builds to the default index, along with stale copies of common packages.
_VENDORS = re.compile(r"https?://(download\.pytorch\.org|pypi\.(ngc\.)?nvidia\.com)(/|$)")
#: In a lock, this comment under an entry names the index that it comes from.
INDEX_COMMENT = "    # index: "


def is_public(index: str) -> bool:
    return bool(_PUBLIC.match(index))


def is_vendors(index: str) -> bool:
    return bool(_VENDORS.match(index))


def private_extras(options: Sequence[str]) -> list[str]:
    """Return the additional indexes in these options that may hold somebody's own packages."""
    found = []
    for flag, url in zip(options, options[1:]):
        if flag in ("--extra-index-url", "--index") and not (is_public(url) or is_vendors(url)):
            found.append(url)
    return found


def address(index: str) -> str:
    """Return a form in which two spellings of one index are equal, whatever their logins."""
    without_login = re.sub(r"(?<=://)[^/]*@", "", index)
    return without_login.partition("?")[0].rstrip("/").lower()


def covers(tie: Tie, name: str) -> bool:
    """Return whether a tie is about this name."""
    # The tool chooses among TensorFlow's names, so a tie on one of them holds for all.
    if name in releases.DISTRIBUTIONS and tie.name in releases.DISTRIBUTIONS:
        return True
    if name and "*" in tie.name:  # A path or a URL may have no name, which no pattern covers.
        return fnmatchcase(name, tie.name)
    return name == tie.name


def tie_of(name: str, ties: Iterable[Tie]) -> Tie | None:
    """Return the first tie that binds this name, or None if any index may give it."""
    for tie in ties:
        if not tie.if_listed and covers(tie, name):
            return tie
    return None


def refusal_of(name: str, ties: Iterable[Tie]) -> str:
    """Return why no index may give this name, or an empty string if one may."""
    tie = tie_of(name, ties)
    if tie is None or not tie.refusal:
        return ""
    return f"{tie.origin} takes {name} from {tie.refusal}, so no index may stand in."


def indexes_in(lock: str) -> dict[str, str]:
    """Return the index of each entry of a lock that names one."""
    found = {}
    for block in blocks(lock):
        if comment := re.search(rf"(?m)^{INDEX_COMMENT}(\S+)", block):
            found[project_name(block)] = comment[1]
    return found
