import pytest

from tests.support.branches import new_project


@pytest.fixture
def project(tmp_path):
    return new_project(tmp_path / "my-flow")
