import pytest


@pytest.fixture
def contents():
    """Every file of a folder, to show that a job left it alone."""
    return lambda folder: {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
