"""Imports TensorFlow once, then runs each payload that the tool asks for in a forked child.

It runs no operation itself, so each child still starts its own threads, as its variables say.
"""

from __future__ import annotations

import json
import os
import socket
from pathlib import Path
from typing import Any

from . import launch


def main(request: dict[str, Any]) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(request["socket"])
        connection.sendall(b"%d\n" % os.getpid())
        from . import backend

        backend.is_keras_3()  # Keras is imported only when it is first used.
        connection.sendall(b"0\n")  # The import is done.
        for line in connection.makefile("rb"):
            child = os.fork()
            if not child:
                _work(json.loads(line))
            _, status = os.waitpid(child, 0)
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            connection.sendall(b"%d\n" % code)
    return {}


def _work(order: dict[str, Any]) -> None:
    """Answer one request in the child. This ends the process, and so never returns."""
    folder = Path(order["folder"])
    output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.update(order["env"])
    os.chdir(order["cwd"] or folder)
    launch.answer(__name__.partition(".")[0], order["payload"], folder)
