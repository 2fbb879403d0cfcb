"""Encoding the passwords in URLs, and keeping them out of everything shown or stored."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, unquote

_NO_URL = r"(?!(?:https?|file|ssh|git|grpcs?)://)"
#: What follows `://`, up to the next URL. Only a password may hold a space.
_ADDRESS = re.compile(
    rf"(?<=://)(?:[^\s/:@\[]{{1,256}}:(?!\d+\b|\s)(?:{_NO_URL}[^@\n]){{0,256}}@)?"
    rf"(?:{_NO_URL}\S){{0,4096}}"
)
_END = r"(?![\w.:%-])"
_ANY_HOST = re.compile(rf"(?:[\w.-]+|\[[\w:.%]+\]|\$\{{\w+\}})(?::(?:\d+|\$\{{\w+\}}))?{_END}")
#: This matches a host name that is unlikely to be a user name, a git ref or an npm scope.
_NAME = r"(?:(?:[\w-]{1,63}\.){1,9}[A-Za-z]{2,63}|\d{1,3}(?:\.\d{1,3}){3}|localhost|\[[\w:.%]+\])"
_SURE_HOST = re.compile(rf"{_NAME}(?::\d+)?{_END}")
_NAME_AND_PORT = re.compile(rf"[\w-]+:\d+{_END}")
_WITHOUT_SCHEME = re.compile(rf"(?<=\w:)(?!//)\S{{1,256}}(?=@{_NAME}(?:/|:\d))")
_TOKEN = re.compile(
    r"(?P<label>/t/(?=[\w-]{16}))[\w-]+"
    r"|(?P<key>(?:token|password|passwd|secret|signature|credential|api[-_]?key|[?&]sig|[?&]key)="
    r"|authorization[=:] ?(?:bearer |basic )?)[^\s&'\"]+",
    re.IGNORECASE,
)
_HINTS = ("://", "token=", "pass", "secret=", "sig", "credential=", "key=", "authoriz")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_URL_SETTING = re.compile(r"(UV|PIP)_\w*(URL|INDEX|LINKS|PROXY)|(?i:(https?|all)_proxy)")
#: A shorter piece of a password cannot be told from an ordinary word.
_SHORTEST = 5

#: The spellings of each password that this process has passed on.
_seen: set[str] = set()
#: The variables that stand for passwords in requirements and locks.
_stand_ins: dict[str, str] = {}


def _login_length(address: str, *, hiding: bool) -> int:
    """Return the index of the `@` that ends the login, or -1 if there is none.

    People paste passwords that hold / ? # and @ without encoding them. Where a URL can be read in
    two ways, it is used in the standard way, but `hiding` covers both.
    """
    authority = re.split("[/?#]", address)[0]
    standard = authority.rfind("@")
    host = authority[standard + 1 :]
    later = [
        at
        for at in range(len(authority), len(address))
        if address[at] == "@" and not address.endswith(".git", 0, at)
    ]
    if not (authority and later):
        return standard
    sure = [x for x in later if any(p.match(address, x + 1) for p in (_SURE_HOST, _NAME_AND_PORT))]
    if not _ANY_HOST.fullmatch(host):
        return (sure or later)[-1]
    doubt = hiding and (":" in authority or standard >= 0)
    if _SURE_HOST.fullmatch(host):
        return sure[-1] if sure and doubt else standard
    unscoped = [at for at in later if doubt and address[at - 1] != "/"]
    return (sure or unscoped or [standard])[-1]


def _each_login(text: str, change: Callable[[str, str], str], *, hiding: bool = False) -> str:
    """Replace each login by `change(login, what follows its @)`."""

    def changed(found: re.Match[str]) -> str:
        address = found[0]
        at = _login_length(address, hiding=hiding) if "@" in address else -1
        account = text.endswith("ssh://", 0, found.start()) and ":" not in address[:at]
        if at <= 0 or account:  # The account in ssh://git@host is no secret.
            return address
        return f"{change(address[:at], address[at + 1 :])}{address[at:]}"

    return _ADDRESS.sub(changed, text) if "://" in text and "@" in text else text


def redact(text: str) -> str:
    """Hide the credentials in URLs, headers and `token=` pairs."""
    if "@" in text:
        text = _each_login(text, lambda login, rest: "****", hiding=True)
        text = re.sub(r"(?<!\S)\S*@\S*", _without_scheme, text)
    lowered = text.lower()
    if any(hint in lowered for hint in _HINTS):  # Far quicker than the pattern on long output.
        text = _TOKEN.sub(lambda found: f"{found['label'] or found['key']}****", text)
    return text


def _without_scheme(word: re.Match[str]) -> str:
    return word[0] if "://" in word[0] else _WITHOUT_SCHEME.sub("****", word[0])


def redact_output(text: str) -> str:
    """Redact output, including passwords given to a child, which may quote all or part of one."""
    text = redact(text)
    lowered = text.lower()
    for secret in sorted((each for each in tuple(_seen) if each in lowered), key=len, reverse=True):
        text = re.sub(rf"(?i)(?:(?<![^\W_])|(?<=%..)){re.escape(secret)}(?![^\W_])", "****", text)
    return text


def _encoded(login: str, rest: str = "") -> str:
    """Percent-encode a login, and register its secret so that `redact_output` hides it."""
    user, colon, password = (
        unquote(part, errors="surrogateescape") for part in login.partition(":")
    )
    spelled = colon.join(quote(x, safe="", errors="surrogateescape") for x in (user, password))
    # A token may stand in the place of the user's name.
    secret = password if password not in ("", "x-oauth-basic") else user
    header = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    forms = [secret, header, *re.split(r"[/?#@:\\]", secret)]
    forms += [each.partition(":")[2] for each in (login, spelled)]
    _seen.update(form.lower() for form in forms if len(form) >= _SHORTEST)
    return spelled


def encode_logins(text: str) -> str:
    """Percent-encode the logins of all URLs in the text. One that is encoded stays the same."""
    return _each_login(text, _encoded)


def for_child(variables: Mapping[str, str]) -> dict[str, str]:
    """Return a child's variables, with logins encoded and the passwords that locks omit added."""
    urls = {k: encode_logins(v) for k, v in variables.items() if _URL_SETTING.fullmatch(k)}
    return {**variables, **urls, **_stand_ins}


def expand(text: str) -> str:
    """Fill in each `${NAME}` that is set, as pip does."""
    known = {**os.environ, **_stand_ins} if "${" in text else {}
    return _VARIABLE.sub(lambda found: known.get(found[1]) or found[0], text)


def unset_variables(text: str) -> list[str]:
    return _VARIABLE.findall(expand(text))


def with_stand_ins(text: str) -> str:
    """Replace each credential in requirements with a `${NAME}`, which pip and uv expand."""

    def login(written: str, rest: str) -> str:
        value = expand(written)
        if unset_variables(value):
            return written
        spelled = _encoded(value)
        if spelled == value and _VARIABLE.fullmatch(written.partition(":")[2] or written):
            return written  # The user already wrote a variable here.
        return _stand_in(f"LOGIN_{re.split('[/?#]', rest)[0]}", spelled)

    def token(found: re.Match[str]) -> str:
        label = found["label"] or found["key"]
        value, mark, fragment = found[0][len(label) :].partition("#")
        if _VARIABLE.fullmatch(value):
            return found[0]
        return f"{label}{_stand_in('TOKEN', expand(value))}{mark}{fragment}"

    text = _each_login(text, login)
    return re.sub(r"https?://\S+", lambda url: _TOKEN.sub(token, url[0]), text)


def _stand_in(label: str, value: str) -> str:
    name = first = "TFRECIPES_" + re.sub("[^A-Z0-9]+", "_", label.upper()).strip("_")
    count = 1
    while _stand_ins.setdefault(name, value) != value:
        count += 1
        name = f"{first}_{count}"
    return f"${{{name}}}"
