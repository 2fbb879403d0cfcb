import pytest

from support.small import Small


@pytest.fixture
def small(cli, recipe, index):
    return Small(cli, recipe, index)
