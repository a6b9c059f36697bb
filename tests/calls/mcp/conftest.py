import pytest

from tests.support.mcp_server import over_http


@pytest.fixture(scope="module")
def url():
    with over_http() as url:
        yield url
