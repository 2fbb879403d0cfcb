"""Starts an unregistered kernel and imports TensorFlow in it, as a notebook's first cell would.

`jupyter run` would give up after ten quiet seconds, which a slow machine's import can take.
"""

import os
import sys
import tempfile

from ipykernel.kernelspec import write_kernel_spec
from jupyter_client.manager import start_new_kernel

CELL = "import tensorflow as tf; print('TensorFlow', tf.__version__, 'answers from the kernel')"

with tempfile.TemporaryDirectory() as folder:
    write_kernel_spec(os.path.join(folder, "kernels", "trial"))
    os.environ["JUPYTER_PATH"] = folder
    manager, client = start_new_kernel(startup_timeout=300, kernel_name="trial")
try:
    reply = client.execute_interactive(CELL, timeout=600)
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
sys.exit(reply["content"]["status"] != "ok")
