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
#: The end of a host's name or port.
_END = r"(?![\w.:%-])"
#: Whatever could be a host, with or without a port. Either may be a `${NAME}`.
_ANY_HOST = re.compile(rf"(?:[\w.-]+|\[[\w:.%]+\]|\$\{{\w+\}})(?::(?:\d+|\$\{{\w+\}}))?{_END}")
#: This matches a host name that is unlikely to be a user name, a git ref or an npm scope.
_NAME = r"(?:(?:[\w-]{1,63}\.){1,9}[A-Za-z]{2,63}|\d{1,3}(?:\.\d{1,3}){3}|localhost|\[[\w:.%]+\])"
_SURE_HOST = re.compile(rf"{_NAME}(?::\d+)?{_END}")
_NAME_AND_PORT = re.compile(rf"[\w-]+:\d+{_END}")
#: The password in `user:password@host/path`.
_WITHOUT_SCHEME = re.compile(rf"(?<=\w:)(?!//)\S{{1,256}}(?=@{_NAME}(?:/|:\d))")
#: A token in a conda channel's path, or the value of a parameter or header that holds a secret.
_TOKEN = re.compile(
    r"(?P<label>/t/(?=[\w-]{16}))[\w-]+"
    r"|(?P<key>(?:token|password|passwd|secret|signature|credential|api[-_]?key|[?&]sig|[?&]key)="
    r"|authorization[=:] ?(?:bearer |basic )?)[^\s&'\"]+",
    re.IGNORECASE,
)
#: Text with none of these is not searched for `_TOKEN`.
_HINTS = ("://", "token=", "pass", "secret=", "sig", "credential=", "key=", "authoriz")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
#: The variables whose values may be URLs with a login.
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

    # Any later `@` may be the real end of the login, except the one in `repo.git@branch`.
    later = []
    before_a_host = []
    for at in range(len(authority), len(address)):
        if address[at] != "@" or address.endswith(".git", 0, at):
            continue
        later.append(at)
        if _SURE_HOST.match(address, at + 1) or _NAME_AND_PORT.match(address, at + 1):
            before_a_host.append(at)
    if not authority or not later:
        return standard

    if not _ANY_HOST.fullmatch(host):  # The standard reading gives no host, so it is wrong.
        return before_a_host[-1] if before_a_host else later[-1]

    may_hold_login = ":" in authority or standard >= 0
    hide_more = hiding and may_hold_login
    if _SURE_HOST.fullmatch(host):
        return before_a_host[-1] if before_a_host and hide_more else standard

    # The standard reading gives a bare word as the host, which could as well be a user's name.
    if before_a_host:
        return before_a_host[-1]
    if hide_more:
        for at in reversed(later):
            if address[at - 1] != "/":  # `/@` starts an npm scope.
                return at
    return standard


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
    # The set is copied because another thread may add to it.
    present = [secret for secret in tuple(_seen) if secret in lowered]
    # The longest goes first, as it may contain another. Only whole words are replaced.
    for secret in sorted(present, key=len, reverse=True):
        text = re.sub(rf"(?i)(?:(?<![^\W_])|(?<=%..)){re.escape(secret)}(?![^\W_])", "****", text)
    return text


def _encoded(login: str, rest: str = "") -> str:
    """Percent-encode a login, and register its secret so that `redact_output` hides it."""
    written_user, colon, written_password = login.partition(":")
    user = unquote(written_user, errors="surrogateescape")
    password = unquote(written_password, errors="surrogateescape")
    encoded_user = quote(user, safe="", errors="surrogateescape")
    encoded_password = quote(password, safe="", errors="surrogateescape")

    # A token may stand in the place of the user's name.
    secret = password if password not in ("", "x-oauth-basic") else user
    header = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    pieces = re.split(r"[/?#@:\\]", secret)  # A child that misreads the URL quotes one of these.
    for form in (secret, header, written_password, encoded_password, *pieces):
        if len(form) >= _SHORTEST:
            _seen.add(form.lower())
    return f"{encoded_user}{colon}{encoded_password}"


def encode_logins(text: str) -> str:
    """Percent-encode the logins of all URLs in the text. One that is encoded stays the same."""
    return _each_login(text, _encoded)


def for_child(variables: Mapping[str, str]) -> dict[str, str]:
    """Return a child's variables, with logins encoded and the passwords that locks omit added."""
    prepared = dict(variables)
    for name, value in variables.items():
        if _URL_SETTING.fullmatch(name):
            prepared[name] = encode_logins(value)
    return {**prepared, **_stand_ins}


def expand(text: str) -> str:
    """Fill in each `${NAME}` that is set, as pip does."""
    known = {**os.environ, **_stand_ins} if "${" in text else {}
    return _VARIABLE.sub(lambda found: known.get(found[1]) or found[0], text)


def unset_variables(text: str) -> list[str]:
    """Return the name of each `${NAME}` in the text that has no value."""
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
    """Return a `${NAME}` for a secret. If another secret has the name, a number is added."""
    first = "TFRECIPES_" + re.sub("[^A-Z0-9]+", "_", label.upper()).strip("_")
    name = first
    count = 1
    while _stand_ins.setdefault(name, value) != value:
        count += 1
        name = f"{first}_{count}"
    return f"${{{name}}}"
