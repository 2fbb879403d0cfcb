"""The download cache: files kept by their hash, which is checked on every use."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from tfrecipes.fetch.network import Failed, Patience
from tfrecipes.fetch.transfer import TooLarge, Transfer
from tfrecipes.model import BadInput, StepFailed
from tfrecipes.system import native
from tfrecipes.system.credentials import encode_logins, redact
from tfrecipes.system.home import cache, folder
from tfrecipes.system.storage import exclusive, file_sha256, key_of, read_json, write_json
from tfrecipes.system.work_context import QUIET, WorkContext

MIRROR_VARIABLE = "TFRECIPES_MIRROR"
_SHA256 = re.compile(r"[0-9a-f]{64}")


class _Mismatch(Failed):
    """A source gave a file with another checksum."""


def fetch(
    url: str,
    sha256: str,
    *,
    ctx: WorkContext = QUIET,
    max_mb: int = 2048,
    patience: Patience | None = None,
) -> Path:
    """Return the cached copy of a URL or local file, as `<sha256>/<name>`. Do not change it.

    `ctx.mirror`, or else `TFRECIPES_MIRROR`, is a base URL or folder that is tried first, by file
    name. With an empty `sha256`, the hash of the first download is recorded and then enforced.
    """
    sha256 = sha256.strip().lower().removeprefix("sha256:")
    if sha256 and not _SHA256.fullmatch(sha256):
        raise BadInput(f"{sha256[:80]!r} is not a sha256 checksum.", "Give its 64 hex digits.")
    origin = _source(url)
    name = _file_name(origin)
    key = sha256 or key_of(_public(origin))
    with exclusive(f"the download {key}", ctx.reporter.status):
        # Without a checksum, this file holds the hash of the first download.
        record = None if sha256 else folder("checksums") / f"{key}.json"
        expected = _recorded(record) if record else sha256
        if expected and (cached := _cached(expected, name)):
            return cached
        partial = cache("downloads", "partial") / f"{key}.part"
        transfer = Transfer(
            partial, max_mb, checked=bool(expected), ctx=ctx, patience=patience or Patience()
        )
        sources = [origin]
        if mirror := chosen_mirror(ctx.mirror):
            sources.insert(0, _in_mirror(mirror, name))
        ctx.reporter.status(f"Downloading {name}")
        found = _first_good(sources, name, expected, record, transfer)
        if record and not expected:
            write_json(record, {"url": _public(origin), "sha256": found})
            ctx.reporter.note(
                f"No checksum was given for {name}. Recorded sha256 {found} from this first "
                "download; every later one must match it."
            )
        path = cache("downloads", found) / name
        partial.replace(path)
        transfer.discard()
        return path


def chosen_mirror(flag: str) -> str | Path:
    """Return the URL or folder that `--mirror` or its variable names, or an empty string."""
    text = flag or os.environ.get(MIRROR_VARIABLE, "")
    mirror = _source(text) if text else ""
    if isinstance(mirror, Path) and not mirror.is_dir():
        raise BadInput(
            f"The mirror {redact(str(mirror))} is not a folder.",
            f"Give --mirror or {MIRROR_VARIABLE} a folder, or a URL that starts with https://.",
        )
    return mirror


def _source(text: str) -> str | Path:
    """Parse `text` as a URL to download or a path to copy."""
    if "://" not in text:
        return Path(text).expanduser().absolute()
    text = encode_logins(text)
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    else:
        if parts.scheme == "file":
            return Path(native.url_path(parts.path))
    if not valid:
        shown = re.sub(r"(?<=://).*@", "****@", text)
        raise BadInput(
            f"{redact(shown)} is not a URL that can be downloaded.",
            "Give an http or https URL, or a path. Percent-encode any / # ? in a password.",
        )
    return text


def _file_name(source: str | Path) -> str:
    path = source if isinstance(source, Path) else Path(unquote(urlsplit(source).path))
    return path.name if path.name.strip(".") else "download"


def _public(source: str | Path) -> str:
    """Return the source without credentials, so that it is safe to show and stable as a key."""
    return str(source) if isinstance(source, Path) else redact(re.sub(r"://[^/]*@", "://", source))


def _in_mirror(mirror: str | Path, name: str) -> str | Path:
    """Return the path or URL at which a mirror would have this file."""
    if isinstance(mirror, Path):
        return mirror / name
    parts = urlsplit(mirror)
    return urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{quote(name)}"))


def _recorded(record: Path) -> str:
    if not record.exists():
        return ""
    sha256 = str(read_json(record).get("sha256"))
    if not _SHA256.fullmatch(sha256):  # Starting afresh would silently accept any file.
        raise StepFailed(
            f"The checksum recorded in {record} is damaged.",
            "Give the right checksum, or delete that file to trust the next download.",
        )
    return sha256


def _cached(sha256: str, name: str) -> Path | None:
    path = cache("downloads") / sha256 / name
    try:
        return path if file_sha256(path) == sha256 else None
    except OSError:
        return None


def _first_good(
    sources: list[str | Path], name: str, expected: str, record: Path | None, transfer: Transfer
) -> str:
    """Fill `transfer` from the first source that has the right file, and return its hash."""
    errors: list[Failed] = []
    messages = []
    for source in sources:
        try:
            found = _obtain(source, expected, transfer)
        except Failed as error:
            errors.append(error)
            messages.append(f"{_public(source)} {error}.")
            continue
        for message in messages:
            transfer.ctx.reporter.note(f"Did not use the mirror: {message}")
        return found
    cause = " ".join([f"Could not download {name}.", *messages])
    raise StepFailed(redact(cause), _remedy(errors, name, record))


def _remedy(errors: list[Failed], name: str, record: Path | None) -> str:
    by_hand = f"put {name} in a folder and name it with --mirror or {MIRROR_VARIABLE}"
    if any(isinstance(error, _Mismatch) for error in errors):
        if record:
            return (
                "The file has changed since its first download. "
                f"If you trust the new one, delete {record}."
            )
        return f"Nothing was kept. Check the checksum, or {by_hand}."
    if any(isinstance(error, TooLarge) for error in errors):
        return "Check that the URL names the right file."
    return f"Check the URL and the network, then run the same command again; or {by_hand}."


def _obtain(source: str | Path, expected: str, transfer: Transfer) -> str:
    """Fill `transfer` from one source, and return the file's hash once it can be trusted."""
    has_known_length = transfer.fill(source)
    found = file_sha256(transfer.path)
    if not expected:
        if not transfer.size:
            raise Failed("is empty")
        if not has_known_length:  # Never record the hash of a truncated file.
            transfer.fill(source)
            if file_sha256(transfer.path) != found:
                raise Failed("gave no length, and two downloads from it differ")
        return found

    if found != expected and transfer.resumed:  # The older part may be the damaged one.
        transfer.discard()
        transfer.fill(source)
        found = file_sha256(transfer.path)
    if found != expected:
        transfer.discard()
        raise _Mismatch(f"has the wrong checksum: sha256 {found}, expected {expected}")
    return found
