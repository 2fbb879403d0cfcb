"""Calls one payload's `main` with `request.json`, and writes `reply.json` beside it."""

from __future__ import annotations

import importlib
import importlib.machinery
import json
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn


def write_bytecode(loader: object, path: str, data: bytes, *, _mode: int = 0o666) -> None:
    """Write a bytecode file atomically.

    On a full disk Python would keep a truncated file, and fail on it from then on.
    """
    partial = Path(f"{path}.{os.urandom(4).hex()}")
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()


def launch(name: str) -> None:
    importlib.machinery.SourceFileLoader.set_data = write_bytecode  # type: ignore[assignment]
    package = Path(__file__).resolve().parent
    scratch = package.parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != package]
    sys.path.append(str(scratch))
    answer(package.name, name, scratch)


def answer(package: str, name: str, folder: Path) -> NoReturn:
    """Answer the request in `folder`, and end this process."""
    protocol = importlib.import_module(f"{package}.protocol")
    request = json.loads((folder / "request.json").read_text())
    reply: dict[str, Any]
    with (folder / "reply.json").open("w") as file:
        try:
            reply = {"data": importlib.import_module(f"{package}.{name}").main(request)}
        except protocol.BadInput as error:
            reply = {"error": "\n".join(error.args), "bad_input": True}
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            reply = {"error": protocol.describe(error)}
        json.dump(reply, file)
    if name == "script":  # The user's exit handlers and open files need a normal end.
        sys.exit(0 if "data" in reply else 1)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0 if "data" in reply else 1)  # Tearing TensorFlow down takes up to a second.


if __name__ == "__main__":
    launch(sys.argv[1])
