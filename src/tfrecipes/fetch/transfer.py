"""Downloading one URL to one file, over a connection that may drop or stall."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfrecipes.fetch.network import Failed, Interrupted, Patience, Route
from tfrecipes.system.storage import read_json, write_json
from tfrecipes.system.work_context import WorkContext

if TYPE_CHECKING:
    from tfrecipes.fetch.client import Client

_BLOCK = 1 << 20
_SPAN = re.compile(r"bytes (\d+)-\d+/(\d+)")


class TooLarge(Failed):
    """The source holds more than the limit."""


@dataclass
class Transfer:
    """A partial file that outlives the run, so that the next one resumes it."""

    path: Path
    max_mb: int
    #: Whether a checksum will verify the file. If not, only the server can say it is complete.
    checked: bool
    ctx: WorkContext
    patience: Patience
    #: Whether the file holds bytes from more than one reply.
    resumed: bool = False

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    @property
    def _about(self) -> Path:
        """Return the file that says which version of the server's file the bytes are from."""
        return self.path.with_suffix(".json")

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._about.unlink(missing_ok=True)
        self.resumed = False

    def fill(self, source: str | Path) -> bool:
        """Copy a local file or download a URL. Return whether its length was known."""
        if isinstance(source, Path):
            self._copy(source)
            return True
        return self._download(source)

    def _copy(self, source: Path) -> None:
        if not source.is_file():
            raise Failed("is not a file" if source.exists() else "does not exist")
        try:
            stream = source.open("rb")
        except OSError as error:
            raise Failed(f"cannot be read: {error.strerror}") from error

        def read(count: int) -> bytes:
            try:
                return stream.read(count)
            except OSError as error:
                raise Failed(f"cannot be read: {error.strerror}") from error

        with stream:
            self.discard()
            self._store(read, 0, source.stat().st_size)

    def _download(self, url: str) -> bool:
        """Download the rest of the file. Return whether the server said where the file ends."""
        from tfrecipes.fetch.client import Client  # Slow to import.

        if not self.checked:
            self.discard()  # Nothing could tell whether an earlier run's bytes are still intact.
        client = Client(self.patience, Route(), self.ctx.reporter)
        return client.repeat(lambda: self._attempt(client, url), lambda: self.size)

    def _attempt(self, client: Client, url: str) -> bool:
        try:
            return self._request_rest(client, url)
        except Failed as error:
            if error.status != 416:  # Range Not Satisfiable
                raise
            self.discard()  # The bytes we have are not the start of this file.
            raise Interrupted(str(error)) from None

    def _request_rest(self, client: Client, url: str) -> bool:
        version = str(read_json(self._about).get("version", ""))
        # Resuming is safe only if a checksum or the server will notice that the file has changed.
        start = self.size if self.checked or version else 0
        headers = {"Range": f"bytes={start}-"} if start else {}
        if start and not self.checked:
            headers["If-Range"] = version
        with client.open(url, headers) as reply:
            is_page = reply.headers.get("Content-Type", "").lower().startswith("text/html")
            if is_page and not self.checked:
                raise Failed("answered with a web page, such as a login form, and not the file")
            total = reply.raw.length_remaining
            if reply.status_code == 206:  # Partial Content
                span = _SPAN.fullmatch(reply.headers.get("Content-Range", ""))
                if not span or int(span[1]) != start:
                    self.discard()
                    raise Interrupted("sent the wrong part of the file")
                total = int(span[2])
            else:
                start = 0
                if not self.checked:
                    write_json(self._about, {"version": _version_of(reply.headers)})
            self.resumed = start > 0
            reply.raw.enforce_content_length = False  # `_store` says where it stopped.
            self._store(reply.raw.read1, start, total)
            return total is not None or reply.raw.chunked

    def _store(self, read: Callable[[int], bytes], start: int, total: int | None) -> None:
        self._check_size(total or 0)
        with self.path.open("ab" if start else "wb") as file:
            while block := read(_BLOCK):
                self._check_size(file.tell() + len(block))
                file.write(block)
                if total:
                    self.ctx.reporter.progress(file.tell(), total)
        if total is not None and self.size < total:
            raise Interrupted(f"stopped after {self.size} of {total} bytes")

    def _check_size(self, size: int) -> None:
        if size > self.max_mb << 20:
            self.discard()
            raise TooLarge(f"is over the limit of {self.max_mb} MB")


def _version_of(headers: Mapping[str, str]) -> str:
    """Return the validator for `If-Range`, which detects a changed file and forbids weak ETags."""
    tag = headers.get("ETag", "")
    return tag if tag.startswith('"') else headers.get("Last-Modified", "")
