"""Small real things for the engine to work on: wheels, an index on loopback, and recipes."""

import base64
import hashlib
import os
import subprocess
import sys
import textwrap
import threading
import time
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tfrecipes.engine.catalogue import catalogue
from tfrecipes.model.selection import Selection


def choose_recipe(machine, options, gpu=True):
    """The recipe that `setup` runs with these options."""
    given = options if gpu else {**options, "gpu": False}
    return catalogue().choose(machine, *Selection.split(given))


def make_wheel(folder, name, version, requires=(), code=""):
    """A wheel whose module has `VERSION`, and then runs `code`."""
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
    files = {
        f"{name}.py": f"VERSION = {version!r}\nPADDING = {os.urandom(20_000).hex()!r}\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = ""
    for path, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        record += f"{path},sha256={digest.rstrip('=')},{len(text)}\n"
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in {**files, f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}.items():
            archive.writestr(path, text)
    return wheel


def pin(wheel):
    name, version = wheel.name.split("-")[:2]
    return f"{name}=={version} --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}\n"


class Index(ThreadingHTTPServer):
    """A package index. `fault` is `cut` or `stall`, and strikes half-way through each file."""

    daemon_threads = True
    fault = ""
    password = ""
    #: Whether a project that it lacks gets a 404, and not an empty page.
    answers_404 = False

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        #: The upload day of each file that has one, by name, such as `2021-01-31`.
        self.days = {}
        self.struck = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/simple"

    def handle_error(self, request, client_address):
        """A client that was killed is no news."""

    @property
    def variables(self):
        """Make this the only index, whatever this machine's own settings are."""
        hidden = dict.fromkeys(name for name in os.environ if name.startswith(("PIP_", "UV_")))
        return {**hidden, "PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": self.url}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rstrip("/").rpartition("/")[2]
        secret = base64.b64encode(f"me:{server.password}".encode()).decode()
        if server.password and self.headers.get("Authorization") != f"Basic {secret}":
            return self.send_error(401)
        is_file = self.path.startswith("/files/")
        if is_file:
            body = (server.folder / name).read_bytes()
        else:
            files = sorted(server.folder.iterdir())
            mine = [
                f.name for f in files if f.name.lower().replace("_", "-").startswith(f"{name}-")
            ]
            if server.answers_404 and not mine:
                return self.send_error(404)
            body = "".join(map(self._link, mine)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/octet-stream" if is_file else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        fault = is_file and server.fault
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault else body)
        if fault and self.command == "GET":
            server.struck.set()
            while server.fault == "stall":
                time.sleep(0.05)
        return None

    do_HEAD = do_GET

    def _link(self, file):
        day = self.server.days.get(file)
        uploaded = f' data-upload-time="{day}T12:00:00Z"' if day else ""
        return f'<a href="/files/{file}"{uploaded}>{file}</a>'

    def log_message(self, *args):
        pass


@contextmanager
def serving(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with Index(folder) as index:
        threading.Thread(target=index.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield index
        finally:
            index.fault = ""
            index.shutdown()


def write_recipe(root, name, steps, *, head="", options="NoOptions", lock=None):
    """A recipe of the user's own. `steps` is Python; `LOCK` in it holds the pins in `lock`."""
    folder = root / "recipes" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "recipe.py").write_text(
        "import sys\nfrom dataclasses import dataclass\nfrom tfrecipes.model import *\n"
        f"LOCK = Lock({name!r}, 'test', '3.9', 'any')\n{textwrap.dedent(head)}\n"
        f"def plan(machine, options):\n    return Plan(tuple([{steps}]))\n"
        f"RECIPE = Recipe('A test', plan, {options})\n",
        encoding="utf-8",
    )
    if lock is not None:
        (root / "constraints" / name).mkdir(parents=True, exist_ok=True)
        (root / "constraints" / name / "test-py3.9-any.txt").write_text(lock)
    return folder


def alive(pid):
    """Whether it still runs. A zombie does not. A bare Linux has no `ps`, and a Mac no /proc."""
    if sys.platform == "darwin":
        argv = ["/bin/ps", "-o", "stat=", "-p", str(pid)]
        return subprocess.run(argv, capture_output=True).stdout.strip()[:1] not in (b"", b"Z")
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
