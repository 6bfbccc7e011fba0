import pytest

from tests.api.callers import client_of


@pytest.fixture
def alice(pool):
    return client_of(pool.alice)
