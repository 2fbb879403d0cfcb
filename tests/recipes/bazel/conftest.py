import pytest

from support import bazel as support


@pytest.fixture(scope="session")
def tools(shared):
    return shared / "bazel-tools"


@pytest.fixture(scope="session")
def old_bazel(tools):
    return support.old_bazel(tools)


@pytest.fixture(scope="session")
def new_bazel(tools):
    return support.new_bazel(tools)
