import pytest

from tests.api.callers import client_of
from tests.api.scene import Scene


@pytest.fixture
def alice(pool):
    return client_of(pool.alice)


@pytest.fixture
def bob(pool):
    return client_of(pool.user("bob"))


@pytest.fixture
def admin(pool):
    return client_of(pool.admin)


@pytest.fixture
def scene(pool, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    return Scene(pool)
