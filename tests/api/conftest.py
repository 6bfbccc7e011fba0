import pytest

from tests.api.callers import client_of


@pytest.fixture
def alice(pool):
    return client_of(pool.alice)


@pytest.fixture
def bob(pool):
    return client_of(pool.user("bob"))


@pytest.fixture
def admin(pool):
    return client_of(pool.admin)
