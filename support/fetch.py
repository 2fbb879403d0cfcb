"""A loopback server that misbehaves on request, and builders of archives and conda packages."""

import hashlib
import io
import json
import re
import select
import socket
import tarfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tfrecipes.conda.locks import CondaPackage
from tfrecipes.system.work_context import Reporter


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Notes(Reporter):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


class Server(ThreadingHTTPServer):
    """Serves `files` by path. Each request takes the next of `faults`, while any are left.

    A fault is a dict: `status`, `location`, `cut` or `stall` after that many bytes, `ranges=False`,
    `length=False`, `type`, more `headers`, `body` to send other content, `reset` to send nothing,
    `drip` (`head` or `body`), or `piece`, the bytes to send at a time.
    """

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
            self.url = self.url.replace("http:", "https:")
        #: The Authorization header without which every request is refused.
        self.login = None
        self.files, self.faults, self.requests = {}, [], []
        self.stalled, self.released = threading.Event(), threading.Event()

    @property
    def ranges(self):
        return [headers["Range"] for _, headers in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        if server.login and self.headers["Authorization"] != server.login:
            return self._head(401, {})
        fault = server.faults.pop(0) if server.faults else {}
        if fault.get("reset"):
            return None
        if fault.get("drip") == "head":
            self.wfile.write(b"HTTP/1.0 200 OK\r\nServer: ")
            return self._slowly(b"x" * 1000, 1)
        more = fault.get("headers", {})
        body = fault.get("body", server.files.get(unquote(urlsplit(self.path).path)))
        if "status" in fault or body is None:
            return self._head(fault.get("status", 404), {"Location": fault.get("location"), **more})
        tag = f'"{sha256(body)}"'
        headers, status = {"ETag": tag, "Content-Type": fault.get("type"), **more}, 200
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        if asked and fault.get("ranges", True) and self.headers["If-Range"] in (None, tag):
            start = int(asked[1])
            if start >= len(body):
                return self._head(416, {})
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            body, status = body[start:], 206
        self._head(status, {**headers, "Content-Length": fault.get("length", True) and len(body)})
        if "drip" in fault or "piece" in fault:
            return self._slowly(body, fault.get("piece", 1))
        with suppress(ConnectionError):
            self.wfile.write(body[: fault.get("cut", fault.get("stall"))])
        if "stall" in fault:
            server.stalled.set()
            server.released.wait(60)
        return None

    def do_CONNECT(self):
        """Act as a proxy's tunnel, to a port on loopback."""
        self.server.requests.append((self.path, self.headers))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self._head(200, {})
            other_end = {far: self.connection, self.connection: far}
            with suppress(ConnectionError):
                while ready := select.select(list(other_end), [], [], 10)[0]:
                    if not (data := ready[0].recv(1 << 16)):
                        break
                    other_end[ready[0]].sendall(data)

    def _slowly(self, data, piece):
        with suppress(ConnectionError):
            for start in range(0, min(len(data), 1000 * piece), piece):
                self.wfile.write(data[start : start + piece])
                if self.server.released.wait(0.02):
                    break

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            if value:
                self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def serving(tls=None):
    with Server(tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()


def skip_pauses(monkeypatch):
    """Make the client's pauses take no time. Return the list that gets the length of each."""
    pauses = []

    class Instant(threading.Event):
        def wait(self, seconds):
            if seconds:
                pauses.append(seconds)
            return self.is_set()

    monkeypatch.setattr("tfrecipes.fetch.client.Event", Instant)
    return pauses


def tar_bytes(members, compression="gz"):
    """Each value is a file's content, or the fields of a TarInfo with any content as `data`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as tar:
        for name, member in members.items():
            fields = dict(member) if isinstance(member, dict) else {"data": member}
            data = fields.pop("data", b"")
            info = tarfile.TarInfo(name)
            for field, value in {"size": len(data), **fields}.items():
                setattr(info, field, value)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


PLACEHOLDER = "/opt/placeholder"


def conda_channel(folder, *specs, subdir="linux-64"):
    """Write a channel of real, tiny packages.

    A spec is (name, version, depends), and perhaps the content of more files by their paths.
    """
    packages, index = [], {}
    (folder / subdir).mkdir(parents=True, exist_ok=True)
    for name, version, depends, *more in specs:
        about = {"name": name, "version": version, "build": "0", "build_number": 0}
        about |= {"depends": depends, "subdir": subdir}
        files = {f"lib/{name}.py": f"HOME = '{PLACEHOLDER}'\nVERSION = '{version}'\n".encode()}
        files |= dict(*more)
        entries = [
            {"_path": k, "path_type": "hardlink", "size_in_bytes": len(v), "sha256": sha256(v)}
            for k, v in files.items()
        ]
        entries[0] |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
        info = {"info/index.json": about, "info/paths.json": {"paths_version": 1, "paths": entries}}
        data = tar_bytes({k: json.dumps(v).encode() for k, v in info.items()} | files, "bz2")
        package = CondaPackage(name, version, "0", subdir, "tar.bz2", sha256(data))
        (folder / subdir / package.file_name).write_bytes(data)
        index[package.file_name] = {**about, "sha256": package.sha256, "size": len(data)}
        packages.append(package)
    for each, records in ((subdir, index), ("noarch", {})):
        (folder / each).mkdir(exist_ok=True)
        repodata = {"info": {"subdir": each}, "packages": records, "packages.conda": {}}
        (folder / each / "repodata.json").write_text(json.dumps(repodata))
    return packages


def cuda_10_channel(folder, library):
    """Write a stand-in for conda-forge's CUDA 10 for Windows, in which each DLL is `library`."""
    parts = ("cublas", "cufft", "curand", "cusolver", "cusparse")
    names = {
        "10.0.130": ["cudart64_100", *(f"{part}64_100" for part in parts)],
        "10.1.243": ["cudart64_101", *(f"{part}64_10" for part in parts)],
    }
    specs = [("cudnn", "7.6.5.32", ["cudatoolkit"], {"Library/bin/cudnn64_7.dll": library})]
    for version, own in names.items():
        files = {f"Library/bin/{name}.dll": library for name in own}
        specs.append(("cudatoolkit", version, [], {**files, "Library/bin/libdevice.10.bc": b"BC"}))
    return conda_channel(folder, *specs, subdir="win-64")
