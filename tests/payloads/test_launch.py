"""The script that starts every payload."""

import shutil
import sys

from tfrecipes.system.home import PACKAGE

FILLS_THE_DISK = """
import resource

def main(request):
    resource.setrlimit(resource.RLIMIT_FSIZE, (request["room"], request["room"]))
    import large
    return {}
"""


def test_a_full_disk_leaves_no_cut_bytecode(cli, tmp_path):
    shutil.copytree(PACKAGE / "payloads", tmp_path / "payloads")
    (tmp_path / "payloads" / "probe.py").write_text(FILLS_THE_DISK)
    (tmp_path / "large.py").write_text(f"TEXT = {'x' * 50_000!r}")
    for room, files in ((1000, 0), (10**6, 1)):
        (tmp_path / "request.json").write_text(f'{{"room": {room}}}')
        program = (sys.executable, tmp_path / "payloads" / "launch.py")
        # Apple's Python would keep bytecode in the user's home.
        done = cli("probe", program=program, env={"PYTHONPYCACHEPREFIX": tmp_path / "bytecode"})
        assert done.returncode == 0, done.stderr
        assert len(list(tmp_path.glob("bytecode/**/large.*"))) == files
