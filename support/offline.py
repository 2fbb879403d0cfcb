"""A proxy on loopback that refuses every request, and remembers what was asked for."""

import os
import socketserver
import threading
from contextlib import contextmanager

#: The markers of tests that may download.
ONLINE = ("registry", "tensorflow", "bazel")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_EXCEPTIONS = ("NO_PROXY", "no_proxy")
#: This machine's own settings, for a fixture that has to download whatever its test may do.
USUAL = {name: os.environ.get(name) for name in (*_PROXIES, *_EXCEPTIONS)}


class _Refuse(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.asked.append(self.rfile.readline().decode(errors="replace").strip())
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")


@contextmanager
def refusing_proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Refuse) as server:
        server.asked, server.daemon_threads = [], True
        server.variables = {
            **dict.fromkeys(_PROXIES, f"http://127.0.0.1:{server.server_address[1]}"),
            **dict.fromkeys(_EXCEPTIONS, "127.0.0.1,localhost,::1"),
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def set_variables(patch, variables):
    for name, value in variables.items():
        if value is None:
            patch.delenv(name, raising=False)
        else:
            patch.setenv(name, value)
