"""The guard against stray downloads sees both the tool's own and those of its installer."""

import pytest

from tfrecipes.envs import installer
from tfrecipes.fetch.downloads import fetch
from tfrecipes.model import StepFailed


def test_an_install_from_the_index_is_caught(proxy, tmp_path):
    arguments = ["pip", "install", "--no-cache", "--target", tmp_path, "six"]
    installer.uv(arguments, check=False, env={"UV_HTTP_RETRIES": "0"})
    assert proxy.asked
    proxy.asked.clear()


def test_a_download_is_caught(proxy):
    with pytest.raises(StepFailed):
        fetch("http://files.invalid/a.tgz", "0" * 64)
    assert "files.invalid" in proxy.asked[0]
    proxy.asked.clear()
