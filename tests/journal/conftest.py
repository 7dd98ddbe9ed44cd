import pytest

from backout import Journal


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "runs.db")
