import pytest

from support.engine import serving, write_recipe


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Writes a recipe into a folder of the user's own."""
    monkeypatch.setenv("TFRECIPES_PATH", str(tmp_path / "mine"))
    return lambda name, steps, **more: write_recipe(tmp_path / "mine", name, steps, **more)


@pytest.fixture
def index(tmp_path, shared_python):
    shared_python("3.9")  # What the recipes that use it ask for.
    with serving(tmp_path / "index") as server:
        yield server
